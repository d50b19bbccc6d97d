package container

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const preloadVariable = "LD_PRELOAD"

// becomeTask runs inside the container, between nsenter and a program that needs more than nsenter can do.
func becomeTask(asRoot bool, preload, program string, argv []string) error {
	runtime.LockOSThread()
	if asRoot {
		if err := fakeOwnership(); err != nil {
			return fmt.Errorf("seccomp: %w", err)
		}
	}
	env := os.Environ()
	if preload != "" {
		env = append(env, preloadVariable+"="+preload)
	}
	return fmt.Errorf("execve(): %s: %w", program, syscall.Exec(program, argv, env))
}

// fakeOwnership makes the calls that change an owner or a user succeed and do nothing. tar, dpkg and rpm make them whenever
// they are root, and would fail, as the container has only the one user.
func fakeOwnership() error {
	const (
		load        = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		jumpIfEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		answer      = unix.BPF_RET
		// These are offsets in struct seccomp_data.
		number, architecture = 0, 4
	)
	calls := []uint32{
		unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_SETGROUPS,
		unix.SYS_SETUID, unix.SYS_SETREUID, unix.SYS_SETRESUID, unix.SYS_SETGID, unix.SYS_SETREGID, unix.SYS_SETRESGID,
	}
	var native uint32
	switch runtime.GOARCH {
	case "amd64":
		const chown, lchown = 92, 94 // later architectures lack them
		native, calls = unix.AUDIT_ARCH_X86_64, append(calls, chown, lchown)
	case "arm64":
		native = unix.AUDIT_ARCH_AARCH64
	default:
		return nil
	}
	filter := []unix.SockFilter{
		{Code: load, K: architecture}, {Code: jumpIfEqual, K: native, Jf: uint8(len(calls) + 1)}, {Code: load, K: number},
	}
	for i, call := range calls {
		filter = append(filter, unix.SockFilter{Code: jumpIfEqual, K: call, Jt: uint8(len(calls) - i)})
	}
	filter = append(filter, unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ALLOW},
		unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ERRNO})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Without the flag, older kernels take a filter as a wish to have speculation slowed down.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
		uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return nil
}
