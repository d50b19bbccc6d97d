// Package interactive is how srun and salloc obtain a job, wait for it and release it.
//
// Such a job must not outlive its command, even one that is killed with SIGKILL. So the command keeps a stream open to the
// controller, which sends the job's changes over it and cancels the job when it closes.
package interactive

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/jobopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/tools/x11"
)

// cancelTimeout bounds the wait for the controller when the user interrupts the command.
const cancelTimeout = 2 * time.Second

// Allocation is an interactive job that has started.
type Allocation struct {
	// Jobs has the job, or the parts of a heterogeneous one, as they were at the start.
	Jobs   []*api.Job
	Config *api.Config

	call    *cli.Call
	request *jobopt.Request
	cluster apiconnect.SluiceClient
	updates chan update
	// closeDisplay is nil unless a display is forwarded.
	closeDisplay func()
}

// update is a message from the controller, or the reason why there will be no more.
type update struct {
	*api.AllocateResponse
	err error
}

// Obtain submits the request and waits for the job to start. It reports errors itself, and returns a cli.Exit.
// refusal is the command's prefix for the controller's message.
func Obtain(
	ctx context.Context, c *cli.Call, request *jobopt.Request, cluster apiconnect.SluiceClient, refusal string,
) (*Allocation, error) {
	a := &Allocation{call: c, request: request, cluster: cluster, updates: make(chan update, 1)}
	go a.follow(ctx, request.Submission())
	first := <-a.updates
	if first.err != nil {
		return nil, request.Refused(refusal, first.err)
	}
	a.Jobs, a.Config = first.Jobs, first.Config
	request.ShowMessages(first.Messages)
	request.ShowNotes(first.Notes)
	if err := a.await(ctx, refusal); err != nil {
		return nil, err
	}
	return a, nil
}

// Display forwards the user's display to the job if --x11 asks for that, and returns the variables that name it.
func (a *Allocation) Display() (variables []string, err error) {
	if !a.request.X11 {
		return nil, nil
	}
	display, stop, err := x11.Forward(a.Jobs)
	a.closeDisplay = stop
	return []string{"DISPLAY=" + display}, err
}

// ID is the job's id, or that of the first part of a heterogeneous job.
func (a *Allocation) ID() uint32 { return a.Jobs[0].Id }

// Progressf writes a message about the job's progress, unless --quiet was given.
func (a *Allocation) Progressf(format string, args ...any) {
	if !a.request.Quiet {
		a.call.Sayf(format, args...)
	}
}

// follow sends the job's changes to a.updates, and carries on across a restart of the controller.
func (a *Allocation) follow(ctx context.Context, submit *api.SubmitRequest) {
	var id uint32
	var over bool
	read := func(request *api.AllocateRequest) error {
		for reply, err := range client.Stream(ctx, a.cluster.Allocate, request) {
			if err != nil {
				return err
			}
			if reply.Message != "" {
				a.call.Sayf("%s", printable.Text(reply.Message))
			}
			if len(reply.Jobs) > 0 {
				id, over = reply.Jobs[0].Id, ended(reply.Jobs[0])
				a.updates <- update{AllocateResponse: reply}
			}
		}
		if over {
			return nil
		}
		return client.Outage(errors.New("the controller closed the connection"))
	}
	err := read(&api.AllocateRequest{Submit: submit})
	if id != 0 && fault.Is(err, fault.Unreachable) {
		err = client.Follow(ctx, func() error { return read(&api.AllocateRequest{JobId: id}) })
	}
	if err != nil {
		a.updates <- update{err: err}
	}
}

func ended(j *api.Job) bool { return j.State != api.JobState_PENDING && !job.Active(j) }

func (a *Allocation) pending() bool {
	return slices.ContainsFunc(a.Jobs, func(j *api.Job) bool { return j.State == api.JobState_PENDING })
}

// await returns when the job runs, or with an error when it never will.
func (a *Allocation) await(ctx context.Context, refusal string) error {
	waited := a.pending()
	if waited {
		if err := a.waitInQueue(ctx, refusal); err != nil {
			return err
		}
	} else if len(a.Jobs) > 1 { // in Slurm a heterogeneous job always waits, and scripts read its id from these lines
		waited = true
		a.announceQueued()
	}
	if i := slices.IndexFunc(a.Jobs, ended); i >= 0 {
		a.Progressf("Job has been cancelled")
		a.announceRevoked()
		a.call.Errorf("%s%s", refusal, fault.AlreadyDone)
		a.explain(a.Jobs[i])
		return jobopt.Status("SLURM_EXIT_ERROR")
	}
	if waited {
		a.Progressf("job %d has been allocated resources", a.ID())
	}
	return nil
}

