package front

import (
	"strconv"
	"syscall"
)

// A command may have inherited more than its standard streams, and name those files by number, as `sbatch <(...)` does. So a
// resident takes them all, under the same numbers.
const (
	// Numbers is how many descriptors a resident keeps free for that. A number is sent as one byte.
	Numbers = 256
	// MostFiles is how many of them a command can hand over.
	MostFiles = 64
)

// entries is not on the stack, which would have to grow for it. That takes longer than all else here.
var entries [2 * MostFiles * entrySize]byte

const entrySize = 24

// inherited returns the descriptors that this process was started with, or nil if it cannot hand them over.
func inherited() (files []int) {
	folder, err := syscall.Open("/proc/self/fd", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer syscall.Close(folder)
	n, err := syscall.ReadDirent(folder, entries[:])
	if err != nil || n > MostFiles*entrySize {
		return nil
	}
	_, _, names := syscall.ParseDirent(entries[:n], -1, nil)
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		// What Go has opened is closed at an exec, so it did not come through one.
		if flags, _, _ := syscall.RawSyscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_GETFD, 0); flags != 0 {
			continue
		}
		if fd >= Numbers {
			return nil
		}
		files = append(files, fd)
	}
	return files
}

// RestoreFileLimit puts back the soft limit on open files that this process was started with. Go raises it at start-up, and
// restores it only on the way into an exec. This one fails, and leaves it restored.
func RestoreFileLimit() { _ = syscall.Exec("", nil, nil) }
