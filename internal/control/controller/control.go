package controller

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// checkFilter keeps a request that names nothing from acting on everything.
func checkFilter(filter *api.JobFilter) error {
	if proto.Size(filter) == 0 {
		return fault.Hintf(fault.BadRequest, "the request selects no jobs: name them, or their user, name, partition or state")
	}
	return nil
}

func (c service) changeJobs(ctx context.Context, filter *api.JobFilter, cmd *storepb.Command) (*api.JobResults, error) {
	if err := checkFilter(filter); err != nil {
		return nil, err
	}
	result, err := c.propose(ctx, cmd)
	return result.GetJobs(), err
}

func (c service) Cancel(ctx context.Context, req *api.CancelRequest) (*api.JobResults, error) {
	isStep := func(ref *api.JobRef) bool { return ref != nil && ref.Step != nil }
	if !slices.ContainsFunc(req.Filter.GetJobs(), isStep) {
		return c.changeJobs(ctx, req.Filter, cancelCommand(req.Filter))
	}
	steps, jobs := proto.CloneOf(req.Filter), req.Filter
	steps.Jobs = slices.DeleteFunc(steps.Jobs, func(ref *api.JobRef) bool { return !isStep(ref) })
	jobs.Jobs = slices.DeleteFunc(jobs.Jobs, isStep)
	results, err := c.SignalJobs(ctx, &api.SignalJobsRequest{Filter: steps})
	if err != nil || len(jobs.Jobs) == 0 {
		return results, err
	}
	rest, err := c.changeJobs(ctx, jobs, cancelCommand(jobs))
	return &api.JobResults{Changed: results.Changed + rest.GetChanged(), Faults: append(results.Faults, rest.GetFaults()...)}, err
}

func (c service) ControlJobs(ctx context.Context, req *api.ControlJobsRequest) (*api.JobResults, error) {
	return c.changeJobs(ctx, req.Filter, &storepb.Command{Action: &storepb.Command_Control{Control: req}})
}

func (c service) UpdateJobs(ctx context.Context, req *api.UpdateJobsRequest) (*api.JobResults, error) {
	// A lack of rights is reported under each job, as in Slurm.
	if err := jobspec.CheckUpdate(req, jobspec.Caller{}); err != nil && !fault.Is(err, fault.AccessDenied) {
		return nil, err
	}
	outcomes, err := c.outcomes(req.Spec)
	if err != nil {
		return nil, err
	}
	return c.changeJobs(ctx, req.Filter, &storepb.Command{Outcomes: outcomes, Action: &storepb.Command_Update{Update: req}})
}

// maxMessageBytes bounds the text of `scontrol notify`.
const maxMessageBytes = 4096

// SignalJobs changes no state, so it goes straight to the hosts.
func (c service) SignalJobs(ctx context.Context, req *api.SignalJobsRequest) (results *api.JobResults, err error) {
	if err := checkFilter(req.Filter); err != nil {
		return nil, err
	}
	if len(req.Message) > maxMessageBytes {
		return nil, fault.Hintf(fault.TooLarge, "a message may have %d bytes", maxMessageBytes)
	}
	l, err := c.leader()
	if err != nil {
		return nil, err
	}
	who := caller(ctx)
	c.Read(func(s *state.State) {
		results, err = s.Visit(req.Filter, func(j *api.Job, matcher *job.Matcher) error {
			switch {
			case !who.sees(j):
				return fault.Hintf(fault.AccessDenied, "job %s belongs to another user", job.Label(j))
			case j.State == api.JobState_PENDING:
				return fault.New(fault.JobPending)
			case !job.Active(j):
				return fault.New(fault.AlreadyDone)
			}
			for _, signal := range signalsFor(req, matcher.Refs(j), who.Owner.GetUid()) {
				if !l.signal(j, signal) {
					return fault.Hintf("Communication connection failure", "%s, which runs job %s, is not connected", job.FirstHost(j), job.Label(j))
				}
			}
			return nil
		})
	})
	return results, err
}

// signalsFor makes one signal for each step that is named, or else one for the job, which is where a message goes.
func signalsFor(req *api.SignalJobsRequest, refs []*api.JobRef, by uint32) (signals []*hostpb.Signal) {
	for _, ref := range refs {
		if ref.Step != nil && req.Message == "" {
			signals = append(signals, &hostpb.Signal{Signal: req.Signal, Target: api.SignalTarget_TO_ONE_STEP, Step: *ref.Step, By: &by})
		}
	}
	if len(signals) == 0 {
		signals = append(signals, &hostpb.Signal{Signal: req.Signal, Target: req.Target})
	}
	for _, signal := range signals {
		signal.Message, signal.StepTimeLimit = req.Message, req.StepTimeLimit
	}
	return signals
}
