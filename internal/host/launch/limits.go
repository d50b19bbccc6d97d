package launch

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// raiseHardLimits raises those that the site allows more of than the keeper has, which needs root. None is lowered until a task
// is forked, as that could cripple the helper.
func raiseHardLimits(limits []*hostpb.SiteLimit) {
	for _, site := range limits {
		var ours unix.Rlimit
		if unix.Getrlimit(int(site.Resource), &ours) == nil && site.GetHard() > ours.Max {
			ours.Max = site.GetHard()
			_ = unix.Setrlimit(int(site.Resource), &ours) // without the right to, the keeper's limit stands
		}
	}
}

// resolveLimits returns what the child must set, with each resource once.
func (cmd *command) resolveLimits() (limits []limit, err error) {
	find := func(resource int32) *unix.Rlimit {
		i := slices.IndexFunc(limits, func(l limit) bool { return l.resource == uintptr(resource) })
		if i < 0 {
			i, limits = len(limits), append(limits, limit{resource: uintptr(resource)})
			if failed := unix.Getrlimit(int(resource), &limits[i].to); failed != nil {
				err = fmt.Errorf("resource limit %d: %w", resource, failed)
			}
		}
		return &limits[i].to
	}
	for _, site := range cmd.siteLimits {
		l := find(site.Resource)
		if site.Hard != nil {
			l.Max = min(l.Max, *site.Hard)
		}
		if site.Soft != nil {
			l.Cur = *site.Soft
		}
		l.Cur = min(l.Cur, l.Max)
	}
	for _, wanted := range cmd.limits {
		l := find(wanted.Resource)
		l.Cur = min(wanted.Soft, l.Max)
	}
	return limits, err
}
