package hooks

import (
	"context"
	"os"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/program"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

// triggerLimit is as in Slurm.
const triggerLimit = 5 * time.Minute

// fire runs a trigger's program as its owner. The log already says that it has fired, so no other leader will run it again,
// and it is not stopped when this one's term ends.
func (r *Runner) fire(cfg *api.Config, t *api.Trigger) {
	shell := program.Shell{
		Name: t.Program, Command: t.Program + ` "$1"`, Arguments: []string{t.Argument},
		Env: jobenv.ForHook(r.cluster(cfg), nil, "", nil, "trigger"), Limit: triggerLimit,
	}
	if owner := t.Owner; int(owner.Uid) != os.Geteuid() {
		groups, _ := users.Groups(owner.Uid) // without them it has fewer rights
		shell.As = &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid, Groups: groups}
	}
	r.Log.Info("a trigger fires", "trigger", t.Id, "argument", t.Argument)
	if err := shell.Run(context.Background()); err != nil {
		r.Log.Warn("a trigger's program failed", "trigger", t.Id, "error", err)
	}
}
