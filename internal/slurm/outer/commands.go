package outer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

// commandPatience is how long one of Slurm's commands may take. Its controller may be down.
const commandPatience = time.Minute

// File is where `sluice up` leaves a Slurm for the queue, beside the pilots' output.
const File = "outer.json"

// Joined is in that output once a node of the pilot is in the queue's cluster.
const Joined = "has joined the queue"

// Slurm is the environment in which the outer Slurm's commands are found and run.
type Slurm []string

// Here is Slurm as this process would call it, with only what its commands need, so that no secret is stored or passed on.
func Here() Slurm {
	needed := []string{"PATH=", "LD_LIBRARY_PATH=", "HOME=", "USER=", "LOGNAME=", "SLURM_CONF", "SBATCH_", "KRB5CCNAME="}
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return !slices.ContainsFunc(needed, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
}

// Find returns the first program of that name on the PATH that is not Sluice.
func (s Slurm) Find(name string) (string, error) {
	path, _ := jobenv.Env(s).Get("PATH")
	self, _ := os.Stat("/proc/self/exe")
	for _, dir := range filepath.SplitList(path) {
		program, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil || !filepath.IsAbs(program) {
			continue
		}
		target, _ := filepath.EvalSymlinks(program)
		if info, err := os.Stat(program); err == nil && !os.SameFile(info, self) && filepath.Base(target) != "sluice" {
			return program, nil
		}
	}
	return "", fmt.Errorf("the PATH has no %s other than Sluice's own", name)
}

// run returns what a command prints. Its error is what it says on failing.
func (s Slurm) run(ctx context.Context, input, name string, args ...string) (string, error) {
	program, err := s.Find(name)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	var said bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdin, cmd.Stderr, cmd.WaitDelay = s, strings.NewReader(input), &said, time.Second
	out, err := cmd.Output()
	if err != nil {
		lines := strings.FieldsFunc(said.String(), func(r rune) bool { return r == '\n' })
		return "", fmt.Errorf("%.500s", cmp.Or(strings.Join(lines, "; "), name+": "+err.Error()))
	}
	return string(out), nil
}

// Submit queues a script, and returns its job's id.
func (s Slurm) Submit(ctx context.Context, script string, options ...string) (string, error) {
	out, err := s.run(ctx, script, "sbatch", append([]string{"--parsable"}, options...)...)
	if err != nil {
		return "", err
	}
	// A site's wrapper may print more before it.
	words := strings.Fields(out)
	if len(words) > 0 {
		id, _, _ := strings.Cut(words[len(words)-1], ";")
		if _, err := strconv.ParseUint(id, 10, 32); err == nil {
			return id, nil
		}
	}
	return "", fmt.Errorf("sbatch printed %.100q, and no job's id", out)
}

// A Job is one of this user's that has not ended.
type Job struct {
	Name    string
	Waiting bool
	// Reason is why it waits.
	Reason string
}

// Jobs returns this user's by id.
func (s Slurm) Jobs(ctx context.Context) (map[string]Job, error) {
	out, err := s.run(ctx, "", "squeue", "--noheader", "--all", "--array", "--user", strconv.Itoa(os.Geteuid()),
		"--format", "%A|%t|%r|%j")
	jobs := map[string]Job{}
	for line := range strings.Lines(out) {
		fields := strings.SplitN(strings.TrimSpace(line), "|", 4)
		if len(fields) == 4 {
			jobs[fields[0]] = Job{Waiting: fields[1] == "PD", Reason: fields[2], Name: fields[3]}
		}
	}
	return jobs, err
}

// Cancel cancels jobs, or with onlyWaiting those of them that have not begun by now.
func (s Slurm) Cancel(ctx context.Context, onlyWaiting bool, ids ...string) error {
	if len(ids) == 0 {
		return nil
	}
	args := []string{"--quiet"}
	if onlyWaiting {
		args = append(args, "--state=PENDING")
	}
	_, err := s.run(ctx, "", "scancel", append(args, ids...)...)
	return err
}

// End is when this process's job reaches its time limit, or the zero time if it has none.
func (s Slurm) End(ctx context.Context) (time.Time, error) {
	if seconds, err := strconv.ParseInt(os.Getenv("SLURM_JOB_END_TIME"), 10, 64); err == nil {
		// Slurm gives a job with no limit a year.
		if end := time.Unix(seconds, 0); time.Until(end) < 364*24*time.Hour {
			return end, nil
		}
		return time.Time{}, nil
	}
	// Releases before 23.02 do not have that variable.
	out, err := s.run(ctx, "", "squeue", "--noheader", "--jobs", os.Getenv("SLURM_JOB_ID"), "--format", "%L")
	if err != nil || units.IsUnlimited(strings.TrimSpace(out)) {
		return time.Time{}, err
	}
	left, err := units.ParseSeconds(strings.TrimSpace(out))
	if err != nil {
		return time.Time{}, errors.New("squeue does not say when the job ends; give --time")
	}
	return time.Now().Add(time.Duration(left) * time.Second), nil
}
