package sched

import (
	"cmp"
	"iter"
	"slices"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// forecastDepth is how many jobs beyond those with backfill reservations a forecast allows for. Each costs a sweep of the nodes.
func (s *Scheduler) forecastDepth(most int) int {
	return min(most, max(1, most*64/max(1, len(s.nodeStates))))
}

// A listing forecasts fewer jobs than a question about one job does.
const (
	listingForecasts = 32
	singleForecasts  = 128
)

// Standing is where a waiting job stands.
type Standing struct {
	// Reason and Cause are empty for a job that is not offered, or is about to start.
	Reason, Cause string
	Priority      uint32
	// TimeLimit is the one that it would run under.
	TimeLimit int64
	// LeastNodes is how many of its partition's largest nodes its CPUs would fill, or the number that it asks for if
	// that is more.
	LeastNodes uint32
	Sharing    api.Sharing
	// Start and Nodes are its reserved start, if it has one.
	Start int64
	Nodes string
}

// Standings says where the waiting jobs stood after one pass. It shares nothing that the scheduler changes,
// so any number of listings may read it while the scheduler goes on. Its size follows the classes, and not the jobs.
//
// It may be asked about a job that came later. That one has a priority, but no reason yet.
type Standings struct {
	ranker
	now int64
	// waiters leads from a job to its class. Only the fields that never change may be read.
	waiters    *btree.Map[uint32, *waiter]
	classes    map[*jobClass][]queueStanding
	submitters map[submitterKey][]terms
	partitions map[string]*partition
	reserved   map[uint32]Standing
	// hetLeaders has the first part of each heterogeneous job that has any offered, or nil.
	hetLeaders map[uint32]*waiter
	learning   *Learning
}

// queueStanding is a copy of what a pass found for one class queue.
type queueStanding struct {
	terms   *terms
	size    size
	blocker *blocker
}

// Standings works out why each offered job waits, unless nothing has changed since the last time.
func (s *Scheduler) Standings(now int64) *Standings {
	m := &s.memo
	overtaken := now >= m.wake || now-m.at > minute || len(m.backfills) > 0 && m.backfills[0].start != 0 &&
		m.backfills[0].start <= now
	if m.standings == nil || m.changed || !m.explained || m.version != s.book.LiveVersion() || overtaken {
		m.standings = s.copyStandings(s.explainAll(now), now)
	}
	return m.standings.At(now)
}

// At returns the same standings with priorities as of another time.
func (v *Standings) At(now int64) *Standings {
	later := *v
	later.now = now
	return &later
}

// Learning is what the scheduler knew of the users.
func (v *Standings) Learning() *Learning { return v.learning }

func (s *Scheduler) copyStandings(reserved map[uint32]Standing, now int64) *Standings {
	s.charge(16 * (len(s.order) + len(s.submitters)))
	v := &Standings{
		ranker: s.ranker, waiters: s.waiters.Copy(), reserved: reserved, learning: s.Learning(now),
		classes:    make(map[*jobClass][]queueStanding, len(s.classes)),
		submitters: make(map[submitterKey][]terms, len(s.submitters)),
		hetLeaders: make(map[uint32]*waiter, len(s.hetJobs)),
	}
	v.partitions = make(map[string]*partition, len(s.partitions))
	for name, p := range s.partitions {
		v.partitions[name] = &partition{Partition: p.Partition, mostCPUs: p.mostCPUs, factor: p.factor, head: p.head}
	}
	copies := make(map[*submitter][]terms, len(s.submitters))
	for key, who := range s.submitters {
		list := slices.Clone(who.terms)
		for i := range list {
			list[i].partition, list[i].user = v.partitions[list[i].partition.Name], v.learning.users[key.uid]
		}
		v.submitters[key], copies[who] = list, list
	}
	queues := make([]queueStanding, 0, len(s.order))
	for _, c := range s.classes {
		first, terms := len(queues), copies[c.submitter]
		for i := range c.queues {
			queues = append(queues, queueStanding{&terms[i], c.queues[i].size, c.queues[i].verdict.blocker})
		}
		v.classes[c] = queues[first:len(queues):len(queues)]
	}
	for id, parts := range s.hetJobs {
		v.hetLeaders[id] = parts[0]
	}
	return v
}

// reserveForecasts reserves starts for the jobs that are due one, and then for those of toForecast until the result is called.
func (p *pass) reserveForecasts() (undo func()) {
	p.reserveDue()
	firm := p.active
	p.dueBackfill = append(p.dueBackfill, p.toForecast...)
	p.reserveDue()
	return func() { p.active = firm }
}

// explainAll gives every class queue a verdict with its cause, and returns the expected starts by job.
func (s *Scheduler) explainAll(now int64) map[uint32]Standing {
	s.chargeRanking(now)
	s.charge(2 * len(s.submitters))
	for _, who := range s.submitters {
		for i := range who.terms {
			s.refresh(&who.terms[i], now)
		}
	}
	p := s.begin(now)
	p.explain, p.forecasts = true, s.forecastDepth(listingForecasts)
	p.walk()
	defer p.end()
	defer p.reserveForecasts()()
	reserved := map[uint32]Standing{}
	for _, start := range p.plan.Starts {
		reserved[start.JobId] = Standing{Start: now, Nodes: start.Allocation.Nodes}
	}
	for _, r := range s.memo.backfills {
		if _, ok := reserved[r.waiter.id]; !ok && r.start != 0 && r.start < now+openEnded/2 {
			standing := Standing{Start: r.start, Nodes: s.listOf(r.nodes)}
			own := s.reservationNamed(r.queue.terms.reservationName())
			if res := s.lastInTheWay(r.nodes, own, now, r.start); res != nil && res.lastBefore(now, r.start).end == r.start {
				standing.Cause = reservationBlocker(res, max(now, res.lastBefore(now, r.start).start-1)).text()
			}
			reserved[r.waiter.id] = standing
		}
	}
	return reserved
}

// chargeRanking counts the work of ranking users by fair share, which the account book repeats every few seconds.
func (s *Scheduler) chargeRanking(now int64) {
	ranks := s.adaptive() && s.book.Divided() ||
		s.priority.GetType() == api.PriorityType_PRIORITY_MULTIFACTOR && s.priority.WeightFairShare > 0
	if ranks && (now >= s.memo.rankedUsersAt+account.FairSharePeriod || s.memo.version != s.book.LiveVersion()) {
		s.memo.rankedUsersAt = now
		s.charge(32 * s.book.Directory().AssociationCount())
	}
}

// Describe writes in the caller's copy of a job where it stands with the scheduler.
func (v *Standings) Describe(j *api.Job) *api.Job {
	if job.Active(j) && j.Hold != api.Hold_NOT_HELD {
		j.Priority, j.Reason = 0, job.ReasonHeldByUser
		if j.Hold == api.Hold_HELD_BY_ADMIN {
			j.Reason = job.ReasonHeldByAdmin
		}
	} else if job.Active(j) && v.priority.GetCalculateRunning() {
		for c := range v.candidaciesOf(j) {
			if c.partition.Name == j.Allocation.GetPartition() {
				j.Priority = v.priorityOf(c, v.now)
			}
		}
	}
	if j.State != api.JobState_PENDING {
		return j
	}
	standing := v.Of(j)
	j.AccrueTime, j.PlannedSharing = v.accrueTimeOf(j), standing.Sharing
	j.TimeLimit, j.LeastNodes = cmp.Or(j.TimeLimit, standing.TimeLimit), standing.LeastNodes
	if j.Hold == api.Hold_NOT_HELD {
		j.Priority = standing.Priority
	}
	switch j.Reason {
	case "":
		j.Reason, j.Cause, j.StartTime, j.PlannedNodes = standing.Reason, standing.Cause, standing.Start, standing.Nodes
	case job.ReasonBeginTime:
		j.StartTime = j.Queueing.Begin
	}
	return j
}

// Of returns the standing of a waiting job.
func (v *Standings) Of(j *api.Job) Standing {
	standing := v.reserved[j.Id]
	for c := range v.candidaciesOf(j) {
		standing.TimeLimit = cmp.Or(standing.TimeLimit, c.timeLimit(c.queueOptions))
		standing.Sharing = cmp.Or(standing.Sharing, job.PlannedSharing(j.Resources, c.partition.Partition))
		each := max(1, count(j.Resources.GetCpusPerTask()))
		least := max(int(c.size.nodes), ceilDiv(int(c.size.cpus), max(1, c.partition.mostCPUs/each)*each))
		standing.LeastNodes = cmp.Or(standing.LeastNodes, uint32(min(least, cmp.Or(count(j.Resources.GetMaxNodes()), unbounded))))
		if j.Hold == api.Hold_NOT_HELD {
			standing.Priority = max(standing.Priority, v.priorityOf(c, v.now))
		}
	}
	if w, offered := v.waiters.Get(j.Id); offered && (standing.Start != v.now || j.Array != nil) {
		reserved := standing.Cause
		standing.Reason, standing.Cause = v.reasonOf(j, w)
		if standing.Reason == job.ReasonResources || standing.Reason == job.ReasonPriority {
			standing.Cause = cmp.Or(reserved, standing.Cause) // its start is set by a reservation's end, and by no job's
		}
	}
	return standing
}

// candidaciesOf yields a job once for each of its partitions.
func (v *Standings) candidaciesOf(j *api.Job) iter.Seq[candidate] {
	return func(yield func(candidate) bool) {
		if w, offered := v.waiters.Get(j.Id); offered {
			for _, cq := range v.classes[w.class] {
				if !yield(candidate{cq.terms, &w.class.queueOptions, cq.size, w.submission, w.since, w.accrues.Load()}) {
					return
				}
			}
			return
		}
		list, known := v.submitters[submitterKeyOf(j)]
		if !known {
			list = v.bareTerms(j)
		}
		options, size := queueOptionsOf(j), v.sizeOf(j.Resources)
		since := v.now
		if job.Active(j) {
			since = j.EligibleTime
		}
		for i := range list {
			if !yield(candidate{&list[i], &options, size, seniorityOf(j).submission, since, cmp.Or(v.accrueTimeOf(j), since)}) {
				return
			}
		}
	}
}

// bareTerms are those of a job whose submitter the pass did not know. They leave out what the account book would add.
func (v *Standings) bareTerms(j *api.Job) (list []terms) {
	for _, name := range j.Queueing.GetPartitions() {
		if p := v.partitions[name]; p != nil {
			list = append(list, terms{partition: p, maxTime: p.MaxTime, user: &user{lessons: 1}})
		}
	}
	return list
}

// reasonOf is the best of the verdicts on a job's class queues. The parts of a heterogeneous job share that of the first.
func (v *Standings) reasonOf(j *api.Job, w *waiter) (reason, cause string) {
	if leader, isPart := v.hetLeaders[j.Component.GetLeaderId()]; isPart {
		if leader == nil {
			return job.ReasonDependency, partWaits
		}
		w = leader
	}
	reason, cause = reasonPartitionConfig, noPartition
	for _, cq := range slices.Backward(v.classes[w.class]) {
		switch {
		case cq.blocker == nil && cq.terms.partition.head == w.id:
			return job.ReasonResources, "it is next in its partition, and waits for running jobs to end"
		case cq.blocker == nil:
			reason, cause = job.ReasonPriority, "jobs of higher priority are ahead of it"
		case reason != job.ReasonPriority:
			reason, cause = cq.blocker.reason, cq.blocker.text()
		}
	}
	return reason, cause
}

// Priorities returns a waiting job's priority in each of its partitions, under each of its QOS.
func (v *Standings) Priorities(j *api.Job) (list []*api.JobPriority) {
	for c := range v.candidaciesOf(j) {
		if c.who != nil && c.reservationName() != job.FirstChoice(j.Queueing.Reservation) {
			continue // the priority is the same in each reservation
		}
		f := v.factorsOf(c, v.now)
		list = append(list, &api.JobPriority{
			Stamp: job.Stamp(j),
			JobId: j.Id, Partition: c.partition.Name, User: j.Owner.GetUser(), Account: j.Queueing.Account,
			Qos: cmp.Or(c.qosName(), j.Queueing.Qos), Nice: c.nice, SiteFactor: c.siteFactor, Priority: v.priorityOf(c, v.now),
			Factors: &api.Factors{
				Age: f.age, Association: f.association, FairShare: f.fairShare, JobSize: f.jobSize,
				Partition: f.partition, Qos: f.qos, Tres: v.tresFactors(j.Resources),
			},
		})
	}
	return list
}

// Weights returns the weights of the factors, with those that priority/adaptive sets by itself.
func Weights(policy *api.PriorityPolicy) *api.PriorityPolicy {
	if policy.GetType() != api.PriorityType_PRIORITY_ADAPTIVE {
		return policy
	}
	policy = proto.CloneOf(policy)
	policy.WeightAge, policy.WeightJobSize = penalty*pointsPerCost, penalty*pointsPerCost
	policy.WeightFairShare = 2 * penalty * pointsPerCost
	return policy
}
