package sched

import (
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// priority/adaptive orders jobs by cost, lowest first. A cost is a natural
// logarithm: that of the predicted seconds, plus a part of that of the job's
// fraction of the machine. The constants serve every site.
const (
	// widthWeight is that part, and narrowest the fraction below which all jobs count alike.
	widthWeight = 0.7
	narrowest   = 1.0 / 1024
	// limitWeight is the time limit's part in a prediction, beside three means that each have 1.
	limitWeight = 0.4
	// These keep a large job from waiting for ever. Once it has waited for patience, its cost is capped at overdueCost,
	// which is that of a full-width job of seven minutes. Each time that its wait doubles, the cap falls by relief.
	patience    = day
	overdueCost = 6
	relief      = 2
	// costliest is above any cost, and penalty more than the range of costs.
	costliest = 14
	penalty   = 20
	// pointsPerCost turns a cost into a priority.
	pointsPerCost = 1000

	// forgetting is the weight of the latest job in a moving average.
	forgetting = 0.35
	// No run counts as shorter than briefest, and no limit as longer than longest.
	briefest = 10
	longest  = 7 * day
	// maxHabits bounds what is kept of one user.
	maxHabits = 256

	// A user floods the queue when their jobs of at most smallJob of the machine have held over
	// floodShare of it, in an average whose half-life is floodMemory. Their small jobs then yield.
	smallJob    = 1.0 / 32
	floodShare  = 0.6
	floodMemory = 2 * hour
	// overuseWeight makes an account yield to all others once it is 2% over its share.
	overuseWeight = 1000
)

// A user is what priority/adaptive knows of one.
type user struct {
	// habits are the most recent first. Neither they nor the list change, so copies of a user share them.
	habits []*storepb.Habit
	// lessons counts the changes to habits.
	lessons uint32
	// small is the CPUs that their small jobs hold, and share the average fraction of the machine as of asOf.
	small int64
	share float64
	asOf  int64
}

func (s *ranker) adaptive() bool {
	return s.priority.GetType() == api.PriorityType_PRIORITY_ADAPTIVE
}

func (s *Scheduler) userOf(uid uint32) *user {
	u := s.users[uid]
	if u == nil {
		u = &user{lessons: 1}
		s.users[uid] = u
	}
	return u
}

func (u *user) find(limit int64, cpus int32) int {
	return slices.IndexFunc(u.habits, func(h *storepb.Habit) bool { return h.TimeLimit == limit && h.Cpus == uint32(cpus) })
}

// A likeness is a set of a user's jobs that a prediction draws on.
type likeness struct {
	limit int64
	cpus  int32
	// doubt is how many jobs' worth of evidence outweighs what wider sets say.
	doubt float64
}

// likenesses are all of a user's jobs, those of this limit, and those of this limit and size.
func likenesses(limit int64, cpus int32) [3]likeness {
	return [...]likeness{{0, 0, 1}, {limit, 0, 0.5}, {limit, cpus, 0.5}}
}

// learn takes note of how long a job ran, unless something outside it cut it short.
func (s *Scheduler) learn(j *api.Job, now int64) {
	if !s.adaptive() || j.State == api.JobState_PENDING || j.State == api.JobState_REQUEUED ||
		j.State == api.JobState_NODE_FAIL || j.State == api.JobState_PREEMPTED {
		return
	}
	u, ran := s.userOf(j.Owner.GetUid()), float64(max(briefest, job.Elapsed(j, now)))
	u.lessons++
	u.habits, s.unsaved[j.Owner.GetUid()] = slices.Clone(u.habits), true
	for _, like := range likenesses(shorter(j.TimeLimit, longest), s.sizeOf(j.Resources).cpus) {
		i := u.find(like.limit, like.cpus)
		if i < 0 {
			i = min(len(u.habits), maxHabits-1)
			u.habits = append(u.habits[:i], &storepb.Habit{Uid: j.Owner.GetUid(), TimeLimit: like.limit, Cpus: uint32(like.cpus)})
		}
		old := u.habits[i]
		h := &storepb.Habit{
			Uid: old.Uid, TimeLimit: old.TimeLimit, Cpus: old.Cpus,
			Weight: old.Weight, Mean: old.Mean, MeanLog: old.MeanLog, MeanInverse: old.MeanInverse,
		}
		copy(u.habits[1:], u.habits[:i])
		u.habits[0] = h
		h.Weight = h.Weight*(1-forgetting) + 1
		h.Mean += (ran - h.Mean) / h.Weight
		h.MeanLog += (math.Log(ran) - h.MeanLog) / h.Weight
		h.MeanInverse += (1/ran - h.MeanInverse) / h.Weight
	}
}

// cost predicts a job's run time as a blend of three means. The harmonic one matters because
// the jobs that suffer most from a wait are those that may end within seconds.
func (s *ranker) cost(c candidate) float64 {
	if c.size.lessons == c.user.lessons {
		return float64(c.size.cost)
	}
	limit := shorter(c.timeLimit(c.queueOptions), longest)
	most := float64(max(briefest, limit))
	// With no history, a job is taken to use well under half of its limit, and one in twenty to fail at once.
	mean, log, inverse := 0.4*most, math.Log(most)-1.5, 1/most+0.05/briefest
	for _, like := range likenesses(limit, c.size.cpus) {
		if i := c.user.find(like.limit, like.cpus); i >= 0 {
			h := c.user.habits[i]
			trust := h.Weight / (h.Weight + like.doubt)
			mean += trust * (min(h.Mean, most) - mean)
			log += trust * (min(h.MeanLog, math.Log(most)) - log)
			inverse += trust * (max(h.MeanInverse, 1/most) - inverse)
		}
	}
	seconds := (math.Log(mean/inverse) + log + limitWeight*math.Log(most)) / (3 + limitWeight)
	return seconds + widthWeight*math.Log(min(1, max(narrowest, s.fraction(int64(c.size.cpus)))))
}

func (s *ranker) fraction(cpus int64) float64 { return float64(cpus) / float64(max(1, s.clusterCPUs)) }

func (s *ranker) isSmall(cpus int64) bool { return cpus <= 1 || s.fraction(cpus) <= smallJob }

// adapt fills in the factors that priority/adaptive works out by itself.
func (s *ranker) adapt(f *factors, c candidate, waited int64) {
	cost := s.cost(c)
	f.jobSize = pointsPerCost * (costliest - cost)
	if waited > patience {
		f.age = pointsPerCost * max(0, cost-overdueCost+relief*math.Log2(float64(waited)/patience))
	}
	f.fairShare = pointsPerCost * (2*penalty - c.overuse)
	if s.isSmall(int64(c.size.cpus)) {
		f.fairShare -= pointsPerCost * c.flood
	}
}

// penalise works out what a submitter's account and user add to the cost of their jobs.
func (s *Scheduler) penalise(t *terms, now int64) {
	t.overuse = 0
	if s.book.Divided() {
		t.overuse = min(penalty, overuseWeight*math.Log(s.book.Overuse(t.who, t.partition.Name, now)))
	}
	t.flood = 0
	if max(t.user.share, s.fraction(t.user.small)) > floodShare {
		t.flood = penalty * min(1, 2*max(0, s.shareOf(t.user, now)-floodShare)/(1-floodShare))
	}
}

func (s *ranker) shareOf(u *user, now int64) float64 {
	held := s.fraction(u.small)
	return held + (u.share-held)*math.Exp2(-float64(max(0, now-u.asOf))/floodMemory)
}

// countSmall follows the CPUs that a user's small jobs hold, as one starts (1) or ends (-1).
func (s *Scheduler) countSmall(r *run, sign, now int64) {
	if !s.adaptive() || !s.isSmall(int64(job.MinCPUs(r.job.Resources))) {
		return
	}
	u := s.userOf(r.job.Owner.GetUid())
	u.share, u.asOf = s.shareOf(u, now), now
	for _, share := range r.allocation.Shares {
		u.small += sign * int64(job.CPUs(share))
	}
}
