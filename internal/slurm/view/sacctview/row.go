package sacctview

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// UnitLetters names the powers of 1024, from bytes on.
const UnitLetters = " KMGTP"

const (
	bytes = iota
	kibibytes
	mebibytes
)

// Settings is what all the rows of one listing share.
type Settings struct {
	Cluster string
	// Tracked names the TRES that the cluster accounts for.
	Tracked []string
	Now     int64
	Times   units.TimeFormat
	// Truncate cuts start and end times to the window From..To. A To of 0 is now.
	Truncate bool
	From, To int64
	// Unit is the index in UnitLetters of the unit for sizes. With 0, each size gets the unit that suits it, or keeps
	// its own under NoConvert.
	Unit      int
	NoConvert bool
	// Expand fills in the patterns of file names.
	Expand bool
	// TaskListWidth cuts the list of an array's tasks, unless it is zero.
	TaskListWidth int
}

// Row is a job's line, or that of one of its steps.
type Row struct {
	*Settings
	*api.JobRun
	// Step is nil on the job's own line.
	Step *api.Step
}

func (r Row) suffix() string {
	if r.Step == nil {
		return ""
	}
	return "." + job.StepLabel(r.Step.Id)
}

// Label is the id that sacct shows, such as 7_3.batch.
func (r Row) Label() string {
	label := job.Label(r.Job)
	if id, tasks, many := strings.Cut(label, "["); many {
		label = id + "[" + view.CutTaskList(strings.TrimSuffix(tasks, "]"), r.TaskListWidth) + "]"
	}
	return label + r.suffix()
}

func (r Row) name() string {
	if r.Step != nil {
		return r.Step.Name
	}
	return r.Job.Name
}

// state shows the running steps of a suspended job as suspended.
func (r Row) state() api.JobState {
	if r.Step != nil && (r.Step.State != api.JobState_RUNNING || r.Job.State != api.JobState_SUSPENDED) {
		return r.Step.State
	}
	return r.Job.State
}

func (r Row) stateText() string {
	by := r.Job.CancelledBy
	if r.Step != nil {
		by = r.Step.CancelledBy
	}
	if r.state() == api.JobState_CANCELLED && by != nil {
		return "CANCELLED by " + format.Int(*by)
	}
	return job.StateName(r.state())
}

// exit is nil for a job that was stopped from outside: as in Slurm, only its steps show the signal.
func (r Row) exit() *api.Exit {
	if r.Step != nil {
		return r.Step.Exit
	}
	if job.Stopped(r.Job.State) {
		return nil
	}
	return r.Job.Exit
}

// Reason is why the job waits or never started, or "None".
func (r Row) Reason() string {
	return format.Either(r.Job.Allocation == nil && r.Job.Reason != "", r.Job.Reason, "None")
}

// Flag says which of Slurm's schedulers would have started the job.
func (r Row) Flag() string {
	if r.Job.Allocation == nil {
		return ""
	}
	return format.Either(r.Job.Allocation.Backfilled, "SchedBackfill", "SchedMain")
}

func (r Row) nodes() string {
	if r.Step != nil {
		return r.Step.Nodes
	}
	return cmp.Or(r.Job.Allocation.GetNodes(), "None assigned")
}

// span returns the start and the end, cut to the window under --truncate. Each is 0 if it has not happened.
func (r Row) span() (start, end int64) {
	switch j := r.Job; {
	case r.Step != nil:
		start, end = r.Step.StartTime, r.Step.EndTime
	case j.State == api.JobState_PENDING:
	case job.Active(j):
		start = j.StartTime
	case j.Allocation == nil:
		end = j.EndTime
	default:
		start, end = j.StartTime, j.EndTime
	}
	if r.Truncate && start > 0 {
		to := cmp.Or(r.To, r.Now)
		start = min(max(start, r.From), to)
		end = max(start, min(cmp.Or(end, to), to))
	}
	return start, end
}

func (r Row) start() int64 { start, _ := r.span(); return start }

func (r Row) end() int64 { _, end := r.span(); return end }

func (r Row) startText() string {
	if start, end := r.span(); start > 0 || end == 0 {
		return r.Times.Format(start)
	}
	return "None"
}

// stepOr returns a job's time at. For a step it returns the start, as a step is submitted and starts at once.
func (r Row) stepOr(at int64) int64 {
	if r.Step != nil {
		return r.Step.StartTime
	}
	return at
}

func (r Row) elapsed() int64 {
	start, end := r.span()
	if start == 0 {
		return 0
	}
	whole := max(0, cmp.Or(end, r.Now)-start)
	if r.Step != nil {
		return whole
	}
	return min(whole, job.Elapsed(r.Job, r.Now))
}

func (r Row) suspended() int64 {
	switch {
	case r.Step != nil:
		return 0
	case r.Job.State == api.JobState_SUSPENDED:
		return r.Job.SuspendedFor + r.Now - r.Job.SuspendTime
	}
	return r.Job.SuspendedFor
}

