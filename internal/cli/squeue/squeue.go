// Package squeue lists jobs and steps. Its fields are in slurm/view/squeueview, which says how to add one.
package squeue

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/listopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/squeueview"
)

// Command is squeue.
var Command = &cli.Command{
	Name:    "squeue",
	Slurm:   true,
	Query:   true,
	Summary: "List the jobs that wait or run.",
	Details: "--helpformat and --helpFormat list the columns. `sluice why JOB` explains a wait.",
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Reference: func() []cli.Terms {
		return []cli.Terms{
			cli.FieldTerms("Fields", squeueview.SupportedFields()),
			cli.FieldTerms("Fields that are always unset", squeueview.AbsentFields()),
			cli.FieldTerms("Fields of steps", squeueview.StepFields()),
			{Title: "Variables for the default columns", Words: []string{"SQUEUE_FORMAT", "SQUEUE_FORMAT2"}},
		}
	},
	Run: run,
}

const (
	defaultFormat = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
	longFormat    = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
	startFormat   = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
	stateFormat   = "%.18i %.2t"
	stepFormat    = "%.15i %.8j %.9P %.8u %.9M %N"
)

func run(ctx context.Context, c *cli.Call) error {
	o := &options{call: c, filter: &api.JobFilter{}}
	operands, err := cli.ParseWithVariables(c, optionTable(), o)
	if err != nil {
		return err
	}
	if err := o.takeOperands(operands); err != nil {
		return err
	}
	o.fillDefaults()
	o.describe()
	if o.steps {
		return list(ctx, o, squeueview.StepFields(), "job step", func(q *view.Queue) []view.Step { return q.Steps })
	}
	return list(ctx, o, o.byTierFirst(squeueview.JobFields()), "job", func(q *view.Queue) []view.Job { return q.Jobs })
}

// takeOperands accepts "-j 1,2" as well as "-j1,2". The value of -j and -s is optional, so getopt leaves one
// that follows a blank among the operands.
func (o *options) takeOperands(operands []string) error {
	if o.byID && len(operands) > 0 {
		if operands[0] == "" {
			return fault.New("Invalid job id: ")
		}
		if err := o.setJobs(operands[0]); err != nil {
			return err
		}
		operands = operands[1:]
	}
	if len(operands) > 0 {
		return fault.Hintf(fault.Kind("Unrecognized option: "+operands[0]), "name jobs with -j, and users with -u")
	}
	return nil
}

func (o *options) fillDefaults() {
	if o.start && o.filter.States == nil && !o.ended {
		o.filter.States = []api.JobState{api.JobState_PENDING}
	}
	switch {
	case o.Sort != "":
	case o.steps:
		o.Sort = "P,i"
	case o.start:
		o.Sort = "S"
	default:
		o.Sort = "P,t,-p"
	}
	switch {
	case o.Format != "":
	case o.steps:
		o.Format = stepFormat
	case o.start:
		o.Format = startFormat
	case o.Long:
		o.Format = longFormat
	case o.onlyState:
		o.Format = stateFormat
	case os.Getenv("SQUEUE_FORMAT") == "" && os.Getenv("SQUEUE_FORMAT2") != "":
		o.Format, o.Named = os.Getenv("SQUEUE_FORMAT2"), true
	default:
		o.Format = cmp.Or(os.Getenv("SQUEUE_FORMAT"), defaultFormat)
	}
}

// list prints the jobs or the steps, whichever rows picks from the queue.
func list[R any](ctx context.Context, o *options, fields format.Fields[R], noun string, rows func(*view.Queue) []R) error {
	c, cluster := o.call, client.New()
	layout, order, err := listopt.Parse(c, &o.Table, fields, noun)
	if err != nil {
		return err
	}
	if err := o.resolveNodes(ctx, cluster); err != nil {
		return err
	}
	request := &api.ListJobsRequest{Filter: o.filter, Ended: o.ended, Hidden: o.All || len(o.filter.Jobs) > 0, Steps: o.steps}
	request.Brief = !o.JSON && !squeueview.NeedsProgram(layout, order)
	return o.Repeat(ctx, c, func() error {
		q, err := fetch.Jobs(ctx, cluster, request)
		if err != nil {
			return c.Report(format.Either(o.steps, "slurm_get_job_steps", "slurm_load_jobs")+" error: ", err)
		}
		if err := o.Banner(c, q.Cluster); err != nil {
			return err
		}
		o.narrow(q)
		if o.eachPartition {
			if err := o.rank(ctx, cluster, q); err != nil {
				return c.Report("slurm_load_jobs error: ", err)
			}
		}
		switch {
		case o.JSON && o.steps:
			return c.WriteDocument(q.Cluster, q.StepsJSON())
		case o.JSON:
			return c.WriteDocument(q.Cluster, q.JobsJSON())
		}
		order.Sort(rows(q))
		layout.Fit(rows(q))
		layout.Write(c.Out, rows(q), !o.NoHeader)
		return nil
	})
}

// narrow applies the options that the controller's filter does not know, and sets how the queue is worded.
func (o *options) narrow(q *view.Queue) {
	q.Times = o.call.TimeFormat(time.Now())
	q.TaskListWidth = cli.TaskListWidth()
	q.NoConvert, q.Expand = o.NoConvert, o.expand
	if o.notMe || o.over > 0 || o.under > 0 {
		uid := uint32(os.Getuid())
		dropped := func(j view.Job) bool {
			mine := o.notMe && j.Owner.Uid == uid
			tooShort := o.over > 0 && j.Elapsed() <= o.over
			notUnder := o.under > 0 && (j.Waiting() || j.Elapsed() >= o.under)
			return mine || tooShort || notUnder
		}
		q.Jobs = slices.DeleteFunc(q.Jobs, dropped)
		q.Steps = slices.DeleteFunc(q.Steps, func(s view.Step) bool { return dropped(s.Job) })
	}
	if o.tasks {
		q.SplitArrays()
	}
	if o.eachPartition {
		q.SplitPartitions(o.filter.Partitions)
	}
}

// resolveNodes checks the names in -w, and replaces the name of a host, or localhost, with that of its node.
func (o *options) resolveNodes(ctx context.Context, cluster *client.Client) error {
	if o.filter.Nodes == "" {
		return nil
	}
	names, err := hostlist.Expand(o.filter.Nodes)
	if err != nil {
		return fault.Hintf(fault.Kind("Invalid node name "+o.filter.Nodes), "%v", err)
	}
	all, err := fetch.Cluster(ctx, cluster)
	if err != nil {
		return o.call.Report("slurm_load_node error: ", err)
	}
	for i, name := range names {
		if all.Node(name) != nil {
			continue
		}
		if name == "localhost" {
			name, _ = os.Hostname() // without one, no node matches
		}
		found := slices.IndexFunc(all.Members, func(n *view.Node) bool { return n.Hostname() == name || n.Host == name })
		if found < 0 {
			return fault.Unknown(fault.Kind("Invalid node name "+names[i]), "node", name, view.NodeNames(all.Members))
		}
		names[i] = all.Members[found].Spec.Name
	}
	o.filter.Nodes = hostlist.Fold(names)
	return nil
}
