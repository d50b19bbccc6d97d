package job

// Slurm's words about jobs that were acted on, which both the state and the commands know.
const (
	// RequeuedHeld is the cause of a job that waits after `scontrol requeuehold`. It is shown in place of the reason.
	RequeuedHeld = "job requeued in held state"
	// SpecialExit is the cause of one that is held for its exit code, and is shown in a state of its own.
	SpecialExit = "job requeued in held state after a special exit"
	// IsHeld refuses to change the priority of a held job.
	IsHeld = "Job is in held state, pending scheduler release"
	// OnlyBatch refuses to run an interactive job again.
	OnlyBatch = "Only batch jobs are accepted or processed"
	// NothingToRetry refuses a retry of a job that completed or has not ended.
	NothingToRetry = "Nothing to retry"
	// NotOnePart refuses to cancel one part of a heterogeneous job that waits.
	NotOnePart = "Operation not permitted on individual component of heterogeneous job"
)
