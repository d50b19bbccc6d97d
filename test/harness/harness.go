// Package harness runs tests against the real binary, each on a cluster of its own.
//
// A test package calls Main from TestMain. Script runs a folder of script tests;
// New serves tests written in Go.
package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience is how long a test waits for a command or a condition before it fails.
const Patience = 2 * time.Minute

// binDir holds the binary and its links, where any user can run them.
var binDir string

// Main runs a package's tests.
func Main(m *testing.M) {
	dir, err := publicDir()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	binDir = dir
	// Under nohup, or in a shell's background, commands would inherit these as ignored, and tests send them.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	status := m.Run()
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

func publicDir() (string, error) {
	dir, err := os.MkdirTemp("", "sluice-test-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// Root is the top folder of the repository.
var Root = sync.OnceValue(func() string {
	out, _ := exec.Command("go", "env", "GOMOD").Output() // if this fails, so does the build
	return filepath.Dir(strings.TrimSpace(string(out)))
})

var build = sync.OnceValue(func() error {
	// Looking at the sources tells go test's cache that the result depends on them.
	for _, dir := range []string{"api", "cmd", "internal"} {
		_ = filepath.WalkDir(filepath.Join(Root(), dir), func(path string, _ fs.DirEntry, _ error) error {
			_, err := os.Stat(path)
			return err
		})
	}
	binary := filepath.Join(binDir, "sluice")
	compile := exec.Command("go", "build", "-ldflags=-s", "-o", binary, "./cmd/sluice")
	compile.Dir = Root()
	if out, err := compile.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	if out, err := exec.Command(binary, "link", binDir).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
})

// Bin returns the folder that holds `sluice` and Slurm's commands, built from this tree.
func Bin(t testing.TB) string {
	t.Helper()
	if err := build(); err != nil {
		t.Fatalf("building sluice: %v", err)
	}
	return binDir
}

// NeedRoot skips a test that only root can run.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
}

// NeedPrograms skips a test unless all the programs are installed.
func NeedPrograms(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("needs %s", program)
		}
	}
}

// Cluster is a state folder, and a shell's surroundings for using it.
type Cluster struct {
	t testing.TB
	// Dir is the working directory, which any user may write to.
	Dir string
	// Home is SLUICE_HOME.
	Home string
	Env  []string
	user *syscall.Credential
}

// New returns a personal cluster, which its first command starts. It is stopped when the test ends.
func New(t testing.TB) *Cluster {
	t.Helper()
	bin := Bin(t)
	top, err := publicDir()
	if err != nil {
		t.Fatal(err)
	}
	c := &Cluster{t: t, Dir: filepath.Join(top, "work"), Home: filepath.Join(top, "home")}
	if err := errors.Join(os.Mkdir(c.Dir, 0o777), os.Chmod(c.Dir, 0o777)); err != nil {
		t.Fatal(err)
	}
	c.Env = append(slices.DeleteFunc(os.Environ(), steersCommands),
		"SLUICE_HOME="+c.Home, "PATH="+bin+":"+os.Getenv("PATH"), "LC_ALL=C", "SHELL=/bin/bash")
	t.Cleanup(func() {
		if out, err := c.Try("sluice down --cancel"); err != nil {
			t.Errorf("sluice down: %v\n%s", err, out)
		}
		checkLogs(t, top)
		if t.Failed() {
			out, _ := c.Try(`find "$SLUICE_HOME" -name '*.log' -exec tail -n 40 {} +`)
			t.Log(out)
		}
		_ = os.RemoveAll(top)
	})
	return c
}

// checkLogs fails a test if a daemon's log under dir shows a crash or a data race, which a restart would otherwise hide.
func checkLogs(t testing.TB, dir string) {
	t.Helper()
	out, _ := exec.Command("grep", "-rsE", "-A60", "-m1", "--include=*.log",
		"^(panic: |fatal error: |WARNING: DATA RACE)", dir).Output()
	if len(out) > 0 {
		t.Errorf("%s", out)
	}
}

// Emulated returns a running cluster made from a slurm.conf, whose path is relative to Root.
func Emulated(t testing.TB, config string, flags ...string) *Cluster {
	t.Helper()
	c := New(t)
	c.Run(`sluice up --emulate --config "$@"`, append([]string{filepath.Join(Root(), config)}, flags...)...)
	return c
}

// steersCommands reports whether a variable, such as an enclosing job's, would change what the commands do.
func steersCommands(variable string) bool {
	prefix, _, _ := strings.Cut(variable, "_")
	steering := []string{"SLURM", "SLURMD", "SBATCH", "SRUN", "SALLOC", "SQUEUE", "SINFO", "SACCT", "SCANCEL", "CUDA"}
	return slices.Contains(steering, prefix)
}

// Command prepares a bash script that stops at its first failure.
func (c *Cluster) Command(ctx context.Context, script string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", append([]string{"-eo", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = c.Dir, c.Env, 10*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: c.user}
	return cmd
}

// Try runs a script and returns its output, trimmed. The error holds its standard error.
func (c *Cluster) Try(script string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := c.Command(ctx, script, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// Run is Try for a script that must succeed.
func (c *Cluster) Run(script string, args ...string) string {
	c.t.Helper()
	out, err := c.Try(script, args...)
	if err != nil {
		c.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

// Await runs a script until it prints want.
func (c *Cluster) Await(want, script string, args ...string) {
	c.t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(20 * time.Millisecond) {
		got, err := c.Try(script, args...)
		if err == nil && got == want {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("%s: gave up waiting for %q; last got %q, %v", script, want, got, err)
		}
	}
}

// Pid returns the process that has a role, or 0 if none runs.
func (c *Cluster) Pid(role string) int {
	out, _ := c.Try("sluice status --json") // its exit status reports a cluster that is down
	var status struct {
		Processes []struct {
			Role string
			Pid  int
		}
	}
	_ = json.Unmarshal([]byte(out), &status)
	for _, process := range status.Processes {
		if process.Role == role {
			return process.Pid
		}
	}
	return 0
}
