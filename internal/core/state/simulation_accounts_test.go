package state_test

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/core/account/accounttest"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// The simulation's accounts, the changes to their limits, and the promise that none is passed.

const simulatedAccounts = "add qos fast; add account top qos=normal,fast; add account a,b parent=top; " +
	"add user u1000,u1001 account=a,b defaultaccount=a"

// A limitKind is what sacctmgr sets, and what that means in the simulation's own words.
type limitKind struct {
	// command lacks the value.
	command string
	// covers says whether a job counts toward the limit as it binds another.
	covers func(bound, other *api.Job) bool
	// amount is how much a running job counts for. It is nil for a limit on the jobs in the queue.
	amount func(*api.Job) int
	values []int
}

// limits has the values that are set, by position in limitKinds.
type limits map[int]int

// A QOS's limit would override an account's of the same kind, so each has kinds of its own.
var limitKinds = []limitKind{
	{"modify account top set GrpJobs=", inAccount("a", "b"), oneJob, []int{1, 3}},
	{"modify account a set GrpJobs=", inAccount("a"), oneJob, []int{1, 2}},
	{"modify account b set GrpTRES=cpu=", inAccount("b"), cpusOf, []int{2, 5}},
	{"modify account top set GrpSubmitJobs=", inAccount("a", "b"), nil, []int{5, 20}},
	{"modify account a set GrpSubmitJobs=", inAccount("a"), nil, []int{3, 10}},
	{"modify qos normal set MaxJobsPerUser=", sameUserIn("normal"), oneJob, []int{1, 2}},
	{"modify qos normal set MaxTRESPerUser=gres/gpu=", sameUserIn("normal"), gpusOf, []int{1, 3}},
	{"modify qos fast set MaxSubmitJobsPerUser=", sameUserIn("fast"), nil, []int{2, 6}},
}

func inAccount(names ...string) func(bound, other *api.Job) bool {
	return func(bound, other *api.Job) bool {
		return slices.Contains(names, bound.Queueing.Account) && slices.Contains(names, other.Queueing.Account)
	}
}

func sameUserIn(qos string) func(bound, other *api.Job) bool {
	return func(bound, other *api.Job) bool {
		return bound.Queueing.Qos == qos && other.Queueing.Qos == qos && bound.Owner.Uid == other.Owner.Uid
	}
}

func oneJob(*api.Job) int { return 1 }

func cpusOf(j *api.Job) (cpus int) {
	for _, share := range j.Allocation.Shares {
		cpus += bitset.Set(share.Cpus).Count()
	}
	return cpus
}

func gpusOf(j *api.Job) (gpus int) {
	for _, share := range j.Allocation.Shares {
		for _, g := range share.Gres {
			gpus += len(g.Indexes)
		}
	}
	return gpus
}

// changeAccounts carries out sacctmgr commands, perhaps between the steps of other requests.
func (w *world) changeAccounts(commands string) {
	change := accounttest.Parse(commands)
	edited, err := manage.Edit(w.Book().Directory(), w.Config(), change, root.Owner, root.Level())
	w.noError(err)
	_, err = w.await(w.send(fromCluster(func() *admit.Request { return admit.ChangeAccounts(admit.Call{}, edited) })))
	w.noError(err)
	w.collect()
}

const noLimit = -1

func (w *world) setLimit(kind, value int) {
	w.changeAccounts(fmt.Sprint(limitKinds[kind].command, value))
	w.limits[kind] = value
	if value == noLimit {
		delete(w.limits, kind)
	}
}

func (w *world) changeLimit() {
	kind := w.random.IntN(len(limitKinds))
	w.setLimit(kind, pick(w, noLimit, pick(w, limitKinds[kind].values...), pick(w, limitKinds[kind].values...)))
}

func (w *world) liftLimits() {
	for _, kind := range slices.Sorted(maps.Keys(w.limits)) {
		w.setLimit(kind, noLimit)
	}
}

// checkRunningLimits holds that a job which has just started passes no limit. Those that started earlier may pass a newer one.
func (w *world) checkRunningLimits(started *api.Job) {
	for kind, value := range w.limits {
		l, used := limitKinds[kind], 0
		if l.amount == nil || l.amount(started) == 0 {
			continue
		}
		var counted []string
		for j := range w.Live {
			if job.Active(j) && l.covers(started, j) {
				used += l.amount(j)
				counted = append(counted, job.Label(j)+" "+j.State.String())
			}
		}
		if used > value {
			w.t.Fatalf("once %s starts, %q count for %d against %s%d", job.Label(started), counted, used, l.command, value)
		}
	}
}

// checkQueueLimits holds that the jobs which a Submit admits pass no limit, together with all others that are on their way.
func (w *world) checkQueueLimits(submit *storepb.Submit) {
	for _, stored := range submit.GetJobs().GetJobs() {
		parts := submit.Jobs.Parts
		admitted := &api.Job{Owner: parts.Owners[stored.Parts.Owner], Queueing: parts.Queueings[stored.Parts.Queueing]}
		for kind, value := range w.limits {
			l, queued := limitKinds[kind], 0
			for j := range w.LiveOrStaged {
				if !j.Completing && l.covers(admitted, j) {
					queued += job.Count(j)
				}
			}
			if l.amount == nil && queued > value {
				w.t.Fatalf("%d jobs count against %s%d", queued, l.command, value)
			}
		}
	}
}
