package scontrol

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// control returns the command that holds, releases, requeues, suspends or resumes jobs.
func control(verb api.JobAction) action {
	holding := verb == api.JobAction_HOLD || verb == api.JobAction_USER_HOLD || verb == api.JobAction_RELEASE
	return func(s *session, ctx context.Context, args []string) error {
		verb := verb
		special := func(arg string) bool {
			return strings.EqualFold(arg, "State=SpecialExit") || strings.EqualFold(arg, "State=SE")
		}
		if verb == api.JobAction_REQUEUE_HOLD && slices.ContainsFunc(args, special) {
			verb = api.JobAction_REQUEUE_SPECIAL
			args = slices.DeleteFunc(slices.Clone(args), special)
		}
		filters, err := s.selectJobs(args)
		if err != nil {
			return err
		}
		cli.OutlastSignal(syscall.SIGTERM)
		var status error
		for _, filter := range filters {
			results, err := s.cluster.Sluice().ControlJobs(ctx, &api.ControlJobsRequest{Filter: filter, Action: verb})
			if err != nil {
				return s.Report("slurm_suspend error:", err)
			}
			if err := s.reportJobs(results); err != nil {
				status = err
				if holding && !s.quiet {
					s.Linef("slurm_suspend error:%s", results.Faults[len(results.Faults)-1].Fault.GetMessage())
				}
			}
		}
		return status
	}
}

// selectJobs reads lists of ids, Name=NAME and Incomplete. It never returns an empty filter, which would select every job.
func (s *session) selectJobs(args []string) (filters []*api.JobFilter, err error) {
	byID, byName := &api.JobFilter{}, &api.JobFilter{}
	for _, arg := range args {
		key, value, keyed := strings.Cut(arg, "=")
		switch {
		case strings.EqualFold(arg, "incomplete"):
			byID.States = []api.JobState{api.JobState_RUNNING, api.JobState_SUSPENDED}
			byName.States = byID.States
		case keyed && (keyvalue.Spells(key, "name") || keyvalue.Spells(key, "jobn|ame")):
			byName.Names = append(byName.Names, value)
		case keyed && keyvalue.Spells(key, "state"):
			return nil, fault.Hintf(fault.Kind(arg+" is not supported"), "the only state is SpecialExit, for requeuehold")
		default:
			refs, err := s.jobRefs(format.Either(keyed && keyvalue.Spells(key, "job|id"), value, arg))
			if err != nil {
				return nil, err
			}
			byID.Jobs = append(byID.Jobs, refs...)
		}
	}
	if len(byID.Jobs) > 0 {
		filters = append(filters, byID)
	}
	if len(byName.Names) > 0 {
		filters = append(filters, byName)
	}
	if len(filters) == 0 {
		return nil, fault.New("No job identification provided")
	}
	return filters, nil
}

// jobRefs reads a list of at least one job.
func (s *session) jobRefs(list string) ([]*api.JobRef, error) {
	refs, err := job.ParseRefs(list)
	if err != nil || len(refs) == 0 {
		return nil, s.refuse(string(fault.InvalidJob) + " for job " + list)
	}
	return refs, nil
}

func (s *session) reportJobs(results *api.JobResults) error {
	for _, line := range results.Messages {
		s.Errorf("%s", line) // as in Slurm, also where nothing is refused
	}
	s.Notes(results.Notes)
	for _, refused := range results.Faults {
		err := fault.FromProto(refused.Fault)
		if err.Kind == fault.ScriptFailed {
			s.Errorf("%s", strings.Join(err.Preface, "\n"))
		}
		if strings.Contains(refused.Job, "_") {
			s.Linef("%s: %v", refused.Job, err)
		} else {
			s.Linef("%v for job %s", err, refused.Job)
		}
		s.Hints(err)
	}
	if len(results.Faults) > 0 {
		return cli.Exit(1)
	}
	return nil
}

func (s *session) write(ctx context.Context, args []string) error {
	return s.dispatch(ctx, []keyword{
		{name: "b|atch_script", least: 1, most: 2, run: (*session).writeScript},
		{name: "c|onfig", most: 1, run: (*session).writeConfig},
	}, args, "write")
}

func (s *session) writeScript(ctx context.Context, args []string) error {
	const prefix = "job script retrieval failed: "
	ref, err := job.ParseRef(args[0])
	if err != nil {
		return s.refuse(prefix + string(fault.InvalidJob))
	}
	answer, err := s.cluster.Sluice().GetScript(ctx, &api.GetScriptRequest{Job: ref})
	if err != nil {
		return s.Report(prefix, err)
	}
	file := "slurm-" + job.RefText(ref) + ".sh"
	if len(args) > 1 {
		file = args[1]
	}
	if file == "-" {
		_, err = s.Out.Write(answer.Script)
	} else if err = os.WriteFile(file, answer.Script, 0o666); err == nil {
		s.say("batch script for job %s written to %s", args[0], file)
	}
	return err
}

// waitJob returns once a job has started. Slurm also waits for its nodes to power up, but here they are always up.
func (s *session) waitJob(ctx context.Context, args []string) error {
	refs, err := s.jobRefs(args[0])
	if err != nil {
		return err
	}
	filter := &api.JobFilter{Jobs: refs}
	return client.Follow(ctx, func() error {
		for _, err := range client.Stream(ctx, s.cluster.Sluice().WatchJobs, &api.WatchJobsRequest{Filter: filter}) {
			if err != nil {
				return err
			}
			q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: filter, Brief: true})
			switch {
			case err != nil:
				return err
			case slices.ContainsFunc(q.Jobs, func(j view.Job) bool { return job.Launched(j.Job) }):
				s.Sayf("Nodes are ready for job %s", args[0])
				return nil
			case !slices.ContainsFunc(q.Jobs, func(j view.Job) bool { return j.Waiting() || j.Configuring }):
				return fault.New(fault.Kind("Job " + args[0] + " no longer running"))
			}
		}
		return client.Outage(io.ErrUnexpectedEOF)
	})
}

func (s *session) completing(ctx context.Context, _ []string) error {
	q, err := s.jobs(ctx, &api.ListJobsRequest{
		Filter: &api.JobFilter{States: []api.JobState{api.JobState_COMPLETING}}, Brief: true,
	})
	if err != nil {
		return s.Report("slurm_load_jobs error: ", err)
	}
	for _, j := range q.Jobs {
		s.say("JobId=%d EndTime=%s CompletingTime=%s Nodes(COMPLETING)=%s ",
			j.Id, q.Times.Format(j.EndTime), units.Clock(max(0, q.Now-j.EndTime)), j.Allocation.GetNodes())
	}
	return nil
}
