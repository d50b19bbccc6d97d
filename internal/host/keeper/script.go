package keeper

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// spool holds the scripts of running jobs, each readable by its owner alone. The tasks of an array share one file.
type spool struct {
	dir string
	mu  sync.Mutex
	// users counts the runs that use each file.
	users map[string]int
}

// newSpool makes this keeper's folder under top. With no predecessor, any other folder there is a dead keeper's, and is
// removed.
func newSpool(top string, alone bool) (*spool, error) {
	if alone {
		left, _ := os.ReadDir(top) // it may not exist; and it stays, as it may be a mount point
		for _, entry := range left {
			if err := os.RemoveAll(filepath.Join(top, entry.Name())); err != nil {
				return nil, err
			}
		}
	}
	dir := filepath.Join(top, strconv.Itoa(os.Getpid()))
	return &spool{dir: dir, users: map[string]int{}}, os.MkdirAll(dir, 0o711)
}

func (s *spool) add(j *api.Job, script []byte) (path string, err error) {
	path = filepath.Join(s.dir, fmt.Sprintf("job%d-slurm_script", job.Family(j)))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users[path] == 0 {
		err = s.write(path, script)
		if uid := int(j.Owner.GetUid()); err == nil && uid != os.Geteuid() {
			err = os.Chown(path, uid, -1)
		}
		if err != nil {
			_ = os.Remove(path) // it may not exist
			return "", err
		}
	}
	s.users[path]++
	return path, nil
}

// write makes the folder again if it has gone, as when old files in /tmp are cleared away.
func (s *spool) write(path string, script []byte) error {
	err := os.WriteFile(path, script, 0o500)
	if errors.Is(err, os.ErrNotExist) && os.MkdirAll(s.dir, 0o711) == nil {
		err = os.WriteFile(path, script, 0o500)
	}
	return err
}

// probe finds out whether a script of some size could be stored.
func (s *spool) probe(size int) error {
	path := filepath.Join(s.dir, "check")
	s.mu.Lock()
	defer s.mu.Unlock()
	defer os.Remove(path)
	if err := s.write(path, make([]byte, size)); err != nil {
		return fmt.Errorf("cannot store a script in %s: %w", filepath.Dir(s.dir), innermost(err))
	}
	return nil
}

func (s *spool) remove(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users[path]--
	if s.users[path] == 0 {
		delete(s.users, path)
		_ = os.Remove(path) // the next keeper clears what is left
	}
}

// interpreter reads a script's #! line as the kernel would. We do not leave that to the kernel, as the spool is under /run,
// which is often mounted noexec.
func interpreter(script []byte) []string {
	first, _, _ := bytes.Cut(script, []byte("\n"))
	line, ok := strings.CutPrefix(string(first), "#!")
	if line = strings.TrimSpace(line); !ok || line == "" {
		return []string{"/bin/sh"}
	}
	if i := strings.IndexAny(line, " \t"); i >= 0 {
		return []string{line[:i], strings.TrimSpace(line[i:])}
	}
	return []string{line}
}

func launchFailure(cause string) *hostpb.RunEnd {
	return &hostpb.RunEnd{State: api.JobState_FAILED, Exit: &api.Exit{Code: 1}, Reason: job.ReasonLaunchFailure, Cause: cause}
}

// startScript starts the batch step, and returns what gives up the script's file.
func (r *run) startScript(ordered *hostpb.Run) (release func()) {
	j := ordered.Job
	if len(ordered.Script) == 0 {
		cause := r.k.Host + " was ordered to run the job without its script"
		r.halt(&hostpb.StepStop{}, &hostpb.RunEnd{State: api.JobState_NODE_FAIL, Cause: cause})
		return func() {}
	}
	path, err := r.k.spool.add(j, ordered.Script)
	if err != nil {
		spool, size := r.k.spool, max(probeBytes, len(ordered.Script))
		err = fmt.Errorf("cannot store its script: %w", err)
		r.hostFailed(job.BatchShare(j).Node, err, func() error { return spool.probe(size) })
		return func() {}
	}
	m := &managedStep{r: r, spec: &hostpb.StepSpec{
		JobId: j.Id, Name: "batch", Kind: hostpb.StepKind_STEP_BATCH, Environment: scriptEnvironment(ordered), NoMpi: true,
		Argv:    slices.Concat(interpreter(ordered.Script), []string{path}, j.Program.GetArguments()),
		Program: batchProgram(j, ordered.Limits),
	}}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end == nil {
		if err := m.admit(); err != nil {
			r.haltLocked(&hostpb.StepStop{}, launchFailure(err.Error()))
		} else {
			m.start(step.World([]*hostpb.StepAllocation{m.allocation()})[0])
		}
	}
	return func() { r.k.spool.remove(path) }
}

// batchProgram is the job's Program as its batch step has it. That step was not submitted by a command of its own.
func batchProgram(j *api.Job, limits []*api.ResourceLimit) *api.Program {
	p := proto.CloneOf(cmp.Or(j.Program, &api.Program{}))
	p.Stdout, p.Limits = job.ScriptOutput(j), limits
	if keepsLogs(j) {
		p.Append = api.Choice_YES
	}
	p.Command, p.Arguments, p.SubmitLine, p.Notify = "", nil, "", ""
	p.SubmitHost, p.SubmitDir, p.SessionId = "", "", 0
	return p
}

// keepsLogs reports whether a run appends to its files though the job did not ask. What an earlier run wrote says why it ended.
func keepsLogs(j *api.Job) bool { return j.Run > 0 && j.Program.GetAppend() == api.Choice_UNSTATED }

// scriptEnvironment has the script's sruns keep their logs whenever the script does.
func scriptEnvironment(ordered *hostpb.Run) []string {
	const variable = "SLURM_OPEN_MODE="
	isMode := func(entry string) bool { return strings.HasPrefix(entry, variable) }
	if !keepsLogs(ordered.Job) || slices.ContainsFunc(ordered.Environment, isMode) {
		return ordered.Environment
	}
	return append(slices.Clip(ordered.Environment), variable+"a")
}
