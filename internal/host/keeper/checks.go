package keeper

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
)

// The checks by which a keeper finds out whether a node can start jobs. health.go acts on them.

const (
	// probeBytes is the size of the script that the self-check stores.
	probeBytes = 64 << 10
	// userPatience is how long a node stays drained for one user whom it cannot look up. They may have been deleted meanwhile.
	// If not, their next job drains it again.
	userPatience = 10 * time.Minute
)

func (k *Keeper) checkOf(node string) func() error {
	return func() error { return k.selfCheck(node) }
}

// selfCheck does what the start of any job needs of the host.
func (k *Keeper) selfCheck(node string) error {
	k.health.checking.Lock()
	defer k.health.checking.Unlock()
	cfg := k.config.Load()
	if err := cfg.checkDevices(node); err != nil {
		return err
	}
	if err := k.spool.probe(probeBytes); err != nil {
		return err
	}
	private := cfg.nodes[node].GetPrivateFolders()
	for _, path := range private.GetPaths() {
		folder, err := k.folders.Make(cfg.privatePlace(private, path), 0, uint32(os.Geteuid()), uint32(os.Getegid()))
		if err != nil {
			return fmt.Errorf("cannot give a job a private %s: %w", path, innermost(err))
		}
		_ = folder.Remove() // it is empty, and the next keeper sweeps it
	}
	return k.checkHelper(cfg.hiddenDevices(node, nil), len(private.GetPaths()) > 0)
}

// checkHelper starts a helper in cgroups of its own.
func (k *Keeper) checkHelper(hiddenDevices []string, isolated bool) error {
	outer, err := k.cgroups.NewJob("check", cgroup.Limits{HiddenDevices: hiddenDevices})
	if err != nil {
		return fmt.Errorf("cannot make a cgroup: %w", innermost(err))
	}
	defer outer.Close()
	inner, err := outer.NewStep("check", cgroup.Limits{})
	if err != nil {
		return fmt.Errorf("cannot make a cgroup: %w", innermost(err))
	}
	defer inner.Close()
	h, err := forkHelper(inner, "check", isolated, &atomic.Int64{})
	if err != nil {
		return fmt.Errorf("cannot start a step's helper: %w", innermost(err))
	}
	h.kill()
	h.wait()
	inner.Spare(0)
	if isolated && !h.process.Isolated {
		return errNoNamespaces
	}
	return nil
}

// innermost leaves out the names of files that differ from one check to the next.
func innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// checkDevices looks for each File of the node's generic resources. The cards that were detected have a watch of their own.
func (cfg *hostConfig) checkDevices(node string) error {
	for _, g := range cfg.nodes[node].GetGres() {
		for _, device := range g.Devices {
			detected := func(card *api.Gpu) bool { return card.Device.GetFile() == device.File }
			if device.File == "" || slices.ContainsFunc(cfg.machine.GetGpus(), detected) {
				continue
			}
			if _, err := os.Stat(device.File); err != nil {
				return fmt.Errorf("the %s device %s is missing: %w", g.Name, device.File, innermost(err))
			}
		}
	}
	return nil
}

// checkNodes drains the nodes that lack a device, before a job has to find that out.
func (k *Keeper) checkNodes(cfg *hostConfig) {
	for name := range cfg.nodes {
		if cfg.checkDevices(name) != nil {
			k.blame(name, func() error { return k.config.Load().checkDevices(name) })
		}
	}
}

// unknownUser is the failure to look up a job's owner.
type unknownUser struct {
	uid  uint32
	text string
}

func (u unknownUser) Error() string { return u.text }

// lookUp returns a job's owner as this host has them, with their groups. A user whom the controller knew only by number, as in a
// container, may be unknown here too.
func lookUp(owner *api.Owner) (user users.User, groups []uint32, err error) {
	uid := owner.GetUid()
	user, err = users.Lookup(uid)
	if errors.Is(err, users.ErrUnknown) && owner.GetUser() == strconv.FormatUint(uint64(uid), 10) {
		return user, nil, nil
	}
	if err == nil {
		groups, err = users.Groups(uid)
	}
	if err != nil {
		err = unknownUser{uid, fmt.Sprintf("cannot look up user %s (%d): %v", owner.GetUser(), uid, err)}
	}
	return user, groups, err
}

// checkHost comes before all else in a run, and reports whether that may go on. It also looks up the job's owner.
func (r *run) checkHost(shares []*api.Share) bool {
	var unknown error
	if r.switchesUser() && !closed(r.ready) { // and not again for a node that joins later
		r.account, r.groups, unknown = lookUp(r.owner)
	}
	if !closed(r.ready) && r.k.config.Load().policy.GetUsePam() {
		r.siteLimits = r.readSiteLimits()
	}
	giveUp := time.Now().Add(userPatience)
	for _, share := range shares {
		devices := func() error { return r.k.config.Load().checkDevices(share.Node) }
		if err := devices(); err != nil {
			r.hostFailed(share.Node, err, devices)
			return false
		}
		if unknown != nil {
			r.failOn(share.Node, unknown, r.k.nodeFailed(share.Node, unknown, ownerCheck(r.owner, giveUp)))
			return false
		}
	}
	return true
}

func ownerCheck(owner *api.Owner, giveUp time.Time) func() error {
	return func() (err error) {
		if time.Now().Before(giveUp) {
			_, _, err = lookUp(owner)
		}
		return err
	}
}

// switchesUser reports whether the job runs as another user or group than the keeper does.
func (r *run) switchesUser() bool {
	own := uint32(os.Geteuid())
	return r.owner.GetUid() != own || own == 0 && r.owner.GetGid() != uint32(os.Getegid())
}
