// Package scancel cancels or signals jobs and steps.
package scancel

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// Command is scancel.
var Command = &cli.Command{
	Name:     "scancel",
	Slurm:    true,
	Scripted: true,
	Summary:  "Cancel jobs or steps, or send them a signal.",
	Operands: "[JOB[_TASK][.STEP]...]",
	Details:  "It acts on the jobs that match all that is given.",
	Options:  func() []getopt.Spec { return cli.Specs(optionTable()) },
	Run:      run,
}

// What Slurm's scancel exits with.
const (
	deniedStatus cli.Exit = 210
	// onePartStatus refuses to cancel a single part of a heterogeneous job that has not started.
	onePartStatus cli.Exit = 60
	noStepStatus  cli.Exit = 225
	// tooSoonStatus is for a signal to a job that waits.
	tooSoonStatus cli.Exit = 228
)

// signalTooSoon is Slurm's refusal of a signal to a job that has not started.
const signalTooSoon fault.Kind = "Job can not be altered now, try again later"

func run(ctx context.Context, c *cli.Call) error {
	o := &options{call: c, filter: &api.JobFilter{}, signal: syscall.SIGKILL}
	operands, err := cli.ParseWithVariables(c, optionTable(), o)
	if err != nil {
		return err
	}
	for _, operand := range operands {
		refs, err := job.ParseRefs(operand)
		if err != nil {
			return err
		}
		if len(refs) == 0 { // an unset shell variable must not widen the selection
			return fault.Hintf("Invalid job id ", "an argument is empty")
		}
		o.filter.Jobs = append(o.filter.Jobs, refs...)
	}
	if o.filter.SizeVT() == 0 { // an empty filter selects every job
		return fault.New("No job identification provided")
	}
	cluster := client.New()
	if err := cli.ConfirmCluster(ctx, cluster, o.clusters); err != nil {
		return err
	}
	if o.interactive || o.verbose {
		if proceed, err := o.preview(ctx, cluster); !proceed {
			return err
		}
	}
	missing := o.reportMissingSteps(ctx, cluster)
	results, err := o.send(ctx, cluster)
	if err != nil {
		return c.Fail("Kill job error: ", err)
	}
	return max(missing, o.report(results))
}

// cancels reports whether the options ask to cancel, and not just to send a signal.
func (o *options) cancels() bool { return o.signal == syscall.SIGKILL && (o.full || !o.batch) }

func (o *options) send(ctx context.Context, cluster *client.Client) (*api.JobResults, error) {
	if o.cancels() {
		cli.OutlastSignal(syscall.SIGTERM)
		return cluster.Sluice().Cancel(ctx, &api.CancelRequest{Filter: o.filter})
	}
	cli.OutlastSignal(o.signal)
	request := &api.SignalJobsRequest{Filter: o.filter, Signal: int32(o.signal)}
	switch {
	case o.full:
		request.Target = api.SignalTarget_TO_EVERYTHING
	case o.batch:
		request.Target = api.SignalTarget_TO_BATCH_SHELL
	}
	return cluster.Sluice().SignalJobs(ctx, request)
}

// reportMissingSteps reports each step to cancel that its running job does not have. The controller learns of
// steps late, so the job's keeper is asked.
func (o *options) reportMissingSteps(ctx context.Context, cluster *client.Client) (status cli.Exit) {
	for _, ref := range o.filter.Jobs {
		if ref.Step == nil || !o.cancels() || o.quiet {
			continue
		}
		filter := &api.JobFilter{Jobs: []*api.JobRef{ref}, States: []api.JobState{api.JobState_RUNNING}}
		q, err := fetch.Jobs(ctx, cluster, &api.ListJobsRequest{Filter: filter, Hidden: true, Brief: true})
		if err != nil || len(q.Jobs) != 1 {
			continue // the request itself reports it
		}
		nodes, err := stepio.InspectAll(ctx, cluster.DialJob, &hostpb.StepRef{JobId: q.Jobs[0].Id})
		if err == nil && !slices.ContainsFunc(nodes, func(n *hostpb.NodeStatus) bool { return n.Step.GetId() == *ref.Step }) {
			_ = o.call.Fail(fmt.Sprintf("Kill job error on job step id %d: ", q.Jobs[0].Id),
				fault.Hintf(fault.InvalidJob, "no step %s is running", job.RefText(ref)))
			status = noStepStatus
		}
	}
	return status
}

