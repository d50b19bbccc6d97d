package leader

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/hooks"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func (l *Leader) newHooks(options Options) *hooks.Runner {
	commit := func(done *storepb.HooksDone) error {
		_, err := l.ask(admit.Log(&storepb.Action{Kind: &storepb.Action_HooksDone{HooksDone: done}}))
		return err
	}
	return hooks.New(hooks.Options{Replica: l.replica, Commands: options.Commands, Commit: commit, Log: l.log})
}

// prolog is the PrologSlurmctld of a run, which holds back the orders to its hosts. The parts of a heterogeneous job share one.
//
// The log says nothing of it. A host that has the run is proof that the prolog has passed, so a new leader runs it again for
// just those runs that a host's hello lacks.
type prolog struct {
	passed bool
	stop   context.CancelFunc
}

func prologKey(j *api.Job) runID { return runID{cmp.Or(j.Component.GetLeaderId(), j.Id), j.Run} }

// inProlog reports whether a run's hosts are not to hear of it yet. The leader's lock is held.
func (l *Leader) inProlog(j *api.Job) bool {
	p := l.prologs[prologKey(j)]
	return p != nil && !p.passed && job.Active(j)
}

// HeldBack reports whether a job that has started still waits for its nodes to power up, or for PrologSlurmctld.
// Those who Follow it are told when that ends.
func (l *Leader) HeldBack(j *api.Job) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return j.Configuring || l.inProlog(j)
}

// needsProlog reports whether the cluster has a prolog, and this leader knows nothing of the run's.
func (l *Leader) needsProlog(st *state.State, j *api.Job) bool {
	return len(st.Config().Hooks.GetPrologs()) > 0 && job.Active(j) && l.prologs[prologKey(j)] == nil
}

// notePrologPassed is for a run that some host has.
func (l *Leader) notePrologPassed(st *state.State, j *api.Job) {
	if l.needsProlog(st, j) {
		l.prologs[prologKey(j)] = &prolog{passed: true, stop: func() {}}
	}
}

// beginProlog is for a run that is about to be launched.
func (l *Leader) beginProlog(st *state.State, j *api.Job) {
	if !l.needsProlog(st, j) {
		return
	}
	ctx, stop := context.WithCancel(l.ctx)
	p, key, cfg, index := &prolog{stop: stop}, prologKey(j), st.Config(), st.Index()
	parts := st.Components(j)
	l.prologs[key] = p
	go func() {
		for _, part := range parts {
			if err := l.hooks.Prolog(ctx, cfg, part, index); ctx.Err() != nil {
				return
			} else if err != nil {
				l.log.Warn("PrologSlurmctld failed", "job", part.Id, "error", err)
				l.failProlog(ctx, key, "PrologSlurmctld failed: "+err.Error())
				return
			}
		}
		l.replica.Read(func(st *state.State) { l.passProlog(st, p, parts) })
	}()
}

func (l *Leader) failProlog(ctx context.Context, key runID, cause string) {
	for ctx.Err() == nil {
		if _, err := l.ask(admit.PrologFailed(key.job, key.run, cause)); err == nil {
			return
		}
		time.Sleep(failurePause)
	}
}

func (l *Leader) passProlog(st *state.State, p *prolog, parts []*api.Job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p.passed = true
	for _, part := range parts {
		if j := st.Job(part.Id); l.ctx.Err() == nil && j != nil && j.Run == part.Run && job.Active(j) {
			l.orderHosts(st, j, true)
		}
		for _, changed := range l.waiters[part.Id] {
			nudge(changed)
		}
	}
}

// endProlog forgets the prolog of a run that a change has ended, and kills it if it is still going.
func (l *Leader) endProlog(change state.Change) {
	if old := change.Old; len(l.prologs) > 0 && old != nil && job.Active(old) && !job.Active(change.New) {
		if key := (runID{old.Id, old.Run}); l.prologs[key] != nil {
			l.prologs[key].stop()
			delete(l.prologs, key)
		}
	}
}
