package job

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// OutcomeOf sums up the ended job that id names, or the ended tasks of the array that it names.
func OutcomeOf(id uint32, jobs []*api.Job) *storepb.Outcome {
	o := &storepb.Outcome{JobId: id, State: api.JobState_COMPLETED}
	for _, j := range jobs {
		o.Uid = j.Owner.GetUid()
		if j.Array.GetJobId() == id {
			if !o.Array {
				o.Array, o.FirstTask = true, j.Array.First
			}
			// A record that came from Slurm knows only its own tasks.
			o.FirstTask, o.LastTask = min(o.FirstTask, j.Array.First), max(o.LastTask, j.Array.Last)
			Tally(o, j)
		} else if j.Id == id {
			o.State, o.Exit, o.StartTime = j.State, j.Exit, max(j.StartTime, j.SubmitTime)
		}
	}
	return o
}

// Tally counts in an array's outcome that the tasks of j have ended, or have been requeued since.
func Tally(o *storepb.Outcome, j *api.Job) {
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
