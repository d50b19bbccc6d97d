package sched

import (
	"slices"
	"sort"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/job"
	"github.com/sluice-hpc/sluice/internal/units"
)

// A lever is a number in a request that its owner could lower.
type lever struct {
	option, setting string
	// get returns 0 if the job does not use the lever.
	get func(*api.Resources) int64
	set func(*api.Resources, int64)
}

func memoryLever(option, setting string, basis api.MemoryBasis) lever {
	return lever{option, setting, func(r *api.Resources) int64 {
		if r.MemoryBasis != basis {
			return 0
		}
		return r.MemoryMib
	}, func(r *api.Resources, n int64) { r.MemoryMib = n }}
}

func levers() []lever {
	return []lever{
		memoryLever("mem", "MinMemoryNode", api.MemoryBasis_MEMORY_PER_NODE),
		memoryLever("mem-per-cpu", "MinMemoryCPU", api.MemoryBasis_MEMORY_PER_CPU),
		{"nodes", "NumNodes", func(r *api.Resources) int64 { return int64(r.MinNodes) },
			func(r *api.Resources, n int64) { r.MinNodes, r.MaxNodes = uint32(n), uint32(n) }},
		{"ntasks", "NumTasks", func(r *api.Resources) int64 { return int64(r.Tasks) },
			func(r *api.Resources, n int64) { r.Tasks = uint32(n) }},
		{"cpus-per-task", "CPUsPerTask", func(r *api.Resources) int64 { return int64(r.CpusPerTask) },
			func(r *api.Resources, n int64) { r.CpusPerTask = uint32(n) }},
	}
}

// A remedy is a change to a request, with how to say it.
type remedy struct {
	*api.Suggestion
	job *api.Job
}

// suggest returns the smallest change of each kind that would start a job now.
func (s *Scheduler) suggest(j *api.Job, limit, now int64) (list []*api.Suggestion) {
	for _, r := range s.remedies(j, limit, now) {
		list = append(list, r.Suggestion)
	}
	return list
}

func (s *Scheduler) remedies(j *api.Job, limit, now int64) (list []remedy) {
	try := func(option, setting string, trial *api.Job) {
		if s.startsNow(trial, now) {
			list = append(list, remedy{&api.Suggestion{Option: option, Setting: setting}, trial})
		}
	}
	// largest finds the highest value below a bound that starts the job, or 0.
	largest := func(below int64, with func(int64) *api.Job) int64 {
		if below <= 1 || !s.startsNow(with(1), now) {
			return 0
		}
		return 1 + int64(sort.Search(int(below-2), func(i int) bool { return !s.startsNow(with(int64(i)+2), now) }))
	}
	lasting := func(minutes int64) *api.Job {
		trial := withQueueing(j, func(q *api.Queueing) { q.TimeLimit = minutes * minute })
		trial.TimeLimit = minutes * minute
		return trial
	}
	if n := largest(ceilDiv(shorter(limit, openEnded/2), minute), lasting); n > 0 {
		// Whoever follows the advice needs a moment to do so.
		if n*minute != s.longestAllowed(j) && n > 2 {
			n--
		}
		try("--time="+units.Compact(n*minute), "TimeLimit="+units.Compact(n*minute), lasting(n))
	}
	for _, l := range levers() {
		with := func(n int64) *api.Job { return withResources(j, func(r *api.Resources) { l.set(r, n) }) }
		if n := largest(l.get(j.Resources), with); n > 0 {
			try("--"+l.option+"="+strconv.FormatInt(n, 10), l.setting+"="+strconv.FormatInt(n, 10), with(n))
		}
	}
	if j.Resources.Constraint != "" {
		try("no --constraint", "Features=", withResources(j, func(r *api.Resources) { r.Constraint = "" }))
	}
	if j.Resources.Nodes != "" {
		try("no --nodelist", "ReqNodeList=", withResources(j, func(r *api.Resources) { r.Nodes = "" }))
	}
	for _, name := range s.otherPartitions(j) {
		try("--partition="+name, "Partition="+name, withQueueing(j, func(q *api.Queueing) { q.Partitions = []string{name} }))
	}
	return list
}

// longestAllowed is the time limit that a job's first partition and its account allow.
func (s *Scheduler) longestAllowed(j *api.Job) int64 {
	t := &s.payers[payerKeyOf(j)].terms[0]
	return shorter(t.partition.MaxTime, t.wall)
}

func withResources(j *api.Job, change func(*api.Resources)) *api.Job {
	j = job.Copy(j)
	j.Resources = proto.CloneOf(j.Resources)
	change(j.Resources)
	return j
}

func withQueueing(j *api.Job, change func(*api.Queueing)) *api.Job {
	j = job.Copy(j)
	j.Queueing = proto.CloneOf(j.Queueing)
	change(j.Queueing)
	return j
}

// startsNow reports whether a changed job would be accepted, and started by a pass like any other.
func (s *Scheduler) startsNow(trial *api.Job, now int64) bool {
	if _, err := s.admit(trial, now); err != nil {
		return false
	}
	if _, _, _, err := s.book.Readmit(s.waiters[trial.Id].job, trial, now); err != nil {
		return false
	}
	defer s.tryOut(trial)()
	p := s.begin(now)
	p.walk()
	p.end()
	return slices.ContainsFunc(p.plan.Starts, func(start *api.Start) bool { return start.JobId == trial.Id })
}
