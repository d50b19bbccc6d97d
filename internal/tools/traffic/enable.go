package traffic

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/tools/mpicc"
)

// PrintModeVariable turns counting on, and its bits pick the Forms that MPI_Finalize prints.
const PrintModeVariable = "AMFCH_STATISTICS_PRINT_MODE"

// Enable returns the environment in which program's messages are counted into a
// file in dir, and notes for the user. It returns env itself unless counting is
// asked for, by the option or by PrintModeVariable in env.
func Enable(option bool, program, dir string, env []string) (counted, notes []string, err error) {
	mode, prints := jobenv.Env(env).Get(PrintModeVariable)
	if !option && !prints {
		return env, nil, nil
	}
	command, err := printCommand(cmp.Or(mode, "4"))
	if err != nil {
		return nil, nil, err
	}
	library, guessed, err := mpicc.Counter(program)
	switch {
	case guessed && !option:
		return env, nil, nil // the variable is set for a whole job, most of whose steps are not MPI
	case err != nil:
		return nil, nil, err
	case guessed:
		notes = append(notes, fmt.Sprintf("%s links no MPI library, so --traffic counts for the one that %s uses",
			program, mpicc.Compiler()))
	}
	if strings.ContainsAny(library, " :") {
		return nil, nil, fmt.Errorf("%s cannot be preloaded from a path with a space or colon: set XDG_CACHE_HOME", library)
	}
	if others, _ := jobenv.Env(env).Get("LD_PRELOAD"); others != "" {
		library += ":" + others
	}
	added := []string{"LD_PRELOAD=" + library, "SLUICE_TRAFFIC_DIR=" + dir, "SLUICE_TRAFFIC_PRINT=" + command}
	counted = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		return strings.HasPrefix(entry, "LD_PRELOAD=") || strings.HasPrefix(entry, "SLUICE_TRAFFIC_")
	})
	return append(counted, added...), notes, nil
}

// printCommand is the shell command with which rank 0 prints the forms of a mode.
func printCommand(mode string) (string, error) {
	bits, err := strconv.ParseUint(mode, 10, 3)
	if err != nil {
		return "", fmt.Errorf("%s is %q, but must be from 0 to 7: 1 for the graph, plus 2 for the tables, plus 4 for the matrix",
			PrintModeVariable, mode)
	}
	var names []string
	for i, form := range Forms {
		if bits>>i&1 == 1 {
			names = append(names, form.Name)
		}
	}
	if names == nil {
		return "true", nil
	}
	return `sluice traffic --dir="$SLUICE_TRAFFIC_DIR" "$SLURM_JOB_ID.$SLURM_STEP_ID" --format=` + strings.Join(names, ","), nil
}
