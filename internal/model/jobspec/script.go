package jobspec

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

const notAScript fault.Kind = `This does not look like a batch script.  The first
line must start with #! followed by the path to an interpreter.
For instance: #!/bin/sh`

// CheckScript refuses a batch script that the kernel could not run.
func CheckScript(text []byte) error {
	firstLine, _, _ := bytes.Cut(text, []byte("\n"))
	switch {
	case len(text) == 0:
		return fault.New("Batch script is empty!")
	case len(bytes.TrimSpace(text)) == 0:
		return fault.New("Batch script contains only whitespace!")
	case bytes.HasPrefix(text, []byte("\xff\xfe")), bytes.HasPrefix(text, []byte("\xfe\xff")):
		return fault.Hintf(notAScript, "the file is saved as UTF-16; save it as UTF-8")
	case bytes.HasPrefix(text, []byte("\x7fELF")):
		return fault.Hintf(notAScript, "this is a compiled program; submit it with --wrap")
	case !bytes.HasPrefix(text, []byte("#!")) && bytes.HasPrefix(bytes.TrimSpace(text), []byte("#!")):
		return fault.Hintf(notAScript, "remove the blank space before #!")
	case !bytes.HasPrefix(text, []byte("#!")):
		return fault.Hintf(notAScript, "a script begins with #! and its interpreter, such as #!/bin/sh")
	case bytes.IndexByte(text, 0) >= 0:
		return fault.New("The Slurm controller does not allow scripts that\ncontain a NULL character '\\0'.")
	case bytes.IndexByte(firstLine, '\r') >= 0:
		return fault.Hintf(notAScript, "the lines end in carriage returns alone; save the file with Unix or Windows line ends")
	}
	return nil
}

// checkBatchJob refuses a batch job that could not be started. Only the first component of a heterogeneous job
// needs a script.
func checkBatchJob(spec *api.JobSpec, needsScript bool) error {
	if needsScript {
		if len(spec.Script) == 0 {
			return fault.Hintf("Job script not specified", "a batch job needs a script")
		}
		if err := CheckScript(spec.Script); err != nil {
			return err
		}
	}
	return cmp.Or(checkVariables(spec.Environment), checkWorkDir(spec.Program))
}

func checkVariables(environment []string) error {
	for _, variable := range environment {
		if !IsVariable(variable) {
			return fault.Hintf(fault.BadRequest, "each entry of the environment is NAME=value, and %.40q is not", variable)
		}
	}
	return nil
}

func checkWorkDir(p *api.Program) error {
	if !strings.HasPrefix(p.GetWorkDir(), "/") {
		return fault.Hintf(fault.BadRequest, "a batch job needs a working directory that begins with /")
	}
	return nil
}

// IsVariable reports whether an entry of an environment is NAME=value.
func IsVariable(entry string) bool {
	return strings.IndexByte(entry, '=') > 0 && strings.IndexByte(entry, 0) < 0
}

// Environment returns a job's variables with each name once. Where spec repeats a name the last value wins, as in a
// shell. The result may be spec's own slice.
func Environment(spec *api.JobSpec) []string {
	variables := spec.GetEnvironment()
	if len(variables) < 2 {
		return variables
	}
	last := make(map[string]int, len(variables))
	for i, variable := range variables {
		last[VariableName(variable)] = i
	}
	if len(last) == len(variables) {
		return variables
	}
	kept := make([]string, 0, len(last))
	for i, variable := range variables {
		if last[VariableName(variable)] == i {
			kept = append(kept, variable)
		}
	}
	return kept
}

// VariableName returns the NAME of NAME=value.
func VariableName(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}
