package view

import (
	"cmp"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Job is one line of a listing: a job's record, or one task or partition of a record that stands for several.
type Job struct {
	*api.Job
	Queue *Queue
	// The waiting tasks of an array share one record. taskPlusOne picks one of them for this line, or is 0 for all.
	taskPlusOne uint32
	// A waiting job may name several partitions. partitionPlusOne picks one by its index, or is 0 for all.
	partitionPlusOne uint32
}

// Step is a running step and its job.
type Step struct {
	*api.Step
	Job Job
}

// Waiting reports whether j has yet to start.
func (j Job) Waiting() bool { return j.State == api.JobState_PENDING }

// Label is the id that users know j by: 7, 7_3, 7_[4-9] or 7+1.
func (j Job) Label() string {
	switch {
	case j.Array == nil:
		return job.Label(j.Job)
	case j.taskPlusOne == 0 && len(j.Array.Waiting) > 0:
		return format.Int(j.Array.JobId) + "_[" + j.Tasks() + "]"
	}
	return format.Int(j.Array.JobId) + "_" + j.Tasks()
}

// Ref returns a reference to j alone. While a heterogeneous job waits, it names the whole, as the parts cannot be
// acted on separately.
func (j Job) Ref() *api.JobRef {
	switch {
	case j.Array != nil:
		return &api.JobRef{Id: j.Array.JobId, Tasks: job.TasksOf(j.Array)}
	case j.Component != nil && !j.Waiting():
		return &api.JobRef{Id: j.Component.LeaderId, Component: &j.Component.Offset}
	}
	return &api.JobRef{Id: job.Family(j.Job)}
}

// Task is the index of j in its array, or the lowest of those that it stands for.
func (j Job) Task() uint32 {
	switch {
	case j.taskPlusOne > 0:
		return j.taskPlusOne - 1
	case len(j.Array.GetWaiting()) > 0:
		return j.Array.Waiting[0].First
	}
	return j.Array.GetTaskId()
}

// Tasks writes the array indexes that j stands for.
func (j Job) Tasks() string {
	switch {
	case j.Array == nil:
		return "N/A"
	case j.taskPlusOne > 0 || len(j.Array.Waiting) == 0:
		return format.Int(j.Task())
	}
	return CutTaskList(job.WaitingTasks(j.Array), j.Queue.TaskListWidth)
}

// CutTaskList ends a list of array tasks with "..." if it is longer than width. A width of 0 is no limit.
func CutTaskList(list string, width int) string {
	const ellipsis = "..."
	if width > len(ellipsis) && len(list) > width {
		return list[:width-len(ellipsis)] + ellipsis
	}
	return list
}

// SortKey orders jobs by id, and keeps the tasks of an array and the parts of a heterogeneous job together.
func (j Job) SortKey() int64 {
	return int64(job.Family(j.Job))<<31 + int64(j.Task()+j.Component.GetOffset())
}

// Partition is where j runs, or all the partitions that it waits in.
func (j Job) Partition() string {
	switch {
	case j.Allocation != nil:
		return j.Allocation.Partition
	case j.partitionPlusOne > 0:
		return j.Queueing.Partitions[j.partitionPlusOne-1]
	}
	return strings.Join(j.Queueing.Partitions, ",")
}

// StateText is the name of the state that j is shown in.
func (j Job) StateText() string {
	if job.Expediting(j.Job) && j.Hold == api.Hold_NOT_HELD {
		return job.StateName(api.JobState_EXPEDITING)
	}
	return job.StateName(job.Listed(j.Job))
}

// ResizeTime is when j's allocation last changed, or 0.
func (j Job) ResizeTime() int64 {
	if resizes := j.Allocation.GetResizes(); len(resizes) > 0 {
		return resizes[len(resizes)-1].Time
	}
	return 0
}

// ReasonText is Slurm's word for why j waits or failed, or "None".
func (j Job) ReasonText() string {
	if j.Waiting() && job.HeldAtRequeue(j.Job) {
		return job.RequeuedHeld
	}
	return cmp.Or(j.Reason, "None")
}

// NodesOrReason is squeue's NODELIST(REASON): j's nodes or, in brackets, why it waits or failed.
func (j Job) NodesOrReason() string {
	switch job.Shown(j.Job) {
	case api.JobState_PENDING, api.JobState_SPECIAL_EXIT, api.JobState_FAILED, api.JobState_TIMEOUT, api.JobState_OUT_OF_MEMORY,
		api.JobState_DEADLINE:
		return "(" + j.ReasonText() + ")"
	}
	return j.Allocation.GetNodes()
}

// NodeCount is how many nodes j has, or the fewest that it asks for.
func (j Job) NodeCount() int {
	if j.Allocation != nil {
		return len(j.Allocation.Shares)
	}
	return max(int(j.LeastNodes), job.MinNodes(j.Resources))
}

// CPUCount is how many CPUs j has, or the fewest that it asks for.
func (j Job) CPUCount() (n int) {
	if j.Allocation == nil {
		return job.MinCPUs(j.Resources)
	}
	for _, share := range j.Allocation.Shares {
		n += job.HeldCPUs(share).Count()
	}
	return n
}

// MinCPUsPerNode is the fewest CPUs that j needs on any node.
func (j Job) MinCPUsPerNode() uint32 {
	return uint32(job.MinCPUsPerNode(j.Resources))
}

// TaskCount is how many tasks j states or, failing that, implies on the nodes that it has or needs.
func (j Job) TaskCount() int {
	if counts := job.CountsOf(j.Resources); counts.Tasks > 0 || counts.TasksPerNode > 0 {
		return job.MinTasks(j.Resources)
	}
	return max(job.MinTasks(j.Resources), len(j.Allocation.GetShares()))
}

// BatchHost is the node that runs j's script, or nothing.
func (j Job) BatchHost() string { return job.BatchPlace(j.Job).Node }

// Elapsed is how long j has run.
func (j Job) Elapsed() int64 { return job.Elapsed(j.Job, j.Queue.Now) }

// RunBeforeSuspension is how long j had run when it was last suspended or resumed.
func (j Job) RunBeforeSuspension() int64 {
	if j.SuspendTime == 0 {
		return 0
	}
	return max(0, j.SuspendTime-j.StartTime-j.SuspendedFor)
}

// TimeLeft is the time that j has left, or units.Unlimited.
func (j Job) TimeLeft() int64 {
	if j.TimeLimit <= 0 {
		return units.Unlimited
	}
	return max(0, j.TimeLimit-j.Elapsed())
}

// Start is when j started or is expected to, or 0 if that is unknown. As in Slurm, a job that ended without
// running shows its end as its start.
func (j Job) Start() int64 {
	switch {
	case !j.Waiting():
		return cmp.Or(j.StartTime, j.EndTime)
	case j.StartTime == 0 && j.Hold == api.Hold_NOT_HELD && j.Queueing.Begin > j.Queue.Now:
		return j.Queueing.Begin
	}
	return j.StartTime
}

// End is when j ended or will reach its limit, or 0.
func (j Job) End() int64 {
	switch start := j.Start(); {
	case job.Active(j.Job):
		return job.Due(j.Job)
	case !j.Waiting():
		return j.EndTime
	case start > 0 && j.TimeLimit > 0:
		return start + j.TimeLimit
	}
	return 0
}

// Batch reports whether j runs a script.
func (j Job) Batch() bool { return j.Kind == api.JobKind_BATCH }

// Requeues reports whether j may be requeued.
func (j Job) Requeues() bool { return j.Queueing.Requeue != api.Choice_NO }

// Components writes the ids of the parts of a heterogeneous job, or nothing.
func (j Job) Components() string {
	if j.Component == nil {
		return ""
	}
	return format.Int(j.Component.LeaderId) + "-" + format.Int(j.Component.LeaderId+j.Component.Size-1)
}

// Files returns the patterns of a batch script's standard input, output and error. As in Slurm, a pattern that the
// user gave is made absolute, and the default one is not.
func (j Job) Files() (stdin, stdout, stderr string) {
	return j.files(func(pattern string) string {
		isDefault := j.Program.Stdout == "" && pattern == job.OutputPattern(j.Job)
		if pattern == "" || isDefault || strings.HasPrefix(pattern, "/") {
			return pattern
		}
		return strings.TrimSuffix(j.Program.WorkDir, "/") + "/" + pattern
	})
}

// ExpandedFiles is Files with the patterns filled in.
func (j Job) ExpandedFiles() (stdin, stdout, stderr string) {
	record := j.Job
	if j.taskPlusOne > 0 {
		record = job.Copy(record)
		record.Array = job.WithTask(record.Array, j.Task())
	}
	return j.files(func(pattern string) string {
		return job.FileName(pattern, j.Program.WorkDir, record, job.BatchPlace(record))
	})
}

func (j Job) files(name func(pattern string) string) (stdin, stdout, stderr string) {
	if !j.Batch() {
		return "", "", ""
	}
	return name(cmp.Or(j.Program.Stdin, DevNull)), name(job.OutputPattern(j.Job)), name(j.Program.Stderr)
}

// Label is the step's id with its job's.
func (s Step) Label() string { return s.Job.Label() + "." + job.StepLabel(s.Id) }

// Limit is the step's own time limit, or units.Unlimited.
func (s Step) Limit() int64 { return cmp.Or(s.TimeLimit, units.Unlimited) }

// Tres is what is allocated to the step, in the order in which squeue and scontrol list it.
func (s Step) Tres() (t job.Tres) {
	t.Add(job.TresCPU, int64(s.Cpus))
	for _, g := range s.Gres {
		t.AddHeld(g)
	}
	t.Add(job.TresMemory, s.MemoryMib)
	t.Add(job.TresNode, int64(s.NodeCount))
	return t
}

// LastEvaluated is Slurm's LastSchedEval. The scheduler considers every waiting job at each change, so for those it is now.
func (j Job) LastEvaluated() int64 {
	if j.Waiting() {
		return max(j.SubmitTime, j.Queue.Now)
	}
	return cmp.Or(j.Start(), j.SubmitTime)
}

// LicensesAllocated writes the licenses that j was given, or nothing.
func (j Job) LicensesAllocated() string {
	if j.Allocation == nil {
		return ""
	}
	return strings.ReplaceAll(CountsText(j.Resources.Licenses), ",", ";")
}

// DevNull is the standard input of a batch script that names none.
const DevNull = "/dev/null"
