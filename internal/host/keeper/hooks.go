package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/program"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

func (cfg *hostConfig) hookTimeout() time.Duration { return program.Limit(cfg.policy.HookTimeout) }

func (cfg *hostConfig) runHook(ctx context.Context, pattern string, env []string) error {
	return program.Run(ctx, pattern, env, cfg.hookTimeout())
}

// jobHook runs a Prolog or an Epilog for some of the job's nodes here. A node where it fails is drained.
func (r *run) jobHook(cfg *hostConfig, j *api.Job, shares []*api.Share, pattern, name, when string) (failure string) {
	if pattern == "" {
		return ""
	}
	for _, share := range shares {
		env := jobenv.ForHook(cfg.cluster, j, share.Node, cfg.hookGPUVariables(share), when)
		if err := cfg.runHook(context.Background(), pattern, env); err != nil {
			failure = fmt.Sprintf("%s error on %s, for job %d: %v", name, share.Node, j.Id, err)
			slog.Warn(failure)
			r.k.reports.trouble(share.Node, fmt.Sprintf("%s error: job %d: %v", name, j.Id, err), false)
		}
	}
	return failure
}

// prolog reports whether the run may go on.
func (r *run) prolog(j *api.Job, shares []*api.Share) bool {
	cfg := r.k.config.Load()
	failure := r.jobHook(cfg, j, shares, cfg.policy.Prolog, "Prolog", "prolog_slurmd")
	if failure != "" {
		stop := &hostpb.StepStop{State: api.JobState_CANCELLED, DueTo: dueTo(api.JobState_NODE_FAIL), Cause: failure}
		r.halt(stop, &hostpb.RunEnd{State: api.JobState_NODE_FAIL, Cause: failure, Unstarted: true})
	}
	return failure == ""
}

func (r *run) epilog(j *api.Job, shares []*api.Share) {
	cfg := r.k.config.Load()
	r.jobHook(cfg, j, shares, cfg.policy.Epilog, "Epilog", "epilog_slurmd")
}

// checkHealth runs HealthCheckProgram. As in Slurm, it is for the program to drain a node; a failure is only logged.
// But one that hangs can drain nothing, so we do that for it, until it next ends in time.
func (k *Keeper) checkHealth(ctx context.Context) {
	cfg := k.config.Load()
	if cfg.policy.HealthCheck == "" {
		return
	}
	for _, spec := range cfg.Nodes {
		if err := k.runHealthCheck(ctx, spec.Name); err != nil && ctx.Err() == nil {
			k.nodeFailed(spec.Name, err, func() error { return k.runHealthCheck(context.Background(), spec.Name) })
		}
	}
}

// runHealthCheck returns an error only if the program hangs.
func (k *Keeper) runHealthCheck(ctx context.Context, node string) error {
	cfg := k.config.Load()
	if cfg.policy.HealthCheck == "" {
		return nil
	}
	err := cfg.runHook(ctx, cfg.policy.HealthCheck, jobenv.ForHook(cfg.cluster, nil, node, nil, "health_check"))
	if errors.Is(err, program.ErrHung) {
		return fmt.Errorf("the health check %w", err)
	} else if err != nil {
		slog.Warn("the health check failed", "node", node, "error", err)
	}
	return nil
}
