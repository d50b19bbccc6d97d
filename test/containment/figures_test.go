package containment

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// expectMiB runs a script that prints a number of KiB, as sstat and sacct do.
func (c cluster) expectMiB(least, most int, script string, args ...string) {
	c.t.Helper()
	got := c.Run(script, args...)
	if kib, err := strconv.Atoi(strings.TrimSuffix(got, "K")); err != nil || kib < least<<10 || kib > most<<10 {
		c.t.Errorf("%s %q: got %q, want %d to %d MiB", script, args, got, least, most)
	}
}

// run runs a batch job to its end, and returns its id.
func (c cluster) run(script string, options ...string) string {
	c.t.Helper()
	id := c.Run(`sbatch --parsable -W --wrap "$@"`, append([]string{script}, options...)...)
	c.Await("COMPLETED", `sacct -nP -j $1.batch -o State`, id)
	return id
}

const maxRSS = `sacct -nP --units=K -j $1.batch -o MaxRSS`

func TestFileCacheIsNoUse(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		const write = "dd if=/dev/zero of=data bs=1M count=150 status=none"
		c.write("map", `#!/usr/bin/python3 -S
import mmap, time
with open("data", "rb") as file:
    pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
for _ in range(20):
    sum(pages[::4096])
    time.sleep(0.05)
`)
		c.expectMiB(0, 30, maxRSS, c.run(write+"; rm data"))
		written := c.run(write)
		c.expectMiB(0, 30, maxRSS, written)
		c.expect(`Memory Utilized: ([12]?\d\.\d+ MB|[\d.]+ KB|0)`, "seff $1", written)
		c.expectMiB(0, 30, maxRSS, c.run("./map", "--mem=80M"))
		c.expectMiB(200, 230, maxRSS, c.run("./hold 200; "+write))
	})
}

func TestThePeakShowsWhileTheJobRuns(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		// Without cgroups, only a process that lives to be measured leaves its peak.
		spike := "./hold 200"
		if !c.cgroups {
			spike += " holds measured"
		}
		id := c.Run(`sbatch --parsable --wrap "$1; ./hold 1 after release"`, spike)
		const live = `sstat -nP -j $1.batch -o MaxRSS`
		if !c.cgroups {
			c.Await("", "test -e holds")
			c.Run(live+"; touch measured", id)
		}
		c.Await("", "test -e after")
		c.expectMiB(200, 230, live, id)
		c.Run("touch release")
		c.Await("COMPLETED", `sacct -nP -j $1.batch -o State`, id)
		c.expectMiB(200, 230, maxRSS, id)
	})
}

func TestSharedPagesCountOnce(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		c.write("forks", `#!/usr/bin/python3 -S
import os, time
held = b"x" * (100 << 20)
children = [os.fork() or time.sleep(0.7) or os._exit(0) for _ in range(3)]
for _ in children:
    os.wait()
`)
		c.expectMiB(100, 140, maxRSS, c.run("./forks", "--mem=200M"))
	})
}

// refuseNewCalls makes every system call that came after Linux 4.18 fail, as it does on RHEL 8, in all that this test starts.
// The filter is on the test's own thread, which is thrown away when it ends.
func refuseNewCalls(t *testing.T) {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: unix.SYS_PIDFD_SEND_SIGNAL, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program))); errno != 0 {
		t.Fatal(errno)
	}
}

func TestTheSystemCallsOfLinux418AreEnough(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		refuseNewCalls(t)
		c.up("")
		keeper := strconv.Itoa(c.Pid("keeper"))
		c.expect(`Seccomp:\s+2`, `cat /proc/$1/status`, keeper)
		c.expect(`^in\nin$`, `echo in >input; sbatch -Q -W -n2 -o out --wrap 'srun -i input cat'; cat out`)
		c.expect(`peak was \d+M and the limit 50M`, `! srun --mem=50M ./hold 100 holds release 2>&1`)
		// A stray is killed, and waited for.
		c.Run(`srun sh -c 'setsid sleep 600 >/dev/null 2>&1 & echo $!' >stray; ! kill -0 $(<stray)`)
		c.holder("running", 1)
		c.expect(`^(Z.*)?$`, `sluice down --cancel >/dev/null; ps -o stat= -p $1 || true`, keeper)
	})
}
