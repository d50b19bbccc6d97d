// Package sacct shows jobs and their steps, past and present. Its fields are in slurm/view/sacctview.
package sacct

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sacctview"
)

// Command is sacct.
var Command = &cli.Command{
	Name: "sacct", Slurm: true, Query: true, Summary: "Show what jobs did and used.",
	Details:   "With no options, sacct shows your jobs since midnight. SACCT_FORMAT sets the default columns.",
	Options:   func() []getopt.Spec { return cli.Specs(optionTable()) },
	Reference: func() []cli.Terms { return []cli.Terms{cli.FieldTerms("Fields", sacctview.Fields())} },
	Run:       run,
}

func run(ctx context.Context, c *cli.Call) error {
	o := &options{call: c, client: client.New(), clock: time.Now(), query: &api.ListRunsRequest{Filter: &api.JobFilter{}}}
	operands, err := cli.ParseWithVariables(c, optionTable(), o)
	if err != nil {
		return err
	}
	if len(operands) > 0 {
		c.Errorf("Unknown arguments:")
		for _, operand := range operands {
			c.Errorf(" %s", operand)
		}
		c.Hintf("name jobs with -j")
		return cli.Exit(1)
	}
	if err := o.fillDefaults(); err != nil {
		return err
	}
	o.Times = c.TimeFormat(o.clock)
	o.TaskListWidth = cli.TaskListWidth()
	if err := o.resolveHetjobs(ctx); err != nil {
		return err
	}
	switch {
	case o.query.Scripts:
		return o.stream(ctx, o.writeScripts)
	case o.JSON:
		o.query.Steps, o.query.Associations = !o.allocations, true
		return o.stream(ctx, o.writeJSON)
	}
	return o.writeTable(ctx)
}

// resolveHetjobs applies --whole-hetjob to the jobs that were named.
func (o *options) resolveHetjobs(ctx context.Context) error {
	refs := o.query.Filter.Jobs
	switch {
	case len(refs) == 0:
	case o.wholeHetjob == api.Choice_NO:
		o.localFilters = append(o.localFilters, func(r row) bool {
			return r.Job.Component == nil || slices.ContainsFunc(refs, func(ref *api.JobRef) bool {
				return job.Names(ref, r.Job) && (ref.Component != nil || ref.Id == r.Job.Id)
			})
		})
	case o.wholeHetjob == api.Choice_YES:
		for page, err := range fetch.Runs(ctx, o.client, &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: refs}}) {
			if err != nil {
				return err
			}
			for _, run := range page.Runs {
				if part := run.Job.Component; part != nil {
					o.query.Filter.Jobs = append(o.query.Filter.Jobs, &api.JobRef{Id: part.LeaderId})
				}
			}
		}
	}
	return nil
}

// stream runs the query, and hands write the rows as they arrive. It waits for the first page before it calls write,
// since that page names the cluster, and since a query that fails should print no header.
func (o *options) stream(ctx context.Context, write func(iter.Seq[row]) error) error {
	next, stop := iter.Pull2(fetch.Runs(ctx, o.client, o.query))
	defer stop()
	page, err, more := next()
	if err != nil {
		return err
	}
	o.Cluster = page.GetCluster()
	o.Tracked = page.GetTrackedTres()
	o.Now = page.GetNow()
	if err := cli.CheckCluster(o.clusters, o.Cluster); err != nil {
		return err
	}
	failure := write(func(yield func(row) bool) {
		for ; more && err == nil; page, err, more = next() {
			for _, run := range page.Runs {
				for _, period := range o.periodsOf(run) {
					if !o.yieldRows(period, yield) {
						return
					}
				}
			}
		}
	})
	return cmp.Or(err, failure)
}

