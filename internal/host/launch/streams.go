package launch

import (
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// OutputWindow is how many bytes of a step's output may be on their way to srun. Its nodes share that, but each gets at
	// least nodeWindow.
	OutputWindow = 2 << 20
	nodeWindow   = 64 << 10
)

// streams is the standard input and output of the node's tasks. Its files close when the helper exits.
type streams struct {
	step   *nodeStep
	credit credit
	// appends keeps what is in the output files.
	appends bool
	// named holds the output files by name, as tasks may share one.
	named    map[string]outputFile
	sources  []*source
	terminal *os.File
	pumps    sync.WaitGroup
	// inputs counts the tasks that are fed input, and fed the bytes so far. unfilled is the piece that comes next.
	inputs   int32
	fed      uint64
	unfilled *piece
	// reported is the offset after the last piece that is to be reported, and unreported counts the pieces since.
	reported   uint64
	unreported int
}

func (s *streams) init(of *nodeStep) {
	s.step, s.unfilled = of, newPiece()
	s.credit.changed.L = &s.credit.mu
	s.credit.add(int64(max(nodeWindow, OutputWindow/len(of.launch.World.Nodes))))
}

// addNotice writes to the first task's standard error, after what an earlier helper's tasks wrote there.
func (s *streams) addNotice(of *nodeStep, text string) {
	s.init(of)
	s.appends = true
	_, _, errs := step.Routes(of.spec)
	if t := of.tasks[0]; s.openOutput(t, 1, errs) == nil {
		t.out[1].notice(text)
	}
}

func (s *streams) open(of *nodeStep) error {
	s.init(of)
	mode := of.spec.Program.GetAppend()
	s.appends = mode == api.Choice_YES || mode == api.Choice_UNSTATED && of.order.Policy.GetAppendOutput()
	in, out, errs := step.Routes(of.spec)
	for _, t := range of.tasks {
		if of.spec.Terminal != nil && t.rank == 0 {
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
}

func (s *streams) openOutput(t *task, stream int, route step.Route) error {
	spec := s.step.spec
	o := &t.out[stream]
	*o = taskOutput{s: s, rank: t.rank, stderr: stream == 1, discard: !route.Relayed() && !route.OnNodes}
	if !route.Connects(t.rank) {
		return nil
	}
	if route.OnNodes {
		name := s.step.fileName(t, route.Pattern)
		out, err := s.outputFile(name, route.Emptied)
		if err != nil {
			return fmt.Errorf("cannot write the output file %.1000s: %w", name, cause(err))
		}
		o.file = out.own
		if !spec.Label { // the task writes the file itself, and the helper copies nothing
			t.files[stream+1], t.shared[stream+1] = out.tasks, true
			return nil
		}
		o.labels = step.NewLabeller(t.rank, len(s.step.launch.World.NodeOfRank))
	}
	from, to, err := os.Pipe()
	if err != nil {
		return err
	}
	t.files[stream+1] = to
	// Lines are kept whole where another task's could come between.
	s.pump(from, o, !spec.Unbuffered && len(s.step.launch.World.NodeOfRank) > 1)
	return nil
}

// pump copies a task's output from a pipe in the background.
func (s *streams) pump(pipe *os.File, to *taskOutput, byLine bool) {
	from := &source{file: pipe}
	s.sources = append(s.sources, from)
	s.pumps.Go(func() {
		last := byte('\n')
		from.readAll(byLine, func(data []byte) {
			to.write(data)
			last = data[len(data)-1]
		})
		if last != '\n' && s.step.spec.Label {
			to.write([]byte("\n"))
		}
	})
}

func (s *streams) openInput(t *task, route step.Route) (err error) {
	switch {
	case !route.Connects(t.rank):
	case route.OnNodes:
		name := s.step.fileName(t, route.Pattern)
		// As a shell does, this waits for a named pipe to have a writer.
		if t.files[0], err = os.OpenFile(s.path(name), os.O_RDONLY|syscall.O_NOCTTY, 0); err != nil {
			return fmt.Errorf("cannot read the input file %.1000s: %w", name, cause(err))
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
	s.resize(s.step.spec.Terminal)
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

// drain returns when all that the tasks wrote has been sent. They must have ended.
func (s *streams) drain() {
	if s.step == nil {
		return
	}
	// What is left fits in the pipes, and must not hold up the step's end if srun is stalled.
	s.credit.add(1 << 60)
	for _, from := range s.sources {
		from.stopWaiting()
	}
	s.pumps.Wait()
}
