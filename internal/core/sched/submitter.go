package sched

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// A submitter is a user with an account, and lists of QOS, of reservations and of partitions.
type submitter struct {
	terms []terms
	// references counts the waiting jobs, offered or not, and the classes that have it.
	references int
	submitterAccrual
}

type submitterKey struct {
	uid                                    uint32
	account, qos, reservations, partitions string
}

// terms are what the account book and the configuration say of a submitter in one partition, QOS and reservation.
// They are copied here so that Standings need not read the book.
type terms struct {
	partition *partition
	// who is a job with only an owner, an account, a QOS and perhaps a reservation.
	who *api.Job
	// position is their place among the submitter's terms.
	position uint16
	// version and asOf say when they were copied.
	version uint64
	asOf    int64

	denial *blocker
	wall   int64
	sizeLimits
	preemptDepth uint32
	// maxTime is the partition's, unless the QOS lifts it.
	maxTime   int64
	noReserve bool
	// leastPriority is the lowest with which a job gets a backfill reservation.
	leastPriority int64
	accountFactors
	// peaks is empty but under PriorityFlags=INCR_ONLY.
	peaks peaks
	// user, overuse and flood serve priority/adaptive.
	user           *user
	overuse, flood float64
}

// sizeLimits are the terms that a shape depends on.
type sizeLimits struct {
	// maxNodes and maxNodeCPUs are the account book's limits on one job, of which 0 is none.
	maxNodes, maxNodeCPUs int64
	// nodeBounds are the partition's, unless the QOS lifts them.
	nodeBounds nodeBounds
}

func submitterKeyOf(j *api.Job) submitterKey {
	q := j.Queueing
	return submitterKey{j.Owner.GetUid(), q.GetAccount(), q.GetQos(), q.GetReservation(), strings.Join(q.GetPartitions(), ",")}
}

func (s *Scheduler) submitterOf(j *api.Job, now int64) *submitter {
	key := submitterKeyOf(j)
	p := s.submitters[key]
	if p != nil {
		return p
	}
	if len(s.submitters) > 2*s.submittersKept+spareRequests {
		maps.DeleteFunc(s.submitters, func(_ submitterKey, p *submitter) bool { return p.references == 0 })
		s.submittersKept = len(s.submitters)
	}
	p = &submitter{}
	for who := range s.choicesOf(&api.Job{
		Owner: j.Owner, Queueing: &api.Queueing{Account: key.account, Qos: key.qos, Reservation: key.reservations},
	}) {
		for _, name := range j.Queueing.GetPartitions() {
			if part := s.partitions[name]; part != nil {
				t := terms{partition: part, who: who, position: uint16(len(p.terms)), version: s.book.Version() - 1}
				s.refresh(&t, now)
				p.terms = append(p.terms, t)
			}
		}
	}
	s.submitters[key], s.memo.standings = p, nil
	return p
}

// choicesOf yields a job under each of its QOS, highest priority first, and in each of its reservations.
func (s *placer) choicesOf(j *api.Job) iter.Seq[*api.Job] {
	return func(yield func(*api.Job) bool) {
		byPriority := job.Choices(j.Queueing.GetQos())
		slices.SortStableFunc(byPriority, func(a, b string) int {
			return cmp.Compare(s.book.QOS(b).GetPriority(), s.book.QOS(a).GetPriority())
		})
		for _, qos := range byPriority {
			for _, name := range job.Choices(j.Queueing.GetReservation()) {
				if !yield(job.Choosing(j, qos, name)) {
					return
				}
			}
		}
	}
}

func (t *terms) qosName() string         { return t.who.GetQueueing().GetQos() }
func (t *terms) reservationName() string { return t.who.GetQueueing().GetReservation() }

// countPending keeps the submitter of a waiting job, as a listing shows the priority even of one that is not offered.
func (s *Scheduler) countPending(j *api.Job, sign int, now int64) {
	if j != nil && (j.State == api.JobState_PENDING || s.priority.GetCalculateRunning() && job.Active(j)) {
		s.submitterOf(j, now).references += sign
	}
}

// readBook copies what the account book and the partition's lists say.
func (s *placer) readBook(t *terms) {
	name := t.partition.Name
	t.version = s.book.Version()
	t.denial, t.wall = s.denial(t.partition, t.who.Queueing), s.book.WallLimit(t.who, name)
	t.maxNodes = s.book.JobLimit(t.who, name, api.LimitKind_MAX_TRES, job.TresNode)
	t.maxNodeCPUs = s.book.JobLimit(t.who, name, api.LimitKind_MAX_TRES_PER_NODE, job.TresCPU)
	t.leastPriority = s.book.JobLimit(t.who, name, api.LimitKind_MIN_PRIORITY_THRESHOLD, "")
	t.readFlags(func(flag api.QOSFlag) bool { return s.book.Flagged(t.who, flag) })
}

// refresh brings terms up to date, with the factors of priority.
func (s *Scheduler) refresh(t *terms, now int64) {
	name := t.partition.Name
	if t.version != s.book.Version() {
		s.charge(shapeProbes)
		s.readBook(t)
		t.asOf = now - 1
		t.user, t.preemptDepth = s.userOf(t.who.Owner.GetUid()), s.preemptDepth(t.who.Queueing.GetQos(), maxPreemptDepth)
		t.qos, t.association = s.book.QOSFactor(t.who), s.book.AssociationFactor(t.who, name)
	}
	if t.asOf == now {
		return
	}
	t.asOf = now
	if s.adaptive() {
		s.penalise(t, now)
	} else if s.cfg.Priority.GetType() == api.PriorityType_PRIORITY_MULTIFACTOR && s.cfg.Priority.WeightFairShare > 0 {
		t.fairShare = s.book.FairShare(t.who, name, now)
	}
	if s.priority.GetIncreaseOnly() {
		t.peaks = s.withPeak(t.peaks, t.accountFactors, now)
	}
}

// nodeBounds are the fewest and the most nodes that a job may have, of which 0 is none.
type nodeBounds struct{ least, most int }

func (t *terms) readFlags(has func(api.QOSFlag) bool) {
	p := t.partition
	t.maxTime, t.nodeBounds = p.MaxTime, nodeBounds{count(p.MinNodes), count(p.MaxNodes)}
	t.noReserve = has(api.QOSFlag_QOS_NO_RESERVE)
	if has(api.QOSFlag_QOS_PARTITION_TIME_LIMIT) {
		t.maxTime = -1
	}
	if has(api.QOSFlag_QOS_PARTITION_MIN_NODES) {
		t.nodeBounds.least = 0
	}
	if has(api.QOSFlag_QOS_PARTITION_MAX_NODES) {
		t.nodeBounds.most = 0
	}
}

// longest is the highest time limit that a job may have, or -1.
func (t *terms) longest() int64 { return shorter(t.maxTime, t.wall) }

// timeLimit is the limit that a job would run under, or -1.
func (t *terms) timeLimit(options *queueOptions) int64 {
	p, most := t.partition, t.longest()
	switch {
	case options.limit == 0 && p.DefaultTime == 0 && most > 0:
		return most
	case options.limit == 0:
		return shorter(cmp.Or(p.DefaultTime, p.MaxTime), t.wall)
	case options.timeMin > 0 && shorter(options.timeMin, most) == options.timeMin:
		return shorter(options.limit, most)
	}
	return options.limit
}

// shorter returns the lesser of two limits, of which 0 and -1 are none.
func shorter(a, b int64) int64 {
	switch {
	case a <= 0 && b <= 0:
		return -1
	case a <= 0 || b > 0 && b < a:
		return b
	}
	return a
}
