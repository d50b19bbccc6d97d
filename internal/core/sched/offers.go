package sched

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// To count idle GPUs says little of what a user can have: their node may have no memory left, a reservation or a job that is
// ahead may need them soon, or a limit may forbid them. Rather than repeat each of those rules, an offer is found by trying
// jobs. The idle count is only where the search begins.

// A Shopper is a user who asks what they could start now.
type Shopper struct {
	Owner *api.Owner
	// Conditions are those of api.GetOffersRequest.
	Conditions *api.JobSpec
	// Vet takes a request through the site's submit plugins, if there are any. It may be slow, so it is called between turns.
	Vet func(*api.JobSpec) (*api.JobSpec, error)
	// Complete makes a job of the shopper's, as a submission would.
	Complete func(*api.JobSpec) (*api.Job, error)
}

// Offers tries jobs in each partition, each job in a turn of its own.
func (who Shopper) Offers(turn Turn) (list []*api.PartitionOffers) {
	turn(func(s *Scheduler, _ int64) {
		for _, p := range who.partitions(s) {
			list = append(list, s.idleIn(p))
		}
	})
	for _, offers := range list {
		who.narrow(offers, turn)
	}
	return list
}

// partitions are those that the shopper names, or else those that sinfo would show them.
func (who Shopper) partitions(s *Scheduler) (list []*partition) {
	named := who.Conditions.Queueing.GetPartitions()
	for _, record := range s.cfg.Partitions {
		member := len(record.AllowGroups) == 0 ||
			slices.ContainsFunc(record.AllowGroups, func(name string) bool { return inGroup(who.Owner, name) })
		shown := who.Owner.GetUid() == 0 || member && !record.Hidden && !s.cfg.Jobs.GetPrivate().GetPartitions()
		if len(named) == 0 && shown || slices.Contains(named, record.Name) {
			list = append(list, s.partitions[record.Name])
		}
	}
	return list
}

// idleIn returns offers of all that a partition's nodes have free. No job could have more.
func (s *Scheduler) idleIn(p *partition) *api.PartitionOffers {
	offers := &api.PartitionOffers{Partition: p.Name, Cpus: &api.Offer{}, Memory: &api.Offer{}}
	byType, all := map[string]*api.Offer{}, &api.Offer{}
	s.charge(p.nodes.Count())
	for i := range p.nodes.All() {
		n := s.nodeStates[i]
		free := n.free
		if !s.usable.Has(i) {
			free = make(amounts, len(n.total))
		} else if p.JobsPerCpu > 1 {
			free = append(amounts{n.total[cpuCount]}, free[1:]...)
		}
		offers.Cpus.Total += n.total[cpuCount]
		offers.Cpus.Free += max(0, free[cpuCount])
		offers.Memory.Total = max(offers.Memory.Total, n.total[memoryCount])
		if free[cpuCount] > 0 && s.cfg.Scheduling.GetCountMemory() {
			offers.Memory.Free = max(offers.Memory.Free, free[memoryCount])
		} else if free[cpuCount] > 0 {
			offers.Memory.Free = max(offers.Memory.Free, n.total[memoryCount])
		}
		for at, kind := range n.gres {
			if kind.name != job.GPU {
				continue
			}
			if byType[kind.typ] == nil {
				byType[kind.typ] = &api.Offer{Type: kind.typ}
			}
			for _, offer := range [...]*api.Offer{byType[kind.typ], all} {
				offer.Total += n.total[firstGres+at]
				offer.Free += max(0, free[firstGres+at])
			}
		}
	}
	if byType[""] != nil {
		byType[""] = all // a request that names no type may get any
	}
	offers.Gpus = slices.SortedFunc(maps.Values(byType), func(a, b *api.Offer) int { return strings.Compare(a.Type, b.Type) })
	return offers
}

// narrow lowers each offer from what is idle to what the shopper could have.
func (who Shopper) narrow(offers *api.PartitionOffers, turn Turn) {
	stated := cmp.Or(who.Conditions.Resources, &api.Resources{})
	forGPUs := &api.Resources{
		MemoryBasis: stated.MemoryBasis, MemoryMib: stated.MemoryMib, CpusPerGpu: stated.CpusPerGpu,
		Constraint: stated.Constraint, ExcludedNodes: stated.ExcludedNodes, Sharing: stated.Sharing,
	}
	forCPUs := proto.CloneOf(forGPUs)
	if forCPUs.CpusPerGpu = 0; forCPUs.MemoryBasis == api.MemoryBasis_MEMORY_PER_GPU {
		forCPUs.MemoryBasis, forCPUs.MemoryMib = api.MemoryBasis_MEMORY_UNSTATED, 0
	}
	f := &fitting{Shopper: who, partition: offers.Partition, turn: turn}
	tasks := func(r *api.Resources, n int64) { r.Tasks = uint32(n) }
	if f.fit(offers.Cpus, forCPUs, tasks); offers.Cpus.Free == 0 {
		offers.Cause = f.cause(forCPUs)
	}
	f.fit(offers.Memory, forCPUs, func(r *api.Resources, n int64) {
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, n
	})
	for _, offer := range offers.Gpus {
		f.fit(offer, forGPUs, func(r *api.Resources, n int64) {
			r.Gres = []*api.GresRequest{{Name: job.GPU, Type: offer.Type, Count: uint64(n), Basis: api.GresBasis_GRES_PER_JOB}}
		})
		if offer.Free > 0 {
			offers.Cause = "" // the partition is for jobs with GPUs
		}
	}
}

