package job

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// Tally counts in an array's outcome that the tasks of j have ended, or have been requeued since.
func Tally(o *logpb.Outcome, j *api.Job) {
	failed := (*bitset.Set)(&o.FailedTasks)
	o.StartTime = max(o.StartTime, j.StartTime)
	switch {
	case !Ended(j):
		if len(*failed) == 0 {
			return
		}
		for task := range TasksOf(j.Array).All() {
			failed.Remove(int(task))
		}
		if failed.Empty() {
			o.State, o.Exit, o.FailedTasks = api.JobState_COMPLETED, nil, nil
		}
	case j.State != api.JobState_COMPLETED:
		for task := range TasksOf(j.Array).All() {
			failed.Add(int(task))
		}
		if worse := Worse(o.Exit, j.Exit); worse != o.Exit || o.State == api.JobState_COMPLETED {
			o.State, o.Exit = j.State, worse
		}
	}
}
