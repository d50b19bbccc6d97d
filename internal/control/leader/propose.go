package leader

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/mail"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/slurm/jobsubmit"
)

// Every change that anyone can ask for has a method in this file. Each does what is slow and needs no lock, such as looking
// up users and searching the queue, and then asks the admission goroutine for a decision.

// answer returns what a call was answered if it was made before. That must come before any check that
// the first time's own effects could fail, such as that an account to be added does not exist yet.
func (l *Leader) answer(call admit.Call) (result *storepb.Result, err error) {
	l.replica.Read(func(s *state.State) { result, err = call.Answer(s) })
	return result, err
}

// Submit queues jobs, or for TestOnly says how they would fare.
func (l *Leader) Submit(ctx context.Context, by admit.Actor, req *api.SubmitRequest) (*api.SubmitResponse, error) {
	if err := jobspec.CheckRequest(req); err != nil {
		return nil, err
	}
	var cfg *api.Config
	var groups []string
	l.replica.Read(func(s *state.State) { cfg, groups = s.Config(), namedGroups(s) })
	if err := addGroups(by.Owner, groups); err != nil {
		return nil, err
	}
	call := admit.NewCall(by, "submit", req)
	if !jobsubmit.Wanted(cfg) {
		return l.submit(ctx, call, cfg, req)
	}
	// A script may count jobs, so it is not shown a repeat.
	if earlier, _ := l.answer(call); earlier != nil && !req.TestOnly {
		return l.submitted(cfg, req, earlier), nil
	}
	plugins := l.pluginCall(by.Owner)
	req, err := l.vetSubmission(ctx, plugins, by, req)
	if err != nil {
		return nil, plugins.Refusal(err)
	}
	call.Vetted = true
	response, err := l.submit(ctx, call, cfg, req)
	if err != nil {
		return nil, plugins.Refusal(err)
	}
	response.Messages, response.Notes = plugins.Messages, slices.Concat(plugins.Notes, response.Notes)
	return response, nil
}

// submit is Submit once the plugins have had their say.
func (l *Leader) submit(
	ctx context.Context, call admit.Call, cfg *api.Config, req *api.SubmitRequest,
) (*api.SubmitResponse, error) {
	outcomes, err := l.outcomes(req.Jobs...)
	if err != nil {
		return nil, err
	}
	if req.TestOnly {
		response := &api.SubmitResponse{Cluster: cfg.ClusterName}
		response.Forecasts, response.Notes, err = l.trial(ctx, call.Actor, req, outcomes)
		return response, err
	}
	if full := l.checkRoom(req.SizeVT(), len(req.Jobs)); full != nil {
		if earlier, _ := l.answer(call); earlier == nil {
			return nil, full
		}
	}
	result, err := l.ask(admit.Submit(call, req, outcomes))
	if err != nil {
		return nil, err
	}
	return l.submitted(cfg, req, result), nil
}

func (l *Leader) submitted(cfg *api.Config, req *api.SubmitRequest, result *storepb.Result) *api.SubmitResponse {
	response := &api.SubmitResponse{Cluster: cfg.ClusterName}
	for i := range result.JobCount {
		response.Ids = append(response.Ids, result.FirstId+i)
	}
	response.Notes = slices.Concat(result.Notes, mail.Notes(cfg, req.Jobs[0].Queueing))
	if req.Jobs[0].Dependency != "" {
		response.Notes = append(response.Notes, l.dependencyNotes(response.Ids)...)
	}
	return response
}

// askOfJobs is ask for a request that acts on the jobs of a filter, and that may have been refused as it was made.
func (l *Leader) askOfJobs(request *admit.Request, err error) (*api.JobResults, error) {
	if err != nil {
		return nil, err
	}
	result, err := l.ask(request)
	if err != nil {
		return nil, err
	}
	return &api.JobResults{Changed: result.Jobs.GetChanged(), Faults: result.Jobs.GetFaults(), Notes: result.Notes}, nil
}

// Cancel cancels whole jobs. Steps are ended by Signal.
func (l *Leader) Cancel(by admit.Actor, req *api.CancelRequest) (*api.JobResults, error) {
	return l.askOfJobs(admit.Cancel(admit.NewCall(by, "cancel", req), req, l.replica.Read))
}

// Control holds, releases, requeues, suspends or resumes jobs.
func (l *Leader) Control(by admit.Actor, req *api.ControlJobsRequest) (*api.JobResults, error) {
	call := admit.NewCall(by, "control", req)
	plugins, err := l.vetControl(&call, req.Action)
	if err != nil {
		return nil, err
	}
	results, err := l.askOfJobs(admit.Control(call, req, l.replica.Read))
	if err == nil {
		results.Messages = plugins.Messages
	}
	requeues := []api.JobAction{api.JobAction_REQUEUE, api.JobAction_REQUEUE_HOLD, api.JobAction_REQUEUE_SPECIAL}
	if err == nil && slices.Contains(requeues, req.Action) {
		return l.adviseRetry(by, req.Filter, results), nil
	}
	return results, err
}

