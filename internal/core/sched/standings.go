package sched

import (
	"cmp"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// forecastDepth is how many jobs beyond the promised ones a forecast allows for. Each costs a sweep of the nodes.
func (s *Scheduler) forecastDepth(most int) int { return min(most, most*64/max(1, len(s.hosts))) }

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
	// LeastNodes is how many of its partition's largest nodes its CPUs would fill, or the number that it asks for if that is more.
	LeastNodes uint32
	// Start and Nodes are its reserved start, if it has one.
	Start int64
	Nodes string
}

// Standings answers for waiting jobs without the lock that guards the scheduler.
type Standings struct {
	s        *Scheduler
	now      int64
	reserved map[uint32]Standing
}

// Standings works out why each offered job waits.
func (s *Scheduler) Standings(now int64) *Standings {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := &s.memo; m.changed || !m.explained || now >= m.wake || m.version != s.book.Version() || now-m.at > minute ||
		len(m.promises) > 0 && m.promises[0].start != 0 && m.promises[0].start <= now {
		s.explainAll(now)
	}
	return &Standings{s: s, now: now, reserved: s.memo.reserved}
}

// foresee reserves starts for the blocked jobs, and then for the hopeful ones until the result is called.
func (p *pass) foresee() (undo func()) {
	p.promiseAll()
	firm := p.active
	p.blocked = append(p.blocked, p.hopeful...)
	p.promiseAll()
	return func() { p.active = firm }
}

func (s *Scheduler) explainAll(now int64) {
	for _, payer := range s.payers {
		for i := range payer.terms {
			s.refresh(&payer.terms[i], now)
		}
	}
	p := s.begin(now)
	p.explain, p.forecasts = true, s.forecastDepth(listingForecasts)
	p.walk()
	defer p.end()
	defer p.foresee()()
	reserved := map[uint32]Standing{}
	for _, start := range p.plan.Starts {
		reserved[start.JobId] = Standing{Start: now, Nodes: start.Allocation.Nodes}
	}
	for _, r := range s.memo.promises {
		if _, ok := reserved[r.waiter.id]; !ok && r.start != 0 && r.start < now+openEnded/2 {
			reserved[r.waiter.id] = Standing{Start: r.start, Nodes: s.listOf(r.nodes)}
		}
	}
	s.memo.reserved = reserved
}

// Of returns the standing of a waiting job.
func (v *Standings) Of(j *api.Job) Standing {
	s := v.s
	s.mu.RLock()
	defer s.mu.RUnlock()
	standing := v.reserved[j.Id]
	for c := range s.candidaciesOf(j, v.now) {
		standing.TimeLimit = cmp.Or(standing.TimeLimit, c.timeLimit(c.wishes))
		each := max(1, count(j.Resources.GetCpusPerTask()))
		least := max(int(c.size.nodes), ceilDiv(int(c.size.cpus), max(1, c.partition.mostCPUs/each)*each))
		standing.LeastNodes = cmp.Or(standing.LeastNodes, uint32(min(least, cmp.Or(count(j.Resources.GetMaxNodes()), plenty))))
		if j.Hold == api.Hold_NOT_HELD {
			standing.Priority = max(standing.Priority, s.priorityOf(c, v.now))
		}
	}
	if w := s.waiters[j.Id]; w != nil && (standing.Start != v.now || j.Array != nil) {
		standing.Reason, standing.Cause = s.reasonOf(w)
	}
	return standing
}

// candidaciesOf yields a job once for each of its partitions. It changes nothing.
func (s *Scheduler) candidaciesOf(j *api.Job, now int64) iter.Seq[candidate] {
	return func(yield func(candidate) bool) {
		if w := s.waiters[j.Id]; w != nil {
			for i := range w.class.lanes {
				if l := &w.class.lanes[i]; !yield(candidate{l.terms, &w.class.wishes, l.size, w.submission, w.since}) {
					return
				}
			}
		} else if payer := s.payers[payerKeyOf(j)]; payer != nil {
			wishes, size := wishesOf(j), s.sizeOf(j.Resources)
			for i := range payer.terms {
				if !yield(candidate{&payer.terms[i], &wishes, size, seniorityOf(j).submission, now}) {
					return
				}
			}
		}
	}
}

// reasonOf is the most hopeful of the verdicts on a job's lanes.
func (s *Scheduler) reasonOf(w *waiter) (reason, cause string) {
	if part := w.job.Component; part != nil && len(s.gangs[part.LeaderId]) > 0 {
		if w = s.gangs[part.LeaderId][0]; w == nil {
			return job.ReasonDependency, partWaits
		}
	}
	reason, cause = reasonPartitionConfig, noPartition
	for i := len(w.class.lanes) - 1; i >= 0; i-- {
		switch l := &w.class.lanes[i]; {
		case l.verdict.flaw == nil && l.terms.partition.head == w.id:
			return job.ReasonResources, "it is next in its partition, and waits for running jobs to end"
		case l.verdict.flaw == nil:
			reason, cause = job.ReasonPriority, "jobs of higher priority are ahead of it"
		case reason != job.ReasonPriority:
			reason, cause = l.verdict.flaw.reason, l.verdict.flaw.text()
		}
	}
	return reason, cause
}

// Priorities returns a waiting job's priority in each of its partitions.
func (v *Standings) Priorities(j *api.Job) (list []*api.JobPriority) {
	s := v.s
	s.mu.RLock()
	defer s.mu.RUnlock()
	for c := range s.candidaciesOf(j, v.now) {
		f := s.factorsOf(c, v.now)
		list = append(list, &api.JobPriority{
			JobId: j.Id, Partition: c.partition.Name, User: j.Owner.GetUser(), Account: j.Queueing.Account, Qos: j.Queueing.Qos,
			Nice: c.nice, Priority: s.priorityOf(c, v.now),
			Factors: &api.Factors{
				Age: f.age, Association: f.association, FairShare: f.fairShare, JobSize: f.jobSize,
				Partition: f.partition, Qos: f.qos, Tres: s.tresFactors(j.Resources),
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
	policy.WeightAge, policy.WeightJobSize, policy.WeightFairShare = penalty*pointsPerCost, penalty*pointsPerCost, 2*penalty*pointsPerCost
	return policy
}
