// Package salloc holds an allocation while a command or a shell runs.
package salloc

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/interactive"
	"github.com/sluice-hpc/sluice/internal/cli/jobopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

// Command is salloc.
var Command = &cli.Command{
	Name:     "salloc",
	Slurm:    true,
	Summary:  "Hold resources while a command or a shell runs.",
	Operands: "[: OPTIONS]... [COMMAND [ARGUMENTS]]",
	Details: `The command, or else your shell, runs on this host, and each srun in it starts a step on the job's
nodes. Where the site sets use_interactive_step, the shell runs on the first node. The job ends
when the command does.`,
	Options:     options.Salloc.Specs,
	UsageStatus: jobopt.UsageStatus,
	Run:         run,
}

type salloc struct {
	call       *cli.Call
	request    *jobopt.Request
	client     *client.Client
	allocation *interactive.Allocation
	// revoked is set once the job has ended without our asking.
	revoked bool
}

func run(ctx context.Context, c *cli.Call) error {
	request, err := jobopt.Scan(c, options.Salloc)
	if err != nil {
		return err
	}
	if err := request.Finish(); err != nil {
		return err
	}
	s := &salloc{call: c, request: request, client: client.New()}
	if err := s.completeRequest(); err != nil {
		return request.Fail("", err)
	}
	if s.allocation, err = interactive.Obtain(ctx, c, request, s.client.Sluice(), "Job submit/allocate failed: "); err != nil {
		return err
	}
	s.allocation.Progressf("Granted job allocation %d", s.allocation.ID())
	for _, j := range s.allocation.Jobs {
		s.allocation.Progressf("Nodes %s are ready for job", j.Allocation.GetNodes())
	}
	if request.Bell && term.IsTerminal(int(os.Stderr.Fd())) {
		fmt.Fprint(c.Err, "\a")
	}
	if request.NoShell {
		return nil
	}
	exit := s.runCommand(ctx)
	if !s.revoked {
		s.allocation.Progressf("Relinquishing job allocation %d", s.allocation.ID())
		s.allocation.Release(ctx, exit)
	}
	return s.status(exit)
}

// status returns salloc's exit status, which is the command's. If a signal killed the command, Slurm exits with 0
// for the signals that a user would send, and with 1 for the others.
func (s *salloc) status(exit *api.Exit) cli.Exit {
	signal := syscall.Signal(exit.GetSignal())
	if signal == 0 {
		return cli.Exit(exit.GetCode())
	}
	s.call.Notef("the command was killed by SIG%s", units.SignalName(signal))
	if slices.Contains([]syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGKILL}, signal) {
		return 0
	}
	return 1
}

// completeRequest fills in the job's kind, name and command. It also enters --chdir, so that a bad folder is reported
// before the job waits.
func (s *salloc) completeRequest() error {
	kind, name := api.JobKind_INTERACTIVE, "interactive"
	operands := s.request.Operands()
	if s.request.NoShell {
		kind, name = api.JobKind_DETACHED, "no-shell"
		if len(operands) > 0 {
			s.call.Notef("%s is not run, because of --no-shell", operands[0])
		}
		if s.request.X11 {
			s.call.Notef("--x11 has no effect with --no-shell: the display is forwarded only while salloc runs")
		}
		operands = nil
	}
	for _, part := range s.request.Parts {
		part.Spec.Kind, part.Spec.Name = kind, cmp.Or(part.Spec.Name, name)
		if len(operands) > 0 {
			part.Spec.Program.Command = operands[0]
			part.Spec.Program.Arguments = operands[1:]
		}
	}
	// The command is found, and runs, in the working directory.
	if first := s.request.Parts[0]; first.From("chdir") != options.Unset {
		return os.Chdir(first.Spec.Program.WorkDir)
	}
	return nil
}

// runCommand runs the command or the shell.
func (s *salloc) runCommand(ctx context.Context) *api.Exit {
	environment, err := s.environment()
	var exit *api.Exit
	switch operands := s.request.Operands(); {
	case err != nil:
	case len(operands) > 0:
		exit, err = s.runHere(ctx, operands, environment)
	case s.allocation.Config.GetLaunch().GetInteractiveStep():
		exit, err = s.runOnFirstNode(ctx, environment)
	default:
		exit, err = s.runHere(ctx, []string{shell()}, environment)
	}
	if err != nil {
		return &api.Exit{Code: uint32(s.request.Fail("", err))}
	}
	return exit
}

func (s *salloc) environment() ([]string, error) {
	base, err := s.request.Parts[0].Environment()
	if err != nil {
		return nil, err
	}
	h, err := home.Find()
	if err != nil {
		return nil, err
	}
	display, err := s.allocation.Display()
	if err != nil {
		return nil, err
	}
	return jobenv.ForShell(jobenv.Env(base).With(display), s.allocation.Jobs,
		jobenv.Cluster{Name: s.allocation.Config.GetClusterName(), Home: h.Dir, Bin: h.BinDir()}), nil
}

func shell() string {
	if shell := os.Getenv("SHELL"); shell != "" {
		return shell
	}
	user, _ := users.ByID(uint32(os.Getuid()))
	return cmp.Or(user.Shell, "/bin/sh")
}

func (s *salloc) runOnFirstNode(ctx context.Context, environment []string) (*api.Exit, error) {
	running, abandon := context.WithCancel(ctx)
	defer abandon()
	revoked := make(chan *api.Job, 1)
	go func() {
		j := <-s.allocation.Revoked()
		revoked <- j
		if j.State == api.JobState_NODE_FAIL {
			abandon()
		}
	}()
	exit, err := stepio.Run(running, stepio.Options{
		Parts: []*hostpb.StepSpec{{
			JobId: s.allocation.ID(), Kind: hostpb.StepKind_STEP_INTERACTIVE, Resources: &api.Resources{}, PreserveEnv: true,
			Argv: []string{shell()}, Environment: environment, Program: s.request.Parts[0].Spec.Program,
		}},
		Dial: s.client.DialJob, Name: "srun", Terminal: term.IsTerminal(int(os.Stdin.Fd())), Quiet: s.request.Quiet,
	})
	select {
	case j := <-revoked:
		s.reportRevoked(j)
	default:
	}
	return exit, err
}

// reportRevoked says that the job ended while the command was still running.
func (s *salloc) reportRevoked(j *api.Job) {
	s.revoked = true
	if j.State == api.JobState_TIMEOUT {
		s.allocation.Progressf("Job %d has exceeded its time limit and its allocation has been revoked.", j.Id)
	} else {
		s.allocation.Progressf("Job allocation %d has been revoked.", j.Id)
	}
	if j.Cause != "" && !s.request.Quiet {
		s.call.Notef("%s", j.Cause)
	}
}
