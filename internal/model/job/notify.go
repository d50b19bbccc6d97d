package job

import (
	"fmt"

	"github.com/sluice-hpc/sluice/api"
)

// NotifyCommand is the hidden command of Sluice's that runs a job's --notify command on a node.
const NotifyCommand = "run-notify"

// The variables that tell a --notify command how its job ended.
const (
	NotifyJob    = "SLUICE_JOB"
	NotifyState  = "SLUICE_STATE"
	NotifyStatus = "SLUICE_STATUS"
	NotifyCause  = "SLUICE_CAUSE"
	NotifyOutput = "SLUICE_STDOUT"
	NotifyError  = "SLUICE_STDERR"
)

// EndCause says in words why a job ended, also where its record has only a state and an exit.
func EndCause(j *api.Job) string {
	switch {
	case j.Cause != "":
		return j.Cause
	case j.State == api.JobState_CANCELLED && j.Allocation == nil:
		return "it was cancelled while it waited"
	case j.State == api.JobState_CANCELLED:
		return "it was cancelled"
	}
	return fmt.Sprint("the script exited with status ", Status(j.Exit))
}
