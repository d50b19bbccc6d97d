package leader

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/mail"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Actor is who asks for a change, and with what rights. The zero Actor is the cluster acting by itself.
type Actor struct {
	Owner *api.Owner
	Role  storepb.Role
	// Key is the request's idempotency key.
	Key string
}

// Sees reports whether the actor may see what is private to a job's owner.
func (a Actor) Sees(j *api.Job) bool {
	return a.Role >= storepb.Role_ROLE_OPERATOR || a.Owner.GetUid() == j.Owner.Uid
}

// Submit queues a job, or for TestOnly says how it would fare.
func (l *Leader) Submit(ctx context.Context, by Actor, req *api.SubmitRequest) (*api.SubmitResponse, error) {
	if err := jobspec.CheckRequest(req); err != nil {
		return nil, err
	}
	var cfg *api.Config
	var records int
	var repeated, withGroups bool
	l.replica.Read(func(s *state.State) {
		cfg = s.Config()
		records, _ = s.Size()
		repeated = s.Answered(by.Owner.Uid, by.Key)
		withGroups = needsGroups(s)
	})
	if withGroups {
		addGroups(by.Owner)
	}
	outcomes, err := l.outcomes(req.Jobs...)
	if err != nil {
		return nil, err
	}
	cmd := &storepb.Command{Outcomes: outcomes, Action: &storepb.Command_Submit{Submit: req}}
	response := &api.SubmitResponse{Cluster: cfg.ClusterName}
	if req.TestOnly {
		stamp(by, cmd)
		response.Forecasts, response.Notes, err = l.trial(ctx, cmd)
		return response, err
	}
	if err := l.replica.CheckRoom(records); err != nil && !repeated {
		return nil, err
	}
	result, err := l.commit(ctx, by, cmd)
	if err != nil {
		return nil, err
	}
	response.Ids, response.Notes = result.Ids, slices.Concat(result.Notes, mail.Notes(cfg, req.Jobs[0].Queueing))
	return response, nil
}

// Cancel cancels whole jobs. Steps are ended by Signal.
func (l *Leader) Cancel(ctx context.Context, by Actor, req *api.CancelRequest) (*api.JobResults, error) {
	result, err := l.commit(ctx, by, &storepb.Command{Action: &storepb.Command_Cancel{Cancel: req}})
	return result.GetJobs(), err
}

// Control holds, releases, requeues, suspends or resumes jobs.
func (l *Leader) Control(ctx context.Context, by Actor, req *api.ControlJobsRequest) (*api.JobResults, error) {
	result, err := l.commit(ctx, by, &storepb.Command{Action: &storepb.Command_Control{Control: req}})
	return result.GetJobs(), err
}

// Update changes fields of jobs.
func (l *Leader) Update(ctx context.Context, by Actor, req *api.UpdateJobsRequest) (*api.JobResults, error) {
	// A lack of rights is reported under each job, as in Slurm.
	if err := jobspec.CheckUpdate(req, jobspec.Caller{}); err != nil && !fault.Is(err, fault.AccessDenied) {
		return nil, err
	}
	outcomes, err := l.outcomes(req.Spec)
	if err != nil {
		return nil, err
	}
	result, err := l.commit(ctx, by, &storepb.Command{Outcomes: outcomes, Action: &storepb.Command_Update{Update: req}})
	return result.GetJobs(), err
}

// Release ends an interactive job whose command has finished.
func (l *Leader) Release(ctx context.Context, by Actor, req *api.ReleaseRequest) error {
	_, err := l.commit(ctx, by, &storepb.Command{Action: &storepb.Command_Release{Release: req}})
	return err
}

// UpdateNodes drains, resumes or otherwise changes nodes.
func (l *Leader) UpdateNodes(ctx context.Context, by Actor, req *api.UpdateNodesRequest) error {
	_, err := l.commit(ctx, by, &storepb.Command{Action: &storepb.Command_Nodes{Nodes: req}})
	return err
}

// ChangePartition creates, updates or deletes a partition by scontrol's settings.
func (l *Leader) ChangePartition(ctx context.Context, by Actor, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	l.editing.Lock()
	defer l.editing.Unlock()
	p, notes, err := l.editPartition(req)
	if err != nil {
		return nil, err
	}
	change := &storepb.PartitionChange{Verb: req.Verb, Partition: p}
	_, err = l.commit(ctx, by, &storepb.Command{Action: &storepb.Command_Partition{Partition: change}})
	return &api.ChangeResponse{Notes: notes}, err
}