// A fitting is the trials in one partition.
type fitting struct {
	Shopper
	partition string
	turn      Turn
}

// fit lowers an offer to the most that starts now, and finds its longest time. ask writes an amount in a request.
func (f *fitting) fit(offer *api.Offer, base *api.Resources, ask func(*api.Resources, int64)) {
	stated := f.Conditions.Queueing.GetTimeLimit()
	starts := func(n, limit int64) (granted int64) {
		r := proto.CloneOf(base)
		ask(r, n)
		_ = f.try(r, limit, func(s *Scheduler, trial *api.Job, now int64) { // what is refused is granted nothing
			if start := s.plannedStart(trial, now); start != nil {
				granted = cmp.Or(start.TimeLimit, -1)
			}
		})
		return granted
	}
	offer.Free = largestThat(offer.Free, func(n int64) bool { return starts(n, cmp.Or(stated, minute)) != 0 })
	if offer.TimeLimit = stated; offer.Free == 0 || stated != 0 {
		return
	}
	var longest int64
	_ = f.try(base, minute, func(s *Scheduler, trial *api.Job, _ int64) { // if it is refused, no longest is known
		t := terms{partition: s.partitions[f.partition], who: trial}
		s.readBook(&t)
		longest = t.longest()
	})
	// A reservation that the job runs in may cut its time short.
	if offer.TimeLimit = starts(offer.Free, cmp.Or(longest, -1)); offer.TimeLimit != 0 {
		return
	}
	const year = 365 * day
	minutes := largestThat(shorter(longest, year)/minute, func(n int64) bool { return starts(offer.Free, n*minute) != 0 })
	offer.TimeLimit = max(1, minutes-1) * minute // whoever takes the offer needs a moment to do so
}

// largestThat is the highest number from 1 to most that passes a test, or 0. Most often that is most itself.
func largestThat(most int64, passes func(int64) bool) int64 {
	if most <= 0 || passes(most) {
		return max(0, most)
	}
	return int64(sort.Search(int(most-1), func(i int) bool { return !passes(int64(i) + 1) }))
}

// try takes a turn to look at the job that a request would become, or returns its refusal.
func (f *fitting) try(r *api.Resources, limit int64, look func(s *Scheduler, trial *api.Job, now int64)) (err error) {
	q := proto.CloneOf(cmp.Or(f.Conditions.Queueing, &api.Queueing{}))
	q.Partitions, q.TimeLimit, q.TimeMin, q.Begin, q.Deadline = []string{f.partition}, limit, 0, 0, 0
	if r.MemoryBasis == api.MemoryBasis_MEMORY_PER_GPU && len(r.Gres) == 0 || r.CpusPerGpu > 0 && len(r.Gres) == 0 {
		r = nil // these are valid only beside a GPU
	}
	c := f.Conditions
	spec := &api.JobSpec{Kind: c.Kind, Name: c.Name, Script: c.Script, Resources: r, Queueing: q, Program: c.Program}
	if f.Vet != nil {
		if spec, err = f.Vet(spec); err != nil {
			return err
		}
		if sent := spec.Queueing.GetPartitions(); !slices.Contains(sent, f.partition) {
			return fault.Hintf(fault.PartitionUnavailable, "the site sends such a job to %s",
				cmp.Or(strings.Join(sent, ","), "the default partition"))
		}
		spec.Queueing.Partitions = []string{f.partition}
	}
	f.turn(func(s *Scheduler, now int64) {
		var trial *api.Job
		if trial, err = f.admit(s, spec, now); err == nil {
			look(s, trial, now)
		}
	})
	return err
}

func (f *fitting) admit(s *Scheduler, spec *api.JobSpec, now int64) (*api.Job, error) {
	j, err := f.Complete(spec)
	if err != nil {
		return nil, err
	}
	if j.Queueing.Partitions[0] != f.partition || s.partitions[f.partition] == nil {
		return nil, fault.Hintf(fault.PartitionUnavailable, "partition %s takes no new jobs", f.partition)
	}
	if j.Hold != api.Hold_NOT_HELD {
		return nil, fault.Hintf(job.IsHeld, "the site holds such a job")
	}
	if j.Queueing.Account, j.Queueing.Qos, _, err = s.book.NewAdmissions().Admit(j, nil); err != nil {
		return nil, err
	}
	if _, err := s.Admit(j, now); err != nil {
		return nil, err
	}
	return asNewcomer(j, now), nil
}

// cause says why the least job does not start now.
func (f *fitting) cause(r *api.Resources) (cause string) {
	err := f.try(r, cmp.Or(f.Conditions.Queueing.GetTimeLimit(), minute), func(s *Scheduler, trial *api.Job, now int64) {
		defer s.tryOut(trial)()
		switch o := s.outlookOf(s.waiterOf(trial.Id), now); {
		case o.blocker != nil:
			cause = o.blocker.text()
		case o.waitsOut != nil:
			cause = reservationBlocker(o.waitsOut, now).text()
		case slices.ContainsFunc(o.nodes, func(n *api.NodeCount) bool { return n.Hindrance == api.Hindrance_HINDRANCE_PROMISED }):
			cause = "what is idle is kept for jobs that are ahead"
		default:
			cause = "its nodes are busy"
		}
	})
	if err != nil {
		return fault.From(err).Cause()
	}
	return cause
}
