package census

import (
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/metrics"
)

var queueStates = [...]api.JobState{
	api.JobState_PENDING, api.JobState_RUNNING, api.JobState_SUSPENDED, api.JobState_COMPLETING, api.JobState_CONFIGURING,
}

// queue is the jobs of one partition or account.
type queue struct {
	jobs [len(queueStates)]int
	held job.Tres
}

type queues map[string]*queue

func (all queues) of(name string) *queue {
	if all[name] == nil {
		all[name] = &queue{}
	}
	return all[name]
}

func (all queues) sampleJobs(p *metrics.Page, label string) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		for i, state := range queueStates {
			p.Sample(float64(all[name].jobs[i]), label, name, "state", strings.ToLower(state.String()))
		}
	}
}

func (c Cluster) measureJobs(p *metrics.Page) {
	partitions, accounts := queues{}, queues{}
	for _, partition := range c.Config.Partitions {
		partitions.of(c.PartitionLabel(partition.Name))
	}
	for entry := range c.Jobs.All() {
		j := entry.Job
		state := slices.Index(queueStates[:], job.Shown(j))
		if state < 0 {
			continue
		}
		// A job that waits in several partitions counts in the first, so that sums are right.
		if names := job.Partitions(j); len(names) > 0 {
			partitions.of(c.PartitionLabel(names[0])).jobs[state] += job.Count(j)
		}
		account := accounts.of(j.Queueing.GetAccount())
		account.jobs[state] += job.Count(j)
		if queueStates[state] == api.JobState_RUNNING {
			addTo(&account.held, job.Held(j))
		}
	}
	partitions.sampleJobs(p.Family("jobs", metrics.Gauge, "Jobs in the queue; each task of an array counts."), "partition")
	if private := c.Config.GetJobs().GetPrivate(); private.GetJobs() || private.GetAccounts() || private.GetUsage() {
		return
	}
	accounts.sampleJobs(p.Family("account_jobs", metrics.Gauge, "An account's own jobs in the queue."), "account")
	for _, r := range resources {
		p.Family("account_allocated_"+r.name, metrics.Gauge, r.noun+" that an account's own running jobs hold.")
		for _, name := range slices.Sorted(maps.Keys(accounts)) {
			p.Sample(r.in(accounts[name].held), "account", name)
		}
	}
}

// PartitionLabel is a partition's name, or empty if that is private.
func (c Cluster) PartitionLabel(name string) string {
	if c.Config.GetJobs().GetPrivate().GetPartitions() {
		return ""
	}
	return name
}
