// Package filewatch waits for writes to a file, for those who follow a log.
package filewatch

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// pace joins a flood of writes into one wakeup.
	pace = 100 * time.Millisecond
	// remoteWrites is how often a file is looked at, as the kernel does not hear of another host's writes.
	remoteWrites = time.Second
)

// Writes returns a function that waits until the file may have changed, or ctx has ended. The file need not exist.
func Writes(ctx context.Context, path string) (wait, stop func()) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return func() { time.Sleep(remoteWrites) }, func() {}
	}
	events := os.NewFile(uintptr(fd), "inotify")
	_, _ = unix.InotifyAddWatch(fd, path, unix.IN_MODIFY) // without it, the deadline serves
	unhook, buffer := context.AfterFunc(ctx, func() { events.Close() }), make([]byte, 4096)
	wait = func() {
		time.Sleep(pace)
		_ = events.SetReadDeadline(time.Now().Add(remoteWrites))
		_, _ = events.Read(buffer)
	}
	return wait, func() {
		unhook()
		events.Close()
	}
}
