// Package ssh gives a shell inside a running job, and lets OpenSSH's programs into one. Either is an internal step, so it has the
// job's limits and GPUs, needs no port on the node, and ends with the job. adopt.go does the same for logins to a
// node's own sshd.
package ssh

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/program"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/allocation"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/tools/sshd"
)

// Command is sluice ssh.
var Command = &cli.Command{
	Name: "ssh", Summary: "Open a shell inside a running job, or let ssh, scp and rsync into it.", Operands: "JOB [COMMAND...]",
	Details: "The shell has the job's environment, working directory, GPUs and limits, and ends with the job.\n" +
		"After `sluice ssh --config >>~/.ssh/config`, job 1234 is the host job-1234, and its node n2 is job-1234.n2.",
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Run:     run,
}

// Shell and Server are the ends on the node: of `sluice ssh JOB`, and of an SSH connection.
var (
	Shell = &cli.Command{Name: "ssh-shell", Run: func(_ context.Context, c *cli.Call) error {
		argv := sshd.Shell(strings.Join(c.Args, " "))
		return syscall.Exec(argv[0], argv, os.Environ())
	}}
	Server = &cli.Command{Name: "ssh-server", Run: func(context.Context, *cli.Call) error {
		return sshd.Serve(os.Stdin, os.Stdout)
	}}
)

// hostPrefix begins the names by which OpenSSH knows jobs.
const hostPrefix = "job-"

type options struct {
	config, proxy, terminal bool
	node                    string
}

func optionTable() []cli.Option[options] {
	return []cli.Option[options]{
		{
			Spec: getopt.Spec{Long: "node", Short: 'w', Value: "NAME", Help: "Go to this node of the job, not to its first."},
			Set:  cli.Text(func(o *options) *string { return &o.node }),
		},
		cli.Switch("tty", 't', "Give COMMAND a terminal, as a shell gets.", func(o *options) *bool { return &o.terminal }),
		cli.Switch("config", 0, "Print a block for ~/.ssh/config.", func(o *options) *bool { return &o.config }),
		cli.Switch("proxy", 0, "Speak SSH on standard input and output, as that block's ProxyCommand.",
			func(o *options) *bool { return &o.proxy }),
	}
}

func run(ctx context.Context, c *cli.Call) error {
	var o options
	operands, err := cli.Parse(c, optionTable(), &o, getopt.First)
	switch {
	case err != nil:
		return err
	case o.config && len(c.Args) > 1:
		return fault.Hintf(fault.BadRequest, "--config goes alone: its one block serves all your jobs")
	case o.config:
		fmt.Fprint(c.Out, config())
		return nil
	case o.proxy && (len(operands) > 1 || o.terminal):
		return fault.Hintf(fault.BadRequest, "with --proxy, ssh asks for the command and the terminal")
	}
	target, command := operands[:min(1, len(operands))], operands[min(1, len(operands)):]
	if len(target) > 0 && strings.HasPrefix(target[0], hostPrefix) {
		id, node, _ := strings.Cut(strings.TrimPrefix(target[0], hostPrefix), ".")
		target, o.node = []string{id}, cmp.Or(o.node, node)
	}
	if len(command) > 0 && command[0] == "--" {
		command = command[1:]
	}
	refs, err := cli.WholeJobs(c, target)
	if err != nil {
		return err
	} else if len(refs) > 1 {
		return fault.Hintf(fault.InvalidJob, "name one job, not %d", len(refs))
	}
	return enter(ctx, refs[0], o, command)
}

