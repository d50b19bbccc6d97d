package hardware

import (
	"bytes"
	"context"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// WatchDevices calls changed whenever a GPU's device file may have come or gone, until ctx ends.
func WatchDevices(ctx context.Context, changed func()) error {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return err
	}
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.SetReadDeadline(time.Now()) })()
	buffer := make([]byte, 4096)
	for relevant := true; ctx.Err() == nil; {
		for _, folder := range []string{"/dev", "/dev/dri", "/dev/nvidia-caps"} {
			// One that is not there yet is added when it appears in /dev.
			_, _ = unix.InotifyAddWatch(fd, folder, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE)
		}
		if relevant { // at first too, for what happened before the watch began
			changed()
		}
		n, err := events.Read(buffer)
		if err != nil && ctx.Err() == nil {
			return err
		}
		relevant = slices.ContainsFunc([]string{"nvidia", "dri", "renderD", "dxg"}, func(name string) bool {
			return bytes.Contains(buffer[:n], []byte(name))
		})
	}
	return nil
}
