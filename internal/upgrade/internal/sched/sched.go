// Package sched is the part of release 0.1.0's scheduler that its log depends on: whether a job is admitted,
// whether a planned start still fits, which nodes a reservation gets, and what is learnt of run times.
package sched

import (
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/account"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
	// openEnded is how long a job with no time limit is expected to run.
	openEnded = 365 * day
	// never is later than any real time.
	never = math.MaxInt64 / 2
)

// Scheduler holds a view of the nodes and the running jobs.
type Scheduler struct {
	cfg  *api.Config
	book *account.Book

	machine
	windows []*window
	runs    map[uint32]*run
	// habits has what is known of each user's run times, the most recent first.
	habits map[uint32][]*logpb.Habit
	shapes map[shapeKey]*shape
}

// New returns a scheduler whose nodes are all out of service, with no jobs.
func New(cfg *api.Config, book *account.Book) *Scheduler {
	s := &Scheduler{cfg: cfg, book: book, runs: map[uint32]*run{}, habits: map[uint32][]*logpb.Habit{}, shapes: map[shapeKey]*shape{}}
	s.machine.build(cfg)
	return s
}

// Observe takes note of a change to a job's record. The old one may be nil.
func (s *Scheduler) Observe(old, j *api.Job, now int64) {
	if old != nil && job.Active(old) && !job.Active(j) {
		s.learn(j, now)
	}
	if job.Allocated(j) && j.Allocation != nil {
		s.track(j)
	} else {
		s.forget(j.Id)
	}
}

const (
	// forgetting is the weight of the latest job in a moving average.
	forgetting = 0.35
	// No run counts as shorter than briefest, and no limit as longer than longest.
	briefest = 10
	longest  = 7 * day
	// maxHabits bounds what is kept of one user.
	maxHabits = 256
)

// learn takes note of how long a job ran, unless something outside it cut it short.
func (s *Scheduler) learn(j *api.Job, now int64) {
	if s.cfg.Priority.GetType() != api.PriorityType_PRIORITY_ADAPTIVE || j.State == api.JobState_PENDING ||
		j.State == api.JobState_REQUEUED || j.State == api.JobState_NODE_FAIL || j.State == api.JobState_PREEMPTED {
		return
	}
	uid, ran := j.Owner.GetUid(), float64(max(briefest, job.Elapsed(j, now)))
	limit, cpus := shorter(j.TimeLimit, longest), uint32(min(job.MinCPUs(j.Resources), plenty))
	habits := s.habits[uid]
	for _, like := range []*logpb.Habit{{Uid: uid}, {Uid: uid, TimeLimit: limit}, {Uid: uid, TimeLimit: limit, Cpus: cpus}} {
		i := slices.IndexFunc(habits, func(h *logpb.Habit) bool { return h.TimeLimit == like.TimeLimit && h.Cpus == like.Cpus })
		if i < 0 {
			i = min(len(habits), maxHabits-1)
			habits = append(habits[:i], like)
		}
		h := habits[i]
		copy(habits[1:], habits[:i])
		habits[0] = h
		h.Weight = h.Weight*(1-forgetting) + 1
		h.Mean += (ran - h.Mean) / h.Weight
		h.MeanLog += (math.Log(ran) - h.MeanLog) / h.Weight
		h.MeanInverse += (1/ran - h.MeanInverse) / h.Weight
	}
	s.habits[uid] = habits
}

// Memory returns what the scheduler has learnt.
func (s *Scheduler) Memory() *logpb.SchedulerMemory {
	m := &logpb.SchedulerMemory{}
	for _, uid := range slices.Sorted(maps.Keys(s.habits)) {
		for _, h := range s.habits[uid] {
			m.Habits = append(m.Habits, proto.CloneOf(h))
		}
	}
	return m
}

// Remember gives a new scheduler what Memory returned.
func (s *Scheduler) Remember(m *logpb.SchedulerMemory) {
	for _, h := range m.GetHabits() {
		s.habits[h.Uid] = append(s.habits[h.Uid], proto.CloneOf(h))
	}
}

func ceilDiv[N int | int64](a, b N) N { return (a + b - 1) / b }
