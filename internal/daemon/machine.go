package daemon

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/users"
)

// announce makes a lab server known to every user. It returns a note if another cluster gives out the same CPUs.
func (l *local) announce() (notes []string) {
	serves := l.settings.MultiUser && !l.settings.Emulate
	if err := l.home.SetServer(serves); err != nil {
		notes = append(notes, fmt.Sprintf("other users must set %s=%s: %v", home.Variable, l.home.Dir, err))
	}
	if l.settings.Emulate {
		return notes
	}
	// Scripts start clusters in folders of their own, side by side and on purpose. Those are told only of root's.
	owner, _ := users.ByID(l.home.Owner)
	dir, _ := filepath.EvalSymlinks(owner.Home)
	claims := serves || strings.HasPrefix(l.home.Dir, dir+"/") && dir != ""
	var others []string
	for _, uid := range home.Claimants() {
		if claims || uid == 0 {
			user, _ := users.ByID(uid)
			others = append(others, user.Name)
		}
	}
	if len(others) > 0 {
		note := fmt.Sprintf("this machine also runs a cluster of %s; neither knows of the other's jobs, so they compete for "+
			"its CPUs, memory and GPUs", strings.Join(others, ", and one of "))
		if !serves {
			note += "; to share one queue, use root's `sluice up --multi-user`, with no " + home.Variable
		}
		notes = append(notes, note)
	}
	if claims {
		l.claimMachine()
	}
	return notes
}

func (d *daemon) claimMachine() {
	if claim, err := d.home.ClaimMachine(); err != nil {
		d.log.Warn("other clusters on this machine will not be told of this one", "error", err)
	} else {
		d.closers = append(d.closers, claim)
	}
}
