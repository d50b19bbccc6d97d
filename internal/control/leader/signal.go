package leader

import (
	"cmp"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Signal sends a signal or a message to running jobs. That changes no state, so it goes straight to the hosts,
// and the jobs are gone through without the state's lock.
//
// A reference in the filter that names several jobs, such as an array, is reported only if all of them refuse.
func (l *Leader) Signal(by Actor, req *api.SignalJobsRequest) (*api.JobResults, error) {
	matcher, err := job.NewMatcher(req.Filter)
	if err != nil {
		return nil, err
	}
	// A job that is named and fails the rest of the filter is no unknown job, so the candidates come from the names alone.
	refs := req.Filter.GetJobs()
	candidates, err := NewQuery(&api.JobFilter{Jobs: refs})
	if err != nil {
		return nil, err
	}
	var selection *state.Selection
	l.replica.Read(func(s *state.State) { selection = candidates.Select(s, len(refs) > 0) })

	type outcome struct {
		known, served bool
		refusal       error
	}
	results, outcomes := &api.JobResults{}, map[*api.JobRef]outcome{}
	for entry := range selection.All() {
		naming, matches := matcher.Refs(entry.Job), matcher.Matches(entry.Job)
		var refusal error
		if matches {
			refusal = l.signalJob(by, req, entry.Job, naming)
		}
		served := matches && refusal == nil
		if served {
			results.Changed++
		}
		for _, ref := range naming {
			sofar := outcomes[ref]
			outcomes[ref] = outcome{true, sofar.served || served, cmp.Or(sofar.refusal, refusal)}
		}
	}
	for _, ref := range refs {
		o := outcomes[ref]
		if !o.known {
			o.refusal = fault.New(fault.InvalidJob)
		}
		if o.refusal != nil && !o.served {
			results.Faults = append(results.Faults, &api.JobFault{Job: job.RefText(ref), Fault: fault.From(o.refusal).Proto()})
		}
	}
	return results, nil
}

// signalJob passes signals to a running job's first host.
func (l *Leader) signalJob(by Actor, req *api.SignalJobsRequest, j *api.Job, refs []*api.JobRef) error {
	const unreachable = "Communication connection failure"
	switch {
	case !by.Sees(j):
		return fault.Hintf(fault.AccessDenied, "job %s belongs to another user", job.Label(j))
	case j.State == api.JobState_PENDING:
		return fault.New(fault.JobPending)
	case !job.Active(j):
		return fault.New(fault.AlreadyDone)
	}
	for _, signal := range signalsFor(req, refs, by.Owner.GetUid()) {
		signal.JobId, signal.Run = j.Id, j.Run
		if trouble := l.queueSignal(job.FirstHost(j), signal); trouble != "" {
			return fault.Hintf(unreachable, "%s, which runs job %s, %s", job.FirstHost(j), job.Label(j), trouble)
		}
	}
	return nil
}

// queueSignal returns what is wrong with the host, if anything.
func (l *Leader) queueSignal(hostName string, signal *hostpb.Signal) (trouble string) {
	const signalBytes = 100
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.hosts[hostName]
	switch {
	case !h.connected():
		return "is not connected"
	case h.session.outbox.full():
		return "has too many orders waiting"
	}
	order := l.draft(h.session, signalBytes+len(signal.Message)).order
	order.Signals = append(order.Signals, signal)
	return ""
}

// signalsFor makes one signal for each step that is named, or else one for the job, which is where a message goes.
func signalsFor(req *api.SignalJobsRequest, refs []*api.JobRef, by uint32) (signals []*hostpb.Signal) {
	for _, ref := range refs {
		if ref.Step != nil && req.Message == "" {
			signal := &hostpb.Signal{Signal: req.Signal, Target: api.SignalTarget_TO_ONE_STEP, Step: *ref.Step, By: &by}
			signals = append(signals, signal)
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
