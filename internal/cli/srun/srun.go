// Package srun runs a step: in the job that it is called from, or else in a job of its own.
package srun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/interactive"
	"github.com/sluice-hpc/sluice/internal/cli/jobopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
	"github.com/sluice-hpc/sluice/internal/tools/bcast"
	"github.com/sluice-hpc/sluice/internal/tools/traffic"
)

// Command is srun.
var Command = &cli.Command{
	Name:     "srun",
	Slurm:    true,
	Summary:  "Run a program, MPI or not, as parallel tasks.",
	Operands: "PROGRAM [ARGUMENTS] [: OPTIONS PROGRAM [ARGUMENTS]]...",
	Details: `Inside a job, srun starts a step on that job's resources. Outside one, it waits for a job of its own,
which ends when srun does. It exits with the highest status of its tasks.`,
	Options:     options.Srun.Specs,
	UsageStatus: jobopt.UsageStatus,
	Run:         run,
}

func run(ctx context.Context, c *cli.Call) error {
	request, err := jobopt.Scan(c, options.Srun)
	if err != nil {
		return err
	}
	s := &srun{call: c, request: request, client: client.New()}
	if ref := request.JobRef; ref != nil && !request.TestOnly {
		if request.JobID, err = fetch.RunningJobID(ctx, s.client, ref); err != nil {
			return request.Fail("Unable to confirm allocation for job "+job.RefText(ref)+": ", err)
		}
	}
	if err := request.Finish(); err != nil {
		return err
	}
	for _, part := range request.Parts {
		if err := completePart(c, part); err != nil {
			return request.Fail("", err)
		}
	}
	switch {
	case request.TestOnly && request.JobRef != nil:
		return request.ForecastJob(ctx, s.client)
	case request.TestOnly:
		return request.Forecast(ctx, s.client.Sluice())
	case request.Async:
		return s.submitStep(ctx)
	case request.JobID != 0:
		s.describeJobs(ctx)
		status := job.Status(s.runStep(ctx))
		// A portal does not show sbatch's note on this, so the job's log gets it too.
		part := request.Parts[0]
		if narrow := part.NarrowExport(); status != 0 && narrow != "" && part.From("export") == options.Environment {
			c.Notef("the step inherited --export=%s, and so none of the variables that the script set; "+
				"srun --export=ALL passes them on", narrow)
		}
		return cli.Exit(status)
	}
	return s.runInOwnJob(ctx)
}

// completePart fills in a part's step, and the job that it gets if srun was not called inside one.
func completePart(c *cli.Call, part *options.Part) error {
	spec := part.Spec
	spec.Kind = api.JobKind_INTERACTIVE
	if len(part.Operands) == 0 {
		return nil
	}
	spec.Program.Command = part.Operands[0]
	spec.Program.Arguments = part.Operands[1:]
	if spec.Name == "" {
		spec.Name = filepath.Base(part.Operands[0])
	}
	environment, notes, err := traffic.Enable(part.Traffic, part.Operands[0], spec.Program.WorkDir, part.Step.Environment)
	part.Step.Environment = environment
	c.Notes(notes)
	return err
}

type srun struct {
	call    *cli.Call
	request *jobopt.Request
	client  *client.Client
}

// runInOwnJob runs the step in a job made for it.
func (s *srun) runInOwnJob(ctx context.Context) error {
	allocation, err := interactive.Obtain(ctx, s.call, s.request, s.client.Sluice(), "Unable to allocate resources: ")
	if err != nil {
		return err
	}
	display, err := allocation.Display()
	if err != nil {
		allocation.Release(ctx, &api.Exit{Code: 1})
		return err
	}
	for i, part := range s.request.Parts {
		part.Step.Environment = jobenv.Env(part.Step.Environment).With(display)
		part.Step.JobId, part.Step.OwnJob = allocation.Jobs[i].Id, true
	}
	s.announce(allocation.Jobs)
	running, abandon := context.WithCancel(ctx)
	defer abandon()
	go func() {
		// A failed node will never report the step's end. However else the job ends, the keeper ends the step, and srun
		// must stay for the last of its output.
		if j := <-allocation.Revoked(); j.State == api.JobState_NODE_FAIL {
			abandon()
		}
	}()
	exit := s.runStep(running)
	allocation.Release(ctx, exit)
	return cli.Exit(job.Status(exit))
}

// describeJobs answers --verbose inside a job, for which alone srun asks the controller.
func (s *srun) describeJobs(ctx context.Context) {
	if !s.request.Verbose {
		return
	}
	filter := &api.JobFilter{}
	for _, part := range s.request.Parts {
		filter.Jobs = append(filter.Jobs, &api.JobRef{Id: part.Step.JobId})
	}
	started, _ := fetch.Started(ctx, s.client, filter) // the step does not need the controller
	for _, j := range started {
		if slices.ContainsFunc(s.request.Parts, func(p *options.Part) bool { return p.Step.JobId == j.Id }) {
			s.announce([]*api.Job{j.Job})
		}
	}
}

// announce answers --verbose with the line from which scripts take a job's id and nodes.
func (s *srun) announce(jobs []*api.Job) {
	for _, j := range jobs {
		if s.request.Verbose {
			s.call.Sayf("jobid %d: nodes(%d):`%s', cpu counts: %s",
				j.Id, len(j.Allocation.GetShares()), j.Allocation.GetNodes(), cpuCounts(j.Allocation.GetShares()))
		}
	}
}

