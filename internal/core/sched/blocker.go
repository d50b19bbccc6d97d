package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/model/step"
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

// A blocker keeps a job waiting for some other cause than its turn.
type blocker struct {
	reason string
	// cause is empty if err's first hint says it.
	cause    string
	err      *fault.Error
	severity severity
	// usual says that a submitter needs no note of it.
	usual bool
}

// severity says when a blocker is a reason to refuse a job.
type severity uint8

const (
	// A temporary blocker, such as a drained node, is never a reason to refuse.
	temporary severity = iota
	// An overLimit one is a partition's limit. It is a reason if EnforcePartLimits says so.
	overLimit
	// An impossible one is a reason unless another of the job's partitions will do.
	impossible
	// An invalid one, such as an unknown feature, always is.
	invalid
)

func (b *blocker) text() string {
	if b.cause == "" && b.err != nil && len(b.err.Hints) > 0 {
		return b.err.Hints[0]
	}
	return b.cause
}

func limitBlocker(reason string, kind fault.Kind, format string, args ...any) *blocker {
	return &blocker{reason: reason, err: fault.Hintf(kind, format, args...), severity: overLimit}
}

// obstacle is what the configuration has against a job in one partition.
func (s *placer) obstacle(sh *shape, t *terms, options *queueOptions) *blocker {
	p := t.partition
	if b := cmp.Or(sh.blocker, t.denial); b != nil {
		return b
	}
	if res := s.reservationNamed(t.reservationName()); res != nil && !res.takesFrom(p, t.who.Owner.GetUid()) {
		return &blocker{reason: reasonBadConstraints, severity: impossible, err: fault.Hintf(fault.NodeConfiguration,
			"reservation %s takes no job of partition %s: it has AllowedPartitions=%s",
			res.Name, p.Name, strings.Join(res.AllowedPartitions, ",")).After("Problem using reservation")}
	}
	if limit := t.timeLimit(options); t.maxTime > 0 && shorter(limit, t.maxTime) != limit {
		return limitBlocker(reasonTimeLimit, fault.InvalidTimeLimit, "the time limit of %s is over partition %s's maximum of %s",
			units.Compact(limit), p.Name, units.Compact(p.MaxTime))
	}
	switch p.State {
	case api.PartitionState_PARTITION_DOWN:
		return &blocker{reason: reasonPartitionDown, cause: "partition " + p.Name + " is down"}
	case api.PartitionState_PARTITION_INACTIVE:
		return &blocker{reason: reasonPartitionInactive, cause: "partition " + p.Name + " is inactive"}
	}
	return nil
}

// denial is what a partition's lists have against an account or a QOS.
func (s *placer) denial(p *partition, q *api.Queueing) *blocker {
	switch {
	case len(p.AllowAccounts) > 0 && !s.book.Listed(q.Account, p.AllowAccounts):
		return limitBlocker(reasonPartitionConfig, fault.InvalidAccount, "partition %s admits only the accounts %s, not %q",
			p.Name, strings.Join(p.AllowAccounts, ","), q.Account)
	case len(p.AllowAccounts) == 0 && len(p.DenyAccounts) > 0 && s.book.Listed(q.Account, p.DenyAccounts):
		return limitBlocker(reasonPartitionConfig, fault.InvalidAccount, "partition %s is closed to account %s",
			p.Name, q.Account)
	case len(p.AllowQos) > 0 && !slices.Contains(p.AllowQos, q.Qos):
		return limitBlocker(reasonPartitionConfig, fault.InvalidQOS, "partition %s admits only the QOS %s, not %q",
			p.Name, strings.Join(p.AllowQos, ","), q.Qos)
	case len(p.AllowQos) == 0 && slices.Contains(p.DenyQos, q.Qos):
		return limitBlocker(reasonPartitionConfig, fault.InvalidQOS, "partition %s is closed to QOS %s", p.Name, q.Qos)
	}
	return nil
}

