package spawn

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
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

func openHost(t testing.TB, opts Options) *Host {
	if opts.Cluster == "" {
		opts.Cluster = "test" + rand.Text()
	}
	h, err := Open(opts)
	check(t, err)
	t.Cleanup(h.Close)
	if _, none := h.backend.(*tree); none && !opts.NoCgroups {
		t.Skip("needs access to cgroups")
	}
	return h
}

// eachMethod runs a test with cgroups and without.
func eachMethod(t *testing.T, test func(*testing.T, *Host)) {
	t.Run("cgroups", func(t *testing.T) { test(t, openHost(t, Options{})) })
	t.Run("tree", func(t *testing.T) { test(t, openHost(t, Options{NoCgroups: true})) })
}

func newStep(t testing.TB, h *Host, jobLimits, stepLimits Limits) *Container {
	job, err := h.NewJob("job", jobLimits)
	check(t, err)
	step, err := job.NewStep("step", stepLimits)
	check(t, err)
	return step
}

func shell(script string) Task {
	return Task{Argv: []string{"sh", "-c", script}, Env: []string{testPath}}
}

// start returns a task's process and its output.
func start(t testing.TB, step *Container, task Task) (*Process, *bufio.Reader) {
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

func output(t testing.TB, step *Container, task Task) (string, *Process) {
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

func alive(pid int) bool {
	stat, ok := readStat(pid)
	return ok && !stat.dead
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
	eachMethod(t, func(t *testing.T, h *Host) {
		for _, launcher := range []bool{false, true} {
			h.noDirect.Store(launcher)
			extra, err := os.Open("/proc/version")
			check(t, err)
			defer extra.Close()
			task := shell(`echo $$ $ME $(umask) $(pwd) $(ulimit -n) $RAW $(head -c5 <&3) $(grep Cpus_allowed_list /proc/self/status); exit 3`)
			task.Env = append(task.Env, "ME=stale", "RAW=\xff")
			task.PidVariable, task.Umask, task.Dir = "ME", 0o27, "/proc"
			task.Rlimits = []Rlimit{{unix.RLIMIT_NOFILE, 77}}
			task.Files = []*os.File{extra}
			got, p := output(t, newStep(t, h, Limits{CPUs: []int{firstCPU(t)}}, Limits{}), task)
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
	_, p := output(t, newStep(t, openHost(t, Options{NoCgroups: true}), Limits{}, Limits{}), task)
	if p.Wait().Status != 0 || len(p.Lowered) != 1 {
		t.Errorf("exit %v, lowered %v", p.Wait(), p.Lowered)
	}
}

func TestExecErrors(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/plain", nil, 0o644))
	check(t, os.WriteFile(dir+"/junk", []byte{1, 2, 3}, 0o755))
	eachMethod(t, func(t *testing.T, h *Host) {
		step := newStep(t, h, Limits{}, Limits{})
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
	eachMethod(t, func(t *testing.T, h *Host) {
		step := newStep(t, h, Limits{}, Limits{})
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
	h := openHost(t, Options{NoCgroups: true})
	got, _ := output(t, newStep(t, h, Limits{}, Limits{}), task)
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
	p, err := newStep(t, openHost(t, Options{NoCgroups: true}), Limits{}, Limits{}).Start(task)
	check(t, err)
	readPid(t, bufio.NewReader(master))
	_, err = master.WriteString("\x03")
	check(t, err)
	if got := p.Wait().Status.Signal(); got != syscall.SIGINT {
		t.Errorf("Ctrl-C gave %v", got)
	}
}

const strayScript = `(env -i setsid sh -c 'echo $$; exec sleep 100' &)`

func TestKillEndsStraysOfThatStepAlone(t *testing.T) {
	eachMethod(t, func(t *testing.T, h *Host) {
		var strays []int
		steps := []*Container{newStep(t, h, Limits{}, Limits{}), newStep(t, h, Limits{}, Limits{})}
		for _, step := range steps {
			p, out := start(t, step, shell(strayScript))
			strays = append(strays, readPid(t, out))
			p.Wait()
		}
		eventually(t, "only the stray is listed", func() bool { return slices.Equal(steps[0].Pids(), strays[:1]) })
		check(t, steps[0].job.Kill(t.Context()))
		eventually(t, "the stray ends", func() bool { return !alive(strays[0]) })
		if !alive(strays[1]) {
			t.Error("another job's stray was killed")
		}
		steps[1].Signal(syscall.SIGTERM)
		check(t, steps[1].WaitEmpty(t.Context()))
		steps[1].job.Close()
		if _, err := steps[1].Start(shell("true")); !errors.Is(err, ErrClosed) {
			t.Errorf("start after close: %v", err)
		}
	})
}

func TestFreezeAndThaw(t *testing.T) {
	eachMethod(t, func(t *testing.T, h *Host) {
		step := newStep(t, h, Limits{}, Limits{})
		_, out := start(t, step, shell("sleep 100 & echo $!; wait"))
		child := readPid(t, out)
		stopped := func() bool { return strings.Contains(readText(procPath(child, "status")), "(stopped)") }
		step.job.Freeze()
		eventually(t, "it stops", stopped)
		step.job.Thaw()
		eventually(t, "it continues", func() bool { return !stopped() })
		check(t, step.Kill(t.Context()))
	})
}

// hog holds a buffer of the given size until it is killed.
func hog(megabytes int) Task {
	return shell(fmt.Sprintf("exec dd if=/dev/zero of=/dev/null bs=%dM", megabytes))
}

func TestMemoryLimit(t *testing.T) {
	limit := Limits{Memory: 16 << 20}
	eachMethod(t, func(t *testing.T, h *Host) {
		for _, step := range []*Container{newStep(t, h, limit, Limits{}), newStep(t, h, Limits{}, limit)} {
			_, p := output(t, step, hog(48))
			check(t, step.Kill(t.Context()))
			used := step.job.Close()
			if p.Wait().Status.Signal() != syscall.SIGKILL || used.OOMKills != 1 || step.Usage().OOMKills != 1 || used.PeakMemory < 15<<20 {
				t.Errorf("exit %v, usage %+v", p.Wait(), used)
			}
		}
	})
}

func TestUsageIsLiveAndFinal(t *testing.T) {
	eachMethod(t, func(t *testing.T, h *Host) {
		step := newStep(t, h, Limits{Memory: 200 << 20}, Limits{})
		start(t, step, hog(32))
		enough := func(u Usage) bool { return u.User+u.System >= 50*time.Millisecond && u.PeakMemory >= 32<<20 }
		eventually(t, "use shows", func() bool { u := step.job.Usage(); return enough(u) && u.Memory >= 32<<20 })
		check(t, step.Kill(t.Context()))
		if u := step.job.Close(); !enough(u) || u.OOMKills != 0 || u.PeakMemory > 64<<20 {
			t.Errorf("final usage %+v", u)
		}
	})
}

func TestNextJobStartsFromZero(t *testing.T) {
	h := openHost(t, Options{})
	for _, limit := range []int64{16 << 20, 200 << 20, 16 << 20, 0} {
		step := newStep(t, h, Limits{Memory: limit}, Limits{})
		if u := step.job.Usage(); u.User+u.System > 0 || u.PeakMemory > 4<<20 || u.OOMKills != 0 {
			t.Errorf("a new job has used %+v", u)
		}
		_, p := output(t, step, shell("exec dd if=/dev/zero of=/dev/null bs=32M count=1"))
		if killed := limit == 16<<20; p.Wait().Status.Signaled() != killed || (step.job.Close().OOMKills == 1) != killed {
			t.Errorf("limit %d: exit %+v, usage %+v", limit, p.Wait(), step.Usage())
		}
	}
}

// TestSweep plays both parts: the process that dies with a job running, and the one that starts next.
func TestSweep(t *testing.T) {
	const role = "SLUICE_TEST_DYING_HOST"
	if cluster := os.Getenv(role); cluster != "" {
		h := openHost(t, Options{Cluster: cluster, NoCgroups: strings.HasPrefix(cluster, "tree")})
		_, out := start(t, newStep(t, h, Limits{}, Limits{}), shell(strayScript))
		fmt.Println(readPid(t, out))
		_, _ = io.ReadAll(os.Stdin)
		os.Exit(0)
	}
	for _, method := range []string{"cgroups", "tree"} {
		t.Run(method, func(t *testing.T) {
			opts := Options{Cluster: method + rand.Text(), NoCgroups: method == "tree"}
			openHost(t, opts).Close()
			dying := exec.Command("/proc/self/exe", "-test.run=^TestSweep$")
			dying.Env = []string{role + "=" + opts.Cluster}
			in, err := dying.StdinPipe()
			check(t, err)
			out, err := dying.StdoutPipe()
			check(t, err)
			check(t, dying.Start())
			stray := readPid(t, bufio.NewReader(out))
			if openHost(t, opts); !alive(stray) {
				t.Error("the job of a living process was killed")
			}
			in.Close()
			check(t, dying.Wait())
			openHost(t, opts)
			eventually(t, "the leftover ends", func() bool { return !alive(stray) })
		})
	}
}

func TestFences(t *testing.T) {
	needRoot(t)
	h := openHost(t, Options{})
	step := newStep(t, h, Limits{CPUs: []int{firstCPU(t)}, HiddenDevices: []string{"/dev/full"}}, Limits{HiddenDevices: []string{"/dev/zero"}})
	got, _ := output(t, step, shell(`for d in full zero urandom; do head -c1 /dev/$d >/dev/null 2>&1 && echo $d; done; taskset ffffffff nproc`))
	if got != "urandom\n1" {
		t.Errorf("%s: got %q", h.Method(), got)
	}
}

func BenchmarkTrivialJob(b *testing.B) {
	for _, c := range []struct {
		name   string
		opts   Options
		limits Limits
		user   *User
	}{
		{"cgroups", Options{}, Limits{}, nil},
		{"cgroups-limited", Options{}, Limits{Memory: 1 << 30, CPUs: []int{0}}, nil},
		{"cgroups-other-user", Options{}, Limits{}, nobody},
		{"tree", Options{NoCgroups: true}, Limits{}, nil},
	} {
		b.Run(c.name, func(b *testing.B) {
			h := openHost(b, c.opts)
			before := cpuTime()
			for b.Loop() {
				step := newStep(b, h, c.limits, Limits{})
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
