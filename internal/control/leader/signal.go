package leader

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Signal sends a signal or a message to running jobs. That changes no state, so it goes straight to the hosts.
func (l *Leader) Signal(by Actor, req *api.SignalJobsRequest) (results *api.JobResults, err error) {
	l.replica.Read(func(s *state.State) {
		results, err = s.Visit(req.Filter, func(j *api.Job, matcher *job.Matcher) error {
			switch {
			case !by.Sees(j):
				return fault.Hintf(fault.AccessDenied, "job %s belongs to another user", job.Label(j))
			case j.State == api.JobState_PENDING:
				return fault.New(fault.JobPending)
			case !job.Active(j):
				return fault.New(fault.AlreadyDone)
			}
			for _, signal := range signalsFor(req, matcher.Refs(j), by.Owner.GetUid()) {
				if !l.signal(j, signal) {
					return fault.Hintf("Communication connection failure", "%s, which runs job %s, is not connected",
						job.FirstHost(j), job.Label(j))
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
