// Package job is the model of a job: what its record means, how users name and
// select jobs, and what a request adds up to. The record itself is api.Job.
package job

import (
	"strconv"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
)

// The ids of the steps that have a name instead of a number.
const (
	BatchStep       int32 = -1
	InteractiveStep int32 = -2
	ExternStep      int32 = -3
)

// The reason words that more than one package sets or tests for.
const (
	ReasonArrayLimit       = "JobArrayTaskLimit"
	ReasonBeginTime        = "BeginTime"
	ReasonDeadline         = "DeadLine"
	ReasonDependency       = "Dependency"
	ReasonDependencyFailed = "DependencyNeverSatisfied"
	ReasonHeldByAdmin      = "JobHeldAdmin"
	ReasonHeldByUser       = "JobHeldUser"
	ReasonLaunchFailure    = "JobLaunchFailure"
	ReasonNodeDown         = "NodeDown"
	ReasonOutOfMemory      = "OutOfMemory"
	ReasonPriority         = "Priority"
	ReasonResources        = "Resources"
	ReasonTimeLimit        = "TimeLimit"
)

// FailureReason is Slurm's word for why a job that exited so has failed.
func FailureReason(exit *api.Exit) string {
	if signal := exit.GetSignal(); signal != 0 {
		return "RaisedSignal:" + number(signal) + "(" + units.SignalText(syscall.Signal(signal)) + ")"
	}
	return "NonZeroExitCode"
}

// Copy returns a record that the caller may change. It shares j's parts, such as Resources, with j and with other
// jobs, so replace a part and never write to one.
func Copy(j *api.Job) *api.Job { return CopyTo(new(api.Job), j) }

// CopyTo is Copy into a record that is being reused.
func CopyTo(to, j *api.Job) *api.Job {
	*to = api.Job{
		Id: j.Id, Run: j.Run, Name: j.Name, Kind: j.Kind, Owner: j.Owner,
		Resources: j.Resources, Queueing: j.Queueing, Program: j.Program,
		State: j.State, Completing: j.Completing, Stopped: j.Stopped, Hold: j.Hold, Reason: j.Reason, Cause: j.Cause,
		SubmitTime: j.SubmitTime, EligibleTime: j.EligibleTime, StartTime: j.StartTime, EndTime: j.EndTime,
		SuspendTime: j.SuspendTime, SuspendedFor: j.SuspendedFor, TimeLimit: j.TimeLimit, Priority: j.Priority,
		Array: j.Array, Dependency: j.Dependency, Component: j.Component,
		Allocation: j.Allocation, PlannedNodes: j.PlannedNodes,
		Exit: j.Exit, DerivedExit: j.DerivedExit, CancelledBy: j.CancelledBy,
		PreemptTime: j.PreemptTime, Revision: j.Revision, LeastNodes: j.LeastNodes, Requeues: j.Requeues,
		AccrueTime: j.AccrueTime, Configuring: j.Configuring, Imported: j.Imported, RanInSlurm: j.RanInSlurm,
		PlannedSharing: j.PlannedSharing, NoEarlier: j.NoEarlier,
	}
	return to
}

// Active reports whether j runs or is suspended.
func Active(j *api.Job) bool {
	return j.State == api.JobState_RUNNING || j.State == api.JobState_SUSPENDED
}

// Launched reports whether j runs or is suspended on hosts that have been told of it.
func Launched(j *api.Job) bool { return Active(j) && !j.Configuring }

// Allocated reports whether j still has its nodes.
func Allocated(j *api.Job) bool { return Active(j) || j.Completing }

// Ended reports whether j is over and has given up its nodes.
func Ended(j *api.Job) bool { return j.State != api.JobState_PENDING && !Allocated(j) }

// Shown is the state that listings show.
func Shown(j *api.Job) api.JobState {
	switch {
	case j.Completing:
		return api.JobState_COMPLETING
	case j.Configuring:
		return api.JobState_CONFIGURING
	case j.Hold != api.Hold_NOT_HELD && j.Cause == SpecialExit:
		return api.JobState_SPECIAL_EXIT
	}
	return j.State
}

