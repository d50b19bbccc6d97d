package sbatch

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli/jobopt"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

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
		wrapped = wrapped || part.From("wrap") != options.Unset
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
		return &script{text: text, name: "sbatch", origin: "stdin"}, jobspec.CheckScript(text)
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
	file := &script{text: text, name: filepath.Base(path), origin: path, path: path, arguments: operands[1:]}
	return file, jobspec.CheckScript(text)
}
