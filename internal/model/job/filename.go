package job

import (
	"path"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// NoTask is what Slurm prints for the array index of a job that has none.
const NoTask = 4294967294

// maxPadding is the widest that a number in a file name is padded.
const maxPadding = 10

// Place is the task for which a file name is made.
type Place struct {
	Step int32
	// Node is left as %N if it is empty.
	Node         string
	NodeID, Task int
}

// BatchPlace is where j's script runs.
func BatchPlace(j *api.Job) Place {
	return Place{Step: BatchStep, Node: BatchShare(j).GetNode()}
}

// OutputPattern is the pattern of the file that takes a batch script's standard output.
func OutputPattern(j *api.Job) string {
	switch {
	case j.Program.GetStdout() != "":
		return j.Program.Stdout
	case j.Array != nil:
		return "slurm-%A_%a.out"
	}
	return "slurm-%j.out"
}

// FileName fills in the % symbols of an input or output pattern, and makes the name absolute under dir.
func FileName(pattern, dir string, j *api.Job, place Place) string {
	name := expandPattern(pattern, j, place)
	if name == "" || path.IsAbs(name) {
		return name
	}
	// Not path.Join: ".." after a symbolic link is the kernel's to resolve.
	return strings.TrimSuffix(dir, "/") + "/" + name
}

// maxPath is the kernel's PATH_MAX.
const maxPath = 4096

func expandPattern(pattern string, j *api.Job, place Place) string {
	if strings.Contains(pattern, `\`) {
		return strings.ReplaceAll(pattern, `\`, "")
	}
	var name strings.Builder
	for {
		if name.Len() > maxPath {
			// No file can have such a name, and a job's name repeated for each symbol could fill the memory.
			return name.String()[:maxPath+1]
		}
		before, rest, found := strings.Cut(pattern, "%")
		name.WriteString(before)
		if !found {
			return name.String()
		}
		symbol := strings.TrimLeft(rest, "0123456789")
		width, _ := strconv.Atoi(rest[:len(rest)-len(symbol)]) // no digits is no padding
		if text, ok := patternValue(symbol, min(width, maxPadding), j, place); ok {
			name.WriteString(text)
			pattern = symbol[1:]
		} else {
			name.WriteByte('%')
			pattern = rest
		}
	}
}

func patternValue(symbol string, width int, j *api.Job, place Place) (string, bool) {
	pad := func(n uint32) string {
		digits := number(n)
		return strings.Repeat("0", max(0, width-len(digits))) + digits
	}
	task, array := uint32(NoTask), j.Id
	if j.Array != nil {
		array = j.Array.JobId
		if len(j.Array.Waiting) == 0 {
			task = j.Array.TaskId
		}
	}
	step := StepLabel(place.Step)
	if place.Step >= 0 {
		step = pad(uint32(place.Step))
	}
	switch symbol[:min(1, len(symbol))] {
	case "%":
		return "%", true
	case "A":
		return pad(array), true
	case "a":
		return pad(task), true
	case "b":
		return pad(task % 10), true
	case "J":
		if place.Step >= 0 {
			return pad(j.Id) + "." + StepLabel(place.Step), true
		}
		return pad(j.Id), true
	case "j":
		return pad(j.Id), true
	case "N":
		return place.Node, place.Node != ""
	case "n":
		return pad(uint32(place.NodeID)), true
	case "r":
		return pad(j.Run), true
	case "S":
		return SLUID(j), true
	case "s":
		return step, true
	case "t":
		return pad(uint32(place.Task)), true
	case "u":
		return j.Owner.GetUser(), true
	case "x":
		return j.Name, true
	}
	return "", false
}
