// Package options is the one table of job options. It reads the command lines of sbatch, srun and salloc, their input
// variables, a script's #SBATCH, #PBS and #BSUB lines and the keys of `scontrol update job`, and turns them into
// requests. Help and completion come from the same table.
//
// The command line beats the environment, which beats the script. What a request means, and whether it is valid, is
// for package jobspec to say.
//
// The package prints nothing and looks at no process, so a server can use it: all that it knows comes in an Input.
// To add an option, add a row to table.go, or for srun alone to step.go.
package options

import (
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Tool is a set of the commands that take job options.
type Tool uint8

// The commands.
const (
	Sbatch Tool = 1 << iota
	Srun
	Salloc
	all = Sbatch | Srun | Salloc
)

// Source is where an option was given. A higher one wins.
type Source uint8

// The sources.
const (
	Unset Source = iota
	Script
	Environment
	CommandLine
)

// Shared holds the options that concern a whole command, whichever part of a
// heterogeneous job they were given in.
type Shared struct {
	Quiet, Verbose, TestOnly bool
	// Immediate is how long to wait for resources; 0 is for ever.
	Immediate time.Duration
	X11       bool

	Wrap                      string
	Parsable, Wait, IgnorePBS bool
	exportFile                string
	loginEnvironment          bool

	NoShell, Bell bool
	// KillCommand is the signal for salloc's command when the allocation is revoked, or 0.
	KillCommand syscall.Signal

	// JobID names the allocation that srun runs in, or is 0.
	JobID uint32
	// JobRef is what --jobid said. Unless that is a plain id, the command must look JobID up before Finish.
	JobRef *api.JobRef
	Launch
}

// Part is what was asked for a job, or for one part of a heterogeneous job.
type Part struct {
	*Shared
	// Spec has the resources as they were stated, since the controller derives the rest and must be able to do so again.
	Spec *api.JobSpec
	// Resolved is Spec's resources with the counts that they imply. Finish sets it.
	Resolved *api.Resources
	// Propagate lists the resource limits, as RLIMIT_*, that travel with the job.
	Propagate []int32
	// Step is complete only for srun, which fills in the job of a lone step.
	Step *hostpb.StepSpec
	// Operands are the script or command, and its arguments.
	Operands []string

	request *Request
	// group is the part of a heterogeneous job that a step runs in.
	group        int
	multiProgram bool
	// given holds the settings in force, weakest first.
	given []setting
	// gpuMemory is --gpu-mem, in MiB.
	gpuMemory int64
	// gres holds each option's requests until they are put together.
	gres     map[string][]*api.GresRequest
	nodeFile string
	export   export
}

func newPart(r *Request) *Part {
	return &Part{
		Shared: &r.Shared, request: r, Propagate: everyLimit(), export: export{all: true}, Step: &hostpb.StepSpec{},
		Spec: &api.JobSpec{Resources: &api.Resources{}, Queueing: &api.Queueing{}, Program: &api.Program{}},
	}
}

// Given returns where the option with that long name was given, and its value as typed.
func (p *Part) Given(name string) (Source, string) {
	for _, s := range slices.Backward(p.given) {
		if s.option.Long == name {
			return s.source, s.value
		}
	}
	return Unset, ""
}

// From returns where the option with that long name was given.
func (p *Part) From(name string) Source {
	source, _ := p.Given(name)
	return source
}

// option is a row of the table. One with no set has no effect, and says why in a note.
type option struct {
	getopt.Spec
	tools Tool
	set   setter
	// inputs lists the input variables, weakest first. A * stands for SBATCH, SALLOC or, for srun, SLURM.
	inputs string
	// output is a variable that passes the value on to the job, as typed.
	output string
	// keptBy are the commands that do not set output.
	keptBy Tool
	// carries marks an option that holds for the later parts of a heterogeneous job too.
	carries bool
	// refusal, if set, says why a value is refused, or returns nothing.
	refusal func(value string) string
}

// A setter is given an empty value for an option that has none.
type setter func(p *Part, value string) error

// setting is one use of an option.
type setting struct {
	option *option
	value  string
	source Source
	// where names the script's line or the variable, for hints.
	where string
}

// opt starts a row from a form such as "-t --time=MINUTES" or "--nice[=N] --alias".
func opt(tools Tool, form, help string, set setter) *option {
	o := &option{tools: tools, set: set}
	o.Help = help
	for word := range strings.FieldsSeq(form) {
		switch long, isLong := strings.CutPrefix(word, "--"); {
		case !isLong:
			o.Short = rune(word[1])
		case o.Long != "":
			o.Aliases = append(o.Aliases, long)
		default:
			o.Long, o.Value, _ = strings.Cut(long, "=")
			o.Long, o.Optional = strings.CutSuffix(o.Long, "[")
			if o.Optional {
				o.Value = strings.TrimSuffix(o.Value, "]")
			}
		}
	}
	return o
}

// in names the variables of the environment that can set the option. A step inherits an option of its job that way.
func (o *option) in(inputs string) *option { o.inputs = inputs; return o }

// out names a variable of the job's environment that gets the option's value.
func (o *option) out(output string) *option { o.output = output; return o }

// outOfAllocation is out for an option that a job hands on to its steps, but a step does not hand on.
func (o *option) outOfAllocation(output string) *option { o.keptBy = Srun; return o.out(output) }

// forLaterParts has the option hold for the later parts of a heterogeneous job too.
func (o *option) forLaterParts() *option { o.carries = true; return o }

var table = sync.OnceValue(func() []*option {
	return slices.Concat(resourceOptions(), queueOptions(), programOptions(), commandOptions(), stepOptions(),
		containerOptions(), absentOptions())
})

func (t Tool) options() []*option {
	return slices.DeleteFunc(slices.Clone(table()), func(o *option) bool { return o.tools&t == 0 })
}

func (t Tool) find(name string) *option {
	return table()[slices.IndexFunc(table(), func(o *option) bool { return o.tools&t != 0 && o.Long == name })]
}

// Specs describes the tool's options, for cli.Command.Options.
func (t Tool) Specs() []getopt.Spec {
	options := t.options()
	specs := make([]getopt.Spec, len(options))
	for i, o := range options {
		specs[i] = o.Spec
	}
	return specs
}

// variables returns the option's input variables for one tool, weakest first.
func (o *option) variables(t Tool) (names []string) {
	prefix := "SLURM"
	switch t {
	case Sbatch:
		prefix = "SBATCH"
	case Salloc:
		prefix = "SALLOC"
	}
	for name := range strings.FieldsSeq(o.inputs) {
		name = strings.Replace(name, "*", prefix, 1)
		if strings.HasPrefix(name, prefix) || t == Srun && strings.HasPrefix(name, "SRUN") ||
			name == "SLURM_HINT" || name == "SLURM_CLUSTERS" {
			names = append(names, name)
		}
	}
	return slices.Compact(names)
}

// Support says what becomes of one of Slurm's options, for the manual.
type Support struct {
	getopt.Spec
	Variables []string
	// Absent is empty for an option that is honoured. Otherwise it is the reason.
	Absent string
	// Refused tells an absent option that is an error from one that gets a note.
	Refused bool
}

// Support lists every option of the tool.
func (t Tool) Support() (list []Support) {
	for _, o := range t.options() {
		list = append(list, Support{o.Spec, o.variables(t), o.Absent, o.Refused})
	}
	return list
}
