package salloc

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli/interactive"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

// grace is how long the command has to exit after salloc gets SIGHUP or SIGTERM.
const grace = 2 * time.Second

// runHere runs a command on this host. It stays in salloc's process group, so
// that Ctrl-C and Ctrl-Z reach it as they would any command; a shell sets up its own.
func (s *salloc) runHere(ctx context.Context, argv, environment []string) (*api.Exit, error) {
	// The job's PATH has Slurm's commands even if the user's does not.
	if path, set := jobenv.Env(environment).Get("PATH"); set {
		_ = os.Setenv("PATH", path) // it cannot be invalid, as it came from an environment
	}
	command := exec.Command(argv[0], argv[1:]...)
	if errors.Is(command.Err, exec.ErrDot) {
		command.Err = nil
	}
	command.Env = environment
	command.Stdin = os.Stdin
	command.Stdout = os.Stdout
	command.Stderr = os.Stderr
	// Linux sends Pdeathsig when the thread that forked ends, not the process. Go may retire a thread unless it is locked.
	runtime.LockOSThread()
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGHUP}

	signals := make(chan os.Signal, 4)
	interactive.Notify(signals, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1,
		syscall.SIGUSR2)
	defer signal.Stop(signals)
	foreground, restore := saveTerminal()
	defer restore()
	if err := command.Start(); err != nil {
		return nil, fault.Hintf(fault.Kind("Unable to find command \""+argv[0]+"\""), "%v", err)
	}
	return s.supervise(ctx, command, signals, foreground), nil
}

// supervise forwards signals to the command until it exits, or until its grace has run out.
func (s *salloc) supervise(ctx context.Context, command *exec.Cmd, signals <-chan os.Signal, foreground bool) *api.Exit {
	done := make(chan struct{})
	go func() {
		_ = command.Wait() // the status is read from ProcessState
		close(done)
	}()
	send := func(sig os.Signal) { _ = command.Process.Signal(sig) } // it may have just ended
	revoked := s.allocation.Revoked()
	var overdue <-chan time.Time
	for {
		select {
		case <-done:
			return exitOf(command.ProcessState.Sys().(syscall.WaitStatus))
		case j := <-revoked:
			s.reportRevoked(j)
			if s.request.KillCommand != 0 {
				send(s.request.KillCommand)
			}
		case sig := <-signals:
			// The terminal has sent the keyboard's signals to the command already.
			if !foreground || sig != syscall.SIGINT && sig != syscall.SIGQUIT {
				send(sig)
			}
			if overdue == nil && (sig == syscall.SIGHUP || sig == syscall.SIGTERM) {
				overdue = time.After(grace)
			}
		case <-overdue:
			// An interactive shell ignores SIGTERM.
			send(syscall.SIGHUP)
			s.allocation.Cancel(ctx)
			return &api.Exit{Code: 1}
		}
	}
}

func exitOf(status syscall.WaitStatus) *api.Exit {
	if status.Signaled() {
		return &api.Exit{Signal: uint32(status.Signal())}
	}
	return &api.Exit{Code: uint32(status.ExitStatus())}
}

// saveTerminal reports whether salloc is in the terminal's foreground. An interactive shell moves the foreground to its
// own process group, and cannot move it back if it is killed. restore then does that, and resets the terminal's modes.
func saveTerminal() (foreground bool, restore func()) {
	fd, group := int(os.Stdin.Fd()), syscall.Getpgrp()
	foregroundGroup, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	if err != nil || foregroundGroup != group {
		return false, func() {}
	}
	settings, err := term.GetState(fd)
	return true, func() {
		current, currentErr := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		if err != nil || currentErr != nil || current == group {
			return
		}
		if stillRuns := syscall.Kill(-current, 0) == nil; stillRuns {
			return
		}
		signal.Ignore(syscall.SIGTTOU)
		_ = unix.IoctlSetPointerInt(fd, unix.TIOCSPGRP, group) // the terminal may be gone
		_ = term.Restore(fd, settings)
	}
}