// yieldRows yields a run's row, or under --array one for each waiting task, unless a local filter rejects it.
// It returns false once yield has.
func (o *options) yieldRows(run *api.JobRun, yield func(row) bool) bool {
	r := row{Settings: &o.Settings, JobRun: run}
	if slices.ContainsFunc(o.localFilters, func(test func(row) bool) bool { return !test(r) }) {
		return true
	}
	if !o.eachTask || len(run.Job.Array.GetWaiting()) == 0 {
		return yield(r)
	}
	for id := range job.Tasks(run.Job.Array.Waiting).All() {
		r.JobRun = &api.JobRun{Job: job.Copy(run.Job), AssociationId: run.AssociationId, QosId: run.QosId}
		r.Job.Array = job.WithTask(run.Job.Array, id)
		if !yield(r) {
			return false
		}
	}
	return true
}

func (o *options) writeTable(ctx context.Context) error {
	names := cmp.Or(strings.Join(o.formats, ","), os.Getenv("SACCT_FORMAT"), defaultFormat)
	layout, err := sacctview.Fields().Table(names, o.Style)
	if err != nil {
		return err
	}
	matcher, err := job.NewMatcher(&api.JobFilter{Jobs: o.query.Filter.Jobs})
	if err != nil {
		return err
	}
	o.query.Steps = !o.allocations || slices.ContainsFunc([]string{"TotalCPU", "UserCPU", "SystemCPU"}, layout.Shows)
	o.query.Associations = o.query.Associations || layout.Shows("AssocID") || layout.Shows("QOSRAW")
	if names := sacctview.Unmeasured(layout); len(names) > 0 {
		o.call.Notef("Sluice does not record %s", strings.Join(names, ", "))
	}
	found := false
	err = o.stream(ctx, func(rows iter.Seq[row]) error {
		layout.Write(o.call.Out, nil, !o.NoHeader)
		for r := range rows {
			found = true
			o.writeRun(layout, matcher, r)
		}
		return nil
	})
	if f := o.query.Filter; err == nil && !found && !o.ended && len(f.Jobs) == 0 && slices.ContainsFunc(f.States, isFinalState) {
		o.call.Notef("without -E, --state looks at a single moment; to search a period, add such as -S today -E now")
	}
	return err
}

func isFinalState(state api.JobState) bool {
	return state != api.JobState_COMPLETING && job.Ended(&api.Job{State: state})
}

func (o *options) writeRun(layout *format.Layout[row], matcher *job.Matcher, r row) {
	// "-j 7.0" asks for the step's line without the job's.
	wholeJob := func(ref *api.JobRef) bool { return ref.Step == nil }
	if o.allocations || len(o.query.Filter.Jobs) == 0 || slices.ContainsFunc(matcher.Refs(r.Job), wholeJob) {
		layout.Row(o.call.Out, r)
	}
	for _, step := range r.Steps {
		r.Step = step
		if !o.allocations && matcher.MatchesStep(r.Job, r.Step.Id) {
			layout.Row(o.call.Out, r)
		}
	}
}

func (o *options) writeScripts(rows iter.Seq[row]) error {
	for r := range rows {
		if !o.NoHeader {
			fmt.Fprintf(o.call.Out, "Batch Script for %s\n%s\n", r.Label(), strings.Repeat("-", 80))
		}
		for line := range strings.Lines(cmp.Or(string(r.Script), "NONE")) {
			// An operator may be reading another user's script, which could hold escape sequences.
			line = strings.TrimSuffix(line, "\n")
			if r.Job.Owner.GetUid() != uint32(os.Getuid()) {
				line = printable.Text(line)
			}
			fmt.Fprintln(o.call.Out, line)
		}
		if len(r.Script) == 0 && r.Job.Kind == api.JobKind_BATCH {
			o.call.Notef("scripts are kept with AccountingStoreFlags=job_script, and shown to their owners and to operators")
		}
	}
	return nil
}

func (o *options) writeJSON(rows iter.Seq[row]) error {
	matcher, err := job.NewMatcher(&api.JobFilter{Jobs: o.query.Filter.Jobs})
	if err != nil {
		return err
	}
	return o.call.WriteDocument(o.Cluster, sacctview.JSON(rows, matcher))
}
