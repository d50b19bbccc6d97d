package leader

import (
	"slices"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Signal sends a signal or a message to running jobs. It goes straight to the hosts, and only whether a job is
// stopped is then recorded.
func (l *Leader) Signal(by admit.Actor, req *api.SignalJobsRequest) (*api.JobResults, error) {
	targets, err := admit.FindTargets(req.Filter, l.replica.Read, nil)
	if err != nil {
		return nil, err
	}
	results := &api.JobResults{}
	var others admit.Owners
	stops, continues := req.Signal == int32(syscall.SIGSTOP), req.Signal == int32(syscall.SIGCONT)
	toMark := &api.JobFilter{}
	signal := func(j, _ *api.Job) error {
		err := l.signalJob(by, req, j, targets.Refs(j))
		if err == nil {
			results.Changed++
			others.Note(by, j)
		}
		if err == nil && (stops && !j.Stopped || continues && j.Stopped) &&
			!slices.ContainsFunc(targets.Refs(j), func(ref *api.JobRef) bool { return ref.Step != nil }) {
			toMark.Jobs = append(toMark.Jobs, job.RunRef(j))
		}
		return err
	}
	for !targets.Done() {
		l.replica.Read(func(s *state.State) {
			for visits := 0; visits < admit.DefaultWork && !targets.Done(); visits++ {
				targets.Visit(s, signal)
			}
		})
	}
	results.Faults = targets.Faults()
	if err := l.Record(by, others); err != nil { // to fail would have the caller send the signal again
		l.log.Error("a signal to another user's job is not in the audit trail", "actor", by.Owner.GetUser(), "error", err)
	}
	if len(toMark.Jobs) > 0 {
		_, err = l.askOfJobs(admit.MarkStopped(admit.NewCall(by, "signal", req), toMark, stops, l.replica.Read))
	}
	return results, err
}

// signalJob passes signals to a running job's first host.
func (l *Leader) signalJob(by admit.Actor, req *api.SignalJobsRequest, j *api.Job, refs []*api.JobRef) error {
	const unreachable = "Communication connection failure"
	switch {
	case !by.Sees(j):
		return fault.Hintf(fault.AccessDenied, "job %s belongs to another user", job.Label(j))
	case j.State == api.JobState_PENDING, j.Configuring:
		return fault.New(fault.JobPending)
	case !job.Active(j):
		return fault.New(fault.AlreadyDone)
	}
	if req.Message != "" && l.tellCommand(job.Family(j), req.Message) {
		return nil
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
