// Package jobopt connects package options to a running sbatch, srun or salloc. It hands over the process's arguments,
// environment and files, and prints the outcome as Slurm does.
package jobopt

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

// UsageStatus is the exit status after most mistakes in options.
const UsageStatus cli.Exit = 255

// Request is what one run of a command was asked. Its methods report their own errors, and return a cli.Exit.
type Request struct {
	*options.Request
	call *cli.Call
	tool options.Tool
}

// Scan reads the command line and the input variables.
func Scan(c *cli.Call, tool options.Tool) (*Request, error) {
	input := options.Input{Tool: tool, Args: c.Args, Environment: os.Environ(), Now: time.Now(), Submitter: process{}}
	r := &Request{options.NewRequest(input), c, tool}
	if err := r.ReadCommand(); err != nil {
		return nil, r.Fail("", err)
	}
	return r, nil
}

// ScanDirectives reads #SBATCH lines alone, for a job that is to run as if it had been submitted from dir, with no environment.
func ScanDirectives(c *cli.Call, name, directives, dir string) (*Request, error) {
	r := &Request{options.NewRequest(options.Input{Tool: options.Sbatch, Now: time.Now(), Submitter: process{}}), c,
		options.Sbatch}
	if err := r.ReadCommand(); err != nil {
		return nil, r.Fail("", err)
	}
	if err := r.ReadScript(name, directives); err != nil {
		return nil, err
	}
	for _, p := range r.Parts {
		if program := p.Spec.Program; !filepath.IsAbs(program.WorkDir) {
			program.WorkDir = filepath.Join(dir, program.WorkDir)
		}
	}
	return r, r.Finish()
}

// ScanChange reads sbatch's options as changes to a job that is to run again.
func ScanChange(c *cli.Call, matches []getopt.Match) (*Request, *api.RetryRequest, error) {
	input := options.Input{Tool: options.Sbatch, Environment: os.Environ(), Now: time.Now(), Submitter: process{}}
	r := &Request{options.NewRequest(input), c, options.Sbatch}
	if err := r.ReadChange(matches); err != nil {
		return nil, nil, r.Fail("", err)
	}
	change, err := r.Parts[0].Change()
	if err == nil {
		err = describeProcess(r.Parts[0], "")
	}
	if err != nil {
		return nil, nil, r.Fail("", err)
	}
	c.Notes(r.Notes())
	return r, change, nil
}

// ReadScript adds the options in a script's directives.
func (r *Request) ReadScript(name, script string) error {
	if err := r.Request.ReadScript(name, script); err != nil {
		return r.Fail("", err)
	}
	return nil
}

// Finish completes each part, and prints the warnings and notes.
func (r *Request) Finish() error {
	err := r.Request.Finish()
	for _, warning := range r.Warnings() {
		r.call.Sayf("%s", warning)
	}
	if err != nil {
		return r.Fail("", err)
	}
	commandLine := strings.Join(append([]string{r.call.Name()}, r.call.Args...), " ")
	for _, p := range r.Parts {
		if err := describeProcess(p, commandLine); err != nil {
			return r.Fail("", err)
		}
	}
	r.call.Notes(r.Notes())
	if r.Verbose {
		const rule = "-------------------- --------------------"
		for _, p := range r.Parts {
			r.call.Sayf("defined options\n%s\n%s\n%s\nend of defined options", rule, strings.Join(p.Settings(), "\n"), rule)
		}
	}
	return nil
}

// ShowNotes prints the controller's notes, apart from those that Finish has printed as warnings.
func (r *Request) ShowNotes(notes []string) {
	for _, note := range notes {
		if !slices.Contains(r.Warnings(), options.WarningPrefix+note) {
			r.call.Notef("%s", note)
		}
	}
}

// ShowMessages prints what the site's job_submit.lua has said of a job that it accepted.
func (r *Request) ShowMessages(lines []string) {
	for _, line := range lines {
		if !r.Quiet {
			r.call.Sayf("%s", line)
		}
	}
}

// foundEarly reports whether Slurm's commands would have found a refusal's cause before they asked the controller.
func foundEarly(err error) bool {
	return (fault.Is(err, fault.InvalidGres) || fault.Is(err, fault.InvalidCluster)) &&
		!slices.Contains(fault.From(err).Hints, fault.RefusedBySite)
}

// Status is the exit status for a failure of the command itself: 1, or what the variable says.
func Status(variable string) cli.Exit {
	if n, err := strconv.ParseUint(os.Getenv(variable), 10, 8); err == nil && n > 0 {
		return cli.Exit(n)
	}
	return 1
}

// Refused reports the controller's refusal of the request. Slurm finds some faults before it asks, and gives those no prefix.
func (r *Request) Refused(prefix string, err error) cli.Exit {
	if !foundEarly(err) {
		return r.Fail(prefix, err)
	}
	refusal := *fault.From(err)
	switch name := r.Parts[0].Spec.Queueing.Cluster; refusal.Kind {
	case fault.InvalidGres:
		prefix = ""
	case fault.InvalidCluster:
		prefix, refusal.Preface = "", []string{"No cluster '" + name + "' known by database."}
		refusal.Kind = fault.Kind("'" + name + "' can't be reached now, or it is an invalid entry for --cluster.  " +
			"Use 'sacctmgr list clusters' to see available clusters.")
	}
	return r.Fail(prefix, &refusal)
}

// Fail reports err after prefix, unless it is a cli.Exit, and returns the status to exit with.
func (r *Request) Fail(prefix string, err error) cli.Exit {
	status := r.report(prefix, err)
	if status != 0 {
		for _, hint := range r.Advice() {
			r.call.Hintf("%s", hint)
		}
	}
	return status
}

func (r *Request) report(prefix string, err error) cli.Exit {
	c := r.call
	if syntax, ok := errors.AsType[*options.SyntaxError](err); ok {
		// The call answers --help and --version, and words the mistakes as every command does.
		if _, _, answered := c.Scan(r.tool.Specs(), syntax.Words, getopt.First); answered != nil {
			err = answered
		}
	}
	if status, reported := errors.AsType[cli.Exit](err); reported {
		return status
	}
	if answer, ok := errors.AsType[options.Answer](err); ok {
		fmt.Fprintln(c.Out, answer)
		return 0
	}
	m, ok := errors.AsType[*options.Mistake](err)
	if !ok {
		m = &options.Mistake{}
	}
	if badTime, ok := errors.AsType[*units.TimeError](m.Cause); ok {
		c.Linef("%v", badTime)
	}
	if m.Fatal {
		for _, line := range m.Refusal.Preface {
			c.Errorf("%s", line)
		}
		c.Sayf("fatal: %v", err)
		c.Hints(err)
	} else {
		_ = c.Fail(prefix, err)
	}
	if m.Usage {
		return UsageStatus
	}
	return Status("SLURM_EXIT_ERROR")
}