// Update changes fields of jobs.
func (l *Leader) Update(by admit.Actor, req *api.UpdateJobsRequest) (*api.JobResults, error) {
	// A lack of rights is reported under each job, as in Slurm.
	if err := jobspec.CheckUpdate(req, by.Caller()); err != nil && !fault.Is(err, fault.AccessDenied) {
		return nil, err
	}
	// An update can make jobs take as much memory as a submission can.
	if size := req.Spec.SizeVT(); size > smallUpdateBytes {
		if err := checkMemory(size, 1); err != nil {
			return nil, err
		}
	}
	outcomes, err := l.outcomes(req.Spec)
	if err != nil {
		return nil, err
	}
	call := admit.NewCall(by, "update", req)
	plugins, err := l.vetUpdate(&call, req)
	if err != nil {
		return nil, err
	}
	results, err := l.askOfJobs(admit.Update(call, req, outcomes, l.replica.Read))
	if err != nil {
		return nil, err
	}
	if results.Messages = plugins.Messages; results.Changed == 0 {
		return results, nil
	}
	results.Notes = slices.Concat(results.Notes, mail.Notes(l.replica.Config(), req.Spec.GetQueueing()))
	if refs := req.Filter.GetJobs(); req.Spec.GetDependency() != "" && len(refs) == 1 {
		results.Notes = append(results.Notes, l.dependencyNotes([]uint32{refs[0].GetId()})...)
	}
	return results, nil
}

// Release ends an interactive job whose command has finished.
func (l *Leader) Release(by admit.Actor, req *api.ReleaseRequest) error {
	_, err := l.ask(admit.Release(admit.NewCall(by, "release", req), req))
	return err
}

// UpdateNodes drains, resumes or otherwise changes nodes.
func (l *Leader) UpdateNodes(by admit.Actor, req *api.UpdateNodesRequest) error {
	_, err := l.ask(admit.UpdateNodes(admit.NewCall(by, "nodes", req), req))
	return err
}

// ChangePartition creates, updates or deletes partitions by scontrol's settings.
func (l *Leader) ChangePartition(by admit.Actor, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	l.editing.Lock()
	defer l.editing.Unlock()
	call := admit.NewCall(by, "partition", req)
	if earlier, err := l.answer(call); earlier != nil || err != nil {
		return &api.ChangeResponse{}, err
	}
	requests, err := eachChange(req)
	if err != nil {
		return nil, err
	}
	var changes []admit.PartitionChange
	var notes []string
	for _, one := range requests {
		p, more, err := l.editPartition(one)
		if err != nil {
			return nil, err
		}
		changes, notes = append(changes, admit.PartitionChange{Verb: one.Verb, Partition: p}), append(notes, more...)
	}
	_, err = l.ask(admit.ChangePartitions(call, changes...))
	return &api.ChangeResponse{Notes: notes}, err
}

// ChangeReservation creates, updates or deletes reservations by scontrol's settings.
func (l *Leader) ChangeReservation(by admit.Actor, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	l.editing.Lock()
	defer l.editing.Unlock()
	call := admit.NewCall(by, "reservation", req)
	if earlier, err := l.answer(call); earlier != nil || err != nil {
		return &api.ChangeResponse{Name: earlier.GetName()}, err
	}
	requests, err := eachChange(req)
	if err != nil {
		return nil, err
	}
	var changes []admit.ReservationChange
	for _, one := range requests {
		if err := l.mayChangeReservation(by, one); err != nil {
			return nil, err
		}
		r, err := l.editReservation(one, changes)
		if err != nil {
			return nil, err
		}
		changes = append(changes, admit.ReservationChange{Verb: one.Verb, Reservation: r})
	}
	result, err := l.ask(admit.ChangeReservations(call, changes...))
	return &api.ChangeResponse{Name: result.GetName()}, err
}

// Configure puts a configuration in force.
func (l *Leader) Configure(by admit.Actor, cfg *api.Config) error {
	if err := l.checkScript(cfg); err != nil {
		return err
	}
	l.editing.Lock()
	defer l.editing.Unlock()
	// What the caller asked for is to read the file, whatever that holds by the time of a repeat.
	_, err := l.ask(admit.Configure(admit.NewCall(by, "configure", &api.ReconfigureRequest{}), cfg))
	return err
}

// ChangeAccounts carries out sacctmgr's edits.
func (l *Leader) ChangeAccounts(by admit.Actor, req *api.AccountChange) (*api.AccountChangeResult, error) {
	if by.Level() == account.None {
		l.usersEditingAccounts.Lock()
		defer l.usersEditingAccounts.Unlock()
	}
	// The edits are worked out with no lock on the state, so only one at a time can succeed. Edit bounds the work.
	l.editingAccounts.Lock()
	defer l.editingAccounts.Unlock()
	call := admit.NewCall(by, "accounts", req)
	for {
		if earlier, err := l.answer(call); earlier != nil || err != nil {
			return earlier.GetAccounts(), err
		}
		var base *account.Directory
		var cfg *api.Config
		l.replica.Read(func(s *state.State) { base, cfg = s.Book().Directory(), s.Config() })
		edited, err := manage.Edit(base, cfg, req, by.Owner, by.Level())
		if err != nil {
			return nil, err
		}
		// A new configuration can add its owner to the accounts meanwhile.
		if result, err := l.ask(admit.ChangeAccounts(call, edited)); !errors.Is(err, admit.ErrOvertaken) {
			return result.GetAccounts(), err
		}
	}
}

// Restore starts a new epoch, at least this one, for a state that came from a backup.
func (l *Leader) Restore(epoch uint64) error {
	_, err := l.ask(admit.Restore(epoch))
	return err
}