// blockerOf says why a shape could not run in its partition even if that were idle.
func (s *placer) blockerOf(sh *shape) *blocker {
	p, size := sh.partition, sh.partition.nodes.Count()
	stated := count(sh.MinNodes)
	if sh.MaxNodes == 0 && sh.Nodes == "" {
		stated = max(stated, ceilDiv(count(sh.Tasks), cmp.Or(count(sh.TasksPerNode), unbounded)))
	}
	// Slurm checks the limits that it enforces before it looks at any node.
	tooManyCPUs := func() bool {
		return s.cfg.Jobs.GetEnforcePartitionLimits() != api.LimitEnforcement_ENFORCE_NO && sh.exceedsPartitionCPUs()
	}
	if sh.largest.tasks > 0 && stated > size && sh.minNodes > size && !tooManyCPUs() {
		return s.awaitPilot(limitBlocker(reasonPartitionConfig, badNodeCount,
			"the job asks for %d nodes, and partition %s has %d", sh.minNodes, p.Name, size))
	}
	smallest := *sh
	smallest.greedy = false
	place := s.choose(&query{shape: &smallest, among: s.everywhere, idle: true})
	if place == nil {
		err := cmp.Or(s.misshapen(sh), s.misfit(sh))
		if s.outgrows(sh) {
			err.Kind, err.Preface = step.TooManyCPUs, nil
			return s.awaitPilot(&blocker{reason: reasonPartitionConfig, err: err, severity: overLimit})
		}
		if tooManyCPUs() {
			err.Kind, err.Preface = step.TooManyCPUs, nil
		}
		return s.awaitPilot(&blocker{reason: reasonBadConstraints, err: err, severity: impossible})
	}
	most := cmp.Or(p.Defaults.GetMaxMemoryPerNodeMib(), s.cfg.Jobs.GetDefaults().GetMaxMemoryPerNodeMib())
	first := place.picks[0]
	memory := sh.demand(first.node.hardware, slices.Clone(first.node.total), first.portion)[memoryCount]
	switch nodes := len(place.picks); {
	case sh.bounds.most > 0 && nodes > sh.bounds.most:
		return limitBlocker(reasonNodeLimit, badNodeCount, "the job needs %d nodes, and partition %s allows a job %d",
			nodes, p.Name, p.MaxNodes)
	case sh.maxNodes < sh.bounds.least:
		return limitBlocker(reasonNodeLimit, badNodeCount, "the job can use %s, and partition %s takes jobs of %d or more",
			plural(sh.maxNodes, "node"), p.Name, p.MinNodes)
	case most > 0 && memory > most && sh.MemoryBasis != api.MemoryBasis_MEMORY_UNSTATED:
		b := limitBlocker(reasonMemoryLimit, badMemory, "the job needs %s of memory on a node, and partition %s allows %s",
			units.Memory(memory), p.Name, units.Memory(most))
		b.severity = impossible
		return b
	}
	return nil
}

// outgrows reports whether a job needs more CPUs than its partition has, and would fit if that had more such nodes. Slurm counts
// that among the partition's limits. A personal cluster never grows, so there the job could only hang.
func (s *placer) outgrows(sh *shape) bool {
	return sh.largest.tasks*sh.maxNodes >= sh.tasks && s.cfg.Mode != api.Mode_PERSONAL && sh.exceedsPartitionCPUs()
}

