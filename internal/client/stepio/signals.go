package stepio

import (
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

func (c *client) catchSignals() {
	signal.Notify(c.signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(c.signals, syscall.SIGHUP)
	}
}

// untilEnded runs fn, unless a signal ends srun first. To open a named pipe waits for its other end, which may never come.
func (c *client) untilEnded(fn func() error) (*api.Exit, error) {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	// A signal that comes during an ordinary start is for the tasks, so none is taken in the first second.
	var signals <-chan os.Signal
	for slow := time.After(time.Second); ; {
		select {
		case err := <-done:
			return nil, err
		case <-slow:
			signals = c.signals
		case sig := <-signals:
			if sig == syscall.SIGINT || sig == syscall.SIGTERM || sig == syscall.SIGHUP || sig == syscall.SIGQUIT {
				return &api.Exit{Signal: uint32(sig.(syscall.Signal))}, nil
			}
		}
	}
}

// signalled acts on a signal as srun does. It returns an exit if the step is not to be waited for.
func (c *client) signalled(sig syscall.Signal) *api.Exit {
	switch sig {
	case syscall.SIGPIPE:
		// The write that caused it fails too.
	case syscall.SIGWINCH:
		if size := windowSize(c.Stdin); size != nil {
			c.send(&hostpb.StepInput{Input: &hostpb.StepInput_Resize{Resize: size}})
		}
	case syscall.SIGINT:
		return c.interrupt()
	case syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT:
		if c.shouldGiveUp() {
			return &api.Exit{Signal: uint32(sig)}
		}
		c.terminate()
	default:
		c.forward(sig)
	}
	return nil
}

func (c *client) forward(sig syscall.Signal) {
	c.send(&hostpb.StepInput{Input: &hostpb.StepInput_Signal{Signal: int32(sig)}})
}

// shouldGiveUp reports whether a signal should end the wait for the step: for sattach always, and for srun once it has asked
// for the step to be killed. A signal within a second of that does not count, as tools such as timeout send theirs twice.
func (c *client) shouldGiveUp() bool {
	return c.attached || !c.killed.IsZero() && time.Since(c.killed) > time.Second
}

func (c *client) terminate() {
	if !c.killed.IsZero() {
		return
	}
	if c.results.stop == nil {
		c.inform("forcing job termination")
	}
	c.killed = time.Now()
	c.stop(&hostpb.StepStop{})
}

func (c *client) interrupt() *api.Exit {
	again := time.Since(c.interrupted) < time.Second
	c.interrupted = time.Now()
	switch {
	case c.shouldGiveUp():
		return &api.Exit{Signal: uint32(syscall.SIGINT)}
	case c.results.stop != nil:
		c.terminate()
		c.forward(syscall.SIGKILL)
	case c.QuitOnInterrupt, again:
		c.inform("sending Ctrl-C to StepId=%s", label(c.steps[0]))
		// Tasks that catch it have KillWait to finish in.
		c.stop(&hostpb.StepStop{Graceful: true, Signal: int32(syscall.SIGINT)})
	case c.DisableStatus:
		c.inform("sending Ctrl-C to StepId=%s", label(c.steps[0]))
		c.forward(syscall.SIGINT)
	default:
		c.say("interrupt (one more within 1 sec to abort)")
		c.reportStates()
	}
	return nil
}

// terminalOf returns the descriptor of a stream that is a terminal.
func terminalOf(stream io.Reader) (fd int, ok bool) {
	if file, isFile := stream.(*os.File); isFile {
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Control(func(descriptor uintptr) { fd, ok = int(descriptor), term.IsTerminal(int(descriptor)) })
		}
	}
	return fd, ok
}

// windowSize is nil unless the stream is a terminal.
func windowSize(stream io.Reader) *hostpb.WindowSize {
	fd, ok := terminalOf(stream)
	if !ok {
		return nil
	}
	columns, rows, _ := term.GetSize(fd) // a terminal may have no size
	return &hostpb.WindowSize{Rows: uint32(rows), Columns: uint32(columns)}
}

// enterRawMode leaves keys such as Ctrl-C to the task's own terminal.
func (c *client) enterRawMode() (restore func()) {
	fd, _ := terminalOf(c.Stdin)
	signal.Notify(c.signals, syscall.SIGWINCH)
	// The window may have changed while the step waited.
	c.signalled(syscall.SIGWINCH)
	before, err := term.MakeRaw(fd)
	if err != nil {
		return func() {}
	}
	c.raw.Store(true)
	return func() {
		c.raw.Store(false)
		_ = term.Restore(fd, before) // it may have hung up
	}
}

func inBackground(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err == nil && group != syscall.Getpgrp()
}
