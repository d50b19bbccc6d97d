package sacct

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// unitLetters are the powers of 1024.
const unitLetters = " KMGTP"

const (
	bytes = iota
	kibibytes
	mebibytes
)

// view is what all rows are shown with.
type view struct {
	cluster      string
	tracked      []string
	now          int64
	from, to     int64
	times        units.TimeFormat
	unit         int // 0 leaves it open
	longestTasks int

	noConvert, truncate, expand bool
}

// row is a job's line, or that of one of its steps.
type row struct {
	*view
	*api.JobRun
	step *api.Step
}

func (r row) suffix() string {
	if r.step == nil {
		return ""
	}
	return "." + job.StepLabel(r.step.Id)
}

func (r row) id() string {
	label := job.Label(r.Job)
	if id, tasks, many := strings.Cut(label, "["); many && r.longestTasks > len("...") && len(tasks)-1 > r.longestTasks {
		label = id + "[" + tasks[:r.longestTasks-len("...")] + "...]"
	}
	return label + r.suffix()
}

func (r row) name() string {
	if r.step != nil {
		return r.step.Name
	}
	return r.Job.Name
}

func (r row) state() api.JobState {
	if r.step != nil && (r.step.State != api.JobState_RUNNING || r.Job.State != api.JobState_SUSPENDED) {
		return r.step.State
	}
	return r.Job.State
}

func (r row) stateText() string {
	by := r.Job.CancelledBy
	if r.step != nil {
		by = r.step.CancelledBy
	}
	if r.state() == api.JobState_CANCELLED && by != nil {
		return "CANCELLED by " + format.Int(*by)
	}
	return job.StateName(r.state())
}

// exit is nothing for a job that was stopped from outside: as in Slurm, only its steps show the signal.
func (r row) exit() *api.Exit {
	if r.step != nil {
		return r.step.Exit
	}
	switch r.Job.State {
	case api.JobState_CANCELLED, api.JobState_TIMEOUT, api.JobState_NODE_FAIL, api.JobState_PREEMPTED, api.JobState_REQUEUED:
		return nil
	}
	return r.Job.Exit
}

// reason is why the job waits, or never started.
func (r row) reason() string {
	return format.Either(r.Job.Allocation == nil && r.Job.Reason != "", r.Job.Reason, "None")
}

func (r row) flag() string {
	if r.Job.Allocation == nil {
		return ""
	}
	return format.Either(r.Job.Allocation.Backfilled, "SchedBackfill", "SchedMain")
}

func (r row) nodes() string {
	if r.step != nil {
		return r.step.Nodes
	}
	return cmp.Or(r.Job.Allocation.GetNodes(), "None assigned")
}

// span returns the start and the end, each 0 if it has not come.
func (r row) span() (start, end int64) {
	switch j := r.Job; {
	case r.step != nil:
		start, end = r.step.StartTime, r.step.EndTime
	case j.State == api.JobState_PENDING:
	case job.Active(j):
		start = j.StartTime
	case j.Allocation == nil:
		end = j.EndTime
	default:
		start, end = j.StartTime, j.EndTime
	}
	if r.truncate && start > 0 {
		to := cmp.Or(r.to, r.now)
		start = min(max(start, r.from), to)
		end = max(start, min(cmp.Or(end, to), to))
	}
	return start, end
}

func (r row) start() int64 { start, _ := r.span(); return start }

func (r row) end() int64 { _, end := r.span(); return end }

func (r row) startText() string {
	if start, end := r.span(); start > 0 || end == 0 {
		return r.times.Format(start)
	}
	return "None"
}

// stepOr returns a step's start, which is also when it was submitted, or else a time of the job's.
func (r row) stepOr(at int64) int64 {
	if r.step != nil {
		return r.step.StartTime
	}
	return at
}

func (r row) elapsed() int64 {
	start, end := r.span()
	if start == 0 {
		return 0
	}
	whole := max(0, cmp.Or(end, r.now)-start)
	if r.step != nil {
		return whole
	}
	return min(whole, job.Elapsed(r.Job, r.now))
}

func (r row) suspended() int64 {
	switch {
	case r.step != nil:
		return 0
	case r.Job.State == api.JobState_SUSPENDED:
		return r.Job.SuspendedFor + r.now - r.Job.SuspendTime
	}
	return r.Job.SuspendedFor
}

// planned is how long the job waited once it was eligible.
func (r row) planned() int64 {
	if r.Job.EligibleTime == 0 {
		return 0
	}
	return max(0, cmp.Or(r.start(), r.end(), r.now)-r.Job.EligibleTime)
}

