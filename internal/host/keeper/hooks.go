package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// defaultHookTimeout applies where the configuration sets no limit, in seconds.
const defaultHookTimeout = 600

func (cfg *hostConfig) hookTimeout() time.Duration {
	return seconds(cmp.Or(max(0, cfg.policy.HookTimeout), defaultHookTimeout))
}

var errHookHung = errors.New("ran for more than")

// runHook runs the administrator's programs that match a pattern, as the keeper's user, until one fails.
func (cfg *hostConfig) runHook(ctx context.Context, pattern string, env []string) error {
	programs, _ := filepath.Glob(pattern) // a pattern that matches nothing is reported as a missing program
	if len(programs) == 0 {
		programs = []string{pattern}
	}
	limit := cfg.hookTimeout()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, program := range programs {
		// The keeper's own umask is 0, for the files of jobs.
		cmd := exec.CommandContext(ctx, "/bin/sh", "-c", `umask 022; exec "$0"`, program)
		cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = env, "/", os.Stderr, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		// A program that hangs on a file system may outlast SIGKILL, so it is not waited for past the limit.
		ended := make(chan error, 1)
		go func() { ended <- cmd.Run() }()
		var err error
		select {
		case err = <-ended:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%s %w %v", program, errHookHung, limit)
		} else if err != nil {
			return fmt.Errorf("%s: %w", program, err)
		}
	}
	return nil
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
	if errors.Is(err, errHookHung) {
		return fmt.Errorf("the health check %w", err)
	} else if err != nil {
		slog.Warn("the health check failed", "node", node, "error", err)
	}
	return nil
}
