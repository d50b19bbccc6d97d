package keeper

import (
	"log/slog"
	"os"
	"sync"

	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/host/pamlimits"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// warnedOfLines holds what has been said of this host's PAM files, which every run reads again.
var warnedOfLines sync.Map

// readSiteLimits returns the limits that UsePAM gives the job's owner.
func (r *run) readSiteLimits() []*hostpb.SiteLimit {
	account, groups := r.account, r.groups
	if !r.switchesUser() {
		account, groups, _ = lookUp(r.owner) // such a job may run without a name
	}
	limits, unapplied := pamlimits.Read(os.DirFS("/"), pamlimits.User{
		Name: account.Name, UID: r.owner.GetUid(), GID: account.GID, Groups: groups, GroupID: users.GroupID,
	})
	for _, line := range unapplied {
		if _, warned := warnedOfLines.LoadOrStore(line, true); !warned {
			slog.Warn("UsePAM: a line has no effect on jobs", "line", line)
		}
	}
	return limits
}
