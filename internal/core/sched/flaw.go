package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// Slurm's words for why a job waits.
const (
	reasonBadConstraints    = "BadConstraints"
	reasonLicenses          = "Licenses"
	reasonMemoryLimit       = "MaxMemPerLimit"
	reasonNodeLimit         = "PartitionNodeLimit"
	reasonNodeNotAvailable  = "ReqNodeNotAvail"
	reasonPartitionConfig   = "PartitionConfig"
	reasonPartitionDown     = "PartitionDown"
	reasonPartitionInactive = "PartitionInactive"
	reasonReservation       = "Reservation"
	reasonTimeLimit         = "PartitionTimeLimit"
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
	reason string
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

func limitFlaw(reason string, kind fault.Kind, format string, args ...any) *flaw {
	return &flaw{reason: reason, err: fault.Hintf(kind, format, args...), severity: overLimit}
}

// obstacle is what the configuration has against a job in one partition.
func (s *placer) obstacle(sh *shape, t *terms, w *wishes) *flaw {
	p := t.partition
	if f := cmp.Or(sh.flaw, t.denial); f != nil {
		return f
	}
	if limit := t.timeLimit(w); t.maxTime > 0 && shorter(limit, t.maxTime) != limit {
		return limitFlaw(reasonTimeLimit, fault.InvalidTimeLimit, "the time limit of %s is over partition %s's maximum of %s",
			units.Compact(limit), p.Name, units.Compact(p.MaxTime))
	}
	switch p.State {
	case api.PartitionState_PARTITION_DOWN:
		return &flaw{reason: reasonPartitionDown, cause: "partition " + p.Name + " is down"}
	case api.PartitionState_PARTITION_INACTIVE:
		return &flaw{reason: reasonPartitionInactive, cause: "partition " + p.Name + " is inactive"}
	}
	return nil
}

// denial is what a partition's lists have against an account or a QOS.
func (s *placer) denial(p *partition, q *api.Queueing) *flaw {
	switch {
	case len(p.AllowAccounts) > 0 && !s.book.Listed(q.Account, p.AllowAccounts):
		return limitFlaw(reasonPartitionConfig, fault.InvalidAccount, "partition %s admits only the accounts %s, not %q", p.Name, strings.Join(p.AllowAccounts, ","), q.Account)
	case len(p.AllowAccounts) == 0 && len(p.DenyAccounts) > 0 && s.book.Listed(q.Account, p.DenyAccounts):
		return limitFlaw(reasonPartitionConfig, fault.InvalidAccount, "partition %s is closed to account %s", p.Name, q.Account)
	case len(p.AllowQos) > 0 && !slices.Contains(p.AllowQos, q.Qos):
		return limitFlaw(reasonPartitionConfig, fault.InvalidQOS, "partition %s admits only the QOS %s, not %q", p.Name, strings.Join(p.AllowQos, ","), q.Qos)
	case len(p.AllowQos) == 0 && slices.Contains(p.DenyQos, q.Qos):
		return limitFlaw(reasonPartitionConfig, fault.InvalidQOS, "partition %s is closed to QOS %s", p.Name, q.Qos)
	}
	return nil
}

// flawOf says why a shape could not run in its partition even if that were idle.
func (s *placer) flawOf(sh *shape) *flaw {
	p, size := sh.partition, sh.partition.nodes.Count()
	if sh.largest.tasks > 0 && count(sh.MinNodes) > size && sh.minNodes > size {
		return limitFlaw(reasonPartitionConfig, badNodeCount, "the job asks for %d nodes, and partition %s has %d", sh.minNodes, p.Name, size)
	}
	thrifty := *sh
	thrifty.greedy = false
	place := s.choose(&query{shape: &thrifty, among: s.everywhere, idle: true})
	if place == nil {
		return &flaw{reason: reasonBadConstraints, err: s.misfit(sh), severity: impossible}
	}
	most := cmp.Or(p.Defaults.GetMaxMemoryPerNodeMib(), s.cfg.Jobs.GetDefaults().GetMaxMemoryPerNodeMib())
	first := place.seats[0]
	memory := sh.demand(first.host.kind, slices.Clone(first.host.total), first.room)[memoryCount]
	switch nodes := len(place.seats); {
	case sh.bounds.most > 0 && nodes > sh.bounds.most:
		return limitFlaw(reasonNodeLimit, badNodeCount, "the job needs %d nodes, and partition %s allows a job %d", nodes, p.Name, p.MaxNodes)
	case sh.maxNodes < sh.bounds.least:
		return limitFlaw(reasonNodeLimit, badNodeCount, "the job can use %s, and partition %s takes jobs of %d or more", plural(sh.maxNodes, "node"), p.Name, p.MinNodes)
	case most > 0 && memory > most && sh.MemoryBasis != api.MemoryBasis_MEMORY_UNSTATED:
		f := limitFlaw(reasonMemoryLimit, badMemory, "the job needs %s of memory on a node, and partition %s allows %s", units.Memory(memory), p.Name, units.Memory(most))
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

// outage says whether a shape needs nodes that are out of service.
func (s *placer) outage(sh *shape) *flaw {
	if sh.service == s.service {
		return sh.outage
	}
	sh.service, sh.outage = s.service, nil
	if !s.usable.Contains(sh.suitable) && s.choose(&query{shape: sh, among: s.usable, idle: true}) == nil {
		missing := sh.required.Minus(s.usable)
		if missing.Empty() {
			missing = sh.suitable.Minus(s.usable)
		}
		list := s.listOf(missing)
		sh.outage = &flaw{reason: reasonNodeNotAvailable + ", UnavailableNodes:" + list, cause: "it needs nodes that are down, drained or not responding: " + list}
	}
	return sh.outage
}

// untimely says whether a job's deadline or reservation rules out a start now.
func (a *attempt) untimely(w *wishes) *flaw {
	switch {
	case w.deadline > 0 && a.start+max(1, w.timeMin, a.shortest) > w.deadline:
		return &flaw{reason: job.ReasonDeadline, cause: "it could not end by its deadline"}
	case w.reservation == "":
		return nil
	case a.own == nil:
		return &flaw{reason: "ReservationDeleted", cause: "reservation " + w.reservation + " is gone"}
	case reservation.OpenAt(a.own.Reservation, a.start):
		return nil
	case a.own.at(a.start).end <= a.start:
		return &flaw{reason: reasonReservation, cause: "reservation " + w.reservation + " is over"}
	}
	return &flaw{reason: reasonReservation, cause: fmt.Sprintf("reservation %s begins at %s", w.reservation, clock(a.own.at(a.start).start))}
}

// clock writes a time in the controller's zone, as Slurm does. No decision depends on it.
func clock(t int64) string { return time.Unix(t, 0).Format("2006-01-02T15:04:05") }

// shortage names what a job that does not fit lacks, if that is not simply busy nodes.
func (s *placer) shortage(a *attempt) *flaw {
	if !s.licensesFree(&a.query) {
		for i, license := range s.licensed {
			if need, free := a.licenses[firstGres+i], s.licenses.free[firstGres+i]; need > free {
				return &flaw{reason: reasonLicenses, cause: fmt.Sprintf("it needs %d of licence %s, and %d of %d are free", need, license.Name, free, license.Count)}
			}
		}
		return &flaw{reason: reasonLicenses, cause: "the free licences are reserved for others"}
	}
	if len(s.windows) == 0 || a.own != nil {
		return nil
	}
	q := a.query
	q.unreserved = true
	place := s.choose(&q)
	if place == nil {
		return nil
	}
	for _, seat := range place.seats {
		if w := s.calendarOf(seat.host, nil).closedBy(q.span); w != nil {
			return closure(w, q.start)
		}
	}
	return nil
}

func closure(w *window, now int64) *flaw {
	f, at := &flaw{reason: reasonNodeNotAvailable + ", May be reserved for other job"}, w.at(now)
	if w.Maintenance {
		f.reason = reasonNodeNotAvailable + ", Reserved for maintenance"
	}
	f.cause = fmt.Sprintf("reservation %s holds %s from %s", w.Name, w.Nodes, clock(at.start))
	if at.end != never {
		f.cause += " to " + clock(at.end)
	}
	if at.start > now {
		f.cause += ", and the job's time limit runs into it"
	}
	return f
}
