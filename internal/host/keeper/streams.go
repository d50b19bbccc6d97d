package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/outfile"
	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// A step may have outputWindow bytes on their way to srun, but each node at least nodeWindow.
	outputWindow = 2 << 20
	nodeWindow   = 64 << 10
)

// streams is the standard input and output of a part's tasks.
type streams struct {
	p      *part
	credit credit
	// named holds the output files by name, as tasks may share one.
	named map[string]outputFile
	// sources are the keeper's ends of the output pipes, and inlets those of the input pipes.
	sources  []*os.File
	inlets   []*inlet
	terminal *os.File
	pumps    sync.WaitGroup
	fed      uint64
}

func (s *streams) open(p *part) error {
	s.p = p
	s.credit.changed.L = &s.credit.mu
	s.credit.add(int64(max(nodeWindow, outputWindow/len(p.launch.World.Nodes))))
	in, out, errs := step.Routes(p.launch.Spec)
	// Even a pipe must be the user's, or the task could not open /dev/stdout.
	return spawn.AsUser(p.r.user(), func() error {
		for _, t := range p.tasks {
			if p.launch.Spec.Terminal != nil && t.rank == 0 {
				if err := s.openTerminal(t); err != nil {
					return fmt.Errorf("cannot open a terminal: %w", err)
				}
				continue
			}
			if err := s.openOutput(t, 0, out); err != nil {
				return err
			}
			if err := s.openOutput(t, 1, errs); err != nil {
				return err
			}
			if err := s.openInput(t, in); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *streams) fileName(t *task, pattern string) string {
	launch := s.p.launch
	place := job.Place{Step: launch.Step.Id, Node: launch.Share.Node, NodeID: int(launch.Node), Task: t.rank}
	return job.FileName(pattern, launch.Spec.Program.GetWorkDir(), s.p.job, place)
}

func (s *streams) openOutput(t *task, stream int, route step.Route) error {
	spec := s.p.launch.Spec
	o := &t.out[stream]
	*o = outlet{s: s, rank: t.rank, stderr: stream == 1, discard: !route.Relayed() && !route.OnNodes}
	if !route.Connects(t.rank) {
		return nil
	}
	if route.OnNodes {
		name := s.fileName(t, route.Pattern)
		out, err := s.outputFile(name)
		if err != nil {
			return fmt.Errorf("cannot write the output file %s: %w", name, cause(err))
		}
		if o.file = out.own; !spec.Label {
			t.files[stream+1], t.shared[stream+1] = out.tasks, true
			return nil
		}
		o.labels = step.NewLabeller(t.rank, len(s.p.launch.World.NodeOfRank))
	}
	from, to, err := os.Pipe()
	if err != nil {
		return err
	}
	t.files[stream+1] = to
	// Lines are kept whole where another task's could come between.
	s.pump(from, o, !spec.Unbuffered && len(s.p.launch.World.NodeOfRank) > 1)
	return nil
}

// outputFile is a file as the keeper writes it, and as tasks do. They differ for a
// pipe or a device, whose reader may make tasks wait but must not hold up the keeper.
type outputFile struct{ own, tasks *os.File }

func (s *streams) outputFile(name string) (out outputFile, err error) {
	if out, ok := s.named[name]; ok {
		return out, nil
	}
	program := s.p.launch.Spec.Program
	keep := program.GetAppend() == api.Choice_YES || program.GetAppend() == api.Choice_UNSTATED && s.p.site.launch.AppendOutput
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
	block(out.tasks)
	if s.named == nil {
		s.named = map[string]outputFile{}
	}
	s.named[name] = out
	return out, nil
}

// block undoes O_NONBLOCK, which programs do not expect of their streams.
func block(f *os.File) { control(f, func(fd int) { _ = unix.SetNonblock(fd, false) }) }

// giveUpAt bounds the wait for the readers of output files that are pipes.
func (s *streams) giveUpAt(deadline time.Time) {
	for _, out := range s.named {
		_ = out.own.SetWriteDeadline(deadline) // a regular file has no reader to wait for
	}
}

// openNamed opens a path that a user named. It refuses links such as /proc/self/fd/5, which lead to the files of other jobs.
func openNamed(name string, flags int, mode fs.FileMode) (*os.File, error) {
	how := &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC | unix.O_LARGEFILE), Mode: uint64(mode), Resolve: unix.RESOLVE_NO_MAGICLINKS}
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
	if failed := (*fs.PathError)(nil); errors.As(err, &failed) && failed.Op == "open" {
		return failed.Err
	}
	return err
}

func (s *streams) pump(from *os.File, to *outlet, byLine bool) {
	s.sources = append(s.sources, from)
	s.pumps.Go(func() {
		last := byte('\n')
		readAll(from, byLine, func(data []byte) {
			to.write(data)
			last = data[len(data)-1]
		})
		if last != '\n' && s.p.launch.Spec.Label {
			to.write([]byte("\n"))
		}
	})
}

func (s *streams) openInput(t *task, route step.Route) (err error) {
	switch {
	case !route.Connects(t.rank):
	case route.OnNodes:
		name := s.fileName(t, route.Pattern)
		if t.files[0], err = openNamed(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0); err != nil {
			return fmt.Errorf("cannot read the input file %s: %w", name, cause(err))
		}
		block(t.files[0])
	default:
		var to *os.File
		if t.files[0], to, err = os.Pipe(); err == nil {
			s.addInlet(to)
		}
	}
	return err
}

func (s *streams) openTerminal(t *task) error {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	var number uint32
	control(master, func(fd int) {
		if err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err == nil {
			number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		}
	})
	var slave *os.File
	if err == nil {
		slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	}
	if err != nil {
		master.Close()
		return err
	}
	s.terminal, t.files = master, [3]*os.File{slave, slave, slave}
	t.out = [2]outlet{{s: s}, {s: s, stderr: true}}
	s.resize(s.p.launch.Spec.Terminal)
	s.addInlet(master)
	s.pump(master, &t.out[0], false)
	return nil
}

// control runs fn on a file's descriptor, unless it is closed, and leaves its mode alone.
func control(f *os.File, fn func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { fn(int(fd)) })
	}
}

