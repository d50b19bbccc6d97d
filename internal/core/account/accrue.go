package account

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
)

// An AccrualGroup is the jobs that one accrue limit counts. It can be a map's key.
type AccrualGroup struct{ key tallyKey }

// AccrueLimit is how many waiting jobs of a group may gain priority with age.
type AccrueLimit struct {
	Group AccrualGroup
	Jobs  int64
}

// AccrueLimits lists those that bind j, one for each group.
func (b *Book) AccrueLimits(j *api.Job, partition string) (limits []AccrueLimit) {
	for _, r := range b.class(classOf(j, partition)).rules {
		if limitKinds[r.Kind].measure != accruing {
			continue
		}
		group := AccrualGroup{r.counted}
		if i := slices.IndexFunc(limits, func(l AccrueLimit) bool { return l.Group == group }); i >= 0 {
			limits[i].Jobs = min(limits[i].Jobs, r.Value)
		} else {
			limits = append(limits, AccrueLimit{group, r.Value})
		}
	}
	return limits
}
