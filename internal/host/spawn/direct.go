package spawn

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// pidWidth is the most digits that a pid has.
const pidWidth = 7

// stackGap is the least room that exec leaves for the stack. A higher limit only
// takes effect if it is set before exec.
const stackGap = 100 << 20

// startDirect forks the program itself, at a fifth of the launcher's cost. What
// a child inherits from a thread is set on a throw-away thread; limits and the
// pid variable are set while ptrace holds the child at its first instruction.
//
// Until it execs, such a child shares our memory and stalls our runtime. So this
// way is closed to another user, who could stop the child there, to a task that
// its terminal may signal, and to a program on a disk that may hang.
func (l *launch) startDirect() (p *Process, err error) {
	bigStack := func(c limitChange) bool { return c.Resource == unix.RLIMIT_STACK && c.To.Cur > stackGap }
	if !l.User.isOurs() || l.Terminal || l.spawner.noDirect.Load() || slices.ContainsFunc(l.limits, bigStack) {
		return nil, errNeedsLauncher
	}
	err = onOwnThread(func() error {
		renamed := l.renameHost()
		if !renamed && !l.spawner.noUserNamespace.Load() {
			return errNeedsLauncher // which can do so in a user namespace
		}
		// This gives the thread a working directory and a umask of its own.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			l.spawner.noDirect.Store(true)
			return errNeedsLauncher
		}
		path, failure := l.enterDirAndFindProgram()
		if failure != nil {
			return failure
		}
		if !isPlainLocalProgram(path) {
			return errNeedsLauncher
		}
		p, err = l.forkTraced(path)
		return err
	})
	return p, err
}

func (l *launch) forkTraced(path string) (*Process, error) {
	attr := &syscall.ProcAttr{
		Env:   l.environ(strings.Repeat("0", pidWidth)),
		Files: l.descriptors(),
		Sys:   &syscall.SysProcAttr{Ptrace: l.PidVariable != "" || len(l.limits) > 0},
	}
	if !attr.Sys.Ptrace {
		return l.fork(path, l.Argv, attr, nil)
	}
	p, err := l.fork(path, l.Argv, attr, l.adjustStopped)
	if errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EACCES) {
		return nil, errNeedsLauncher // perhaps it was ptrace that was refused
	}
	if err == nil {
		_ = syscall.PtraceDetach(p.Pid) // if this fails, the end of the thread detaches
	}
	return p, err
}

// adjustStopped waits for the child's stop after exec, then sets its limits and pid variable.
func (l *launch) adjustStopped(pid int) error {
	var info unix.Siginfo
	for errors.Is(unix.Waitid(unix.P_PID, pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
	}
	const trapped = 4 // CLD_TRAPPED
	if info.Code != trapped {
		return nil // killed already, for memory perhaps; its exit status will say so
	}
	for _, change := range l.limits {
		if err := unix.Prlimit(pid, change.Resource, &change.To, nil); err != nil {
			return errNeedsLauncher
		}
	}
	if l.PidVariable == "" {
		return nil
	}
	stat, ok := proc.ReadStat(pid)
	if !ok || stat.EnvironEnd == 0 {
		return errNeedsLauncher
	}
	// The variable is last in the child's environment, with zeros for a value. Write the pid over them.
	value := make([]byte, pidWidth+1)
	copy(value, strconv.Itoa(pid))
	if _, err := unix.PtracePokeData(pid, stat.EnvironEnd-uintptr(len(value)), value); err != nil {
		return errNeedsLauncher
	}
	return nil
}

// isPlainLocalProgram rules out a program on a network disk, and one that would
// gain privileges, which it cannot do while traced.
func isPlainLocalProgram(path string) bool {
	var st unix.Stat_t
	var fs unix.Statfs_t
	if unix.Stat(path, &st) != nil || st.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 || unix.Statfs(path, &fs) != nil {
		return false
	}
	if _, err := unix.Getxattr(path, "security.capability", nil); err == nil {
		return false
	}
	const zfsMagic = 0x2fc12fc1
	switch uint32(fs.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, zfsMagic,
		unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.SQUASHFS_MAGIC:
		return true
	}
	return false
}
