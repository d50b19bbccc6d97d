// Package ps is `sluice ps`, which asks the keepers for the processes of running jobs.
package ps

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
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

// Command is `sluice ps`.
var Command = &cli.Command{
	Name: "ps", Summary: "List the processes of running jobs, on all their nodes.", Operands: "[JOB[.STEP]...]",
	Details: "You see the processes of your own jobs. Root and the cluster's owner see everyone's.",
	Options: func() []getopt.Spec { return cli.Specs(psOptions()) },
	Run:     ps,
}

// parallelJobs is how many jobs are asked at once.
const parallelJobs = 32

type psRequest struct {
	filter   *api.JobFilter
	nodes    []string
	noHeader bool
}

func psOptions() []cli.Option[psRequest] {
	return []cli.Option[psRequest]{
		{
			Spec: getopt.Spec{Long: "user", Short: 'u', Value: "USERS", Help: "Show the jobs of these users."},
			Set: func(r *psRequest, value string) error {
				for name := range strings.SplitSeq(value, ",") {
					user, ok := users.ByName(name)
					if !ok {
						return fault.Hintf(fault.InvalidUser, "there is no user %q", name)
					}
					r.filter.Uids = append(r.filter.Uids, user.UID)
				}
				return nil
			},
		},
		{
			Spec: getopt.Spec{Long: "nodelist", Short: 'w', Value: "NODES", Help: "Show the processes on these nodes."},
			Set: func(r *psRequest, value string) (err error) {
				r.filter.Nodes = value
				r.nodes, err = hostlist.Expand(value)
				return err
			},
		},
		cli.Switch("noheader", 'n', "Leave out the header.", func(r *psRequest) *bool { return &r.noHeader }),
	}
}

type psRow struct {
	job  view.Job
	node *hostpb.NodeStatus
	*hostpb.ProcessStatus
}

func psFields() format.Fields[psRow] {
	return format.Fields[psRow]{
		{Letter: 'N', Header: "NODE", Text: func(r psRow) string { return r.node.Node }},
		{Letter: 'i', Header: "STEP", Text: func(r psRow) string { return r.job.Label() + "." + job.StepLabel(r.node.Step.Id) }},
		{Letter: 'u', Header: "USER", Text: func(r psRow) string { return r.job.Owner.GetUser() }},
		{Letter: 'r', Header: "TASK", Text: func(r psRow) string { return format.Either(r.Rank < 0, "-", format.Int(r.Rank)) }},
		{Letter: 'p', Header: "PID", Text: func(r psRow) string { return format.Int(r.Pid) }},
		{Letter: 's', Header: "S", Text: func(r psRow) string { return r.State }},
		{Letter: 't', Header: "CPU_TIME", Text: func(r psRow) string { return units.Compact(r.CpuMicros / 1e6) }},
		{Letter: 'm', Header: "MEMORY", Text: func(r psRow) string { return fmt.Sprintf("%.1fM", float64(r.Rss)/(1<<20)) }},
		{Letter: 'c', Header: "CPUS", Text: func(r psRow) string { return r.Cpus }},
		{Letter: 'o', Header: "COMMAND", Text: func(r psRow) string { return r.Command }},
	}
}

func ps(ctx context.Context, c *cli.Call) error {
	r := &psRequest{filter: &api.JobFilter{}}
	operands, err := cli.Parse(c, psOptions(), r, getopt.Anywhere)
	if err != nil {
		return err
	}
	if r.filter.Jobs, err = job.ParseRefs(strings.Join(operands, ",")); err != nil {
		return err
	}
	matcher, err := job.NewMatcher(r.filter)
	if err != nil {
		return err
	}
	cluster := client.New()
	jobs, err := fetch.Started(ctx, cluster, r.filter)
	if err != nil {
		return err
	}
	statuses := make([][]*hostpb.NodeStatus, len(jobs))
	failures := make([]error, len(jobs))
	var group errgroup.Group
	group.SetLimit(parallelJobs)
	for i, j := range jobs {
		group.Go(func() error {
			statuses[i], failures[i] = stepio.Inspect(ctx, cluster.DialJob, &hostpb.StepRef{JobId: j.Id})
			return nil
		})
	}
	_ = group.Wait() // each job's failure is kept apart

	var rows []psRow
	for i, j := range jobs {
		for _, node := range statuses[i] {
			if matcher.MatchesStep(j.Job, node.Step.Id) && (r.nodes == nil || slices.Contains(r.nodes, node.Node)) {
				for _, p := range node.Processes {
					rows = append(rows, psRow{j, node, p})
				}
			}
		}
	}
	layout, _ := psFields().Letters("%#N %#i %#u %.#r %.#p %#s %.#t %.#m %#c %o")
	layout.Fit(rows)
	layout.Write(c.Out, rows, !r.noHeader)
	return reportFailures(c, jobs, failures, len(operands) > 0)
}

// reportFailures reports the jobs that could not be inspected. It skips those that ended meanwhile, and other users' jobs
// unless they were named.
func reportFailures(c *cli.Call, jobs []view.Job, failures []error, named bool) (status error) {
	for i, err := range failures {
		if err != nil && !fault.Is(err, fault.AlreadyDone) && (named || !fault.Is(err, fault.AccessDenied)) {
			status = c.Fail("job "+jobs[i].Label()+": ", err)
		}
	}
	return status
}
