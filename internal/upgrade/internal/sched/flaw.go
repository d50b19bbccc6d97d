package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/units"
)

// Slurm's words for the refusals that only the scheduler makes.
const (
	badGroup          fault.Kind = "User's group not permitted to use this partition"
	badMemory         fault.Kind = "Memory required by task is not available"
	badNodeCount      fault.Kind = "Node count specification invalid"
	reservationDenied fault.Kind = "Access denied to requested reservation"
)

// A flaw keeps a job waiting for some other cause than its turn.
type flaw struct {
	// cause is empty if err's first hint says it.
	cause    string
	err      *fault.Error
	severity severity
}

// severity says when a flaw is a reason to refuse a job.
type severity uint8

const (
	// passing flaws never are.
	passing severity = iota
	// overLimit ones are under EnforcePartLimits.
	overLimit
	// impossible ones are unless another partition will do.
	impossible
	// invalid ones always are.
	invalid
)

func (f *flaw) text() string {
	if f.cause == "" && f.err != nil && len(f.err.Hints) > 0 {
		return f.err.Hints[0]
	}
	return f.cause
}

func limitFlaw(kind fault.Kind, format string, args ...any) *flaw {
	return &flaw{err: fault.Hintf(kind, format, args...), severity: overLimit}
}

// obstacle is what the configuration has against a job in one partition.
func (s *Scheduler) obstacle(sh *shape, t *terms, j *api.Job) *flaw {
	p := t.partition
	if f := cmp.Or(sh.flaw, t.denial); f != nil {
		return f
	}
	if limit := t.timeLimit(j); t.maxTime > 0 && shorter(limit, t.maxTime) != limit {
		return limitFlaw(fault.InvalidTimeLimit, "the time limit of %s is over partition %s's maximum of %s",
			units.Compact(limit), p.Name, units.Compact(p.MaxTime))
	}
	switch p.State {
	case api.PartitionState_PARTITION_DOWN:
		return &flaw{cause: "partition " + p.Name + " is down"}
	case api.PartitionState_PARTITION_INACTIVE:
		return &flaw{cause: "partition " + p.Name + " is inactive"}
	}
	return nil
}

// denial is what a partition's lists have against an account or a QOS.
func (s *Scheduler) denial(p *partition, q *api.Queueing) *flaw {
	switch {
	case len(p.AllowAccounts) > 0 && !s.book.Listed(q.Account, p.AllowAccounts):
		return limitFlaw(fault.InvalidAccount, "partition %s admits only the accounts %s, not %q", p.Name, strings.Join(p.AllowAccounts, ","), q.Account)
	case len(p.AllowAccounts) == 0 && len(p.DenyAccounts) > 0 && s.book.Listed(q.Account, p.DenyAccounts):
		return limitFlaw(fault.InvalidAccount, "partition %s is closed to account %s", p.Name, q.Account)
	case len(p.AllowQos) > 0 && !slices.Contains(p.AllowQos, q.Qos):
		return limitFlaw(fault.InvalidQOS, "partition %s admits only the QOS %s, not %q", p.Name, strings.Join(p.AllowQos, ","), q.Qos)
	case len(p.AllowQos) == 0 && slices.Contains(p.DenyQos, q.Qos):
		return limitFlaw(fault.InvalidQOS, "partition %s is closed to QOS %s", p.Name, q.Qos)
	}
	return nil
}

// flawOf says why a shape could not run in its partition even if that were idle.
func (s *Scheduler) flawOf(sh *shape) *flaw {
	p, size := sh.partition, sh.partition.nodes.Count()
	if sh.largest.tasks > 0 && count(sh.MinNodes) > size && sh.minNodes > size {
		return limitFlaw(badNodeCount, "the job asks for %d nodes, and partition %s has %d", sh.minNodes, p.Name, size)
	}
	thrifty := *sh
	thrifty.greedy = false
	place := s.choose(&query{shape: &thrifty, among: s.everywhere})
	if place == nil {
		return &flaw{err: fault.Hintf(fault.NodeConfiguration, "no nodes of partition %s can hold the job", p.Name), severity: impossible}
	}
	most := cmp.Or(p.Defaults.GetMaxMemoryPerNodeMib(), s.cfg.Jobs.GetDefaults().GetMaxMemoryPerNodeMib())
	first := place.seats[0]
	memory := sh.demand(first.host.kind, slices.Clone(first.host.capacity), first.room)[memoryCount]
	switch nodes := len(place.seats); {
	case sh.bounds.most > 0 && nodes > sh.bounds.most:
		return limitFlaw(badNodeCount, "the job needs %d nodes, and partition %s allows a job %d", nodes, p.Name, p.MaxNodes)
	case sh.maxNodes < sh.bounds.least:
		return limitFlaw(badNodeCount, "the job can use %s, and partition %s takes jobs of %d or more", plural(sh.maxNodes, "node"), p.Name, p.MinNodes)
	case most > 0 && memory > most && sh.MemoryBasis != api.MemoryBasis_MEMORY_UNSTATED:
		f := limitFlaw(badMemory, "the job needs %s of memory on a node, and partition %s allows %s", units.Memory(memory), p.Name, units.Memory(most))
		f.severity = impossible
		return f
	}
	return nil
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
