// Package program runs the administrator's hooks, such as a Prolog.
package program

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// ErrHung is in the error of a program that passed its time limit.
var ErrHung = errors.New("ran for more than")

// Limit is the time limit for a PrologEpilogTimeout, in seconds. Even if that sets none, there is one.
func Limit(configured int64) time.Duration {
	if configured <= 0 {
		return 10 * time.Minute
	}
	return time.Duration(configured) * time.Second
}

// Run runs the programs that match a pattern, as this process's user, until one fails. What they print goes to our log.
func Run(ctx context.Context, pattern string, env []string, limit time.Duration) error {
	programs, _ := filepath.Glob(pattern) // a pattern that matches nothing is reported as a missing program
	if len(programs) == 0 {
		programs = []string{pattern}
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, program := range programs {
		if err := (Shell{Name: program, Command: `exec "$0"`, Env: env, Limit: limit}).Run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Shell is a command for /bin/sh.
type Shell struct {
	// Name is its $0, and what errors call it.
	Name, Command  string
	Arguments, Env []string
	// Limit is 0 for none.
	Limit time.Duration
	// As is nil for this process's user.
	As *syscall.Credential
}

// Run runs the command. What it prints goes to our log.
func (s Shell) Run(ctx context.Context) (err error) {
	if s.Limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Limit)
		defer cancel()
	}
	// The keeper's own umask is 0, for the files of jobs.
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", "umask 022; " + s.Command, s.Name}, s.Arguments...)...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = s.Env, "/", os.Stderr, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: s.As}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A program that hangs on a file system may outlast SIGKILL, so it is not waited for past the limit.
	ended := make(chan error, 1)
	go func() { ended <- cmd.Run() }()
	select {
	case err = <-ended:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%s %w %v", s.Name, ErrHung, s.Limit)
	} else if err != nil {
		return fmt.Errorf("%s: %w", s.Name, err)
	}
	return nil
}

// Quote writes a command so that a shell reads the same words.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
