package sbatch

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// setsVariables are the commands after which a script has variables that its steps are likely to need.
var setsVariables = []string{
	".", "conda", "eval", "export", "mamba", "micromamba", "ml", "module", "setenv", "source", "spack", "use",
}

// exportWarnings tells of a script that sets variables which its steps will not get, since srun inherits a narrow --export.
func exportWarnings(narrow string, script []byte) []string {
	sets := false
	for line := range strings.Lines(string(script)) {
		if narrow == "" || strings.Contains(line, "_EXPORT_ENV") {
			return nil
		}
		line, _, _ = strings.Cut(line, "#")
		for command := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(";&|(`", r) }) {
			words := strings.Fields(command)
			step := slices.ContainsFunc(words, func(word string) bool { return path.Base(word) == "srun" })
			if step && sets && !strings.Contains(command, "--export") {
				return []string{fmt.Sprintf("srun inherits --export=%s, so its tasks get none of the variables that the script "+
					"sets; write srun --export=ALL, or export SLURM_EXPORT_ENV=ALL before it", narrow)}
			}
			words = slices.DeleteFunc(words, func(word string) bool { return word == "then" || word == "do" || word == "else" })
			sets = sets || len(words) > 0 && (slices.Contains(setsVariables, words[0]) || strings.HasPrefix(words[0], "PATH="))
		}
	}
	return nil
}
