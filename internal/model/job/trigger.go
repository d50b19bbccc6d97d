package job

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// NoSuchTrigger is Slurm's refusal to clear a trigger that is not there.
const NoSuchTrigger fault.Kind = "No such process"

// MatchesTrigger reports whether a trigger has all that a filter sets.
func MatchesTrigger(f *api.TriggerFilter, t *api.Trigger) bool {
	return (f.Id == 0 || f.Id == t.Id) && (f.JobId == 0 || f.JobId == t.JobId) && (f.Uid == nil || *f.Uid == t.Owner.GetUid())
}
