package controller

import (
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/internal/control/census"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/metrics"
)

// Measure adds this controller's metrics. Only the leader reports the queue and the nodes,
// so that sums over controllers are right.
func (c *Controller) Measure(p *metrics.Page) {
	leading, notLeader := c.Candidate.Leader()
	leads := notLeader == nil
	var index uint64
	var cluster census.Cluster
	c.Replica.Read(func(s *state.State) {
		index, cluster.Config = s.Index(), s.ConfigWithDynamicNodes()
		if leads {
			// Neither can fail, as they select everything.
			cluster.Hosts = s.Hosts()
			cluster.Nodes, _ = s.Nodes("")
			cluster.Jobs, _ = s.Select(nil, false)
		}
	})
	p.Family("leader", metrics.Gauge, "Whether this controller leads.").Flag(leads)
	p.Family("log_index", metrics.Gauge, "The last entry of the log that this controller has applied.").Sample(float64(index))
	agreed, diverged := c.Replica.Agreement()
	p.Family("state_agreed_index", metrics.Gauge, "The last entry after which the state was found equal to the leader's.").
		Sample(float64(agreed))
	p.Family("state_diverged", metrics.Gauge, "Whether the latest comparison found that it is not.").Flag(diverged != nil)
	measureStats(p, c.Candidate.Stats(), cluster)
	if leads {
		cluster.Hosts = leading.WithVitals(cluster.Config, cluster.Hosts)
		cluster.Measure(p)
	}
}

func measureStats(p *metrics.Page, s leader.Stats, cluster census.Cluster) {
	p.Family("jobs_submitted_total", metrics.Counter, "Jobs accepted; an array counts once.").Sample(float64(s.Submitted))
	p.Family("jobs_started_total", metrics.Counter, "Jobs started.").Sample(float64(s.Started))
	p.Family("jobs_backfilled_total", metrics.Counter, "Jobs started ahead of their turn.").Sample(float64(s.Backfilled))
	p.Family("jobs_ended_total", metrics.Counter, "Jobs ended, by outcome.")
	p.Sample(float64(s.Completed), "outcome", "completed")
	p.Sample(float64(s.Failed), "outcome", "failed")
	p.Sample(float64(s.Cancelled), "outcome", "cancelled")
	p.Family("commit_seconds", metrics.Histogram, "Time to commit a change to the log.").Observed(s.Commits.Spread)
	p.Family("scheduler_pass_seconds", metrics.Histogram, "Time of a scheduler's pass.").Observed(s.Passes.Spread)
	// A partition is listed before its first start, or Prometheus would miss that increase.
	waits := map[string]metrics.Durations{}
	for _, partition := range cluster.Config.GetPartitions() {
		label := cluster.PartitionLabel(partition.Name)
		sum := waits[label]
		sum.Add(s.Waits[partition.Name])
		waits[label] = sum
	}
	p.Family("job_wait_seconds", metrics.Histogram, "Time from a job's becoming eligible to its start.")
	for _, label := range slices.Sorted(maps.Keys(waits)) {
		p.Observed(waits[label], "partition", label)
	}
}
