package launch

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/outfile"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// outputFile is a file as the helper writes it, and as tasks do. For a regular file they are the same. A named pipe or a device
// is opened twice: tasks expect to block on it, and the helper must not.
type outputFile struct{ own, tasks *os.File }

func (s *streams) outputFile(name string, emptied bool) (out outputFile, err error) {
	if out, ok := s.named[name]; ok {
		return out, nil
	}
	if out.tasks, err = outfile.Create(s.path(name), s.appends || emptied); err != nil {
		return out, err
	}
	out.own = out.tasks
	if info, statErr := out.tasks.Stat(); statErr != nil || !info.Mode().IsRegular() {
		if out.own, err = outfile.Create(s.path(name), true); err != nil {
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

// setBlocking undoes the O_NONBLOCK that Go sets, which programs do not expect of their streams.
func setBlocking(f *os.File) { control(f, func(fd int) { _ = unix.SetNonblock(fd, false) }) }

// path is where a named file is opened. The script's files are the host's even under a private /tmp, where its output would be
// lost at the job's end, and its input not found.
func (s *streams) path(name string) string {
	if s.step.spec.Kind == hostpb.StepKind_STEP_BATCH {
		return s.step.covered.hostPath(name)
	}
	return name
}

// giveUpAt bounds the wait for the readers of output files that are pipes.
func (s *streams) giveUpAt(deadline time.Time) {
	for _, out := range s.named {
		_ = out.own.SetWriteDeadline(deadline) // a regular file has no reader to wait for
	}
}

// cause drops the operation and the path from an error whose path is already being named.
func cause(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "open" {
		return failed.Err
	}
	return err
}