// planned is how long the job waited once it was eligible.
func (r Row) planned() int64 {
	if r.Job.EligibleTime == 0 {
		return 0
	}
	return max(0, cmp.Or(r.start(), r.end(), r.Now)-r.Job.EligibleTime)
}

func (r Row) timeLimit(word func(int64) string) string {
	switch limit := r.Job.TimeLimit; {
	case limit == 0:
		return "Partition_Limit"
	case limit < 0:
		return "UNLIMITED"
	default:
		return word(limit)
	}
}

// Allocated is the resources that the job or step was given.
func (r Row) Allocated() job.Tres {
	if r.Step == nil {
		return job.Held(r.Job)
	}
	return job.HeldByStep(r.Step)
}

// requested is the resources that were asked for. A job that named no memory shows what it was given.
func (r Row) requested() job.Tres {
	if r.Step != nil {
		return r.Allocated()
	}
	t := job.RequestedBy(r.Job)
	if t.Get(job.TresMemory) == 0 {
		t.Add(job.TresMemory, r.Allocated().Get(job.TresMemory))
	}
	return t
}

func (r Row) cpus() int64 { return r.Allocated().Get(job.TresCPU) }

func (r Row) tresText(t job.Tres) string {
	t = t.Tracked(r.Tracked).Sorted()
	items := make([]string, len(t))
	for i, a := range t {
		amount := a.Text()
		if a.Name == job.TresMemory {
			amount = r.size(a.Count, mebibytes)
		}
		items[i] = a.Name + "=" + amount
	}
	return strings.Join(items, ",")
}

// size writes an amount, given in the unit with that index, in the unit of --units. Without that option
// it moves to larger units for as long as the number stays whole or ends in .50, as Slurm does.
func (v *Settings) size(amount int64, unit int) string {
	if amount == 0 {
		return "0"
	}
	n := float64(amount)
	if v.Unit > 0 {
		n, unit = n*math.Pow(1024, float64(unit-v.Unit)), v.Unit
	}
	for v.Unit == 0 && !v.NoConvert && n >= 1024 && math.Mod(n, 512) == 0 && unit < len(UnitLetters)-1 {
		n, unit = n/1024, unit+1
	}
	decimals := 2
	if n == math.Trunc(n) {
		decimals = 0
	}
	return strconv.FormatFloat(n, 'f', decimals, 64) + strings.TrimSpace(UnitLetters[unit:unit+1])
}

// memory writes a measured number of bytes. Slurm measures memory in KiB, so the rest is dropped.
func (v *Settings) memory(amount int64) string {
	if v.NoConvert {
		return v.size(amount, bytes)
	}
	return v.size(amount>>10, kibibytes)
}

func (v *Settings) disk(amount int64) string {
	if v.NoConvert || v.Unit > 0 || amount == 0 {
		return v.size(amount, bytes)
	}
	return fmt.Sprintf("%.2fM", float64(amount)/(1<<20))
}

// cpuMicros returns a step's CPU time, or the sum over a job's steps.
func (r Row) cpuMicros() (user, system int64) {
	if r.Step != nil {
		return r.Step.Usage.GetUserMicros(), r.Step.Usage.GetSystemMicros()
	}
	for _, step := range r.Steps {
		user += step.Usage.GetUserMicros()
		system += step.Usage.GetSystemMicros()
	}
	return user, system
}

func (r Row) gpuUsage() *api.GpuUsage {
	if r.Step != nil {
		return r.Step.Usage.GetGpu()
	}
	return job.GPUUsageOf(r.Steps)
}

// cpuText writes CPU time, with milliseconds while it is under an hour.
func cpuText(micros int64) string {
	if ms := micros / 1000; 0 < ms && ms < 3600_000 {
		return fmt.Sprintf("%02d:%02d.%03d", ms/60_000, ms/1000%60, ms%1000)
	}
	return units.Clock(micros / 1e6)
}

func (r Row) perTask(total int64) int64 { return total / int64(max(1, r.Step.Tasks)) }

func (r Row) file(pattern string) string {
	return format.Either(r.Expand, r.expanded(pattern), pattern)
}

func (r Row) expanded(pattern string) string {
	if r.Job.Kind != api.JobKind_BATCH || pattern == "" {
		return pattern
	}
	return job.FileName(pattern, r.Job.Program.GetWorkDir(), r.Job, job.BatchPlace(r.Job))
}

func (r Row) stdout() string {
	if r.Job.Kind != api.JobKind_BATCH {
		return ""
	}
	return r.file(job.OutputPattern(r.Job))
}

func (r Row) submitLine() string {
	if r.Step != nil {
		return r.Step.SubmitLine
	}
	return r.Job.Program.GetSubmitLine()
}

func (r Row) layout() string {
	if r.Step.Id < 0 {
		return "Unknown"
	}
	switch r.Step.Distribution.GetNodes() {
	case api.DistributionMethod_DISTRIBUTE_CYCLIC:
		return "Cyclic"
	case api.DistributionMethod_DISTRIBUTE_PLANE:
		return "Plane"
	case api.DistributionMethod_DISTRIBUTE_ARBITRARY:
		return "Arbitrary"
	}
	return "Block"
}
