package leader

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/planner"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/slurm/jobsubmit"
	"github.com/sluice-hpc/sluice/internal/slurm/resedit"
)

// newPlanner connects a planner to the state, the log and the pause.
func (l *Leader) newPlanner() *planner.Planner {
	return planner.New(planner.Options{
		View: func(take func(*planner.View)) {
			l.replica.Read(func(s *state.State) { take(viewOf(s)) })
		},
		Commit: func(plan *storepb.Plan) error {
			_, err := l.ask(admit.Plan(plan))
			return err
		},
		Planned: l.power.plan,
		Log:     l.log,
		UnlessPaused: func(pass func()) {
			l.pause.mu.Lock()
			defer l.pause.mu.Unlock()
			if !l.pause.on {
				pass()
			}
		},
		Passed: func(took time.Duration) {
			if took > 0 {
				l.counters.update(func(stats *Stats) { stats.Passes.add(took) })
			}
			l.replica.Wake() // for AwaitVerdict
		},
	})
}

func viewOf(s *state.State) *planner.View {
	return &planner.View{
		Index: s.Index(), Now: s.Now(), Config: s.Config(), Book: s.Book().Clone(), Staged: s.StagedJobs(),
		Nodes: s.NodeRecords(), Reservations: s.Reservations(), Habits: s.Habits(), Jobs: s.LiveJobs(),
	}
}

// feedPlanner tells the planner what an entry changed. The state's lock is held.
func (l *Leader) feedPlanner(s *state.State, effects *state.Effects) {
	u := &planner.Update{
		Index: s.Index(), Now: s.Now(), Reset: effects.Configured, Nodes: effects.Nodes, Accounts: effects.Accounts,
		Jobs: make([]planner.JobChange, len(effects.Changes)), Reservations: s.Reservations(),
		ReservationsChanged: effects.Reserved, RemovedNodes: effects.RemovedNodes,
	}
	for i, change := range effects.Changes {
		u.Jobs[i] = planner.JobChange{Old: change.Old, New: change.New, Startable: change.Startable}
	}
	l.planner.Feed(u)
}

// startGrace is how long srun is not told that it waits, since a job just before it may be freeing its nodes.
const startGrace = 50 * time.Millisecond

// AwaitVerdict returns once a job has started, or the scheduler has seen it and left it waiting. changed is from Follow.
func (l *Leader) AwaitVerdict(ctx context.Context, id uint32, changed <-chan struct{}) error {
	var index uint64
	pending := func(s *state.State) bool { return s.Job(id) != nil && s.Job(id).State == api.JobState_PENDING }
	var waits bool
	l.replica.Read(func(s *state.State) { index, waits = s.Index(), pending(s) })
	if !waits {
		return nil
	}
	select {
	case <-changed:
	case <-time.After(startGrace):
	}
	if l.planner.Planned() < index {
		l.planner.RequestPass() // the entries up to index may have changed nothing
	}
	return l.replica.Await(ctx, func(s *state.State) bool { return !pending(s) || l.planner.Planned() >= index })
}

// Look is the replica's Read, with the standings of the waiting jobs. See the planner's Standings for patience.
func (l *Leader) Look(ctx context.Context, patience time.Duration, f func(*state.State, *sched.Standings)) {
	standings := l.planner.Standings(ctx, patience)
	l.replica.Read(func(s *state.State) { f(s, standings) })
}

// Components returns the parts of a job as they stand, with why each waits, or nil if there is no such job.
func (l *Leader) Components(id uint32) (jobs []*api.Job) {
	l.replica.Read(func(s *state.State) {
		if j := s.Job(id); j != nil {
			jobs = s.Components(j)
		}
	})
	for i, j := range jobs {
		if j.State == api.JobState_PENDING {
			jobs[i] = l.planner.Standings(l.ctx, 0).Describe(job.Copy(j))
		}
	}
	return jobs
}

