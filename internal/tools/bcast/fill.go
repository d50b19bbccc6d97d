package bcast

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// pipeBytes is the most that Linux lets any user's pipe hold, unless it is told otherwise.
const pipeBytes = 1 << 20

// fill writes all that comes through a pipe to a new file, which is expected to get that size. It returns how much came.
func fill(file, pipe *os.File, size int64) (written int64, err error) {
	to, from := int(file.Fd()), int(pipe.Fd())
	// Where either of these is refused, the copy is only slower. ext4 would otherwise write a file out before it lets it replace
	// another, and at the pipe's usual size its two ends would take turns every 64 KiB.
	_ = unix.Fallocate(to, unix.FALLOC_FL_KEEP_SIZE, 0, size)
	_, _ = unix.FcntlInt(uintptr(from), unix.F_SETPIPE_SZ, pipeBytes)
	for {
		n, err := unix.Splice(from, nil, to, nil, pipeBytes, 0)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			// Not every file system can splice. If the cause is another, the plain way meets it too.
			n, err := io.Copy(file, pipe)
			return written + n, err
		case n == 0:
			return written, nil
		default:
			written += n
		}
	}
}
