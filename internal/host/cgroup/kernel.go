package cgroup

import (
	"fmt"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Distributions carry features back into old kernels, and containers forbid those of new ones. So each is tried, and the
// kernel's version is used only for what cannot be.

// canCloneIntoCgroup reports whether a child can be born in a v2 cgroup, which came with Linux 5.7. It asks for one that does
// not exist: only a kernel that has understood gets as far as to say so.
func canCloneIntoCgroup() bool {
	args := [11]uint64{0: unix.CLONE_INTO_CGROUP, 10: math.MaxInt32} // struct clone_args: flags, and at last cgroup
	_, _, errno := unix.RawSyscall(unix.SYS_CLONE3, uintptr(unsafe.Pointer(&args)), unsafe.Sizeof(args), 0)
	return errno == unix.EBADF
}

// kernelRelease is what `uname -r` prints.
func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only for a bad address
	return unix.ByteSliceToString(name.Release[:])
}

// tooOld says what a kernel from before RHEL 8's gets wrong, and is empty for any other.
func tooOld(release string) string {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major > 4 || major == 4 && minor >= 18 {
		return ""
	}
	return fmt.Sprintf("Linux %d.%d is older than 4.18, so figures of CPU time and memory may be missing", major, minor)
}
