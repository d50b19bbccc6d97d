package keeper

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// defaultHookTimeout applies where the site sets no limit, in seconds.
const defaultHookTimeout = 600

func (s *site) hookTimeout() time.Duration {
	return seconds(cmp.Or(max(0, s.launch.HookTimeout), defaultHookTimeout))
}

// runHook runs the site's programs that match a pattern, as the keeper's user, until one fails.
func (s *site) runHook(ctx context.Context, pattern string, env []string) error {
	programs, _ := filepath.Glob(pattern) // a pattern that matches nothing is reported as a missing program
	if len(programs) == 0 {
		programs = []string{pattern}
	}
	limit := s.hookTimeout()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, program := range programs {
		// The keeper's own umask is 0, for the files of jobs.
		cmd := exec.CommandContext(ctx, "/bin/sh", "-c", `umask 022; exec "$0"`, program)
		cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = env, "/", os.Stderr, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		if err := cmd.Run(); ctx.Err() != nil {
			return fmt.Errorf("%s ran for more than %v", program, limit)
		} else if err != nil {
			return fmt.Errorf("%s: %w", program, err)
		}
	}
	return nil
}

// jobHook runs a Prolog or an Epilog for each of the job's nodes here. A node where it fails is drained.
func (r *run) jobHook(s *site, j *api.Job, pattern, name, when string) (failure string) {
	if pattern == "" {
		return ""
	}
	for _, share := range j.Allocation.GetShares() {
		if share.Host != r.k.Host {
			continue
		}
		if err := s.runHook(context.Background(), pattern, jobenv.ForHook(s.cluster, j, share.Node, step.GPUs(share.Gres), when)); err != nil {
			failure = fmt.Sprintf("%s error on %s, for job %d: %v", name, share.Node, j.Id, err)
			slog.Warn(failure)
			r.k.reports.trouble(&hostpb.Trouble{Node: share.Node, Reason: fmt.Sprintf("%s error: job %d: %v", name, j.Id, err)})
		}
	}
	return failure
}

// prolog reports whether the run may go on.
func (r *run) prolog(j *api.Job) bool {
	s := r.k.site.Load()
	failure := r.jobHook(s, j, s.launch.Prolog, "Prolog", "prolog_slurmd")
	if failure != "" {
		r.halt(&hostpb.StepStop{State: api.JobState_CANCELLED, Cause: failure}, &hostpb.RunEnd{State: api.JobState_NODE_FAIL, Cause: failure})
	}
	return failure == ""
}

func (r *run) epilog(j *api.Job) {
	s := r.k.site.Load()
	r.jobHook(s, j, s.launch.Epilog, "Epilog", "epilog_slurmd")
}

// checkHealth runs HealthCheckProgram. As in Slurm, it is for the program to drain a node; a failure is only logged.
func (k *Keeper) checkHealth(ctx context.Context) {
	s := k.site.Load()
	if s.launch.HealthCheck == "" {
		return
	}
	for _, spec := range s.Nodes {
		if err := s.runHook(ctx, s.launch.HealthCheck, jobenv.ForHook(s.cluster, nil, spec.Name, nil, "health_check")); err != nil && ctx.Err() == nil {
			slog.Warn("the health check failed", "node", spec.Name, "error", err)
		}
	}
}
