package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// maxCaptured bounds what a task prolog or a login shell may print.
const maxCaptured = 4 << 20

var errHung = errors.New("it ran for more than")

// hook describes a task prolog or epilog, or returns false if there is none to run.
func (t *task) hook(cmd command, program, when string) (command, bool) {
	if program == "" || strings.EqualFold(program, "none") || t.step.spec.Kind == hostpb.StepKind_STEP_INTERNAL {
		return cmd, false
	}
	cmd.argv, cmd.files, cmd.terminal = []string{program}, nil, false
	cmd.env = cmd.env.With(jobenv.Env{"SLURM_SCRIPT_CONTEXT=" + when})
	return cmd, true
}

func (s *nodeStep) hookTimeout() time.Duration { return time.Duration(s.order.HookTimeout) }

// prologs runs the cluster's task prolog and then the user's, and returns the environment as they leave it.
func (t *task) prologs(cmd command) (jobenv.Env, error) {
	for i, program := range [...]string{t.step.order.Policy.GetTaskProlog(), t.step.spec.TaskProlog} {
		hook, ok := t.hook(cmd, program, "prolog_task")
		if !ok {
			continue
		}
		out, err := t.step.capture(hook, t.step.hookTimeout())
		if errors.Is(err, os.ErrProcessDone) {
			return nil, err
		} else if err != nil {
			if clusters := i == 0; clusters && errors.Is(err, errHung) {
				t.step.hostAtFault.Store(true)
			}
			return nil, fmt.Errorf("the task prolog %s failed: %s", program, err.Error())
		}
		for line := range strings.Lines(string(out)) {
			verb, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
			switch name, value, assigns := strings.Cut(strings.TrimSpace(rest), "="); {
			case verb == "export" && assigns:
				cmd.env = cmd.env.With(jobenv.Env{strings.TrimSpace(name) + "=" + value})
			case verb == "unset":
				cmd.env = cmd.env.Without(func(other string) bool { return other == name })
			case verb == "print":
				t.out[0].write([]byte(rest + "\n"))
			}
		}
	}
	return cmd.env, nil
}

func (t *task) epilogs(cmd command) {
	for _, program := range [...]string{t.step.spec.TaskEpilog, t.step.order.Policy.GetTaskEpilog()} {
		if hook, ok := t.hook(cmd, program, "epilog_task"); ok {
			if _, err := t.step.capture(hook, t.step.hookTimeout()); err != nil && !errors.Is(err, os.ErrProcessDone) {
				t.notify(fmt.Sprintf("the task epilog %s failed: %v", program, err), "")
			}
		}
	}
}

// capture runs a program, and returns what it printed.
func (s *nodeStep) capture(cmd command, limit time.Duration) ([]byte, error) {
	pipe, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer pipe.Close()
	cmd.files = []*os.File{nil, to}
	process, err := s.start(cmd)
	to.Close()
	if err != nil {
		return nil, err
	}
	timer := time.AfterFunc(limit, func() { process.signal(syscall.SIGKILL) })
	from := &source{file: pipe}
	go func() {
		process.wait()
		from.stopWaiting()
	}()
	var out bytes.Buffer
	from.readAll(false, func(data []byte) {
		if out.Len() < maxCaptured {
			out.Write(data)
		}
	})
	status := job.Status(ExitOf(process.wait().Status))
	inTime := timer.Stop()
	switch {
	case !inTime:
		err = fmt.Errorf("%w %v", errHung, limit)
	case s.stopping.Err() != nil:
		err = os.ErrProcessDone
	case status != 0:
		err = fmt.Errorf("exit status %d", status)
	}
	return out.Bytes(), err
}
