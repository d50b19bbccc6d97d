package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
)

// trial is the cluster of a series at one size.
type trial struct {
	*system
	n      int
	stage  *stage
	cgroup cgroup
	// site is set if the cluster is one, and not emulated.
	site *benchSite
	// daemon is the controller's pid.
	daemon int
	// ctx ends with the trial, which closes the streams that rows have left open.
	ctx context.Context
	end context.CancelFunc
	// probed is the job that the prober asks about, and ids are those of the latest submission.
	probed string
	ids    []uint32
}

const growthSettings = `AccountingStorageEnforce=associations,limits,qos
PriorityType=priority/multifactor
PriorityWeightAge=1000
PriorityWeightFairshare=10000
PriorityWeightQOS=1000
`

// emulate starts a cluster of so many nodes, with more lines of configuration.
func (t *trial) emulate(nodes int, more string) {
	t.system = t.stage.add(emulated(nodes) + growthSettings + more)
	up := t.command("sluice", "up", "--emulate", "--multi-user", "--config", t.path("slurm.conf"))
	up.Path, up.Args = "/bin/sh", slices.Concat(t.cgroup.wrapper(), up.Args)
	if out, err := up.CombinedOutput(); err != nil {
		t.check(fmt.Errorf("sluice up: %w: %s", err, out))
	}
}

// found starts a site of one controller and so many stand-ins for hosts.
func (t *trial) found(hosts int) {
	t.site = t.stage.found(1, hosts, t.cgroup.wrapper())
	t.system = t.site.system
}

// watchDaemon ends the trial if the daemon dies, since calls would wait for another.
func (t *trial) watchDaemon() {
	t.daemon = t.controller()
	go func() {
		for t.ctx.Err() == nil && syscall.Kill(t.daemon, 0) == nil {
			time.Sleep(100 * time.Millisecond)
		}
		t.end()
	}()
}

func (t *trial) admitProber() {
	t.output("sacctmgr", "-i", "add", "account", "probes")
	t.output("sacctmgr", "-i", "add", "user", proberName, "account=probes")
	id, err := asProber(t.command("sbatch", probeJob...))
	t.probed = id
	t.check(err)
}

var probeJob = []string{"--parsable", "--hold", "-o", "/dev/null", "--wrap", "true"}

// sample is what one request cost.
type sample struct {
	// cpu is the daemon's, with what the request left it to do, and with answering the prober.
	wall, cpu      time.Duration
	squeue, sbatch waits
	// peak is the daemon's resident memory, in bytes.
	peak float64
}

// sample runs a row beside the prober. One that changes nothing gets the best of three times.
func (t *trial) sample(r row) (s sample) {
	before := t.awaitQuiet()
	t.check(os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", t.daemon), []byte("5"), 0)) // resets VmHWM
	squeue, sbatch := t.startProbe("squeue", "-h", "-j", t.probed), t.startProbe("sbatch", probeJob...)
	times := waits{t.timeRow(r)}
	for !r.changes && len(times) < 3 {
		times = append(times, t.timeRow(r))
	}
	t.awaitHistory()
	s.squeue, s.sbatch = squeue(), sbatch()
	s.wall, s.cpu = slices.Min(times), (t.awaitQuiet()-before)/time.Duration(len(times))
	s.peak = t.kilobytes(t.daemon, "status", "VmHWM") // which fails if the daemon has died
	return s
}

func (t *trial) timeRow(r row) time.Duration {
	began := time.Now()
	r.run(t)
	return time.Since(began)
}

func (t *trial) diagnostics() *api.Diagnostics {
	return call(t, t.scheduling().GetDiagnostics, &api.GetDiagnosticsRequest{})
}

func (t *trial) awaitHistory() {
	const probersOwn = 100 // history waits a while before it writes a few records
	t.await("history", func() bool { return t.diagnostics().GetUnwrittenHistory() < probersOwn })
}

// awaitQuiet waits until the daemon has nothing left to do, and returns the CPU time that it has used.
func (t *trial) awaitQuiet() time.Duration {
	used := t.cpuTime(t.daemon)
	t.await("the daemon to fall idle", func() bool {
		time.Sleep(20 * time.Millisecond)
		before := used
		used = t.cpuTime(t.daemon)
		return used-before < 2*time.Millisecond
	})
	return used
}

func (s *system) cpuTime(pid int) time.Duration {
	var clock unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &clock); err != nil { // clock_getcpuclockid(3)
		s.check(fmt.Errorf("process %d has died: %w", pid, err))
	}
	return time.Duration(clock.Nano())
}

// asUser makes calls under another uid. The daemon sees the uid of the thread that connects, so only this one is changed.
func (t *trial) asUser(uid int, calls func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	become := func(uid int) {
		const unchanged = ^uintptr(0)
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged); errno != 0 {
			t.check(errno)
		}
	}
	become(uid)
	defer become(0)
	calls()
}