func enter(ctx context.Context, ref *api.JobRef, o options, command []string) error {
	cluster := client.New()
	j, err := find(ctx, cluster, ref)
	if err != nil {
		return err
	}
	// ssh turns a host's name into lower case.
	named := func(s *api.Share) bool { return o.node == "" || strings.EqualFold(s.Node, o.node) }
	i := slices.IndexFunc(j.Allocation.Shares, named)
	if i < 0 {
		return fault.Hintf(fault.InvalidNode, "job %s runs on %s, not on %s", job.Label(j), j.Allocation.Nodes, o.node)
	}
	spec := sessionSpec(j.Id, j.Allocation.Shares[i].Node, append([]string{Shell.Name}, command...))
	terminal := o.terminal || len(command) == 0 && !o.proxy && term.IsTerminal(int(os.Stdin.Fd()))
	if name := os.Getenv("TERM"); terminal && name != "" {
		spec.Environment = []string{"TERM=" + name}
	}
	if o.proxy {
		spec.Argv = []string{Server.Name}
		// The end of ssh's output ends the server quietly. Its parting SIGHUP, or a Ctrl-C meant for it, would kill the step.
		signal.Ignore(syscall.SIGHUP)
		_, _ = syscall.Setsid()
	}
	return runSession(ctx, cluster, spec, terminal)
}

func sessionSpec(jobID uint32, node string, argv []string) *hostpb.StepSpec {
	return &hostpb.StepSpec{
		JobId: jobID, Kind: hostpb.StepKind_STEP_INTERNAL, Session: true, Unbuffered: true, NoMpi: true,
		Resources: &api.Resources{Nodes: node}, Argv: argv,
	}
}

func runSession(ctx context.Context, cluster *client.Client, spec *hostpb.StepSpec, terminal bool) error {
	exit, err := stepio.Run(ctx, stepio.Options{
		Parts: []*hostpb.StepSpec{spec}, Dial: cluster.DialJob, Name: "sluice", Terminal: terminal, Quiet: true,
		QuitOnInterrupt: true,
	})
	if err != nil {
		return err
	}
	return cli.Exit(job.Status(exit))
}

// find returns the one running job that ref names. A heterogeneous job stands for its first part.
func find(ctx context.Context, cluster *client.Client, ref *api.JobRef) (*api.Job, error) {
	var first *api.Job
	var running []*api.Job
	err := fetch.Named(ctx, cluster, ref, &api.ListRunsRequest{}, func(run *api.JobRun, _ int64) error {
		if first == nil || job.Ended(first) && !job.Ended(run.Job) {
			first = run.Job
		}
		if run.Job.State == api.JobState_RUNNING {
			running = append(running, run.Job)
		}
		return fetch.CheckOwner(run.Job)
	})
	switch {
	case err != nil:
		return nil, err
	case len(running) == 1, len(running) > 1 && running[0].Component != nil:
		return running[0], nil
	case len(running) > 1:
		return nil, fault.Hintf(fault.InvalidJob, "%d tasks of array %d are running; name one, such as %s",
			len(running), ref.Id, job.Label(running[0]))
	case first.State == api.JobState_PENDING:
		return nil, fault.Hintf(fault.JobPending, "job %s has not started; `sluice why %s` says why",
			job.Label(first), job.RefText(ref))
	case first.State == api.JobState_SUSPENDED:
		return nil, fault.Hintf(fault.NodesBusy, "job %s is suspended", job.Label(first))
	}
	return nil, fault.Hintf(fault.AlreadyDone, "job %s has ended as %s", job.Label(first), job.StateName(first.State))
}

// config names the program and the cluster in full, as VS Code and the like do not run ssh from the user's shell.
func config() string {
	command := quote(allocation.Self())
	if dir := os.Getenv(home.Variable); dir != "" {
		if absolute, err := filepath.Abs(dir); err == nil {
			command = "env " + home.Variable + "=" + quote(absolute) + " " + command
		}
	}
	return `# Sluice: job 1234 is the host job-1234, and its node n2 is job-1234.n2.
# Sluice knows both you and the node, so there are no keys to check.
Host ` + hostPrefix + `*
    ProxyCommand ` + command + ` ssh --proxy '%h'
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR
`
}

// quote protects a path from ssh, which expands %, and then from the shell.
func quote(path string) string { return program.Quote(strings.ReplaceAll(path, "%", "%%")) }
