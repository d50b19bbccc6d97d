package admit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// This file decides whether a job runs again unasked, and how soon. A job starts here within milliseconds of its requeue, so
// without a delay one that fails at once would run hundreds of times in a second. Times are in seconds.
const (
	// The delay doubles from the first to the longest, unless requeue_delay is longer.
	firstDelay, longestDelay = 2, 600
	// A run that RequeueExit requeues is short if it lasts less than this. A longer one is taken to have made progress.
	shortFailure = 600
	// maxShortFailures is how many of those in a row are requeued, where MaxBatchRequeue does not say.
	maxShortFailures = 10
	// A run that scontrol requeues is short if it lasts less than this, and the first few in a row have no delay.
	shortRequeue, promptRequeues = 60, 3
)

// afterRun completes the ending of a run that its host has ended with what becomes of the job.
func (b *batch) afterRun(j *api.Job, host string, e *storepb.Ending, end *hostpb.RunEnd) {
	if !job.Active(j) {
		return
	}
	if e.State == api.JobState_NODE_FAIL {
		e.After = b.afterHostFailure(j, host, end)
		allowForNodeFailure(j, e)
		return
	}
	q, policy, code := j.Queueing, b.state.Config().Jobs, end.Exit.GetCode()
	// A program that saves its work and exits at the warning may do so with any status.
	if end.Warned && q.LimitRequeues > 0 && (e.State == api.JobState_COMPLETED || e.State == api.JobState_FAILED) {
		e.State, e.Reason, e.Cause = api.JobState_TIMEOUT, job.ReasonTimeLimit, "the job ended at the warning of its time limit"
	}
	if e.State == api.JobState_COMPLETED || !b.state.Requeueable(j) {
		return
	}
	failed, timedOut := e.State == api.JobState_FAILED, e.State == api.JobState_TIMEOUT
	switch so := requeuesOf(j); {
	case timedOut && so.AtLimit < q.LimitRequeues:
		so.AtLimit++
		e.After, e.Requeues = storepb.AfterRun_REQUEUE, so
	case failed && slices.Contains(policy.GetRequeueExits(), code):
		b.requeueForExit(j, e, so)
	case failed && slices.Contains(policy.GetRequeueHoldExits(), code):
		e.After = storepb.AfterRun_SPECIAL_EXIT
	case (failed || timedOut || e.State == api.JobState_OUT_OF_MEMORY) && so.Retries < q.Retries:
		so.Retries++
		so.Begin, so.AvoidedNodes = b.now+b.delay(so.Retries), b.nodesToAvoid(j)
		e.After, e.Requeues = storepb.AfterRun_REQUEUE, so
	case failed && q.Expedite: // no node is to blame, so somebody must look at it
		e.After, e.Requeues = storepb.AfterRun_REQUEUE_HELD, so
	}
}

// maxFailedLaunches takes the place of a MaxBatchRequeue that is unlimited, for a job that no sound host can start.
const maxFailedLaunches = 5

// afterHostFailure is what becomes of a job whose run a host has failed.
func (b *batch) afterHostFailure(j *api.Job, host string, end *hostpb.RunEnd) storepb.AfterRun {
	// --no-requeue keeps a script from running twice, and so has no say about one that has yet to run once.
	unstarted := end.Unstarted && j.Kind == api.JobKind_BATCH && host == job.FirstHost(j) && j.Component.GetOffset() == 0
	switch limit := b.state.Config().Jobs.GetMaxRequeues(); {
	case !unstarted && !b.state.Requeueable(j):
		return storepb.AfterRun_END
	case end.Trouble != nil: // however many sick nodes a job meets, it is not to blame
		return storepb.AfterRun_REQUEUE
	case j.Run >= cmp.Or(limit, maxFailedLaunches) && (limit > 0 || unstarted):
		return storepb.AfterRun_REQUEUE_HELD
	}
	return storepb.AfterRun_REQUEUE
}

// requeuesOf returns a copy of a job's counts, for its next requeue.
func requeuesOf(j *api.Job) *api.Requeues {
	so := j.Requeues
	return &api.Requeues{
		Retries: so.GetRetries(), AtLimit: so.GetAtLimit(), ShortRuns: so.GetShortRuns(),
		AvoidedNodes: j.Resources.GetAvoidedNodes(),
	}
}

// countRun counts the run in hand among the short ones, or begins that count again.
func (b *batch) countRun(j *api.Job, so *api.Requeues, short int64) {
	so.ShortRuns++
	if job.Elapsed(j, b.now) >= short {
		so.ShortRuns = 0
	}
}

// delay is how long a job waits after the nth failure in a row.
func (b *batch) delay(nth uint32) int64 {
	first := max(firstDelay, b.state.Config().Jobs.GetRequeueDelay())
	const enoughDoublings = 16
	return min(first<<min(max(nth, 1)-1, enoughDoublings), max(first, longestDelay))
}

func (b *batch) requeueForExit(j *api.Job, e *storepb.Ending, so *api.Requeues) {
	b.countRun(j, so, shortFailure)
	if so.ShortRuns > cmp.Or(b.state.Config().Jobs.GetMaxRequeues(), maxShortFailures) || j.Run >= jobspec.MaxRequeues {
		e.Cause = fmt.Sprintf("it has run %d times, and RequeueExit requeues it no more", j.Run+1)
		return
	}
	so.Begin = b.now + b.delay(so.ShortRuns)
	e.After, e.Requeues = storepb.AfterRun_REQUEUE, so
}

// requeuedByHand slows down a script that requeues itself as soon as it starts.
func (b *batch) requeuedByHand(j *api.Job) *api.Requeues {
	so := requeuesOf(j)
	b.countRun(j, so, shortRequeue)
	if so.ShortRuns > promptRequeues {
		so.Begin = b.now + b.delay(so.ShortRuns-promptRequeues)
	}
	return so
}

// nodesToAvoid is every node on which a job has failed, or only the latest, or none: the most that still leaves it a place to
// run. To merely prefer others would not do, as a node that fails every job is the one that is always free.
func (b *batch) nodesToAvoid(j *api.Job) string {
	if j.Component != nil { // one ending serves all its parts
		return ""
	}
	trial := job.Copy(j)
	trial.State, trial.Allocation, trial.Hold = api.JobState_PENDING, nil, api.Hold_NOT_HELD
	trial.Resources, trial.TimeLimit = proto.CloneOf(j.Resources), j.Queueing.TimeLimit
	latest := j.Allocation.Nodes
	names, _ := hostlist.Expand(strings.TrimPrefix(j.Resources.AvoidedNodes+","+latest, ",")) // if too many, none is tried
	slices.Sort(names)
	for _, nodes := range slices.Compact([]string{cmp.Or(hostlist.Fold(slices.Compact(names)), latest), latest}) {
		trial.Resources.AvoidedNodes = nodes
		if obstacles, err := b.fitter().Admit(trial, b.now); err == nil && len(obstacles) == 0 {
			return nodes
		}
	}
	return ""
}