// Explain says why a job waits.
func (l *Leader) Explain(ctx context.Context, by admit.Actor, id uint32) (*api.Explanation, error) {
	ctx, end := l.Bound(ctx)
	defer end(nil)
	return l.planner.Explain(ctx, by.Owner.GetUid(), id)
}

// Offers says what a user could start now, under the conditions of spec.
func (l *Leader) Offers(ctx context.Context, by admit.Actor, spec *api.JobSpec) ([]*api.PartitionOffers, error) {
	// The offers are options for sbatch, and a site's plugins may treat other jobs differently.
	spec.Kind, spec.Script, spec.Program = api.JobKind_BATCH, []byte("#!/bin/sh\n"), cmp.Or(spec.Program, &api.Program{})
	spec.Program.WorkDir = cmp.Or(spec.Program.WorkDir, "/")
	if err := jobspec.CheckRequest(&api.SubmitRequest{Jobs: []*api.JobSpec{spec}}); err != nil {
		return nil, err
	}
	cluster := jobspec.Cluster{Now: time.Now().Unix()}
	var groups []string
	l.replica.Read(func(s *state.State) {
		cluster.Config, cluster.Reservations, groups = s.Config(), s.Reservations(), namedGroups(s)
	})
	if err := addGroups(by.Owner, groups); err != nil {
		return nil, err
	}
	caller := by.Caller()
	caller.Vetted = jobsubmit.Wanted(cluster.Config)
	complete := func(spec *api.JobSpec) (*api.Job, error) {
		j, _, err := jobspec.New(spec, caller, cluster)
		return j, err
	}
	if len(spec.Queueing.GetPartitions()) > 0 { // a name that is wrong is an error, and not a partition with nothing free
		if _, err := complete(&api.JobSpec{Kind: api.JobKind_INTERACTIVE, Queueing: spec.Queueing}); err != nil {
			return nil, err
		}
	}
	ctx, end := l.Bound(ctx)
	defer end(nil)
	shopper := sched.Shopper{Owner: by.Owner, Conditions: spec, Complete: complete}
	if caller.Vetted {
		return l.vettedOffers(ctx, by, shopper)
	}
	return l.planner.Offers(ctx, shopper)
}

// Diagnose adds the scheduler's figures to d.
func (l *Leader) Diagnose(d *api.Diagnostics) { l.planner.Diagnose(d) }

// LicensesUsed returns how many of each licence jobs hold.
func (l *Leader) LicensesUsed() (used []*api.Count) {
	l.replica.Read(func(s *state.State) { used = s.Ledger().LicensesUsed(s.Config().Licenses) })
	return used
}

// trial forecasts the jobs of a submission that is not to be committed.
func (l *Leader) trial(
	ctx context.Context, by admit.Actor, req *api.SubmitRequest, outcomes admit.Outcomes,
) (jobs []*api.Job, notes []string, err error) {
	var tried []*api.Job
	result, err := l.ask(admit.Try(by, req, outcomes, &tried))
	if err != nil {
		return nil, nil, err
	}
	ctx, end := l.Bound(ctx)
	defer end(nil)
	if err := l.planner.Forecast(ctx, by.Owner.GetUid(), tried); err != nil {
		return nil, nil, err
	}
	return tried, result.Notes, nil
}

// pickAfter chooses what a reservation holds, as if some changes had been made to the others.
func (l *Leader) pickAfter(changes []admit.ReservationChange) resedit.Pick {
	return func(r *api.Reservation, wanted reservation.Wanted) (string, []*api.Share, error) {
		var cfg *api.Config
		var nodes []*api.Node
		var reservations []*api.Reservation
		var running []*api.Job
		l.replica.Read(func(s *state.State) {
			cfg, nodes, reservations, running = s.ConfigWithDynamicNodes(), s.NodeRecords(), s.Reservations(), s.Allocated()
		})
		return sched.NewPicker(cfg, nodes, admit.ReservationsAfter(reservations, changes), running).Pick(r, wanted)
	}
}
