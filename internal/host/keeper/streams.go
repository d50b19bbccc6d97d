package keeper

import (
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// A step may have outputWindow bytes of output on their way to srun. Its nodes share that, but each gets at least
	// nodeWindow.
	outputWindow = 2 << 20
	nodeWindow   = 64 << 10
)

// streams is the standard input and output of a localStep's tasks.
type streams struct {
	local  *localStep
	credit credit
	// named holds the output files by name, as tasks may share one.
	named map[string]outputFile
	// sources are the keeper's ends of the output pipes, and inputs those of the input pipes.
	sources  []*os.File
	inputs   []*taskInput
	terminal *os.File
	pumps    sync.WaitGroup
	// fed counts the bytes of input so far.
	fed uint64
}

func (s *streams) open(ls *localStep) error {
	s.local = ls
	s.credit.changed.L = &s.credit.mu
	s.credit.add(int64(max(nodeWindow, outputWindow/len(ls.launch.World.Nodes))))
	in, out, errs := step.Routes(ls.launch.Spec)
	// Even a pipe must be the user's, or the task could not open /dev/stdout.
	return spawn.AsUser(ls.r.user(), func() error {
		for _, t := range ls.tasks {
			if ls.launch.Spec.Terminal != nil && t.rank == 0 {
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
	launch := s.local.launch
	place := job.Place{Step: launch.Step.Id, Node: launch.Share.Node, NodeID: int(launch.Node), Task: t.rank}
	return job.FileName(pattern, launch.Spec.Program.GetWorkDir(), s.local.job, place)
}

func (s *streams) openOutput(t *task, stream int, route step.Route) error {
	spec := s.local.launch.Spec
	o := &t.out[stream]
	*o = taskOutput{s: s, rank: t.rank, stderr: stream == 1, discard: !route.Relayed() && !route.OnNodes}
	if !route.Connects(t.rank) {
		return nil
	}
	if route.OnNodes {
		name := s.fileName(t, route.Pattern)
		out, err := s.outputFile(name)
		if err != nil {
			return fmt.Errorf("cannot write the output file %s: %w", name, cause(err))
		}
		o.file = out.own
		if !spec.Label { // the task writes the file itself, and the keeper copies nothing
			t.files[stream+1], t.shared[stream+1] = out.tasks, true
			return nil
		}
		o.labels = step.NewLabeller(t.rank, len(s.local.launch.World.NodeOfRank))
	}
	from, to, err := os.Pipe()
	if err != nil {
		return err
	}
	t.files[stream+1] = to
	// Lines are kept whole where another task's could come between.
	s.pump(from, o, !spec.Unbuffered && len(s.local.launch.World.NodeOfRank) > 1)
	return nil
}

// pump copies a task's output from a pipe in the background.
func (s *streams) pump(from *os.File, to *taskOutput, byLine bool) {
	s.sources = append(s.sources, from)
	s.pumps.Go(func() {
		last := byte('\n')
		readAll(from, byLine, func(data []byte) {
			to.write(data)
			last = data[len(data)-1]
		})
		if last != '\n' && s.local.launch.Spec.Label {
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
		setBlocking(t.files[0])
	default:
		var to *os.File
		if t.files[0], to, err = os.Pipe(); err == nil {
			s.addInput(to)
		}
	}
	return err
}

func (s *streams) openTerminal(t *task) error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	// Package pty leaves the master in blocking mode, in which neither stopWaiting nor Close could end a read.
	// pty.Setsize would put it back in that mode, so resize does without.
	control(master, func(fd int) { _ = unix.SetNonblock(fd, true) })
	s.terminal = master
	t.files = [3]*os.File{slave, slave, slave}
	t.out = [2]taskOutput{{s: s}, {s: s, stderr: true}}
	s.resize(s.local.launch.Spec.Terminal)
	s.addInput(master)
	s.pump(master, &t.out[0], false)
	return nil
}

// control runs fn on a file's descriptor, unless it is closed. Unlike File.Fd, it does not put the file in blocking mode.
func control(f *os.File, fn func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { fn(int(fd)) })
	}
}

func (s *streams) resize(size *hostpb.WindowSize) {
	if s.terminal != nil {
		control(s.terminal, func(fd int) {
			window := &unix.Winsize{Row: uint16(size.GetRows()), Col: uint16(size.GetColumns())}
			_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, window)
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
	if s.local == nil {
		return
	}
	// What is left fits in the pipes, and must not hold up the step's end if srun is stalled.
	s.credit.add(1 << 60)
	for _, from := range s.sources {
		stopWaiting(from)
	}
	s.pumps.Wait()
}

func (s *streams) close() {
	if s.local == nil {
		return
	}
	for _, t := range s.local.tasks {
		s.started(t)
	}
	for _, out := range s.named {
		out.own.Close()
		out.tasks.Close()
	}
	for _, from := range s.sources {
		from.Close()
	}
	for _, in := range s.inputs {
		in.file.Close()
	}
}
