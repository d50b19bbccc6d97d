package scontrol

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/fault"
	"github.com/sluice-hpc/sluice/internal/job"
	"github.com/sluice-hpc/sluice/internal/stepio"
)

// listPids lists the processes of jobs on one node, by default on those that this machine hosts.
func (s *session) listPids(ctx context.Context, args []string) error {
	filter, err := named(slices.DeleteFunc(slices.Clone(args[:min(1, len(args))]), func(arg string) bool { return arg == "*" }))
	if err != nil {
		return err
	}
	matcher, err := job.NewMatcher(filter)
	if err != nil {
		return err
	}
	filter.States = []api.JobState{api.JobState_RUNNING, api.JobState_SUSPENDED}
	q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: filter, Brief: true})
	if err != nil {
		return listing.Report(s.Call, "slurm_load_jobs error: ", err)
	}
	var lines []string
	for _, j := range q.Jobs {
		here := nodesHere(j.Allocation, args)
		if len(here) == 0 {
			continue
		}
		nodes, err := stepio.Inspect(ctx, s.cluster.DialJob, &api.StepRef{JobId: j.Id})
		if err != nil && !fault.Is(err, fault.AlreadyDone) && (len(filter.Jobs) > 0 || !fault.Is(err, fault.AccessDenied)) {
			return err
		}
		for _, n := range nodes {
			if matcher.MatchesStep(j.Job, n.Step.Id) && slices.Contains(here, n.Node) {
				lines = append(lines, pidLines(j.Id, n)...)
			}
		}
	}
	if len(lines) == 0 {
		return s.refuse("No job steps exist on this node.")
	}
	for _, line := range slices.Insert(lines, 0, "PID      JOBID    STEPID   LOCALID GLOBALID") {
		fmt.Fprintln(s.Out, line)
	}
	return nil
}

// nodesHere lists those of a job's nodes that the second argument names or, without one, that this machine hosts.
func nodesHere(a *api.Allocation, args []string) (names []string) {
	host, _ := os.Hostname() // without one, no node matches
	host, _, _ = strings.Cut(host, ".")
	for _, share := range a.Shares {
		if len(args) > 1 && share.Node == args[1] || len(args) <= 1 && share.Host == host {
			names = append(names, share.Node)
		}
	}
	return names
}

func pidLines(id uint32, n *api.NodeStatus) (lines []string) {
	// A task's children have its rank too, and come after it.
	tasks := map[int32]bool{}
	for _, p := range n.Processes {
		local, global := "-", "-"
		if p.Rank >= 0 && !tasks[p.Rank] {
			local, global, tasks[p.Rank] = format.Int(len(tasks)), format.Int(p.Rank), true
		}
		lines = append(lines, fmt.Sprintf("%-8d %-8d %-8s %-7s %-8s", p.Pid, id, job.StepLabel(n.Step.Id), local, global))
	}
	return lines
}
