// Package hooks runs the site's programs that the leader calls around each run of a job: PrologSlurmctld before it, and
// EpilogSlurmctld and JobCompType after it. The submit plugins are in package jobsubmit.
package hooks

import (
	"context"
	"log/slog"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/program"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// atOnce is how many prologs run at a time, and how many epilogs.
const atOnce = 128

// Options is what a Runner needs of its leader.
type Options struct {
	Replica *replica.Replica
	// Commands is how a program finds our commands. Its name is filled in.
	Commands jobenv.Cluster
	// Commit puts in the log how far a hook has come.
	Commit func(*storepb.HooksDone) error
	Log    *slog.Logger
}

// Runner runs the hooks for one term of a leader.
type Runner struct {
	Options
	prologs              chan struct{}
	epilogs, completions *follower
	file                 completionFile
}

// New returns a runner, which follows no run's end until Run.
func New(options Options) *Runner {
	r := &Runner{Options: options, prologs: make(chan struct{}, atOnce)}
	r.epilogs = r.newFollower(atOnce, r.epilog,
		func(s *state.State) (uint64, bool) { return s.HooksDone().GetEpilog(), state.HasEpilog(s.Config()) },
		func(index uint64) error { return r.Commit(&storepb.HooksDone{Epilog: index}) })
	r.completions = r.newFollower(1, r.complete,
		func(s *state.State) (uint64, bool) {
			return s.HooksDone().GetCompletion(), state.HasCompletion(s.Config())
		},
		r.commitCompletions)
	return r
}

// Run gives the hooks each run that has ended, under this leader or an earlier one, until ctx ends.
func (r *Runner) Run(ctx context.Context) {
	var followers sync.WaitGroup
	followers.Go(func() { r.epilogs.follow(ctx) })
	followers.Go(func() { r.completions.follow(ctx) })
	followers.Wait()
}

// Applied takes note of an entry of the log.
func (r *Runner) Applied(s *state.State, effects *state.Effects) {
	for _, trigger := range effects.Fired {
		go r.fire(s.Config(), trigger)
	}
	if len(effects.Ended) > 0 && s.Config().Hooks != nil {
		r.epilogs.wake()
		r.completions.wake()
	}
}

func (r *Runner) cluster(cfg *api.Config) jobenv.Cluster {
	c := r.Commands
	c.Name = cfg.ClusterName
	return c
}

func (r *Runner) runAll(ctx context.Context, cfg *api.Config, patterns, env []string) error {
	for _, pattern := range patterns {
		if err := program.Run(ctx, pattern, env, program.Limit(cfg.Launch.GetHookTimeout())); err != nil {
			return err
		}
	}
	return nil
}

// Prolog runs PrologSlurmctld for a run that had started by a log index.
func (r *Runner) Prolog(ctx context.Context, cfg *api.Config, j *api.Job, index uint64) error {
	// The epilog of the run before may undo what this prolog does, and so must come first.
	if j.Run > 0 {
		if err := r.epilogs.await(ctx, index, j.Id); err != nil {
			return err
		}
	}
	select {
	case r.prologs <- struct{}{}:
		defer func() { <-r.prologs }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return r.runAll(ctx, cfg, cfg.Hooks.GetPrologs(), jobenv.ForControllerHook(r.cluster(cfg), j, false))
}

func (r *Runner) epilog(ctx context.Context, j *api.Job, _ bool) {
	if j.Allocation == nil {
		return
	}
	cfg := r.Replica.Config()
	err := r.runAll(ctx, cfg, cfg.Hooks.GetEpilogs(), jobenv.ForControllerHook(r.cluster(cfg), j, true))
	if err != nil && ctx.Err() == nil {
		r.Log.Warn("EpilogSlurmctld failed", "job", j.Id, "error", err)
	}
}
