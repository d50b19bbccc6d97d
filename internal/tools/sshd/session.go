package sshd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/gliderlabs/ssh"
	"github.com/pkg/sftp"
	gossh "golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/users"
)

// Shell returns the command line of the user's shell, to run command, or to read commands if that is empty. It is no login
// shell, whose profile would replace the job's PATH.
func Shell(command string) []string {
	user, _ := users.ByID(uint32(os.Geteuid()))
	argv := []string{"/bin/sh"}
	for _, shell := range [...]string{user.Shell, os.Getenv("SHELL")} {
		// An account may bar logins to a node. Its owner may still run anything in a job.
		if path, err := exec.LookPath(shell); err == nil && filepath.Base(path) != "nologin" && filepath.Base(path) != "false" {
			argv[0] = path
		}
	}
	if command != "" {
		argv = append(argv, "-c", command)
	}
	return argv
}

// session is a channel for a shell, a command or SFTP. It keeps hold of the channel, since the library's Session would turn a
// terminal's line feeds into line ends a second time.
type session struct {
	gossh.NewChannel
	channel gossh.Channel
}

func (s *session) Accept() (_ gossh.Channel, requests <-chan *gossh.Request, err error) {
	s.channel, requests, err = s.NewChannel.Accept()
	return s.channel, requests, err
}

func serveSession(_ *ssh.Server, conn *gossh.ServerConn, asked gossh.NewChannel, ctx ssh.Context) {
	open, closed := context.WithCancel(ctx)
	defer closed()
	s := &session{NewChannel: asked}
	ssh.DefaultSessionHandler(&ssh.Server{
		Handler:           func(request ssh.Session) { _ = request.Exit(s.run(open, request)) }, // the client may have gone
		SubsystemHandlers: map[string]ssh.SubsystemHandler{"sftp": serveFiles},
	}, conn, s, ctx)
}

// serveFiles serves sftp, and scp, which speaks the same.
func serveFiles(request ssh.Session) {
	if err := ServeFiles(request, request); err != nil {
		fmt.Fprintln(request.Stderr(), "sluice: error:", err)
		_ = request.Exit(1)
	}
}

// ServeFiles speaks SFTP until its input ends.
func ServeFiles(in io.Reader, out io.Writer) error {
	// The library would close a channel before the exit status is sent, and scp would take that for a failure.
	server, err := sftp.NewServer(streams{io.NopCloser(in), out})
	if err == nil {
		err = server.Serve()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// run runs the shell, and returns its exit status. If open ends first, the shell's terminal hangs up.
func (s *session) run(open context.Context, request ssh.Session) int {
	argv := Shell(request.RawCommand())
	cmd := exec.Command(argv[0], argv[1:]...)
	// Any SSH_ variables of the job's tell of the login from which it was submitted.
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "SSH_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(cmd.Env, request.Environ()...)
	if ssh.AgentRequested(request) {
		if listener, err := ssh.NewAgentListener(); err == nil {
			defer os.Remove(filepath.Dir(listener.Addr().String()))
			defer listener.Close()
			go ssh.ForwardAgentConnections(listener, request)
			cmd.Env = append(cmd.Env, "SSH_AUTH_SOCK="+listener.Addr().String())
		}
	}
	var err error
	if terminal, sizes, ok := request.Pty(); ok {
		cmd.Env = append(cmd.Env, "TERM="+terminal.Term)
		err = s.runOnTerminal(open, cmd, terminal.Window, sizes)
	} else {
		err = s.runOnPipes(cmd)
	}
	if cmd.ProcessState == nil {
		fmt.Fprintln(request.Stderr(), "sluice: error:", err)
		return 1
	}
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return cmd.ProcessState.ExitCode()
}

func (s *session) runOnPipes(cmd *exec.Cmd) error {
	// With the channel as its Stdin, cmd would wait for the client's input to end.
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(input, s.channel)
		input.Close()
	}()
	cmd.Stdout, cmd.Stderr = s.channel, s.channel.Stderr()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd.Run()
}

// lastOutput is how long a terminal must be quiet after its shell has ended. A program in the background may keep it open.
const lastOutput = 200 * time.Millisecond

func (s *session) runOnTerminal(open context.Context, cmd *exec.Cmd, size ssh.Window, sizes <-chan ssh.Window) error {
	master, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: uint16(size.Height), Cols: uint16(size.Width)})
	if err != nil {
		return err
	}
	defer master.Close()
	// Package pty leaves the master in blocking mode, in which neither a deadline nor Close could end a read.
	raw, err := master.SyscallConn()
	if err != nil {
		return err
	}
	_ = raw.Control(func(fd uintptr) { _ = unix.SetNonblock(int(fd), true) })
	stop := context.AfterFunc(open, func() { master.Close() })
	defer stop()
	go func() {
		for size := range sizes {
			window := &unix.Winsize{Row: uint16(size.Height), Col: uint16(size.Width)}
			_ = raw.Control(func(fd uintptr) { _ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, window) })
		}
	}()
	go io.Copy(master, s.channel) //nolint:errcheck // it ends with either

	var ended atomic.Bool
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		for buffer := make([]byte, 32<<10); ; {
			n, err := master.Read(buffer)
			if _, failed := s.channel.Write(buffer[:n]); err != nil || failed != nil {
				return
			}
			if ended.Load() {
				_ = master.SetReadDeadline(time.Now().Add(lastOutput))
			}
		}
	}()
	err = cmd.Wait()
	ended.Store(true)
	_ = master.SetReadDeadline(time.Now().Add(lastOutput))
	<-copied
	return err
}
