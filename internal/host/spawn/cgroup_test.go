package spawn

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Package cgroup is tested here, as it takes running tasks to show what it does.

const strayScript = `(env -i setsid sh -c 'echo $$; exec sleep 100' &)`

func TestKillEndsStraysOfThatStepAlone(t *testing.T) {
	eachMethod(t, func(t *testing.T, h *host) {
		var strays []int
		steps := []*testStep{newStep(t, h, unlimited, unlimited), newStep(t, h, unlimited, unlimited)}
		for _, step := range steps {
			p, out := start(t, step, shell(strayScript))
			strays = append(strays, readPid(t, out))
			p.Wait()
		}
		eventually(t, "only the stray is listed", func() bool { return slices.Equal(steps[0].Pids(), strays[:1]) })
		check(t, steps[0].job.Kill(t.Context()))
		eventually(t, "the stray ends", func() bool { return !proc.Alive(strays[0]) })
		if !proc.Alive(strays[1]) {
			t.Error("another job's stray was killed")
		}
		steps[1].Signal(syscall.SIGTERM)
		check(t, steps[1].WaitEmpty(t.Context()))
		steps[1].job.Close()
		if _, err := steps[1].Start(shell("true")); !errors.Is(err, cgroup.ErrClosed) {
			t.Errorf("start after close: %v", err)
		}
	})
}

func TestFreezeAndThaw(t *testing.T) {
	eachMethod(t, func(t *testing.T, h *host) {
		step := newStep(t, h, unlimited, unlimited)
		_, out := start(t, step, shell("sleep 100 & echo $!; wait"))
		child := readPid(t, out)
		stopped := func() bool { return strings.Contains(proc.Read(child, "status"), "(stopped)") }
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
	limit := cgroup.Limits{Memory: 16 << 20}
	eachMethod(t, func(t *testing.T, h *host) {
		for _, step := range []*testStep{newStep(t, h, limit, unlimited), newStep(t, h, unlimited, limit)} {
			_, p := output(t, step, hog(48))
			check(t, step.Kill(t.Context()))
			used := step.job.Close()
			killed := p.Wait().Status.Signal() == syscall.SIGKILL
			if !killed || used.OOMKills != 1 || step.Usage().OOMKills != 1 || used.PeakMemory < 15<<20 {
				t.Errorf("exit %v, usage %+v", p.Wait(), used)
			}
		}
	})
}

func TestUsageIsLiveAndFinal(t *testing.T) {
	eachMethod(t, func(t *testing.T, h *host) {
		step := newStep(t, h, cgroup.Limits{Memory: 200 << 20}, unlimited)
		start(t, step, hog(32))
		enough := func(u cgroup.Usage) bool { return u.User+u.System >= 50*time.Millisecond && u.PeakMemory >= 32<<20 }
		eventually(t, "use shows", func() bool { u := step.job.Usage(); return enough(u) && u.Memory >= 32<<20 })
		check(t, step.Kill(t.Context()))
		if u := step.job.Close(); !enough(u) || u.OOMKills != 0 || u.PeakMemory > 64<<20 {
			t.Errorf("final usage %+v", u)
		}
	})
}

func TestNextJobStartsFromZero(t *testing.T) {
	h := openHost(t, cgroup.Options{})
	for _, limit := range []int64{16 << 20, 200 << 20, 16 << 20, 0} {
		step := newStep(t, h, cgroup.Limits{Memory: limit}, unlimited)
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
		h := openHost(t, cgroup.Options{Cluster: cluster, NoCgroups: strings.HasPrefix(cluster, "subreaper")})
		_, out := start(t, newStep(t, h, unlimited, unlimited), shell(strayScript))
		fmt.Println(readPid(t, out))
		_, _ = io.ReadAll(os.Stdin)
		os.Exit(0)
	}
	for _, method := range []string{"cgroups", "subreaper"} {
		t.Run(method, func(t *testing.T) {
			opts := cgroup.Options{Cluster: method + rand.Text(), NoCgroups: method == "subreaper"}
			openHost(t, opts).cgroups.Close()
			dying := exec.Command("/proc/self/exe", "-test.run=^TestSweep$")
			dying.Env = []string{role + "=" + opts.Cluster}
			in, err := dying.StdinPipe()
			check(t, err)
			out, err := dying.StdoutPipe()
			check(t, err)
			check(t, dying.Start())
			stray := readPid(t, bufio.NewReader(out))
			if openHost(t, opts); !proc.Alive(stray) {
				t.Error("the job of a living process was killed")
			}
			in.Close()
			check(t, dying.Wait())
			openHost(t, opts)
			eventually(t, "the leftover ends", func() bool { return !proc.Alive(stray) })
		})
	}
}

func TestFences(t *testing.T) {
	needRoot(t)
	h := openHost(t, cgroup.Options{})
	jobLimits := cgroup.Limits{CPUs: []int{firstCPU(t)}, HiddenDevices: []string{"/dev/full"}}
	step := newStep(t, h, jobLimits, cgroup.Limits{HiddenDevices: []string{"/dev/zero"}})
	const script = `for d in full zero urandom; do head -c1 /dev/$d >/dev/null 2>&1 && echo $d; done; taskset ffffffff nproc`
	got, _ := output(t, step, shell(script))
	if got != "urandom\n1" {
		t.Errorf("%s: got %q", h.cgroups.Method(), got)
	}
}
