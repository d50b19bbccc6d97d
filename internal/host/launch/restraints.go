package launch

import (
	"fmt"
	"os"
)

// Restraints are what the step's cgroup needs set on each task. They must not bind the helper, which has to outlive the tasks,
// so it is told of them in its environment.
type Restraints struct {
	// OOMScore is the tasks' oom_score_adj.
	OOMScore int
	// UserProcesses is the highest RLIMIT_NPROC that a task may start with, or 0 for any.
	UserProcesses int
}

const restraintsVariable = "SLUICE_RESTRAINTS"

func (r Restraints) variable() string {
	return fmt.Sprintf("%s=%d %d", restraintsVariable, r.OOMScore, r.UserProcesses)
}

func givenRestraints() (r Restraints) {
	_, _ = fmt.Sscan(os.Getenv(restraintsVariable), &r.OOMScore, &r.UserProcesses) // Command always sets it
	return r
}
