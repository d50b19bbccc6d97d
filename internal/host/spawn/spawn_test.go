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

	"github.com/creack/pty"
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
	*Spawner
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
	spawner, err := New()
	check(t, err)
	t.Cleanup(spawner.Close)
	return &host{spawner, cgroups}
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

func (s *testStep) Start(task Task) (*Process, error) { return s.host.Start(s.Group, task) }

var unlimited cgroup.Limits

func newStep(t testing.TB, h *host, jobLimits, stepLimits cgroup.Limits) *testStep {
	job, err := h.cgroups.NewJob("job", jobLimits)
	check(t, err)
	step, err := job.NewStep("step", stepLimits)
	check(t, err)
	return &testStep{step, job, h}
}

func shell(script string) Task {
	return Task{Argv: []string{"sh", "-c", script}, Env: []string{testPath}}
}

// start returns a task's process and its output.
func start(t testing.TB, step *testStep, task Task) (*Process, *bufio.Reader) {
	t.Helper()
	r, w, err := os.Pipe()
	check(t, err)
	defer w.Close()
	t.Cleanup(func() { r.Close() })
	task.Files = append([]*os.File{nil, w, w}, task.Files...)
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

func TestTaskGetsItsSettings(t *testing.T) {
	eachMethod(t, func(t *testing.T, h *host) {
		for _, launcher := range []bool{false, true} {
			h.noDirect.Store(launcher)
			extra, err := os.Open("/proc/version")
			check(t, err)
			defer extra.Close()
			task := shell(`echo $$ $ME $(umask) $(pwd) $(ulimit -n) $RAW $(head -c5 <&3) ` +
				`$(grep Cpus_allowed_list /proc/self/status); exit 3`)
			task.Env = append(task.Env, "ME=stale", "RAW=\xff")
			task.PidVariable, task.Umask, task.Dir = "ME", 0o27, "/proc"
			task.Rlimits = []Rlimit{{unix.RLIMIT_NOFILE, 77}}
			task.Files = []*os.File{extra}
			got, p := output(t, newStep(t, h, cgroup.Limits{CPUs: []int{firstCPU(t)}}, unlimited), task)
			want := fmt.Sprintf("%d %d 0027 /proc 77 \xff Linux Cpus_allowed_list: %d", p.Pid, p.Pid, firstCPU(t))
			if got != want || p.Wait().Status.ExitStatus() != 3 {
				t.Errorf("launcher %v: got %q and %v, want %q and exit 3", launcher, got, p.Wait(), want)
			}
		}
	})
}

func TestLimitAboveHardIsLowered(t *testing.T) {
	task := shell("test $(ulimit -Sn) = $(ulimit -Hn)")
	task.Rlimits = []Rlimit{{unix.RLIMIT_NOFILE, unix.RLIM_INFINITY}}
	_, p := output(t, newStep(t, openHost(t, noCgroups), unlimited, unlimited), task)
	if p.Wait().Status != 0 || len(p.Lowered) != 1 {
		t.Errorf("exit %v, lowered %v", p.Wait(), p.Lowered)
	}
}

func TestExecErrors(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/plain", nil, 0o644))
	check(t, os.WriteFile(dir+"/junk", []byte{1, 2, 3}, 0o755))
	eachMethod(t, func(t *testing.T, h *host) {
		step := newStep(t, h, unlimited, unlimited)
		for _, launcher := range []bool{false, true} {
			h.noDirect.Store(launcher)
			for _, c := range []struct {
				program, dir string
				want         ExecError
			}{
				{"absent", dir, ExecError{OpExec, "absent", syscall.ENOENT}},
				{"./absent", dir, ExecError{OpExec, "./absent", syscall.ENOENT}},
				{"plain", dir, ExecError{OpExec, "plain", syscall.EACCES}},
				{"./junk", dir, ExecError{OpExec, "./junk", syscall.ENOEXEC}},
				{"true", "/absent", ExecError{OpChdir, "/absent", syscall.ENOENT}},
			} {
				_, err := step.Start(Task{Argv: []string{c.program}, Dir: c.dir, PidVariable: "ME"})
				var got *ExecError
				if !errors.As(err, &got) || *got != c.want {
					t.Errorf("launcher %v: got %v, want %v", launcher, err, &c.want)
				}
			}
		}
	})
}

func TestAnotherUser(t *testing.T) {
	needRoot(t)
	private := t.TempDir()
	check(t, os.Chmod(private, 0o700))
	check(t, os.WriteFile(private+"/id", []byte("#!/bin/sh\necho wrong\n"), 0o755))
	eachMethod(t, func(t *testing.T, h *host) {
		step := newStep(t, h, unlimited, unlimited)
		task := Task{Argv: []string{"id", "-G"}, Env: []string{"PATH=" + private + ":/usr/bin:/bin"}, User: nobody}
		if got, _ := output(t, step, task); got != "65534 4242" {
			t.Errorf("groups %q", got)
		}
		task.Dir = private
		if _, err := step.Start(task); !errors.Is(err, syscall.EACCES) {
			t.Errorf("entering root's folder: %v", err)
		}
	})
	if err := AsUser(nobody, func() error { return os.Remove(private + "/id") }); !errors.Is(err, syscall.EACCES) {
		t.Errorf("deleting root's file: %v", err)
	}
	check(t, os.Remove(filepath.Join(private, "id")))
}

func TestHostname(t *testing.T) {
	task := shell("cat /proc/sys/kernel/hostname; id -u")
	task.Hostname = "node7"
	h := openHost(t, noCgroups)
	got, _ := output(t, newStep(t, h, unlimited, unlimited), task)
	if h.noUserNamespace.Load() {
		t.Skip("needs namespaces")
	}
	if ours, _ := os.Hostname(); got != fmt.Sprintf("node7\n%d", os.Getuid()) || ours == "node7" {
		t.Errorf("the task saw %q, and we see %q", got, ours)
	}
}

func TestTerminal(t *testing.T) {
	master, slave, err := pty.Open()
	check(t, err)
	defer master.Close()
	defer slave.Close()
	task := shell("echo $$ >/dev/tty; exec sleep 100")
	task.Files, task.Terminal = []*os.File{slave, slave, slave}, true
	p, err := newStep(t, openHost(t, noCgroups), unlimited, unlimited).Start(task)
	check(t, err)
	readPid(t, bufio.NewReader(master))
	_, err = master.WriteString("\x03")
	check(t, err)
	if got := p.Wait().Status.Signal(); got != syscall.SIGINT {
		t.Errorf("Ctrl-C gave %v", got)
	}
}

func BenchmarkTrivialJob(b *testing.B) {
	for _, c := range []struct {
		name   string
		opts   cgroup.Options
		limits cgroup.Limits
		user   *User
	}{
		{"cgroups", cgroup.Options{}, unlimited, nil},
		{"cgroups-limited", cgroup.Options{}, cgroup.Limits{Memory: 1 << 30, CPUs: []int{0}}, nil},
		{"cgroups-other-user", cgroup.Options{}, unlimited, nobody},
		{"subreaper", noCgroups, unlimited, nil},
	} {
		b.Run(c.name, func(b *testing.B) {
			h := openHost(b, c.opts)
			before := cpuTime()
			for b.Loop() {
				step := newStep(b, h, c.limits, unlimited)
				p, err := step.Start(Task{Argv: []string{"/bin/true"}, PidVariable: "ME", Hostname: "n1", User: c.user})
				check(b, err)
				p.Wait()
				check(b, step.Kill(b.Context()))
				step.job.Close()
			}
			b.ReportMetric(float64(cpuTime()-before)/float64(b.N), "cpu-ns/op")
		})
	}
}

func cpuTime() (nanoseconds int64) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var used syscall.Rusage
		_ = syscall.Getrusage(who, &used)
		nanoseconds += used.Utime.Nano() + used.Stime.Nano()
	}
	return nanoseconds
}