// cpuCounts writes the CPUs on each node, as in 4(x2),8(x1).
func cpuCounts(shares []*api.Share) string {
	var runs []string
	for len(shares) > 0 {
		cpus, n := shares[0].UsableCpus, 1
		for n < len(shares) && shares[n].UsableCpus == cpus {
			n++
		}
		runs, shares = append(runs, fmt.Sprintf("%d(x%d)", cpus, n)), shares[n:]
	}
	return strings.Join(runs, ",")
}

// submitStep answers --async.
func (s *srun) submitStep(ctx context.Context) error {
	r, part := s.request, s.request.Parts[0]
	if status := s.broadcast(ctx, part); status != 0 {
		return status
	}
	s.runHook(r.Prolog)
	id, err := stepio.Submit(ctx, s.client.DialJob, part.Step)
	switch {
	case err != nil:
		return s.reportRefusal(ctx, err)
	case r.Parsable:
		fmt.Fprintf(s.call.Out, "%d.%d\n", part.Step.JobId, id)
	case !r.Quiet:
		fmt.Fprintf(s.call.Out, "Submitted step %d.%d\n", part.Step.JobId, id)
	}
	return nil
}

// runStep runs the tasks, and returns the worst of their exits.
func (s *srun) runStep(ctx context.Context) *api.Exit {
	r := s.request
	launch := stepio.Options{
		Dial: s.client.DialJob, Name: s.call.Name(), Immediate: r.Immediate, Terminal: r.Terminal,
		Quiet: r.Quiet, Verbose: r.Verbose, DisableStatus: r.DisableStatus, QuitOnInterrupt: r.QuitOnInterrupt,
	}
	for _, part := range r.Parts {
		if status := s.broadcast(ctx, part); status != 0 {
			return &api.Exit{Code: uint32(status)}
		}
		launch.Parts = append(launch.Parts, part.Step)
	}
	s.runHook(r.Prolog)
	defer s.runHook(r.Epilog)
	exit, err := stepio.Run(ctx, launch)
	if err != nil {
		return &api.Exit{Code: uint32(s.reportRefusal(ctx, err))}
	}
	return exit
}

// broadcast answers --bcast: it copies the part's program to the nodes, and has the step run the copy.
func (s *srun) broadcast(ctx context.Context, part *options.Part) cli.Exit {
	source, copied := part.Given("bcast")
	if source == options.Unset {
		return 0
	}
	program, err := exec.LookPath(part.Operands[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return s.request.Fail("--bcast: ", err)
	}
	if copied == "" || strings.HasSuffix(copied, "/") {
		copied += fmt.Sprintf("slurm_bcast_%d.%d", part.Step.JobId, os.Getpid())
	}
	if !filepath.IsAbs(copied) {
		copied = filepath.Join(part.Spec.Program.WorkDir, copied)
	}
	part.Step.Name = cmp.Or(part.Step.Name, filepath.Base(program))
	part.Step.Argv = append([]string{copied}, part.Operands[1:]...)
	how := bcast.OptionsFromEnvironment()
	how.Job, how.Force = fmt.Sprint(part.Step.JobId), true
	status, err := bcast.Send(ctx, s.client, program, copied, how)
	if err != nil {
		// The copy is sbcast's work, and its errors go under that name.
		sbcast := *s.call
		sbcast.Command = &cli.Command{Name: "sbcast", Slurm: true}
		return sbcast.Fail("", err)
	}
	return cli.Exit(status)
}

// reportRefusal reports why the step did not start. A keeper can only say that it does not have the job, so the
// controller is asked whether that job waits, has ended or never existed.
func (s *srun) reportRefusal(ctx context.Context, err error) cli.Exit {
	id := s.request.JobID
	jobIsMissing := strings.HasSuffix(err.Error(), string(fault.InvalidJob)) ||
		strings.HasSuffix(err.Error(), string(fault.AlreadyDone))
	if id == 0 || !jobIsMissing {
		return s.request.Fail("", err)
	}
	prefix := fmt.Sprintf("Unable to confirm allocation for job %d: ", id)
	query := &api.ListJobsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: id}}}, Ended: true, Brief: true, Hidden: true}
	for page, failure := range client.Stream(ctx, s.client.Sluice().ListJobs, query) {
		switch jobs := page.GetJobs().GetJobs(); {
		case failure != nil:
			err = failure
		case len(jobs) == 0 || job.Active(jobs[0]):
			return s.request.Fail("", err)
		case jobs[0].State == api.JobState_PENDING:
			err = fault.New(fault.JobPending)
		default:
			prefix, err = "", fmt.Errorf("Slurm job %d has expired", id)
		}
	}
	status := s.request.Fail(prefix, err)
	s.call.Sayf("Check SLURM_JOB_ID environment variable. Expired or invalid job %d", id)
	return status
}

// runHook runs --prolog or --epilog, which is given the step's command. As in Slurm, its failure stops nothing.
func (s *srun) runHook(program string) {
	if program == "" || program == "none" {
		return
	}
	first := s.request.Parts[0]
	hook := exec.Command(program, first.Operands...)
	hook.Stdout, hook.Stderr = os.Stdout, os.Stderr
	hook.Env = append(os.Environ(), fmt.Sprint("SLURM_JOB_ID=", first.Step.JobId))
	if err := hook.Run(); err != nil {
		s.call.Notef("%s: %v", program, err)
	}
}
