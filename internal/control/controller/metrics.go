package controller

import (
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/net/metrics"
)

// Measure adds this controller's metrics. Only the leader reports the queue and the nodes,
// so that sums over controllers are right.
func (c *Controller) Measure(p *metrics.Page) {
	leading, notLeader := c.Candidate.Leader()
	leads := notLeader == nil
	var index uint64
	var nodes []*api.Node
	var hosts []*api.Host
	var cfg *api.Config
	var selection *state.Selection
	c.Replica.Read(func(s *state.State) {
		index, cfg = s.Index(), s.Config()
		if leads {
			// Neither can fail, as they select everything.
			hosts = s.Hosts()
			nodes, _ = s.Nodes("")
			selection, _ = s.Select(nil, false)
		}
	})
	p.Family("leader", metrics.Gauge, "Whether this controller leads.").Flag(leads)
	p.Family("log_index", metrics.Gauge, "The last entry of the log that this controller has applied.").Sample(float64(index))
	agreed, diverged := c.Replica.Agreement()
	p.Family("state_agreed_index", metrics.Gauge, "The last entry after which the state was found equal to the leader's.").
		Sample(float64(agreed))
	p.Family("state_diverged", metrics.Gauge, "Whether the latest comparison found that it is not.").Flag(diverged != nil)
	measureStats(p, c.Candidate.Stats())
	if leads {
		measureQueue(p, cfg, selection)
		measureNodes(p, nodes)
		measureGPUs(p, leading.WithVitals(cfg, hosts))
	}
}

func measureStats(p *metrics.Page, s leader.Stats) {
	p.Family("jobs_submitted_total", metrics.Counter, "Jobs accepted; an array counts once.").Sample(float64(s.Submitted))
	p.Family("jobs_started_total", metrics.Counter, "Jobs started.").Sample(float64(s.Started))
	p.Family("jobs_backfilled_total", metrics.Counter, "Jobs started ahead of their turn.").Sample(float64(s.Backfilled))
	p.Family("jobs_ended_total", metrics.Counter, "Jobs ended, by outcome.")
	p.Sample(float64(s.Completed), "outcome", "completed")
	p.Sample(float64(s.Failed), "outcome", "failed")
	p.Sample(float64(s.Cancelled), "outcome", "cancelled")
	p.Family("commit_seconds", metrics.Summary, "Time to commit a change to the log.").
		Observed(s.Commits.Count, s.Commits.Total.Seconds())
	p.Family("scheduler_pass_seconds", metrics.Summary, "Time of a scheduler's pass.").
		Observed(s.Passes.Count, s.Passes.Total.Seconds())
}

func measureQueue(p *metrics.Page, cfg *api.Config, selection *state.Selection) {
	type class struct {
		partition string
		state     api.JobState
	}
	counts := map[class]int{}
	for entry := range selection.All() {
		// A job that waits in several partitions counts in the first, so that sums are right.
		if partitions := job.Partitions(entry.Job); len(partitions) > 0 {
			counts[class{partitions[0], job.Shown(entry.Job)}] += job.Count(entry.Job)
		}
	}
	p.Family("jobs", metrics.Gauge, "Jobs in the queue; each task of an array counts.")
	states := []api.JobState{api.JobState_PENDING, api.JobState_RUNNING, api.JobState_SUSPENDED, api.JobState_COMPLETING}
	for _, partition := range cfg.Partitions {
		for _, s := range states {
			p.Sample(float64(counts[class{partition.Name, s}]), "partition", partition.Name, "state", strings.ToLower(s.String()))
		}
	}
}

func measureNodes(p *metrics.Page, nodes []*api.Node) {
	states := map[string]int{"down": 0, "drain": 0, "idle": 0, "mixed": 0, "allocated": 0}
	var all, held job.Tres
	for _, n := range nodes {
		states[stateLabel(n)]++
		all.Add(job.TresCPU, int64(node.CPUs(n.Spec.Layout)))
		all.Add(job.TresMemory, n.Spec.MemoryMib)
		held.Add(job.TresCPU, int64(n.Use.GetCpus()))
		held.Add(job.TresMemory, n.Use.GetMemoryMib())
		for _, g := range n.Spec.Gres {
			all.AddGres(g.Name, "", g.Count)
		}
		for _, g := range n.Use.GetGres() {
			held.AddGres(g.Name, "", g.Count)
		}
	}
	p.Family("nodes", metrics.Gauge, "Nodes, by state.")
	for _, name := range slices.Sorted(maps.Keys(states)) {
		p.Sample(float64(states[name]), "state", name)
	}
	for _, r := range [...]struct {
		name, tres, noun string
		unit             int64
	}{{"cpus", job.TresCPU, "CPUs", 1}, {"gpus", job.TresGPU, "GPUs", 1}, {"memory_bytes", job.TresMemory, "Memory", 1 << 20}} {
		p.Family(r.name, metrics.Gauge, r.noun+" of all nodes.").Sample(float64(r.unit * all.Get(r.tres)))
		p.Family("allocated_"+r.name, metrics.Gauge, r.noun+" that jobs hold.").Sample(float64(r.unit * held.Get(r.tres)))
	}
}

// stateLabel reduces a node's state to one of the metric's five labels.
func stateLabel(n *api.Node) string {
	switch state := node.StateOf(n); {
	case state.Base() == node.Down || state.Has(node.NotResponding):
		return "down"
	case state.Has(node.Drain):
		return "drain"
	case state.Base() == node.Allocated:
		return "allocated"
	case state.Base() == node.Mixed:
		return "mixed"
	}
	return "idle"
}
