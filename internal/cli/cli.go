// Package cli is what every command shares: its description, its table of options, its output and its way of reporting
// errors.
//
// A command is a package below this one that exports a Command, which cmd/sluice/commands.go lists. It does three things:
// it reads its options with Parse, calls the cluster through internal/client, and prints the answer with a package of
// slurm/view. It holds no policy, since a caller of the API would escape it.
//
// No command imports another. What several share is here, or in one of these packages: jobopt, listopt and acctopt (tables
// of options), interactive (the job of an srun or salloc) and allocation (the job that a command runs inside).
package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is one of Slurm's commands, such as squeue, or one of Sluice's own, such as `sluice why`.
type Command struct {
	Name string
	// Slurm marks a command that also runs under its own name, through a link.
	Slurm bool
	// Query marks a command that only lists things. See Call.BeginQuery.
	Query bool
	// Scripted marks another short command that scripts run in loops. It and a query may run in a resident.
	Scripted bool
	// Summary is one line. If it is empty, `sluice help` leaves the command out.
	Summary string
	// Operands follows "[OPTIONS]" in the usage line.
	Operands string
	// Details is printed after the options in help.
	Details string
	// Options lists the options for help, manual pages and completion. It may be nil.
	Options func() []getopt.Spec
	// Reference lists the command's fields, keywords and the like, for the manual. It may be nil.
	Reference func() []Terms
	// UsageStatus is the exit status after a mistake in the options, if not 1.
	UsageStatus Exit
	// Run returns nil, an Exit, or an error to report before exiting with 1.
	Run func(context.Context, *Call) error
}

// Terms is a titled list of words.
type Terms struct {
	Title string
	Words []string
}

// Exit ends a command with that status and no further message.
type Exit int

func (e Exit) Error() string { return "exit status " + strconv.Itoa(int(e)) }

// Call is one run of a command.
type Call struct {
	Command *Command
	Args    []string
	// Out is standard output. It is flushed before each message, and at the end.
	Out *bufio.Writer
	// Err is standard error.
	Err io.Writer

	// given has the options that Parse applied.
	given []givenOption
	// querying says that BeginQuery is in force.
	querying bool
}

// Run runs a command and returns its exit status.
func Run(ctx context.Context, command *Command, args []string) int {
	c := &Call{Command: command, Args: args, Out: bufio.NewWriterSize(os.Stdout, 32<<10), Err: os.Stderr}
	err := command.Run(ctx, c)
	status, reported := errors.AsType[Exit](err)
	if err != nil && !reported {
		status = c.Fail("", err)
	}
	if err := c.Out.Flush(); err != nil && status == 0 {
		status = c.Fail("", err)
	}
	return int(status)
}

// Name returns the word that the command's messages begin with.
func (c *Call) Name() string {
	if c.Command.Slurm {
		return c.Command.Name
	}
	return "sluice"
}

// Linef writes a line to standard error with no prefix.
func (c *Call) Linef(pattern string, args ...any) {
	_ = c.Out.Flush() // the error sticks, and Run reports it
	format.Linef(c.Err, pattern, args...)
}

// Sayf writes "NAME: text" to standard error.
func (c *Call) Sayf(pattern string, args ...any) {
	for line := range strings.SplitSeq(fmt.Sprintf(pattern, args...), "\n") {
		c.Linef("%s: %s", c.Name(), line)
	}
}

func (c *Call) sayTagged(tag, pattern string, args []any) {
	for line := range strings.SplitSeq(fmt.Sprintf(pattern, args...), "\n") {
		c.Sayf("%s: %s", tag, line)
	}
}

// Errorf writes "NAME: error: text".
func (c *Call) Errorf(pattern string, args ...any) { c.sayTagged("error", pattern, args) }

// Hintf explains the error before it.
func (c *Call) Hintf(pattern string, args ...any) { c.sayTagged("hint", pattern, args) }

// Notef writes "NAME: note: text": a remark of Sluice's own, which Slurm would not print.
func (c *Call) Notef(pattern string, args ...any) {
	if file, _ := c.Err.(*os.File); c.querying || c.Command.Query {
		if file == nil || !term.IsTerminal(int(file.Fd())) {
			return
		}
	}
	c.sayTagged("note", pattern, args)
}

// BeginQuery has notes go only to a terminal, until the result is called. Programs that parse a listing often read both of
// its streams, and a line that Slurm does not print would break them.
func (c *Call) BeginQuery() (end func()) {
	c.querying = true
	return func() { c.querying = false }
}

// Notes writes the warnings that came with a reply.
func (c *Call) Notes(notes []string) {
	for _, note := range notes {
		c.Notef("%s", note)
	}
}

// Hints writes the hints that err carries.
func (c *Call) Hints(err error) {
	for _, hint := range fault.From(err).Hints {
		c.Hintf("%s", hint)
	}
}

// Fail reports err in full: the lines of its preface, then "NAME: error: " with prefix and err, then its hints.
// It returns Exit(1), for Run to return.
func (c *Call) Fail(prefix string, err error) Exit {
	for _, line := range fault.From(err).Preface {
		c.Errorf("%s", line)
	}
	c.Errorf("%s%v", prefix, err)
	c.Hints(err)
	return 1
}

// Report writes prefix and err without "NAME: error: ", as Slurm does for errors that come from its library.
// It returns Exit(1).
func (c *Call) Report(prefix string, err error) Exit {
	c.Linef("%s%v", prefix, err)
	c.Hints(err)
	return 1
}
