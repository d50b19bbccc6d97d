package keeper

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// defaultHookTimeout applies where the configuration sets no limit, in seconds.
const defaultHookTimeout = 600

func (cfg *hostConfig) hookTimeout() time.Duration {
	return seconds(cmp.Or(max(0, cfg.policy.HookTimeout), defaultHookTimeout))
}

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
		if err := cmd.Run(); ctx.Err() != nil {
			return fmt.Errorf("%s ran for more than %v", program, limit)
		} else if err != nil {
			return fmt.Errorf("%s: %w", program, err)
		}
	}
	return nil
}

// jobHook runs a Prolog or an Epilog for each of the job's nodes here. A node where it fails is drained.
func (r *run) jobHook(cfg *hostConfig, j *api.Job, pattern, name, when string) (failure string) {
	if pattern == "" {
		return ""
	}
	for _, share := range j.Allocation.GetShares() {
		if share.Host != r.k.Host {
			continue
		}
		env := jobenv.ForHook(cfg.cluster, j, share.Node, step.GPUs(share.Gres), when)
		if err := cfg.runHook(context.Background(), pattern, env); err != nil {
			failure = fmt.Sprintf("%s error on %s, for job %d: %v", name, share.Node, j.Id, err)
			slog.Warn(failure)
			r.k.reports.trouble(share.Node, fmt.Sprintf("%s error: job %d: %v", name, j.Id, err), false)
		}
	}
	return failure
}

// prolog reports whether the run may go on.
func (r *run) prolog(j *api.Job) bool {
	cfg := r.k.config.Load()
	failure := r.jobHook(cfg, j, cfg.policy.Prolog, "Prolog", "prolog_slurmd")
	if failure != "" {
		stop := &hostpb.StepStop{State: api.JobState_CANCELLED, Cause: failure}
		r.halt(stop, &hostpb.RunEnd{State: api.JobState_NODE_FAIL, Cause: failure})
	}
	return failure == ""
}

func (r *run) epilog(j *api.Job) {
	cfg := r.k.config.Load()
	r.jobHook(cfg, j, cfg.policy.Epilog, "Epilog", "epilog_slurmd")
}

// checkHealth runs HealthCheckProgram. As in Slurm, it is for the program to drain a node; a failure is only logged.
func (k *Keeper) checkHealth(ctx context.Context) {
	cfg := k.config.Load()
	if cfg.policy.HealthCheck == "" {
		return
	}
	for _, spec := range cfg.Nodes {
		env := jobenv.ForHook(cfg.cluster, nil, spec.Name, nil, "health_check")
		if err := cfg.runHook(ctx, cfg.policy.HealthCheck, env); err != nil && ctx.Err() == nil {
			slog.Warn("the health check failed", "node", spec.Name, "error", err)
		}
	}
}

// hook describes a task prolog or epilog, or returns false if there is none to run.
func (t *task) hook(spec spawn.Task, program, when string) (spawn.Task, bool) {
	if program == "" || strings.EqualFold(program, "none") || t.local.kind() == hostpb.StepKind_STEP_HELPER {
		return spec, false
	}
	spec.Argv, spec.Files, spec.Terminal = []string{program}, nil, false
	spec.Env = jobenv.Env(spec.Env).With(jobenv.Env{"SLURM_SCRIPT_CONTEXT=" + when})
	return spec, true
}

// prologs runs the cluster's task prolog and then the user's, and returns the environment as they leave it.
func (t *task) prologs(spec spawn.Task) (jobenv.Env, error) {
	for _, program := range [...]string{t.local.config.policy.TaskProlog, t.local.launch.Spec.TaskProlog} {
		hook, ok := t.hook(spec, program, "prolog_task")
		if !ok {
			continue
		}
		out, err := t.local.capture(hook, t.local.config.hookTimeout())
		if errors.Is(err, os.ErrProcessDone) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("the task prolog %s failed: %s", program, err.Error())
		}
		for line := range strings.Lines(string(out)) {
			verb, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
			switch name, value, assigns := strings.Cut(strings.TrimSpace(rest), "="); {
			case verb == "export" && assigns:
				spec.Env = jobenv.Env(spec.Env).With(jobenv.Env{strings.TrimSpace(name) + "=" + value})
			case verb == "unset":
				spec.Env = jobenv.Env(spec.Env).Without(func(other string) bool { return other == name })
			case verb == "print":
				t.out[0].write([]byte(rest + "\n"))
			}
		}
	}
	return spec.Env, nil
}

func (t *task) epilogs(spec spawn.Task) {
	for _, program := range [...]string{t.local.launch.Spec.TaskEpilog, t.local.config.policy.TaskEpilog} {
		if hook, ok := t.hook(spec, program, "epilog_task"); ok {
			if _, err := t.local.capture(hook, t.local.config.hookTimeout()); err != nil && !errors.Is(err, os.ErrProcessDone) {
				t.notify(fmt.Sprintf("the task epilog %s failed: %v", program, err), "")
			}
		}
	}
}

// capture runs a program in the step's cgroup, and returns what it printed.
func (ls *localStep) capture(spec spawn.Task, limit time.Duration) ([]byte, error) {
	from, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer from.Close()
	spec.Files = []*os.File{nil, to}
	process, err := ls.tasks[0].spawn(spec)
	to.Close()
	if err != nil {
		return nil, err
	}
	timer := time.AfterFunc(limit, func() { process.Signal(syscall.SIGKILL) })
	go func() {
		<-process.Done()
		stopWaiting(from)
	}()
	var out bytes.Buffer
	readAll(from, false, func(data []byte) {
		if out.Len() < maxCaptured {
			out.Write(data)
		}
	})
	exit := exitOf(process.Wait().Status)
	inTime := timer.Stop()
	switch {
	case !inTime:
		err = fmt.Errorf("it ran for more than %v", limit)
	case ls.stopping():
		err = os.ErrProcessDone
	case job.Status(exit) != 0:
		err = fmt.Errorf("exit status %d", job.Status(exit))
	}
	return out.Bytes(), err
}