func (sh *shape) exceedsPartitionCPUs() bool {
	var have int64
	for _, g := range sh.catalogue.groups {
		have += sh.mostOf(g.hardware)[cpuCount] * int64(g.nodes.Intersect(sh.partition.nodes).Count())
	}
	return !sh.Overcommit && int64(max(sh.tasks, job.MinTasks(sh.Resources)))*int64(max(1, sh.CpusPerTask)) > have
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// outage says whether a shape needs nodes that are out of service.
func (s *placer) outage(sh *shape) *blocker {
	if sh.service == s.service {
		return sh.outage
	}
	sh.service, sh.outage = s.service, nil
	if !s.usable.Contains(sh.suitable) && s.choose(&query{shape: sh, among: s.usable, idle: true}) == nil {
		missing := sh.required.Minus(s.usable)
		if missing.Empty() {
			missing = sh.suitable.Minus(s.usable)
		}
		sh.outage = s.outageOf(missing)
	}
	return sh.outage
}

// outageOf names nodes that are out of service. When many are, every shape misses the same ones, so the text is shared.
func (s *placer) outageOf(missing bitset.Set) *blocker {
	unwoken := missing.Intersect(s.unwoken)
	key := missing.Hex(0) + " " + unwoken.Hex(0)
	s.charge(len(missing))
	if known := s.outages[key]; known != nil {
		return known
	}
	if s.outages == nil || len(s.outages) >= maxSharedSets {
		s.outages = map[string]*blocker{}
	}
	s.charge(2 * missing.Count())
	list := s.listOf(missing)
	b := &blocker{
		reason: reasonNodeNotAvailable + ", UnavailableNodes:" + list,
		cause:  "it needs nodes that are down, drained or not responding: " + list,
	}
	if !unwoken.Empty() {
		b.cause += "; " + s.listOf(unwoken) + " did not power up within ResumeTimeout"
	}
	s.outages[key] = b
	return b
}

// untimely says whether a job's deadline or reservation rules out a start now.
func (a *attempt) untimely(options *queueOptions) *blocker {
	name, needs := a.job.Queueing.GetReservation(), max(1, options.timeMin, a.shortest)
	if options.limit == 0 {
		needs = max(needs, minute) // as in Slurm, a job is not cut to less
	}
	switch {
	case options.deadline > 0 && a.start+needs > options.deadline:
		return &blocker{reason: job.ReasonDeadline, cause: "it could not end by its deadline"}
	case name == "":
		return nil
	case a.own == nil:
		return &blocker{reason: "ReservationDeleted", cause: "reservation " + name + " is gone"}
	case reservation.OpenAt(a.own.Reservation, a.start):
		return nil
	case a.own.at(a.start).end <= a.start:
		return &blocker{reason: reasonReservation, cause: "reservation " + name + " is over"}
	}
	return &blocker{
		reason: reasonReservation,
		cause:  fmt.Sprintf("reservation %s begins at %s", name, clock(a.own.at(a.start).start)),
	}
}

// clock writes a time in the controller's zone, as Slurm does. No decision depends on it.
func clock(t int64) string { return time.Unix(t, 0).Format("2006-01-02T15:04:05") }

// shortage names what a job that does not fit lacks, if that is not simply busy nodes.
func (s *placer) shortage(a *attempt) *blocker {
	if !s.licensesFree(&a.query) {
		for i, license := range s.licensed {
			if need, free := a.licenses[firstGres+i], s.licenses.free[firstGres+i]; need > free {
				return &blocker{
					reason: reasonLicenses,
					cause: fmt.Sprintf("it needs %d of licence %s, and %d of %d are free",
						need, license.Name, free, license.Count),
				}
			}
		}
		return &blocker{reason: reasonLicenses, cause: "the free licences are reserved for others"}
	}
	if b := s.tooLong(a); b != nil {
		return b
	}
	if a.own != nil {
		return s.outgrown(a.shape, a.own)
	}
	if len(s.reservations) == 0 {
		return nil
	}
	q := a.query
	q.unreserved = true
	place := s.choose(&q)
	if place == nil {
		return nil
	}
	for _, pick := range place.picks {
		if res := s.calendarOf(pick.node, nil).closedBy(q.span); res != nil {
			return reservationBlocker(res, q.start)
		}
		for res := range s.partialCalendarOf(pick.node).during(q.span) {
			b := reservationBlocker(res, q.start)
			if !res.Maintenance {
				b.reason = job.ReasonResources
			}
			return b
		}
	}
	return nil
}

// outgrown says whether a shape is too large for all that its reservation holds. An operator may yet add to that.
func (s *placer) outgrown(sh *shape, own *advanceReservation) *blocker {
	if own.Flex || own.Nodes == "" || s.choose(&query{shape: sh, among: own.nodes, own: own, idle: true}) != nil {
		return nil
	}
	const cause = "it does not fit in what reservation %s holds in partition %s: %s"
	return &blocker{reason: job.ReasonResources, cause: fmt.Sprintf(cause, own.Name, sh.partition.Name, own.holdings())}
}

// holdings says in words what a reservation holds of the nodes.
func (res *advanceReservation) holdings() string {
	if !reservation.Partial(res.Reservation) {
		return res.Nodes
	}
	return reservation.Held(res.Reservation).String() + " of " + res.Nodes
}

func reservationBlocker(res *advanceReservation, now int64) *blocker {
	b, at := &blocker{reason: reasonNodeNotAvailable + ", May be reserved for other job"}, res.at(now)
	if res.Maintenance {
		b.reason = reasonNodeNotAvailable + ", Reserved for maintenance"
	}
	if f := res.Floating; f != nil {
		b.cause = fmt.Sprintf("reservation %s keeps %s for jobs whose time limit is at most %s",
			res.Name, res.holdings(), units.Compact(f.Lead))
		return b
	}
	b.cause = fmt.Sprintf("reservation %s holds %s from %s", res.Name, res.holdings(), clock(at.start))
	if at.end != never {
		b.cause += " to " + clock(at.end)
	}
	if at.start > now {
		b.cause += ", and the job's time limit runs into it"
	}
	return b
}

// wrongQOS says whether a class queue is for one of a job's several QOS that is gone, or that its reservation does not admit.
func (s *placer) wrongQOS(cq *classQueue) *blocker {
	t := cq.terms
	if cq.class.waiters[0].job.Queueing.GetQos() == t.qosName() {
		return nil
	}
	if s.book.QOS(t.qosName()) == nil {
		return &blocker{reason: "InvalidQOS", cause: "QOS " + t.qosName() + " has been deleted"}
	}
	if res := s.reservationNamed(t.reservationName()); res != nil && t.who.Owner.GetUid() != 0 &&
		!reservation.Listed(res.Qos, func(name string) bool { return name == t.qosName() }) {
		return &blocker{reason: reasonReservation, cause: "reservation " + res.Name + " does not admit QOS " + t.qosName()}
	}
	return nil
}