func (s *streams) resize(size *hostpb.WindowSize) {
	if s.terminal != nil {
		control(s.terminal, func(fd int) {
			_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.GetRows()), Col: uint16(size.GetColumns())})
		})
	}
}

// started closes the keeper's copies of a task's own ends.
func (s *streams) started(t *task) {
	for i, file := range t.files {
		if file != nil && !t.shared[i] {
			file.Close()
		}
	}
}

// drain returns when all that the tasks wrote has been sent. They must have ended.
func (s *streams) drain() {
	if s.p == nil {
		return
	}
	// What is left fits in the pipes, and must not hold up the step's end if srun is stalled.
	s.credit.add(1 << 60)
	for _, from := range s.sources {
		hurry(from)
	}
	s.pumps.Wait()
}

func (s *streams) close() {
	if s.p == nil {
		return
	}
	for _, t := range s.p.tasks {
		s.started(t)
	}
	for _, out := range s.named {
		out.own.Close()
		out.tasks.Close()
	}
	for _, from := range s.sources {
		from.Close()
	}
	for _, in := range s.inlets {
		in.file.Close()
	}
}

// inlet feeds one task, which may read more slowly than the others or not at all.
type inlet struct {
	file   *os.File
	pieces queue[*piece]
}

type piece struct {
	data []byte
	// end is the offset after the data, and readers the tasks that have yet to take it.
	end     uint64
	readers atomic.Int32
}

func (s *streams) addInlet(file *os.File) {
	in := &inlet{file: file}
	in.pieces.serve(func(p *piece) {
		if len(p.data) > 0 {
			_, _ = file.Write(p.data) // a task that has closed its input wants no more
		} else if file != s.terminal {
			file.Close()
		}
		s.taken(p)
	})
	s.inlets = append(s.inlets, in)
}

func (s *streams) feed(data []byte) {
	s.fed += uint64(len(data))
	p := &piece{data: data, end: s.fed}
	p.readers.Store(int32(len(s.inlets)) + 1)
	for _, in := range s.inlets {
		in.pieces.push(p)
	}
	s.taken(p)
}

func (s *streams) taken(p *piece) {
	if p.readers.Add(-1) == 0 && len(p.data) > 0 {
		s.p.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_StdinTaken{StdinTaken: p.end}})
	}
}
