package spawn

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// User is whom a task runs as. A nil *User is this process's own.
type User struct {
	UID, GID uint32
	Groups   []uint32
}

// isOurs reports whether acting as u needs no change of identity. An ordinary
// user's process cannot change its groups, so there the uid alone decides.
func (u *User) isOurs() bool {
	if u == nil {
		return true
	}
	return int(u.UID) == os.Geteuid() && (u.UID != 0 || int(u.GID) == os.Getegid())
}

// AsUser runs fn with the user's rights over files, so that root never opens,
// creates or deletes a user's path. Goroutines that fn starts do not have them.
// New files get this process's umask.
func AsUser(u *User, fn func() error) error {
	if u.isOurs() {
		return fn()
	}
	return onOwnThread(func() error {
		if err := u.takeFileRights(); err != nil {
			return fmt.Errorf("acting as uid %d: %w", u.UID, err)
		}
		return fn()
	})
}

// takeFileRights changes the calling thread alone, which the syscall package's wrappers would not.
func (u *User) takeFileRights() error {
	groups := unsafe.SliceData(u.Groups)
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(u.Groups)), uintptr(unsafe.Pointer(groups)), 0)
	if errno != 0 {
		return errno
	}
	_ = unix.Setfsgid(int(u.GID))
	_ = unix.Setfsuid(int(u.UID))
	// Neither call reports failure; an invalid id reads the current one back.
	gid, _ := unix.SetfsgidRetGid(-1)
	uid, _ := unix.SetfsuidRetUid(-1)
	if uint32(uid) != u.UID || uint32(gid) != u.GID {
		return unix.EPERM
	}
	return nil
}

// onOwnThread runs fn on a thread that ends with it, so fn may change the thread at will.
func onOwnThread(fn func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread cannot end. While it is held here, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			done <- onOwnThread(fn)
			return
		}
		done <- fn()
	}()
	return <-done
}

// Become makes the whole process the user's, for good. From then on the user can signal it, but cannot trace it.
func (u *User) Become() error {
	if u.isOurs() {
		return nil
	}
	groups := make([]int, len(u.Groups))
	for i, gid := range u.Groups {
		groups[i] = int(gid)
	}
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(int(u.GID)); err != nil {
		return err
	}
	if err := syscall.Setuid(int(u.UID)); err != nil {
		return err
	}
	// The kernel has just done so too, unless fs.suid_dumpable is 1.
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}
