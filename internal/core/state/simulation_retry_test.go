package state_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// TestSimulationWithRetries is TestSimulation in a world where jobs are often run again.
func TestSimulationWithRetries(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories+2)/3; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { newWorld(t, seed).withRetries().play() })
	}
}

func (w *world) withRetries() *world {
	w.reruns = true
	retry := (*world).retrySome
	w.events = append(w.events, retry, retry, retry, (*world).forgetSome, (*world).notifyAll)
	return w
}

func (w *world) addRerunOptions(spec *api.JobSpec) {
	if spec.Queueing.Requeue != api.Choice_NO {
		spec.Queueing.Retries, spec.Queueing.LimitRequeues = pick[uint32](w, 0, 0, 2), pick[uint32](w, 0, 0, 1)
	}
	spec.Program.Notify = pick(w, "", "", "true")
}

// noteLastRuns keeps what history would have of the jobs that have ended and not been queued again.
func (w *world) noteLastRuns(effects *state.Effects) {
	for _, run := range effects.Ended {
		w.lastRuns[run.Job.Id] = admit.PastRun{Job: run.Job, Script: run.Payload.Script(), Environment: run.Payload.Environment()}
	}
	for _, change := range effects.Changes {
		if j := w.Job(change.New.Id); j != nil && !job.Ended(j) {
			delete(w.lastRuns, j.Id)
		}
	}
}

// retrySome retries some of the ended jobs of a family, which the state may have forgotten.
func (w *world) retrySome() {
	w.answerAll()
	ids := slices.Sorted(maps.Keys(w.lastRuns))
	if len(ids) == 0 {
		return
	}
	some := w.lastRuns[pick(w, ids...)].Job
	family := job.Family(some)
	past := admit.Past{Array: w.outcomes[family], Outcomes: w.outcomes}
	for _, id := range ids {
		if run := w.lastRuns[id]; job.Family(run.Job) == family && (id == some.Id || some.Component != nil || w.chance(2)) {
			past.Runs = append(past.Runs, run)
		}
	}
	// To retry a job that has been forgotten vouches that its last run is over.
	goesOn := func(run admit.PastRun) bool { return w.Job(run.Job.Id) == nil && w.keeperOf(run.Job.Id) != nil }
	if len(past.Runs) < int(some.Component.GetSize()) || slices.ContainsFunc(past.Runs, goesOn) {
		return
	}
	req := &api.RetryRequest{Job: &api.JobRef{Id: family}, Fields: []string{"name"}, Spec: &api.JobSpec{Name: pick(w, "a", "b")}}
	cmd := &command{request: func(_ *cluster, by admit.Actor) (*admit.Request, error) {
		past := past
		past.Runs = slices.Clone(past.Runs)
		return admit.Retry(admit.NewCall(by, "retry", req), req, past)
	}}
	w.request(cmd.as(some.Owner.Uid, storepb.Role_ROLE_USER), func(result *storepb.Result) {
		if result.Retried.GetId() != family {
			w.t.Fatalf("a retry of job %d was answered %v", family, result)
		}
	})
}

// forgetSome lets MinJobAge pass.
func (w *world) forgetSome() { w.passTime(w.Config().Jobs.MinAge + 10) }

// notifyAll has a host report every --notify command that is due.
func (w *world) notifyAll() {
	report := &hostpb.Report{}
	for _, entry := range w.NotificationsDue(math.MaxInt) {
		if !job.Ended(entry.Job) || entry.Job.Program.Notify == "" {
			w.t.Fatalf("a command is due for job %v", entry.Job)
		}
		report.Notified = append(report.Notified, &hostpb.RunId{JobId: entry.Job.Id, Run: entry.Job.Run})
	}
	w.do(fromCluster(func() *admit.Request { return admit.Report(w.keepers[0].name, report) }))
}