// preview lists the selected jobs before anything is done. --verbose names each one, and --interactive narrows the
// filter to those that the user confirms. proceed is false if none is left.
func (o *options) preview(ctx context.Context, cluster *client.Client) (proceed bool, err error) {
	q, err := fetch.Jobs(ctx, cluster, &api.ListJobsRequest{Filter: o.filter, Hidden: true, Brief: true})
	if fault.Is(err, fault.InvalidJob) {
		return true, nil // the request itself reports it
	} else if err != nil {
		return false, o.call.Report("slurm_load_jobs error: ", err)
	}
	matcher, err := job.NewMatcher(o.filter)
	if err != nil {
		return false, err
	}
	if o.interactive && len(q.Jobs) == 0 && len(o.filter.Jobs) > 0 {
		return false, o.call.Fail("Kill job error on job id "+job.RefText(o.filter.Jobs[0])+": ", fault.New(fault.InvalidJob))
	}
	input := bufio.NewScanner(os.Stdin)
	var confirmed []*api.JobRef
	for _, j := range q.Jobs {
		for _, ref := range targets(j, matcher.Refs(j.Job)) {
			if !o.interactive || o.confirm(input, ref, j) {
				confirmed = append(confirmed, ref)
				o.announce(ref)
			}
		}
	}
	if o.interactive {
		o.filter.Jobs = confirmed
	}
	return !o.interactive || len(confirmed) > 0, nil
}

// targets returns what is acted on in j: the job itself, or those of its steps that the references name.
func targets(j view.Job, named []*api.JobRef) (refs []*api.JobRef) {
	if len(named) == 0 || slices.ContainsFunc(named, func(ref *api.JobRef) bool { return ref.Step == nil }) {
		return []*api.JobRef{j.Ref()}
	}
	for _, ref := range named {
		step := j.Ref()
		step.Step = ref.Step
		refs = append(refs, step)
	}
	return refs
}

func (o *options) confirm(input *bufio.Scanner, ref *api.JobRef, j view.Job) bool {
	for {
		fmt.Fprintf(o.call.Out, "Cancel %s_id=%s name=%s partition=%s [y/n]? ",
			noun(ref), job.RefText(ref), printable.Text(j.Name), j.Partition())
		if o.call.Out.Flush() != nil || !input.Scan() {
			return false
		}
		if answer := strings.ToLower(strings.TrimSpace(input.Text())); answer != "" && (answer[0] == 'y' || answer[0] == 'n') {
			return answer[0] == 'y'
		}
	}
}

func noun(ref *api.JobRef) string { return format.Either(ref.Step == nil, "job", "step") }

func (o *options) announce(ref *api.JobRef) {
	switch {
	case !o.verbose:
	case o.cancels():
		o.call.Sayf("Terminating %s %s", noun(ref), job.RefText(ref))
	default:
		o.call.Sayf("Signal %d to %s%s %s", o.signal, format.Either(o.batch, "batch ", ""), noun(ref), job.RefText(ref))
	}
}

// report prints the refusals, and returns the exit status. As in Slurm, cancelling a job that has already ended
// is no error, because workflow tools cancel without looking first.
func (o *options) report(results *api.JobResults) cli.Exit {
	var status cli.Exit
	for _, refused := range results.Faults {
		err := fault.FromProto(refused.Fault)
		step := strings.Contains(refused.Job, ".")
		gone := err.Kind == fault.InvalidJob || err.Kind == fault.AlreadyDone || err.Kind == fault.JobFinished
		harmless := gone && (o.quiet || o.cancels() && !step) || err.Kind == fault.JobPending && o.cancels()
		if err.Kind == fault.JobPending {
			err = fault.Hintf(signalTooSoon, "the job has not started")
		} else if gone && !o.cancels() {
			err = fault.New(fault.InvalidJob)
		}
		if !harmless || o.verbose {
			// the status is chosen below
			_ = o.call.Fail("Kill job error on job "+format.Either(step, "step ", "")+"id "+refused.Job+": ", err)
		}
		switch {
		case err.Kind == fault.AccessDenied:
			status = deniedStatus
		case err.Kind == job.NotOnePart:
			status = onePartStatus
		case !harmless && err.Kind == signalTooSoon:
			status = tooSoonStatus
		case !harmless:
			status = max(status, 1)
		}
	}
	if o.verbose && results.Changed == 0 && len(results.Faults) == 0 {
		o.call.Errorf("No active jobs match ALL job filters")
	}
	return status
}