// ChangeReservation creates, updates or deletes a reservation by scontrol's settings.
func (l *Leader) ChangeReservation(ctx context.Context, by Actor, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	l.editing.Lock()
	defer l.editing.Unlock()
	r, err := l.editReservation(req)
	if err != nil {
		return nil, err
	}
	change := &storepb.ReservationChange{Verb: req.Verb, Reservation: r}
	result, err := l.commit(ctx, by, &storepb.Command{Action: &storepb.Command_Reservation{Reservation: change}})
	return &api.ChangeResponse{Name: result.GetName()}, err
}

// Configure puts a configuration in force.
func (l *Leader) Configure(ctx context.Context, by Actor, cfg *api.Config) error {
	l.editing.Lock()
	defer l.editing.Unlock()
	_, err := l.commit(ctx, by, &storepb.Command{Action: &storepb.Command_Configure{Configure: cfg}})
	return err
}

// ChangeAccounts carries out sacctmgr's edits.
func (l *Leader) ChangeAccounts(ctx context.Context, by Actor, req *api.AccountChange) (*api.AccountChangeResult, error) {
	result, err := l.commit(ctx, by, &storepb.Command{Action: &storepb.Command_Accounts{Accounts: req}})
	return result.GetAccounts(), err
}

// ChangeSite changes the record of the site's hosts.
func (l *Leader) ChangeSite(ctx context.Context, by Actor, change *storepb.SiteChange) error {
	_, err := l.commit(ctx, by, &storepb.Command{Action: &storepb.Command_Site{Site: change}})
	return err
}

// Restore starts the new epoch of a state that came from a backup.
func (l *Leader) Restore(ctx context.Context, by Actor, restoration *storepb.Restoration) error {
	_, err := l.commit(ctx, by, &storepb.Command{Action: &storepb.Command_Restore{Restore: restoration}})
	return err
}

func (l *Leader) hello(ctx context.Context, hello *hostpb.Hello) error {
	_, err := l.commit(ctx, Actor{}, &storepb.Command{Action: &storepb.Command_Hello{Hello: hello}})
	return err
}

func (l *Leader) report(ctx context.Context, hostName string, report *hostpb.Report) error {
	action := &storepb.Command_Report{Report: &storepb.HostReport{Host: hostName, Report: report}}
	_, err := l.commit(ctx, Actor{}, &storepb.Command{Action: action})
	return err
}

func (l *Leader) silence(hostName string) {
	l.act(&storepb.Command{Action: &storepb.Command_Silence{Silence: hostName}})
}

func (l *Leader) plan(plan *storepb.Plan) error {
	_, err := l.commit(l.ctx, Actor{}, &storepb.Command{Action: &storepb.Command_Plan{Plan: plan}})
	return err
}

// tick moves only the time on.
func (l *Leader) tick() { l.act(&storepb.Command{}) }

// act commits a command of the cluster's own. If that fails, the next leader will see the need again.
func (l *Leader) act(cmd *storepb.Command) {
	if _, err := l.commit(l.ctx, Actor{}, cmd); err != nil && l.ctx.Err() == nil {
		l.log.Warn("a command was not committed", "error", err)
	}
}

// commit puts a command in the log and waits until it is applied. A refusal is its error.
func (l *Leader) commit(_ context.Context, by Actor, cmd *storepb.Command) (*storepb.Result, error) {
	if l.ctx.Err() != nil {
		return nil, journal.ErrNotLeader
	}
	stamp(by, cmd)
	began := time.Now()
	result, err := l.replica.Propose(cmd)
	if err != nil {
		return nil, err
	}
	l.counters.update(func(stats *Stats) { stats.Commits.add(time.Since(began)) })
	if result.Fault != nil {
		return nil, fault.FromProto(result.Fault)
	}
	return result, nil
}

// stamp puts in a command the facts that the state cannot look up.
func stamp(by Actor, cmd *storepb.Command) {
	cmd.Version, cmd.Now = state.Version, time.Now().Unix()
	cmd.Actor, cmd.Role, cmd.Key = by.Owner, by.Role, by.Key
}