// waitInQueue waits while the job is pending.
func (a *Allocation) waitInQueue(ctx context.Context, refusal string) error {
	var deadline <-chan time.Time
	switch immediate := a.request.Immediate; {
	case immediate == time.Second:
		if j := a.Jobs[0]; j.Hold != api.Hold_NOT_HELD || j.Dependency != nil || j.Reason == job.ReasonBeginTime {
			return a.refuseImmediate(ctx, refusal, fault.Dependency)
		}
		if j := a.Jobs[0]; strings.HasPrefix(j.Reason, "Partition") {
			a.Cancel(ctx)
			a.call.Errorf("%s%s", refusal, obstacle(j))
			a.announceRevoked()
			a.explain(j)
			return jobopt.Status("SLURM_EXIT_ERROR")
		}
		if j := a.Jobs[0]; a.isSalloc() && strings.HasPrefix(j.Reason, "Partition") {
			return a.refusePartition(ctx, refusal)
		}
		return a.failImmediate(ctx, cmp.Or(obstacle(a.Jobs[0]), fault.NodesBusy))
	case immediate > 0:
		deadline = time.After(immediate)
	}
	signals := make(chan os.Signal, 1)
	Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer signal.Stop(signals)
	if kind := obstacle(a.Jobs[0]); kind != "" {
		a.Progressf("%s", kind)
	}
	a.announceQueued()
	for a.pending() {
		select {
		case next := <-a.updates:
			if next.err != nil {
				return a.request.Fail("Unable to allocate resources: ", next.err)
			}
			a.Jobs = next.Jobs
		case <-deadline:
			if a.isSalloc() {
				return a.failImmediate(ctx, "Connection timed out")
			}
			return a.failImmediate(ctx, fault.NodesBusy)
		case <-signals:
			signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			a.Cancel(ctx)
			a.announceRevoked()
			if a.isSalloc() {
				a.Progressf("Job aborted due to signal")
			} else {
				a.Progressf("Job allocation %d has been revoked\nForce Terminated JobId=%[1]d", a.ID())
			}
			return jobopt.Status("SLURM_EXIT_ERROR")
		}
	}
	return nil
}

func (a *Allocation) isSalloc() bool { return a.call.Name() == "salloc" }

func (a *Allocation) announceQueued() {
	if a.isSalloc() {
		a.Progressf("Pending job allocation %d", a.ID())
	}
	a.Progressf("job %d queued and waiting for resources", a.ID())
}

func (a *Allocation) announceRevoked() {
	if a.isSalloc() {
		a.Progressf("Job allocation %d has been revoked.", a.ID())
	}
}

// obstacle is Slurm's message for a job that waits for something other than free nodes, or else empty.
func obstacle(j *api.Job) fault.Kind {
	switch {
	case j.Hold != api.Hold_NOT_HELD:
		return "Job is in held state, pending scheduler release"
	case j.Reason == "PartitionDown":
		return "Partition in DOWN state"
	case strings.HasPrefix(j.Reason, "Partition"):
		return "Requested partition configuration not available now"
	case strings.HasPrefix(j.Reason, "ReqNodeNotAvail"):
		return "Required node not available (down, drained or reserved)"
	}
	return ""
}

// Notify is signal.Notify, except that a signal which was ignored at start, as under nohup, stays ignored.
func Notify(to chan<- os.Signal, signals ...os.Signal) {
	if wanted := slices.DeleteFunc(signals, signal.Ignored); len(wanted) > 0 {
		signal.Notify(to, wanted...)
	}
}

// failImmediate cancels a job that did not start within the time of --immediate.
func (a *Allocation) failImmediate(ctx context.Context, why fault.Kind) error {
	a.Cancel(ctx)
	a.call.Errorf("Unable to allocate resources: %s", why)
	a.explain(a.Jobs[0])
	return jobopt.Status("SLURM_EXIT_IMMEDIATE")
}

// refuseImmediate cancels a job that was given --immediate, but waits for something other than free nodes.
func (a *Allocation) refuseImmediate(ctx context.Context, refusal string, why fault.Kind) error {
	a.Cancel(ctx)
	a.call.Errorf("%s%s", refusal, why)
	a.announceRevoked()
	a.call.Hintf("--immediate cannot wait for a hold, a dependency or --begin")
	return jobopt.Status("SLURM_EXIT_ERROR")
}

// refusePartition cancels the job of an salloc that was given --immediate, and that its partition keeps waiting.
func (a *Allocation) refusePartition(ctx context.Context, refusal string) error {
	a.Cancel(ctx)
	a.call.Errorf("%s%s", refusal, obstacle(a.Jobs[0]))
	a.announceRevoked()
	a.explain(a.Jobs[0])
	return jobopt.Status("SLURM_EXIT_ERROR")
}

func (a *Allocation) explain(j *api.Job) {
	if j.Cause != "" {
		a.call.Hintf("%s", j.Cause)
	} else if ended(j) {
		a.call.Hintf("job %d ended as %s", j.Id, job.StateName(j.State))
	}
}

// Cancel cancels the job. A failure is ignored, since the job is cancelled anyway when the command exits.
func (a *Allocation) Cancel(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, cancelTimeout)
	defer stop()
	_, _ = a.cluster.Cancel(ctx, &api.CancelRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: a.ID()}}}})
}

// Revoked returns a channel that gets the job's record if it ends before it is released.
func (a *Allocation) Revoked() <-chan *api.Job {
	revoked := make(chan *api.Job, 1)
	go func() {
		for next := range a.updates {
			if next.err != nil {
				revoked <- &api.Job{Id: a.ID(), State: api.JobState_CANCELLED, Cause: next.err.Error()}
				return
			}
			if ended(next.Jobs[0]) {
				revoked <- next.Jobs[0]
				return
			}
		}
	}()
	return revoked
}

// Release ends the job with its command's exit.
func (a *Allocation) Release(ctx context.Context, exit *api.Exit) {
	if a.closeDisplay != nil {
		a.closeDisplay()
	}
	_, err := a.cluster.Release(ctx, &api.ReleaseRequest{JobId: a.ID(), Exit: exit})
	if err != nil && !fault.Is(err, fault.AlreadyDone) && !fault.Is(err, fault.JobFinished) {
		a.call.Notef("job %d will be recorded as cancelled, since its end could not be reported: %v", a.ID(), err)
	}
}
