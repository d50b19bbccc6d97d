// Package logs prints what a batch job has written.
package logs

import (
	"context"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/joblog"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is sluice logs.
var Command = &cli.Command{
	Name: "logs", Summary: "Print a batch job's output, also from a node's own disk.", Operands: "JOB",
	Details: "A job that was requeued has the output of each run. For an array, each task's comes in turn, under a heading.",
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Run:     run,
}

type options struct{ follow, stderr bool }

func optionTable() []cli.Option[options] {
	return []cli.Option[options]{
		cli.Switch("follow", 'f', "Wait for the start, print output as it comes, and return when the job has ended.",
			func(o *options) *bool { return &o.follow }),
		cli.Switch("error", 'e', "Print the file that takes the job's errors.", func(o *options) *bool { return &o.stderr }),
	}
}

// printer prints the logs of one job, or of the tasks of an array.
type printer struct {
	*cli.Call
	cluster *client.Client
	reader  joblog.Reader
	out     output
	// failed is set once a log could not be printed.
	failed bool
}

func run(ctx context.Context, c *cli.Call) error {
	var o options
	operands, err := cli.Parse(c, optionTable(), &o, getopt.Anywhere)
	if err != nil {
		return err
	}
	refs, err := cli.WholeJobs(c, operands)
	if err != nil {
		return err
	} else if len(refs) > 1 {
		return fault.Hintf(fault.InvalidJob, "name one job, not %d", len(refs))
	}
	p := &printer{Call: c, cluster: client.New(), out: output{to: os.Stdout}}
	p.reader = joblog.Reader{Cluster: p.cluster, Stderr: o.stderr, Notef: c.Notef}
	tasks, err := p.list(ctx, refs[0])
	if err != nil {
		return err
	}
	first := tasks[0][0]
	if err := p.check(first); err != nil {
		return err
	}
	p.out.plain = first.Owner.GetUid() != uint32(os.Geteuid()) && term.IsTerminal(int(os.Stdout.Fd()))
	p.out.headings = len(tasks) > 1 || job.Count(first) > 1
	for _, runs := range tasks {
		if o.follow && !job.Ended(runs[len(runs)-1]) {
			err = p.followEach(ctx, runs[len(runs)-1])
		} else {
			err = p.print(ctx, runs)
		}
		if err != nil {
			return err
		}
	}
	if p.failed {
		return cli.Exit(1)
	}
	return nil
}

// list returns the runs of each record that ref names. Of a heterogeneous job, only the first part has a script.
func (p *printer) list(ctx context.Context, ref *api.JobRef) (tasks [][]*api.Job, err error) {
	err = fetch.Named(ctx, p.cluster, ref, &api.ListRunsRequest{Duplicates: true}, func(run *api.JobRun, _ int64) error {
		switch j, last := run.Job, len(tasks)-1; {
		case last >= 0 && job.Label(tasks[last][0]) == job.Label(j):
			tasks[last] = append(tasks[last], j)
		case last < 0 || j.Component == nil:
			tasks = append(tasks, []*api.Job{j})
		}
		return nil
	})
	return tasks, err
}

// check refuses a job that has no log for the caller, and never will.
func (p *printer) check(j *api.Job) error {
	const noLog fault.Kind = "The job has no log"
	switch err := fetch.CheckOwner(j); {
	case err != nil:
		return err
	case j.Kind != api.JobKind_BATCH:
		return fault.Hintf(noLog, "job %s is of srun or salloc, which got its output; sattach joins a running step", job.Label(j))
	case j.Component.GetOffset() > 0:
		return fault.Hintf(noLog, "the script runs in the first part, %d+0", j.Component.LeaderId)
	case job.LogPattern(j, p.reader.Stderr) == "":
		return fault.Hintf(noLog, "job %s sends that stream to /dev/null", job.Label(j))
	}
	return nil
}

// print prints the logs of one job's runs as they are now.
func (p *printer) print(ctx context.Context, runs []*api.Job) error {
	started := false
	for i, j := range runs {
		if j.Allocation == nil {
			continue
		}
		started = true
		if next := runs[min(i+1, len(runs)-1)]; next == j || !p.sameFile(j, next) {
			if err := p.copy(ctx, j, next == j); err != nil {
				return err
			}
		}
	}
	switch last := runs[len(runs)-1]; {
	case started:
	case job.Ended(last):
		p.Notef("job %s ended as %s before it started", job.Label(last), job.StateName(last.State))
	default:
		p.Notef("job %s has not started; -f waits for it", job.Label(last))
	}
	return nil
}

func (p *printer) sameFile(a, b *api.Job) bool {
	return job.FirstHost(a) == job.FirstHost(b) && job.LogPath(a, p.reader.Stderr) == job.LogPath(b, p.reader.Stderr)
}

// copy prints what is new in one run's log. One that cannot be read is reported, and keeps no other from being printed.
func (p *printer) copy(ctx context.Context, run *api.Job, latest bool) error {
	p.out.begin(run)
	err := p.reader.Copy(ctx, &p.out, run)
	switch {
	case err == nil || p.out.err != nil:
		return p.out.err
	case fault.Is(err, joblog.Missing) && job.Active(run):
		p.Notef("%v; the job may be yet to open it", err)
	case !latest:
		p.Notef("of an earlier run: %v", err)
	default:
		p.failed = true
		_ = p.Fail("", err)
		if run.Reason == job.ReasonLaunchFailure {
			p.Hintf("%s", run.Cause)
		}
	}
	return nil
}

// output is standard output, with a heading wherever another task's log begins.
type output struct {
	to       io.Writer
	headings bool
	// plain keeps another user's text from steering root's terminal.
	plain bool
	// headed is the task of the last heading, and current that of the next write.
	headed, current string
	midLine         bool
	err             error
}

func (o *output) begin(run *api.Job) { o.current = job.Label(run) }

func (o *output) Write(data []byte) (int, error) {
	text := data
	if o.plain {
		text = []byte(printable.Lines(string(data)))
	}
	if o.headings && o.headed != o.current {
		text = append([]byte(format.Either(o.midLine, "\n", "")+"==> "+o.current+" <==\n"), text...)
		o.headed = o.current
	}
	if _, o.err = o.to.Write(text); o.err != nil {
		return 0, o.err
	}
	o.midLine = data[len(data)-1] != '\n'
	return len(data), nil
}