// Expediting reports whether j waits ahead of the queue, as a node has failed under it.
func Expediting(j *api.Job) bool { return j.State == api.JobState_PENDING && j.Requeues.GetExpedited() }

// HeldAtRequeue reports whether j's cause is that it was requeued into a hold.
func HeldAtRequeue(j *api.Job) bool { return j.Cause == RequeuedHeld || j.Cause == SpecialExit }

// Count is how many jobs the record stands for: more than one for an array's waiting tasks.
func Count(j *api.Job) int { return max(1, Tasks(j.Array.GetWaiting()).Count()) }

// Partitions are those that j may start in, or the one that it started in.
func Partitions(j *api.Job) []string {
	if j.Allocation != nil {
		return []string{j.Allocation.Partition}
	}
	return j.Queueing.GetPartitions()
}

// Elapsed is how long j has run, without the time that it was suspended.
func Elapsed(j *api.Job, now int64) int64 {
	switch {
	case j.State == api.JobState_PENDING || j.StartTime == 0:
		return 0
	case j.State == api.JobState_SUSPENDED:
		now = j.SuspendTime
	case j.State != api.JobState_RUNNING:
		now = j.EndTime
	}
	return max(0, now-j.StartTime-j.SuspendedFor)
}

// Due is when a started job reaches its time limit, or 0 if it has none.
func Due(j *api.Job) int64 {
	if j.TimeLimit <= 0 || j.StartTime == 0 {
		return 0
	}
	return j.StartTime + j.SuspendedFor + j.TimeLimit
}

// LastStart is the first second at which a job could no longer start and still meet its deadline, or 0 if it has none.
func LastStart(q *api.Queueing) int64 {
	if q.Deadline == 0 {
		return 0
	}
	need := q.TimeMin
	if need <= 0 {
		need = max(0, q.TimeLimit)
	}
	return max(1, q.Deadline-need+1)
}

// Label is j's id as listings show it: 7, 7_3, 7_[1-9%2] or 7+1.
func Label(j *api.Job) string {
	switch a := j.Array; {
	case len(a.GetWaiting()) > 0:
		return number(a.JobId) + "_[" + WaitingTasks(a) + "]"
	case a != nil:
		return number(a.JobId) + "_" + number(a.TaskId)
	case j.Component != nil:
		return number(j.Component.LeaderId) + "+" + number(j.Component.Offset)
	}
	return number(j.Id)
}

// WaitingTasks writes an array's waiting tasks with its limit, such as 1-9%2.
func WaitingTasks(a *api.ArrayPart) string {
	text := Tasks(a.Waiting).String()
	if a.MaxRunning > 0 {
		text += "%" + number(a.MaxRunning)
	}
	return text
}

var stepNames = [...]string{-BatchStep: "batch", -InteractiveStep: "interactive", -ExternStep: "extern"}

// StepLabel is a step's id as it follows the dot.
func StepLabel(id int32) string {
	if id < 0 && int(id) > -len(stepNames) {
		return stepNames[-id]
	}
	return strconv.Itoa(int(id))
}

// Status is an exit as a shell reports it.
func Status(e *api.Exit) int {
	if e.GetSignal() != 0 {
		return 128 + int(e.Signal)
	}
	return int(e.GetCode())
}

// ExitText writes an exit as code:signal.
func ExitText(e *api.Exit) string { return number(e.GetCode()) + ":" + number(e.GetSignal()) }

// Worse returns the exit that Slurm ranks higher: any exit code is above any signal.
func Worse(a, b *api.Exit) *api.Exit {
	if b.GetCode()<<8|b.GetSignal() > a.GetCode()<<8|a.GetSignal() {
		return b
	}
	return a
}

func number(n uint32) string { return strconv.FormatUint(uint64(n), 10) }

func parseNumber(text string) (uint32, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	return uint32(n), err == nil
}

// FirstHost is the host that runs a started job's script and manages its steps.
func FirstHost(j *api.Job) string {
	return BatchShare(j).GetHost()
}
