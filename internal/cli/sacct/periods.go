package sacct

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// periodsOf splits a run that was resized into the records that Slurm has, and keeps those that the query is about.
// Each step goes with the period in which it began.
func (o *options) periodsOf(run *api.JobRun) []*api.JobRun {
	if len(run.Job.Allocation.GetResizes()) == 0 || o.query.Scripts {
		return []*api.JobRun{run}
	}
	var records []*api.JobRun
	for _, j := range job.Periods(run.Job) {
		records = append(records, &api.JobRun{Job: j, AssociationId: run.AssociationId, QosId: run.QosId})
	}
	for _, step := range run.Steps {
		i := slices.IndexFunc(records, func(r *api.JobRun) bool {
			return step.Id == job.BatchStep || r.Job.State != api.JobState_RESIZING || step.StartTime < r.Job.EndTime ||
				step.StartTime == r.Job.EndTime && hasLeft(r.Job, run.Job, step)
		})
		records[i].Steps = append(records[i].Steps, step)
	}
	states := o.query.Filter.States
	onNodes, _ := job.NewMatcher(&api.JobFilter{Nodes: o.query.Filter.Nodes}) // the controller has taken the list
	return slices.DeleteFunc(records, func(r *api.JobRun) bool {
		j := r.Job
		outside := j.State == api.JobState_RESIZING && j.EndTime < o.query.Start || o.query.End != 0 && j.SubmitTime > o.query.End
		unwanted := len(states) > 0 && !slices.Contains(states, j.State) &&
			!slices.Contains(states, api.JobState_RUNNING) && !slices.Contains(states, api.JobState_PENDING)
		return outside || unwanted || !onNodes.Matches(j)
	})
}

// hasLeft reports whether the resize that ended a period took a node from a step. That tells which came first within one second.
func hasLeft(period, whole *api.Job, step *api.Step) bool {
	nodes, _ := hostlist.Expand(step.Nodes) // a keeper wrote it
	removed := whole.Allocation.Resizes[len(period.Allocation.Resizes)].Removed
	return slices.ContainsFunc(removed, func(share *api.Share) bool { return slices.Contains(nodes, share.Node) })
}