func (r row) timeLimit(word func(int64) string) string {
	switch limit := r.Job.TimeLimit; {
	case limit == 0:
		return "Partition_Limit"
	case limit < 0:
		return "UNLIMITED"
	default:
		return word(limit)
	}
}

func (r row) held() job.Tres {
	if r.step == nil {
		return job.Held(r.Job)
	}
	return job.HeldByStep(r.step)
}

// requested counts, for a job that named no memory, what it was given.
func (r row) requested() job.Tres {
	if r.step != nil {
		return r.held()
	}
	t := job.Requested(r.Job.Resources)
	if t.Get(job.TresMemory) == 0 {
		t.Add(job.TresMemory, r.held().Get(job.TresMemory))
	}
	return t
}

func (r row) cpus() int64 { return r.held().Get(job.TresCPU) }

func (r row) tresText(t job.Tres) string {
	t = t.Tracked(r.tracked).Sorted()
	items := make([]string, len(t))
	for i, a := range t {
		if items[i] = a.Name + "=" + format.Int(a.Count); a.Name == job.TresMemory {
			items[i] = a.Name + "=" + r.size(a.Count, mebibytes)
		}
	}
	return strings.Join(items, ",")
}

// size writes an amount in the unit asked for, or else in the largest that loses nothing but allows a half.
func (v *view) size(amount int64, unit int) string {
	if amount == 0 {
		return "0"
	}
	n := float64(amount)
	if v.unit > 0 {
		n, unit = n*math.Pow(1024, float64(unit-v.unit)), v.unit
	}
	for v.unit == 0 && !v.noConvert && n >= 1024 && math.Mod(n, 512) == 0 && unit < len(unitLetters)-1 {
		n, unit = n/1024, unit+1
	}
	decimals := 2
	if n == math.Trunc(n) {
		decimals = 0
	}
	return strconv.FormatFloat(n, 'f', decimals, 64) + strings.TrimSpace(unitLetters[unit:unit+1])
}

// memory writes a measured number of bytes, which Slurm knows to the kibibyte.
func (v *view) memory(amount int64) string {
	if v.noConvert {
		return v.size(amount, bytes)
	}
	return v.size(amount>>10, kibibytes)
}

func (v *view) disk(amount int64) string {
	if v.noConvert || v.unit > 0 || amount == 0 {
		return v.size(amount, bytes)
	}
	return fmt.Sprintf("%.2fM", float64(amount)/(1<<20))
}

// cpuMicros returns a step's CPU time, or the sum over a job's steps.
func (r row) cpuMicros() (user, system int64) {
	if r.step != nil {
		return r.step.Usage.GetUserMicros(), r.step.Usage.GetSystemMicros()
	}
	for _, step := range r.Steps {
		user, system = user+step.Usage.GetUserMicros(), system+step.Usage.GetSystemMicros()
	}
	return user, system
}

// cpuText writes CPU time, with milliseconds while it is under an hour.
func cpuText(micros int64) string {
	if ms := micros / 1000; 0 < ms && ms < 3600_000 {
		return fmt.Sprintf("%02d:%02d.%03d", ms/60_000, ms/1000%60, ms%1000)
	}
	return units.Clock(micros / 1e6)
}

func (r row) perTask(total int64) int64 { return total / int64(max(1, r.step.Tasks)) }

func (r row) file(pattern string) string {
	return format.Either(r.expand, r.expanded(pattern), pattern)
}

func (r row) expanded(pattern string) string {
	if r.Job.Kind != api.JobKind_BATCH || pattern == "" {
		return pattern
	}
	return job.FileName(pattern, r.Job.Program.GetWorkDir(), r.Job, job.BatchPlace(r.Job))
}

func (r row) stdout() string {
	if r.Job.Kind != api.JobKind_BATCH {
		return ""
	}
	return r.file(job.OutputPattern(r.Job))
}

func (r row) submitLine() string {
	if r.step != nil {
		return r.step.SubmitLine
	}
	return r.Job.Program.GetSubmitLine()
}

func (r row) layout() string {
	if r.step.Id < 0 {
		return "Unknown"
	}
	switch r.step.Distribution.GetNodes() {
	case api.DistributionMethod_DISTRIBUTE_CYCLIC:
		return "Cyclic"
	case api.DistributionMethod_DISTRIBUTE_PLANE:
		return "Plane"
	case api.DistributionMethod_DISTRIBUTE_ARBITRARY:
		return "Arbitrary"
	}
	return "Block"
}
