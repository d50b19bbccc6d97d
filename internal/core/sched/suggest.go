package sched

import (
	"slices"
	"sort"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// An adjustable is a number in a request that its owner could lower.
type adjustable struct {
	option, setting string
	// get returns 0 if the job does not set the number.
	get func(*api.Resources) int64
	set func(*api.Resources, int64)
}

func adjustableMemory(option, setting string, basis api.MemoryBasis) adjustable {
	return adjustable{option, setting, func(r *api.Resources) int64 {
		if r.MemoryBasis != basis {
			return 0
		}
		return r.MemoryMib
	}, func(r *api.Resources, n int64) { r.MemoryMib = n }}
}

func adjustables() []adjustable {
	return []adjustable{
		adjustableMemory("mem", "MinMemoryNode", api.MemoryBasis_MEMORY_PER_NODE),
		adjustableMemory("mem-per-cpu", "MinMemoryCPU", api.MemoryBasis_MEMORY_PER_CPU),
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

// An inquiry asks what would start a job.
type inquiry struct {
	job *api.Job
	// limit is the time limit that it would run under, and longest the most that its first partition and its account allow.
	limit, longest int64
	// others are the partitions that it could move to.
	others []string
}

// remedies returns the smallest change of each kind that would start the job now.
func (q *inquiry) remedies(turn Turn) (list []remedy) {
	j := q.job
	startsNow := func(trial *api.Job) (starts bool) {
		turn(func(s *Scheduler, now int64) { starts = s.startsNow(trial, now) })
		return starts
	}
	try := func(option, setting string, trial *api.Job) {
		if startsNow(trial) {
			list = append(list, remedy{&api.Suggestion{Option: option, Setting: setting}, trial})
		}
	}
	// largest finds the highest value below a bound that starts the job, or 0.
	largest := func(below int64, with func(int64) *api.Job) int64 {
		if below <= 1 || !startsNow(with(1)) {
			return 0
		}
		return 1 + int64(sort.Search(int(below-2), func(i int) bool { return !startsNow(with(int64(i) + 2)) }))
	}
	lasting := func(minutes int64) *api.Job {
		trial := withQueueing(j, func(q *api.Queueing) { q.TimeLimit = minutes * minute })
		trial.TimeLimit = minutes * minute
		return trial
	}
	if n := largest(ceilDiv(shorter(q.limit, openEnded/2), minute), lasting); n > 0 {
		// Whoever follows the advice needs a moment to do so.
		if n*minute != q.longest && n > 2 {
			n--
		}
		try("--time="+units.Compact(n*minute), "TimeLimit="+units.Compact(n*minute), lasting(n))
	}
	for _, l := range adjustables() {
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
	for _, name := range q.others {
		try("--partition="+name, "Partition="+name, withQueueing(j, func(q *api.Queueing) { q.Partitions = []string{name} }))
	}
	return list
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
	w := s.waiterOf(trial.Id)
	if w == nil || w.job.Revision != trial.Revision {
		return false // it has started or changed since the question
	}
	if _, err := s.Admit(trial, now); err != nil {
		return false
	}
	if _, _, _, err := s.book.NewAdmissions().Admit(trial, w.job); err != nil {
		return false
	}
	return s.plannedStart(trial, now) != nil
}

// plannedStart is what the next pass would do for a job if it were offered, or nil if that would leave it waiting.
func (s *Scheduler) plannedStart(trial *api.Job, now int64) *storepb.Start {
	defer s.tryOut(trial)()
	p := s.begin(now)
	p.walk()
	p.end()
	if i := slices.IndexFunc(p.plan.Starts, func(start *storepb.Start) bool { return start.JobId == trial.Id }); i >= 0 {
		return p.plan.Starts[i]
	}
	return nil
}
