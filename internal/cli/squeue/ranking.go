package squeue

import (
	"context"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// With --priority a line is a job in one partition, and the lines sort by priority as the scheduler takes them:
// by the partition's tier, and then by the job's priority there.

// byTierFirst has the fields of priority sort that way, once rank has been called.
func (o *options) byTierFirst(fields format.Fields[view.Job]) format.Fields[view.Job] {
	for i, f := range fields {
		if f.Name == "Priority" || f.Name == "PriorityLong" {
			fields[i] = f.By(func(j view.Job) int64 { return int64(o.tiers[j.Partition()])<<32 | int64(j.Priority) })
		}
	}
	return fields
}

// rank fetches the partitions' tiers, and gives each line of a job with several partitions its priority in that one.
func (o *options) rank(ctx context.Context, cluster *client.Client, q *view.Queue) error {
	answer, err := cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	o.tiers = map[string]uint32{}
	for _, p := range answer.Config.Partitions {
		o.tiers[p.Name] = p.PriorityTier
	}
	several := func(j view.Job) bool { return len(job.Partitions(j.Job)) > 1 && j.Priority > 0 }
	if !slices.ContainsFunc(q.Jobs, several) {
		return nil
	}
	type line struct {
		id        uint32
		partition string
	}
	priorities, request := map[line]uint32{}, &api.ListPrioritiesRequest{Filter: o.filter}
	for page, err := range client.Stream(ctx, fetch.Scheduling(cluster).ListPriorities, request) {
		if err != nil {
			return err
		}
		for _, p := range page.Priorities {
			at := line{p.JobId, p.Partition}
			priorities[at] = max(priorities[at], p.Priority) // it may have several QOS too
		}
	}
	for i, j := range q.Jobs {
		if priority := priorities[line{j.Id, j.Partition()}]; priority > 0 && several(j) {
			q.Jobs[i].Job = job.Copy(j.Job)
			q.Jobs[i].Priority = priority
		}
	}
	return nil
}
