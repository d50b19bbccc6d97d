package hooks

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// complete does what JobCompType says for one run. A line that cannot be written is tried until it can.
func (r *Runner) complete(ctx context.Context, j *api.Job, inherited bool) {
	for ctx.Err() == nil {
		cfg := r.Replica.Config()
		var err error
		switch path := cfg.Hooks.GetCompletionPath(); cfg.Hooks.GetCompletion() {
		case api.CompletionType_COMPLETION_FILE:
			err = r.file.append(path, completionLine(cfg, j), inherited)
		case api.CompletionType_COMPLETION_SCRIPT:
			env := append(jobenv.ForControllerHook(r.cluster(cfg), nil, true), completionVariables(cfg, j)...)
			if failure := r.runAll(ctx, cfg, []string{path}, env); failure != nil && ctx.Err() == nil {
				r.Log.Warn("the script of JobCompLoc failed", "job", j.Id, "error", failure)
			}
		}
		if err == nil {
			return
		}
		r.Log.Error("cannot write to JobCompLoc, and will try again", "job", j.Id, "error", err)
		pause(ctx)
	}
}

// commitCompletions sees that the lines are on the disk before the log says so.
func (r *Runner) commitCompletions(index uint64) error {
	if h := r.Replica.Config().Hooks; h.GetCompletion() == api.CompletionType_COMPLETION_FILE {
		// The file may have been rotated away, or be a device that has nothing to sync.
		if file, err := os.OpenFile(h.CompletionPath, os.O_WRONLY|os.O_APPEND, 0); err == nil {
			_, _ = file.Sync(), file.Close()
		}
	}
	return r.Commit(&storepb.HooksDone{Completion: index})
}

// completedState is as Slurm has it, where a job that is requeued is already waiting again.
func completedState(j *api.Job) string {
	if j.State == api.JobState_REQUEUED {
		return job.StateName(api.JobState_PENDING)
	}
	return job.StateName(j.State)
}

func partitionOf(j *api.Job) string {
	return cmp.Or(j.Allocation.GetPartition(), j.Queueing.Partitions[0])
}

func heldCPUs(j *api.Job) int64 {
	if j.Allocation == nil {
		return 0
	}
	return job.Held(j).Get(job.TresCPU)
}

// completionLine is a line of jobcomp/filetxt. It is the same whichever leader makes it.
func completionLine(cfg *api.Config, j *api.Job) string {
	moment := func(at int64) string {
		if at == 0 {
			return "unknown"
		}
		return time.Unix(at, 0).Format("2006-01-02T15:04:05")
	}
	q, limit, family := j.Queueing, "UNLIMITED", ""
	if j.TimeLimit > 0 {
		limit = fmt.Sprint((j.TimeLimit + 59) / 60)
	}
	if a := j.Array; a != nil {
		family = fmt.Sprintf("ArrayJobId=%d ArrayTaskId=%d ", a.JobId, taskOf(j))
	} else if c := j.Component; c != nil {
		family = fmt.Sprintf("HetJobId=%d HetJobOffset=%d ", c.LeaderId, c.Offset)
	}
	asked := job.Requested(j.Resources)
	return printable.Text(fmt.Sprintf("JobId=%d UserId=%s(%d) GroupId=%s(%d) Name=%s JobState=%s Partition=%s TimeLimit=%s "+
		"StartTime=%s EndTime=%s NodeList=%s NodeCnt=%d ProcCnt=%d WorkDir=%s ReservationName=%s Tres=%s Account=%s QOS=%s "+
		"WcKey=%s Cluster=%s SubmitTime=%s EligibleTime=%s %sDerivedExitCode=%s ExitCode=%s ",
		j.Id, j.Owner.User, j.Owner.Uid, j.Owner.Group, j.Owner.Gid, j.Name, completedState(j), partitionOf(j), limit,
		moment(cmp.Or(j.StartTime, j.EndTime)), moment(j.EndTime), cmp.Or(j.Allocation.GetNodes(), "(null)"),
		len(j.Allocation.GetShares()), heldCPUs(j), j.Program.GetWorkDir(), job.Reservation(j),
		asked.Tracked(cfg.Accounting.GetTres()).String(), q.Account, cmp.Or(j.Allocation.GetQos(), q.Qos), q.Wckey,
		cfg.ClusterName, moment(j.SubmitTime), moment(j.EligibleTime), family,
		job.ExitText(j.DerivedExit), job.ExitText(j.Exit))) + "\n"
}

// taskOf is Slurm's "no value" for a job that is no task, and for tasks that ended together before they ran.
func taskOf(j *api.Job) uint32 {
	if j.Array == nil || job.Count(j) > 1 {
		return 0xfffffffe
	}
	return job.TasksOf(j.Array)[0].First
}

// completionVariables are those of jobcomp/script.
func completionVariables(cfg *api.Config, j *api.Job) (env []string) {
	set := func(name string, value any) { env = append(env, fmt.Sprint(name, "=", value)) }
	q, batch, limit := j.Queueing, "no", "UNLIMITED"
	if j.Kind == api.JobKind_BATCH {
		batch = "yes"
		set("STDIN", cmp.Or(j.Program.GetStdin(), "/dev/null"))
		set("STDOUT", job.OutputPattern(j))
		if j.Program.GetStderr() != "" {
			set("STDERR", j.Program.Stderr)
		}
	}
	if j.TimeLimit > 0 {
		limit = units.Clock(j.TimeLimit)
	}
	if c := j.Component; c != nil {
		set("HETJOBID", c.LeaderId)
		set("HETJOBOFFSET", c.Offset)
		set("PACKJOBID", c.LeaderId)
		set("PACKJOBOFFSET", c.Offset)
	}
	set("JOBID", j.Id)
	set("JOBNAME", j.Name)
	set("JOBSTATE", completedState(j))
	set("ARRAYJOBID", j.Array.GetJobId())
	set("ARRAYTASKID", taskOf(j))
	set("UID", j.Owner.Uid)
	set("GID", j.Owner.Gid)
	set("USERNAME", j.Owner.User)
	set("GROUPNAME", j.Owner.Group)
	set("CLUSTER", cfg.ClusterName)
	set("ACCOUNT", q.Account)
	set("QOS", cmp.Or(j.Allocation.GetQos(), q.Qos))
	set("PARTITION", partitionOf(j))
	set("RESERVATION", job.Reservation(j))
	set("CONSTRAINTS", j.Resources.GetConstraint())
	set("DEPENDENCY", job.DependencyText(j.Dependency))
	set("BATCH", batch)
	set("LIMIT", limit)
	set("SUBMIT", j.SubmitTime)
	set("ELIGIBLE", j.EligibleTime)
	set("START", cmp.Or(j.StartTime, j.EndTime))
	set("END", j.EndTime)
	set("NODES", j.Allocation.GetNodes())
	set("NODECNT", len(j.Allocation.GetShares()))
	set("PROCS", heldCPUs(j))
	set("EXITCODE", job.ExitText(j.Exit))
	set("DERIVED_EC", job.ExitText(j.DerivedExit))
	set("WORK_DIR", j.Program.GetWorkDir())
	return env
}
