package daemon

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// errGone is why a daemon ends when its state has been taken from under it.
var errGone = errors.New("the state folder was deleted or moved")

// settleTime lets an `rm -r` finish before its work is undone.
const settleTime = 100 * time.Millisecond

// watch returns when the daemon should end. It ends it if the state folder goes, and calls onSocketLost if the socket does.
func (d *daemon) watch(onSocketLost func() error) error {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		d.log.Warn("the state folder is not watched", "error", err)
		<-d.ctx.Done()
		return nil
	}
	// It is left open, as closing it takes the kernel milliseconds.
	events := os.NewFile(uintptr(fd), "inotify")
	defer context.AfterFunc(d.ctx, func() { _ = events.SetReadDeadline(time.Now()) })()
	for d.ctx.Err() == nil {
		for _, path := range []string{d.home.Dir, d.home.RunDir} {
			// If it has gone, that shows below.
			_, _ = unix.InotifyAddWatch(fd, path, unix.IN_DELETE|unix.IN_MOVED_FROM|unix.IN_MOVE_SELF)
		}
		if !d.stateLock.Holds() {
			d.end(errGone)
			return errGone
		}
		if _, err := os.Lstat(d.home.AgentSocket()); errors.Is(err, os.ErrNotExist) {
			time.Sleep(settleTime)
			if err := onSocketLost(); err != nil {
				d.end(err)
				return err
			}
			continue
		}
		_, _ = events.Read(make([]byte, 4096))
	}
	return nil
}

// killStaleDaemon ends one that still answers on our socket. As we hold the lock, it serves a folder that has been deleted.
func (d *daemon) killStaleDaemon() error {
	conn, err := rpc.Agent(d.home).Dial()
	if err != nil {
		return nil //nolint:nilerr // nobody is there
	}
	peer, err := auth.Peer(conn)
	conn.Close()
	if err != nil || peer.Pid == 0 {
		return errRunning
	}
	return home.End(int(peer.Pid), syscall.SIGKILL)
}

// restoreSockets makes the sockets again after something has cleared out /tmp. The keeper
// has lost its own, and its scripts, so it is replaced once its jobs have ended.
func (l *local) restoreSockets() error {
	l.log.Warn("the folder of sockets was deleted; running jobs cannot start steps, and new jobs wait for them to end",
		"folder", l.home.RunDir)
	l.listener.SetUnlinkOnClose(false)
	l.listener.Close()
	if err := l.listen(l.settings.MultiUser); err != nil {
		return err
	}
	l.serve(l.controller.Server.Handler())
	go func() {
		l.replacing.Lock()
		defer l.replacing.Unlock()
		if rpc.Keeper(l.home).Answers() {
			return
		}
		err := l.controller.Candidate.ReplaceKeeper(l.ctx, l.host, l.keeper.Stop)
		l.stopping.Lock()
		defer l.stopping.Unlock()
		if err != nil {
			l.end(err)
		} else if l.ctx.Err() == nil {
			l.controller.Candidate.Resume()
		}
	}()
	return nil
}
