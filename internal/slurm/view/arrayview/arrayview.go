// Package arrayview sums up the tasks of an array, for `sluice why`, `sluice wait` and seff.
package arrayview

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view/seffview"
)

// Tally counts jobs, and the tasks of arrays, by state.
type Tally map[api.JobState]int

// Add counts a record.
func (t Tally) Add(j *api.Job) { t[job.Shown(j)] += job.Count(j) }

// Total returns how many there are, and how many of those have ended.
func (t Tally) Total() (all, ended int) {
	for state, n := range t {
		all += n
		if job.Final(state) {
			ended += n
		}
	}
	return all, ended
}

// String is such as "2 RUNNING, 9 COMPLETED, 1 FAILED".
func (t Tally) String() string {
	var parts []string
	for _, state := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprint(t[state], " ", job.StateName(state)))
	}
	return strings.Join(parts, ", ")
}

// Summary is how the tasks of one array have fared. The zero value is empty.
type Summary struct {
	// First is the first record that was added.
	First *api.Job
	// Failure is the first task that did not complete. One that failed by itself goes before one that was cancelled.
	Failure *api.Job

	tally Tally
	// failed holds the indices of the tasks that did not complete.
	failed map[api.JobState]*bitset.Set
	// The rest is of the tasks that ran and have ended.
	seconds, peaks     []int64
	cpuUsed, cpuHeld   float64
	memoryHeld         int64
	hungriest, slowest extreme
}

// extreme is the task that needed most of something, and seff's advice for it.
type extreme struct {
	amount int64
	// ranOut outranks any amount, as the task's need is unknown.
	ranOut bool
	advice []string
}

func (e *extreme) consider(other extreme) {
	if other.ranOut && !e.ranOut || other.ranOut == e.ranOut && other.amount >= e.amount {
		*e = other
	}
}

// Add takes the last run of a task, or a record of tasks that never started. Memory is known only from its steps.
func (s *Summary) Add(run *api.JobRun, now int64) {
	j := run.Job
	if s.First == nil {
		s.First, s.tally, s.failed = j, Tally{}, map[api.JobState]*bitset.Set{}
	}
	s.tally.Add(j)
	if !job.Ended(j) {
		return
	}
	if j.State != api.JobState_COMPLETED {
		s.addFailure(j)
	}
	if j.Allocation == nil {
		return
	}
	used, seconds := seffview.Summarise(run, now), job.Elapsed(j, now)
	s.seconds, s.peaks = append(s.seconds, seconds), append(s.peaks, used.PeakBytes)
	s.cpuUsed, s.cpuHeld = s.cpuUsed+used.CPUSeconds, s.cpuHeld+float64(used.HeldCPUSeconds)
	s.memoryHeld = max(s.memoryHeld, used.HeldBytes)
	s.hungriest.consider(extreme{used.PeakBytes, j.State == api.JobState_OUT_OF_MEMORY, used.Advice})
	s.slowest.consider(extreme{seconds, j.State == api.JobState_TIMEOUT, used.Advice})
}

func (s *Summary) addFailure(j *api.Job) {
	if s.failed[j.State] == nil {
		s.failed[j.State] = &bitset.Set{}
	}
	for task := range job.TasksOf(j.Array).All() {
		s.failed[j.State].Add(int(task))
	}
	if s.Failure == nil || s.Failure.State == api.JobState_CANCELLED && j.State != api.JobState_CANCELLED {
		s.Failure = j
	}
}

// Tasks returns how many tasks were added.
func (s *Summary) Tasks() int {
	all, _ := s.tally.Total()
	return all
}

// Write writes the counts, the indices of each kind of failure, and the spread of time and memory.
func (s *Summary) Write(w io.Writer) {
	field := func(name, pattern string, args ...any) {
		format.Linef(w, "  %-15s%s", name+":", fmt.Sprintf(pattern, args...))
	}
	format.Linef(w, "Array %d (%s) has %s: %s.",
		s.First.Array.GetJobId(), s.First.Name, format.Counted(s.Tasks(), "task"), s.tally)
	var all bitset.Set
	for _, state := range slices.Sorted(maps.Keys(s.failed)) {
		field(job.StateName(state), "--array=%s", *s.failed[state])
		all = all.Union(*s.failed[state])
	}
	if len(s.failed) > 1 {
		field("Not completed", "--array=%s", all)
	}
	if len(s.seconds) == 0 {
		return
	}
	field("Time", "%s", spread(s.seconds, units.Compact))
	if slices.Max(s.peaks) > 0 {
		field("Memory", "%s, of %s", spread(s.peaks, memory), memory(s.memoryHeld))
	}
	if s.cpuHeld > 0 {
		field("CPU", "%.0f%% of %s core-walltime", 100*s.cpuUsed/s.cpuHeld, units.Clock(int64(s.cpuHeld)))
	}
}

func memory(bytes int64) string { return units.Memory((bytes + 1<<20 - 1) >> 20) }

func spread(values []int64, text func(int64) string) string {
	slices.Sort(values)
	return fmt.Sprintf("%s to %s, median %s", text(values[0]), text(values[len(values)-1]), text(values[len(values)/2]))
}

// Advice returns options for the next time that suit every task. It has none while some have yet to end, unless one has run out.
func (s *Summary) Advice() (options []string) {
	all, ended := s.tally.Total()
	pick := func(e extreme, prefix string) {
		for _, option := range e.advice {
			if strings.HasPrefix(option, prefix) && (e.ranOut || all == ended) {
				options = append(options, option)
			}
		}
	}
	pick(s.hungriest, "--mem")
	pick(s.slowest, "--time")
	return options
}

// Retry returns the command that runs the failed tasks of ref again, with more of whatever they ran out of.
func (s *Summary) Retry(ref *api.JobRef) string {
	words := []string{"sluice retry", job.RefText(ref)}
	for _, e := range [...]extreme{s.hungriest, s.slowest} {
		if e.ranOut {
			words = append(words, e.advice...)
		}
	}
	return strings.Join(words, " ")
}
