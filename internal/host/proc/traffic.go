package proc

import "golang.org/x/sys/unix"

// Traffic tells how many bytes this process has read and written, whether or not they reached a disk. It is an open file, since
// that is closed to a process which has changed its user.
type Traffic struct{ fd int }

// OpenTraffic never fails: on a kernel that does not count, the counts are 0.
func OpenTraffic() Traffic {
	fd, _ := unix.Open("/proc/self/io", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return Traffic{fd}
}

// counts also returns the size of its own read, which the next counts will include.
func (t Traffic) counts() (read, written, own int64) {
	var buffer [256]byte
	n, _ := unix.Pread(t.fd, buffer[:], 0)
	text := string(buffer[:max(0, n)])
	return NumberAfter(text, "rchar:"), NumberAfter(text, "wchar:"), int64(len(text))
}

// Reap is the function Reap, with the child's traffic too. Only root may read that of a process that has ended, but the kernel
// adds it to the parent's at the wait. What the parent's other threads move in that instant is counted with it.
func (t Traffic) Reap(pid int) Exit {
	readBefore, writtenBefore, own := t.counts()
	exit := Reap(pid)
	read, written, _ := t.counts()
	exit.ReadBytes, exit.WrittenBytes = max(0, read-readBefore-own), written-writtenBefore
	return exit
}
