package sbatch

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
)

// warnings returns notes on options that are valid but probably mistakes, such as an output file that cannot be written.
// They are only notes, because files are checked on this host and the nodes may see them differently.
func warnings(spec *api.JobSpec) (notes []string) {
	notef := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	program := spec.Program
	for _, file := range []struct {
		option, name string
		check        func(string) error
	}{
		{"chdir", program.WorkDir, enterable},
		{"output", program.Stdout, writable},
		{"error", program.Stderr, writable},
		{"input", program.Stdin, readable},
	} {
		typed := strings.TrimPrefix(file.name, program.SubmitDir+"/")
		if file.name != program.SubmitDir && (strings.Contains(typed, "$") || strings.HasPrefix(typed, "~")) {
			notef("--%s=%s is taken as it stands: variables and ~ are not expanded there", file.option, typed)
			continue
		}
		if file.name == "" && file.option != "output" {
			continue
		}
		path := file.name
		if path == "" {
			path = "slurm-%j.out"
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(program.WorkDir, path)
		}
		if err := file.check(path); err != nil {
			notef("the job may fail to use %s for --%s: %v", path, file.option, err)
		}
	}
	if warning := spec.Queueing.Warning; warning != nil && !warning.BatchOnly && !startsSteps(spec.Script) {
		notef("--signal goes only to steps, and the script has no srun; write B: before the signal to send it to the script")
	}
	return notes
}

func startsSteps(script []byte) bool {
	return slices.ContainsFunc([]string{"srun", "mpirun", "mpiexec"}, func(name string) bool {
		return bytes.Contains(script, []byte(name))
	})
}

func enterable(folder string) error { return unix.Access(folder, unix.X_OK) }

func readable(pattern string) error {
	if strings.Contains(pattern, "%") {
		return nil
	}
	return unix.Access(pattern, unix.R_OK)
}

// writable checks an output file or, if it does not exist, the nearest folder above it that does. The job creates the
// folders in between.
func writable(pattern string) error {
	path := pattern
	for {
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			path = filepath.Dir(path)
		case err != nil:
			return errors.Unwrap(err)
		case path == pattern && info.IsDir():
			return unix.EISDIR
		default:
			return unix.Access(path, unix.W_OK)
		}
	}
}
