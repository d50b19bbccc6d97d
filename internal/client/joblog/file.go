package joblog

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/filewatch"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const partBytes = 256 << 10

// Missing is the refusal for a log that does not exist.
const Missing fault.Kind = "No such file or directory"

// takePart is handed a file's parts in order. It is done with each when it returns.
type takePart func(*hostpb.LogPart) error

// readFile reads a log on this host, with this process's rights. To follow a file that is missing is to wait for it.
func readFile(ctx context.Context, path string, read *hostpb.LogRead, take takePart) error {
	wait := func() {}
	if read.Follow {
		var stop func()
		wait, stop = filewatch.Writes(ctx, path)
		defer stop()
	}
	// Opening a pipe would otherwise wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if read.Follow && errors.Is(err, fs.ErrNotExist) {
		for ; errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil; _, err = os.Stat(path) {
			wait()
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return readFile(ctx, path, read, take) // which can watch the file, now that it is there
	}
	if err != nil {
		return refusal(err)
	}
	defer file.Close()
	at, err := startOf(file, read)
	if err != nil {
		return err
	}
	for ; ctx.Err() == nil; wait() {
		if err := readOn(file, at, read.End, take); err != nil || !read.Follow {
			return err
		}
	}
	return ctx.Err()
}

func refusal(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fault.New(Missing)
	}
	return fault.New(fault.Kind(fault.Strerror(err)))
}

// startOf says where in a file a read begins.
func startOf(file *os.File, read *hostpb.LogRead) (*hostpb.LogPosition, error) {
	var info unix.Statx_t
	const wanted = unix.STATX_TYPE | unix.STATX_INO | unix.STATX_SIZE | unix.STATX_BTIME
	if err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, wanted, &info); err != nil {
		return nil, refusal(err)
	}
	if info.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, fault.New("Not a regular file")
	}
	at, from := &hostpb.LogPosition{Inode: info.Ino}, read.From
	if info.Mask&unix.STATX_BTIME != 0 {
		at.Birth = info.Btime.Sec*1e9 + int64(info.Btime.Nsec)
	}
	// A file's server may know its birth, and the server's clients not.
	if from.GetInode() == at.Inode && (from.GetBirth() == at.Birth || from.GetBirth() == 0 || at.Birth == 0) {
		at.Offset = max(0, from.GetOffset())
	}
	if read.LastBytes > 0 {
		at.Offset = max(at.Offset, int64(info.Size)-read.LastBytes)
	}
	if read.End > 0 {
		at.Offset = min(max(0, read.Start), int64(info.Size))
	}
	return at, nil
}

// readOn reads up to where the file ends now, so that it returns even if the job writes faster, or up to end if that is
// sooner and not 0. It moves at along.
func readOn(file *os.File, at *hostpb.LogPosition, end int64, take takePart) error {
	info, err := file.Stat()
	if err != nil {
		return refusal(err)
	}
	if info.Size() < at.Offset {
		at.Offset = 0
	}
	if end <= 0 || end > info.Size() {
		end = info.Size()
	}
	buffer := make([]byte, min(partBytes, max(0, end-at.Offset)))
	for at.Offset < end {
		n, err := file.ReadAt(buffer[:min(int64(len(buffer)), end-at.Offset)], at.Offset)
		switch {
		case n == 0 && errors.Is(err, io.EOF):
			return nil
		case n == 0:
			return refusal(err)
		}
		at.Offset += int64(n)
		next := &hostpb.LogPosition{Inode: at.Inode, Birth: at.Birth, Offset: at.Offset}
		if err := take(&hostpb.LogPart{Data: buffer[:n], Next: next}); err != nil {
			return err
		}
	}
	return nil
}

// Serve reads a log on this host, with this process's rights, for the caller at the far end of socket.
func Serve(ctx context.Context, socket *os.File, path string, read *hostpb.LogRead) error {
	raw, err := net.FileConn(socket)
	if err != nil {
		return err
	}
	conn := wire.New(raw)
	send := func(part *hostpb.LogPart) error {
		return conn.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Log{Log: part}})
	}
	// The file may be on a disk that hangs, so the caller's hanging up is awaited beside the reading.
	ctx, done := context.WithCancel(ctx)
	defer done()
	go func() {
		defer done()
		_, _ = raw.Read(make([]byte, 1))
	}()
	go func() {
		defer done()
		last := &hostpb.StepEvent{Event: &hostpb.StepEvent_Log{Log: &hostpb.LogPart{}}}
		if err := readFile(ctx, path, read, send); err != nil {
			last.Event = &hostpb.StepEvent_Refused{Refused: fault.From(err).Proto()}
		}
		_ = conn.Send(last) // the caller may have gone
	}()
	<-ctx.Done()
	return nil
}
