package scontrol

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// localStep is a step's part on a node.
type localStep struct {
	job view.Job
	*hostpb.NodeStatus
}

// localSteps finds the steps that match a filter on a node or, if node is empty, on the nodes of this host.
func (s *session) localSteps(ctx context.Context, filter *api.JobFilter, node string) (steps []localStep, _ error) {
	matcher, err := job.NewMatcher(filter)
	if err != nil {
		return nil, err
	}
	filter.States = []api.JobState{api.JobState_RUNNING, api.JobState_SUSPENDED}
	q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: filter, Brief: true})
	if fault.Is(err, fault.InvalidJob) {
		return nil, nil // a job that is unknown has no steps
	} else if err != nil {
		return nil, s.Report("slurm_load_jobs error: ", err)
	}
	dial := s.cluster.DialJob
	if node == "" { // root on a compute host has no right to call another
		dial = func(context.Context, uint32) (net.Conn, error) { return s.cluster.DialKeeper() }
	}
	for _, j := range q.Jobs {
		here := s.nodesHere(j.Allocation, node)
		if len(here) == 0 {
			continue
		}
		nodes, err := stepio.Inspect(ctx, dial, &hostpb.StepRef{JobId: j.Id})
		if err != nil && !fault.Is(err, fault.AlreadyDone) && (len(filter.Jobs) > 0 || !fault.Is(err, fault.AccessDenied)) {
			return nil, err
		}
		for _, n := range nodes {
			if matcher.MatchesStep(j.Job, n.Step.Id) && slices.Contains(here, n.Node) {
				steps = append(steps, localStep{j, n})
			}
		}
	}
	return steps, nil
}

func (s *session) nodesHere(a *api.Allocation, node string) (names []string) {
	host, alone := thisHost(), !s.cluster.AtSite()
	for _, share := range a.Shares {
		if share.Node == node || node == "" && (alone || share.Host == host) {
			names = append(names, share.Node)
		}
	}
	return names
}

// listLocal prints the distinct lines of the steps on a node.
func (s *session) listLocal(
	ctx context.Context, filter *api.JobFilter, node []string, header string, describe func(localStep) []string,
) error {
	steps, err := s.localSteps(ctx, filter, strings.Join(node, ""))
	if err != nil {
		return err
	}
	var lines []string
	for _, step := range steps {
		lines = append(lines, describe(step)...)
	}
	if len(lines) == 0 {
		return s.refuse(noSteps(filter, node))
	}
	fmt.Fprintln(s.Out, header+"\n"+strings.Join(slices.Compact(lines), "\n"))
	return nil
}

// noSteps is Slurm's message for a listing that is empty.
func noSteps(filter *api.JobFilter, node []string) string {
	if len(filter.Jobs) == 0 {
		return "No job steps exist on this node."
	}
	ref, name := filter.Jobs[0], format.Null(strings.Join(node, ""))
	if ref.Step == nil {
		return fmt.Sprintf("There are no steps for job %s on node %s.", job.RefText(ref), name)
	}
	return fmt.Sprintf("StepId=%s does not exist on node %s.", job.RefText(ref), name)
}

func (s *session) listJobs(ctx context.Context, args []string) error {
	return s.listLocal(ctx, &api.JobFilter{}, args, "JOBID", func(step localStep) []string {
		return []string{fmt.Sprintf("%-8d", step.job.Id)}
	})
}

func (s *session) listSteps(ctx context.Context, args []string) error {
	return s.listLocal(ctx, &api.JobFilter{}, args, "JOBID    STEPID  ", func(step localStep) []string {
		return []string{fmt.Sprintf("%-8d %-8s", step.job.Id, job.StepLabel(step.Step.Id))}
	})
}

func (s *session) listPids(ctx context.Context, args []string) error {
	id, node := args[:min(1, len(args))], args[min(1, len(args)):]
	filter, err := filterFor(slices.DeleteFunc(slices.Clone(id), func(arg string) bool { return arg == "*" }))
	if err != nil {
		return err
	}
	return s.listLocal(ctx, filter, node, "PID      JOBID    STEPID   LOCALID GLOBALID", func(step localStep) []string {
		return pidLines(step.job.Id, step.NodeStatus)
	})
}

const (
	pidInfoTime = "Mon Jan 02 15:04:05 2006"
	// year is the time limit that Slurm shows for a job with none.
	year = 365 * 24 * 3600
)

// pidInfo names the step that a process of this machine belongs to.
func (s *session) pidInfo(ctx context.Context, args []string) error {
	steps, err := s.localSteps(ctx, &api.JobFilter{}, "")
	if err != nil {
		return err
	}
	for _, step := range steps {
		for _, p := range step.Processes {
			if j := step.job; format.Int(p.Pid) == args[0] {
				end, left := j.End(), j.TimeLeft()
				if left == units.Unlimited {
					end, left = j.StartTime+year, year-j.Elapsed()
				}
				s.say("Slurm JobId=%d.%s ends at %s", j.Id, job.StepLabel(step.Step.Id), time.Unix(end, 0).Format(pidInfoTime))
				s.say("Job remaining time is %d seconds", left)
				return nil
			}
		}
	}
	return s.refuse("Failed to locate job for requested pid")
}

func pidLines(id uint32, n *hostpb.NodeStatus) (lines []string) {
	// A task's children inherit its rank. The first process with a rank is the task itself.
	tasks := map[int32]bool{}
	for _, p := range n.Processes {
		local, global := "-", "-"
		if p.Rank >= 0 && !tasks[p.Rank] {
			local, global = format.Int(len(tasks)), format.Int(p.Rank)
			tasks[p.Rank] = true
		}
		lines = append(lines, fmt.Sprintf("%-8d %-8d %-8s %-7s %-8s", p.Pid, id, job.StepLabel(n.Step.Id), local, global))
	}
	return lines
}
