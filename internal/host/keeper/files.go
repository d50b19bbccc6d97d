package keeper

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/outfile"
)

// outputFile is a file as the keeper writes it, and as tasks do. For a regular file they are the same. A named pipe or a device
// is opened twice: tasks expect to block on it, and the keeper must not.
type outputFile struct{ own, tasks *os.File }

func (s *streams) outputFile(name string) (out outputFile, err error) {
	if out, ok := s.named[name]; ok {
		return out, nil
	}
	program := s.local.launch.Spec.Program
	keep := program.GetAppend() == api.Choice_YES ||
		program.GetAppend() == api.Choice_UNSTATED && s.local.config.policy.AppendOutput
	if out.own, err = outfile.Create(openNamed, name, keep, program.GetUmask()); err != nil {
		return out, err
	}
	out.tasks = out.own
	if info, statErr := out.own.Stat(); statErr != nil || !info.Mode().IsRegular() {
		if out.tasks, err = outfile.Create(openNamed, name, true, program.GetUmask()); err != nil {
			out.own.Close()
			return out, err
		}
	}
	setBlocking(out.tasks)
	if s.named == nil {
		s.named = map[string]outputFile{}
	}
	s.named[name] = out
	return out, nil
}

// setBlocking undoes O_NONBLOCK, which programs do not expect of their streams.
func setBlocking(f *os.File) { control(f, func(fd int) { _ = unix.SetNonblock(fd, false) }) }

// giveUpAt bounds the wait for the readers of output files that are pipes.
func (s *streams) giveUpAt(deadline time.Time) {
	for _, out := range s.named {
		_ = out.own.SetWriteDeadline(deadline) // a regular file has no reader to wait for
	}
}

// openNamed opens a path that a user named. The keeper opens it with the user's rights, but in its own process, where
// /proc/self/fd/5 is some other job's file. So it refuses such links.
func openNamed(name string, flags int, mode fs.FileMode) (*os.File, error) {
	how := &unix.OpenHow{
		Flags: uint64(flags | unix.O_CLOEXEC | unix.O_LARGEFILE), Mode: uint64(mode), Resolve: unix.RESOLVE_NO_MAGICLINKS,
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, name, how)
	for errors.Is(err, unix.EINTR) {
		fd, err = unix.Openat2(unix.AT_FDCWD, name, how)
	}
	switch {
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EPERM): // before Linux 5.6, or under an older seccomp filter
		return os.OpenFile(name, flags, mode)
	case err != nil:
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// cause drops the operation from an error whose path is already being named.
func cause(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "open" {
		return failed.Err
	}
	return err
}
