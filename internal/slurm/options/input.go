package options

import (
	"errors"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

// Input is all that options are read from, apart from a script.
type Input struct {
	Tool Tool
	// Args are the words after the command's name.
	Args []string
	// Environment holds the input variables, and those that the job inherits.
	Environment jobenv.Env
	// Now is what a time such as "now+1hour" counts from, and has the zone of one such as "noon".
	Now time.Time
	// Submitter may be nil. Options that name a file, a user or a group are then refused.
	Submitter Submitter
}

// Submitter answers for the process that submits a job.
type Submitter interface {
	// ReadText reads a file of text, such as a host file.
	ReadText(path string) ([]byte, error)
	// ReadExportFile reads the file of --export-file, whose name may be the number of a descriptor.
	ReadExportFile(name string) ([]byte, error)
	// IsUser and IsGroup report whether a name or number is that of the process.
	IsUser(name string) bool
	IsGroup(name string) bool
}

// noSubmitter stands in for a process on another machine.
type noSubmitter struct{}

var errNoFiles = errors.New("the submitter's files cannot be read from here")

func (noSubmitter) ReadText(string) ([]byte, error)       { return nil, errNoFiles }
func (noSubmitter) ReadExportFile(string) ([]byte, error) { return nil, errNoFiles }
func (noSubmitter) IsUser(string) bool                    { return false }
func (noSubmitter) IsGroup(string) bool                   { return false }

// slurmVariables picks out the variables that can stand for options or describe a job. Most environments have none.
func slurmVariables(environment jobenv.Env) map[string]string {
	variables := map[string]string{}
	for _, entry := range environment {
		switch prefix, _, _ := strings.Cut(entry, "_"); prefix {
		case "SLURM", "SBATCH", "SRUN", "SALLOC":
			name, value, _ := strings.Cut(entry, "=")
			variables[name] = value
		}
	}
	return variables
}
