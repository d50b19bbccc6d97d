package launch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/pmi"
	"github.com/sluice-hpc/sluice/internal/host/tmpdir"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

const (
	// loginTimeout is how long a user's profile may take.
	loginTimeout = 2 * time.Minute
	// loginMark comes before the variables, in what a login shell prints.
	loginMark = "\x00sluice-environment\x00"
)

// sharedEnvironment is the environment that all the node's tasks have in common.
func (s *nodeStep) sharedEnvironment() jobenv.Env {
	order, env := s.order, jobenv.Env(s.spec.Environment)
	if order.Login != nil {
		env = s.loginEnvironment().With(env)
	}
	vars := jobenv.Node{
		Cluster: jobenv.Cluster{Name: order.ClusterName, Home: order.Home, Bin: order.Bin},
		Job:     order.Job, Components: order.Components, Launch: s.launch,
	}
	for _, gpu := range order.JobGpus {
		vars.JobGPUs = append(vars.JobGPUs, int(gpu))
	}
	env = vars.Shared(env.With(s.folderVariables(env))).With(order.Binding)
	if s.mpi == nil {
		env = pmi.Environ(env, order.Emulated, order.Oversubscribed)
	}
	return env
}

// folderVariables points the variables that name a folder for temporary files at the job's own.
func (s *nodeStep) folderVariables(env jobenv.Env) (changes jobenv.Env) {
	shared := cmp.Or(s.order.Policy.GetTmpDir(), "/tmp")
	own := cmp.Or(s.order.TmpDir, shared)
	chosen, _ := env.Get("TMPDIR")
	chosen = filepath.Clean(chosen)
	keep := false
	// A job that is submitted from another inherits that one's folder, which goes when that one ends.
	anothers := tmpdir.OfAJob(chosen) && !strings.HasPrefix(chosen, own+"/")
	if chosen != "." && chosen != "/tmp" && chosen != shared && !anothers {
		err := s.makeUsable(chosen)
		if keep = err == nil; !keep {
			s.tasks[0].notify(fmt.Sprintf("Unable to use TMPDIR [%s]: %v: setting TMPDIR to %s", chosen, cause(err), own), "")
		}
	}
	if !keep {
		changes = append(changes, "TMPDIR="+own)
		if s.order.TmpProblem != "" {
			s.tasks[0].notify(fmt.Sprintf("Unable to create TMPDIR: %s: setting TMPDIR to %s", s.order.TmpProblem, own), "")
		}
	}
	// This folder belongs to a login. It is missing on a node, or goes at logout.
	const runtimeDir = "XDG_RUNTIME_DIR"
	if dir, _ := env.Get(runtimeDir); strings.HasPrefix(dir, "/run/user/") || tmpdir.OfAJob(dir) {
		changes = append(changes, runtimeDir+"="+own)
	}
	return changes
}

// makeUsable makes the folder that the user chose, as Slurm does, and checks that the tasks can write there.
func (s *nodeStep) makeUsable(dir string) error {
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(s.spec.Program.GetWorkDir(), dir)
	}
	if err := os.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return unix.Access(dir+"/.", unix.W_OK)
}

// loginEnvironment is what the user's login shell sets up, or the bare minimum if that fails.
func (s *nodeStep) loginEnvironment() jobenv.Env {
	user := s.order.Login
	shell := cmp.Or(user.Shell, "/bin/sh")
	env := jobenv.Env{
		"HOME=" + user.Home, "USER=" + user.Name, "LOGNAME=" + user.Name, "SHELL=" + shell, "PATH=" + jobenv.DefaultPath,
	}
	probe := `printf '\0sluice-environment\0'; /usr/bin/env -0`
	out, _ := s.capture(command{argv: []string{shell, "-l", "-c", probe}, env: env}, loginTimeout)
	_, printed, ok := bytes.Cut(out, []byte(loginMark))
	if !ok {
		return env
	}
	return env.With(strings.Split(strings.TrimSuffix(string(printed), "\x00"), "\x00")).Without(func(name string) bool {
		return name == "" || name == "_" || name == "PWD" || name == "OLDPWD" || name == "SHLVL"
	})
}
