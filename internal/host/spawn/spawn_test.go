package spawn

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/cgroup"
)

const testPath = "PATH=/usr/bin:/bin"

var nobody = &User{UID: 65534, GID: 65534, Groups: []uint32{65534, 4242}}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needRoot(t testing.TB) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
}

// host is what a keeper has to run tasks with.
type host struct {
	cgroups *cgroup.Manager
}

func openHost(t testing.TB, opts cgroup.Options) *host {
	if opts.Cluster == "" {
		opts.Cluster = "test" + rand.Text()
	}
	cgroups, err := cgroup.Open(opts)
	check(t, err)
	t.Cleanup(cgroups.Close)
	if strings.HasPrefix(cgroups.Method(), "no cgroups") && !opts.NoCgroups {
		t.Skip("needs access to cgroups")
	}
	return &host{cgroups}
}

var noCgroups = cgroup.Options{NoCgroups: true}

// eachMethod runs a test with cgroups and without.
func eachMethod(t *testing.T, test func(*testing.T, *host)) {
	t.Run("cgroups", func(t *testing.T) { test(t, openHost(t, cgroup.Options{})) })
	t.Run("subreaper", func(t *testing.T) { test(t, openHost(t, noCgroups)) })
}

// testStep is the one step of a job.
type testStep struct {
	*cgroup.Group
	job  *cgroup.Group
	host *host
}

func (s *testStep) Start(task Task) (*Process, error) { return Start(s.Group, task) }

var unlimited cgroup.Limits

func newStep(t testing.TB, h *host, jobLimits, stepLimits cgroup.Limits) *testStep {
	job, err := h.cgroups.NewJob("job", jobLimits)
	check(t, err)
	step, err := job.NewStep("step", stepLimits)
	check(t, err)
	return &testStep{step, job, h}
}

// shell waits for the end of its input first, as a helper does for its order: only then is it marked as the step's.
func shell(script string) Task {
	return Task{Path: "/bin/sh", Argv: []string{"sh", "-c", "read _; " + script}, Env: []string{testPath}}
}

// start returns a task's process and its output.
func start(t testing.TB, step *testStep, task Task) (*Process, *bufio.Reader) {
	t.Helper()
	r, w, err := os.Pipe()
	check(t, err)
	defer w.Close()
	t.Cleanup(func() { r.Close() })
	in, gate, err := os.Pipe()
	check(t, err)
	defer in.Close()
	defer gate.Close()
	task.Files = append([]*os.File{in, w, w}, task.Files...)
	p, err := step.Start(task)
	check(t, err)
	return p, bufio.NewReader(r)
}

func output(t testing.TB, step *testStep, task Task) (string, *Process) {
	t.Helper()
	p, r := start(t, step, task)
	text, err := io.ReadAll(r)
	check(t, err)
	p.Wait()
	return strings.TrimSpace(string(text)), p
}

func readPid(t *testing.T, r *bufio.Reader) int {
	t.Helper()
	line, err := r.ReadString('\n')
	check(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	check(t, err)
	return pid
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func firstCPU(t *testing.T) int {
	var set unix.CPUSet
	check(t, unix.SchedGetaffinity(0, &set))
	cpu := 0
	for !set.IsSet(cpu) {
		cpu++
	}
	return cpu
}

func TestProcessRunsOnItsStepsCPUs(t *testing.T) {
	eachMethod(t, func(t *testing.T, h *host) {
		task := shell(`echo $$ $(grep Cpus_allowed_list /proc/self/status); exit 3`)
		got, p := output(t, newStep(t, h, cgroup.Limits{CPUs: []int{firstCPU(t)}}, unlimited), task)
		if want := fmt.Sprintf("%d Cpus_allowed_list: %d", p.Pid, firstCPU(t)); got != want || p.Wait().Status.ExitStatus() != 3 {
			t.Errorf("got %q and %v, want %q and exit 3", got, p.Wait(), want)
		}
	})
}

func TestAnotherUsersRightsOverFiles(t *testing.T) {
	needRoot(t)
	private := t.TempDir()
	check(t, os.Chmod(private, 0o700))
	check(t, os.WriteFile(private+"/id", nil, 0o644))
	if err := AsUser(nobody, func() error { return os.Remove(private + "/id") }); !errors.Is(err, syscall.EACCES) {
		t.Errorf("deleting root's file: %v", err)
	}
	check(t, os.Remove(filepath.Join(private, "id")))
}

func TestIsolatedProcessHasNamespacesOfItsOwn(t *testing.T) {
	task := shell("readlink /proc/self/ns/uts /proc/self/ns/mnt; id -u")
	step := newStep(t, openHost(t, noCgroups), unlimited, unlimited)
	shared, _ := output(t, step, task)
	task.Isolated = true
	own, p := output(t, step, task)
	if !p.Isolated {
		t.Skip("needs namespaces")
	}
	if a, b := strings.Fields(shared), strings.Fields(own); a[0] == b[0] || a[1] == b[1] || a[2] != b[2] {
		t.Errorf("without isolation %q, and with it %q", shared, own)
	}
}
