package sbatch

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli/jobopt"
)

const notAScript fault.Kind = `This does not look like a batch script.  The first
line must start with #! followed by the path to an interpreter.
For instance: #!/bin/sh`

// script is what a job runs.
type script struct {
	text []byte
	// name is the job's default name, and origin is what messages call the script.
	name, origin string
	// path is empty unless the script is a file.
	path      string
	arguments []string
	wrapped   bool
}

func readScript(request *jobopt.Request) (*script, error) {
	operands := request.Operands()
	wrapped := false
	for _, part := range request.Parts {
		wrapped = wrapped || part.From("wrap") != jobopt.Unset
	}
	switch {
	case wrapped && len(operands) > 0:
		return nil, fault.Hintf("Script arguments not permitted with --wrap option",
			"put the whole command in quotes; %q is outside them", operands[0])
	case wrapped:
		return &script{
			text:    []byte("#!/bin/sh\n# This script was created by sbatch --wrap.\n\n" + request.Wrap + "\n"),
			name:    "wrap",
			wrapped: true,
		}, nil
	case len(operands) == 0:
		text, err := jobopt.CleanText(os.Stdin)
		if err != nil {
			return nil, fault.Hintf("Unable to read the batch script", "%v", err)
		}
		return &script{text: text, name: "sbatch", origin: "stdin"}, check(text)
	}
	path := operands[0]
	text, err := jobopt.ReadText(path)
	if errors.Is(err, fs.ErrNotExist) && !strings.Contains(path, "/") {
		if found, notFound := exec.LookPath(path); notFound == nil {
			path = found
			text, err = jobopt.ReadText(path)
		}
	}
	if err != nil {
		return nil, fault.Hintf(fault.Kind("Unable to open file "+path), "%v", err)
	}
	return &script{text: text, name: filepath.Base(path), origin: path, path: path, arguments: operands[1:]}, check(text)
}

// check refuses a script that could not run, and names the usual causes.
func check(text []byte) error {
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
		return fault.New(notAScript)
	case bytes.IndexByte(text, 0) >= 0:
		return fault.New("The Slurm controller does not allow scripts that\ncontain a NULL character '\\0'.")
	case bytes.IndexByte(firstLine, '\r') >= 0:
		return fault.Hintf(notAScript, "the lines end in carriage returns alone; save the file with Unix or Windows line ends")
	}
	return nil
}
