package job

import (
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// LogReader is the hidden command that reads a log on its node, for a caller on another host.
const LogReader = "read-log"

// LogPattern is the pattern of the file that takes a script's output, or its errors. It is empty if there is no script, or if
// that stream is thrown away.
func LogPattern(j *api.Job, stderr bool) string {
	pattern := ScriptOutput(j)
	if errs := j.Program.GetStderr(); stderr && errs != "" && !ownStream(errs) {
		pattern = errs
	}
	discarded := pattern == "/dev/null" || strings.EqualFold(pattern, "none")
	if discarded || j.Kind != api.JobKind_BATCH || j.Component.GetOffset() > 0 {
		return ""
	}
	return pattern
}

// LogPath is that file's path on the run's first node. It is empty too if the run has not started.
func LogPath(j *api.Job, stderr bool) string {
	if j.Allocation == nil {
		return ""
	}
	return FileName(LogPattern(j, stderr), j.Program.GetWorkDir(), j, BatchPlace(j))
}

// ScriptOutput is the file name pattern with which a script's output is opened. --output=/dev/stdout would name the very file
// that is being chosen, so it stands for the default.
func ScriptOutput(j *api.Job) string {
	if ownStream(j.Program.GetStdout()) {
		j = &api.Job{Array: j.Array}
	}
	return OutputPattern(j)
}

func ownStream(pattern string) bool { return pattern == "/dev/stdout" || pattern == "/dev/stderr" }

// RefTo names one record, and not the rest of its array or heterogeneous job.
func RefTo(j *api.Job) *api.JobRef {
	switch {
	case j.Array != nil:
		return &api.JobRef{Id: j.Array.JobId, Tasks: TasksOf(j.Array)}
	case j.Component != nil:
		return &api.JobRef{Id: j.Component.LeaderId, Component: &j.Component.Offset}
	}
	return &api.JobRef{Id: j.Id}
}
