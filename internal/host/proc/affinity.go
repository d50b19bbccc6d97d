package proc

import (
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CPUMask is a set of CPUs as the kernel takes it. Unlike unix.CPUSet, it has no highest CPU.
type CPUMask []uint64

// NewCPUMask takes the kernel's numbers.
func NewCPUMask[N int | uint32](cpus []N) CPUMask {
	if len(cpus) == 0 {
		return nil
	}
	mask := make(CPUMask, slices.Max(cpus)/64+1)
	for _, cpu := range cpus {
		mask[cpu/64] |= 1 << (cpu % 64)
	}
	return mask
}

// Bind confines the calling thread to the CPUs, if there are any. A child may call it between fork and exec.
//
//go:nosplit
//go:norace
func (m CPUMask) Bind() syscall.Errno { return m.BindThread(0) }

// BindThread is Bind for any thread. A process's first has its pid.
//
//go:nosplit
//go:norace
func (m CPUMask) BindThread(id int) syscall.Errno {
	if len(m) == 0 {
		return 0
	}
	_, _, errno := syscall.RawSyscall6(unix.SYS_SCHED_SETAFFINITY,
		uintptr(id), uintptr(8*len(m)), uintptr(unsafe.Pointer(&m[0])), 0, 0, 0)
	return errno
}

// The policies of set_mempolicy(2).
const (
	PreferMemory = 1
	BindMemory   = 2
)

// BindMemory has the calling thread take its memory by a policy from the NUMA nodes in m, if there are any. A child may call
// it between fork and exec.
//
//go:nosplit
//go:norace
func (m CPUMask) BindMemory(policy uintptr) syscall.Errno {
	if len(m) == 0 {
		return 0
	}
	// The kernel reads one bit fewer than it is told.
	_, _, errno := syscall.RawSyscall6(
		unix.SYS_SET_MEMPOLICY, policy, uintptr(unsafe.Pointer(&m[0])), uintptr(64*len(m)+1), 0, 0, 0)
	return errno
}
