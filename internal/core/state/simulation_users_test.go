package state_test

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// logged is a command that has been given.
type logged struct {
	*command
	at      int64
	request *admit.Request
	// then is called with its result, unless it is refused.
	then func(*storepb.Result)
	// acted says that it has been answered, and changed something.
	acted bool
}

// request gives a user's command under a new key, and may leave it in the queue.
func (w *world) request(cmd *command, then func(*storepb.Result)) {
	w.requests++
	cmd.by.Key = fmt.Sprint("key", w.requests)
	l := &logged{command: cmd, at: w.clock, request: w.send(cmd), then: then}
	w.log, w.unanswered = append(w.log, l), append(w.unanswered, l)
	switch w.random.IntN(4) {
	case 0:
	case 1:
		w.step()
	default:
		_, _ = w.await(l.request)
	}
	w.collect()
}

// collect hands out the answers that have come.
func (w *world) collect() {
	w.unanswered = slices.DeleteFunc(w.unanswered, func(l *logged) bool {
		if !w.finished[l.request] {
			return false
		}
		if result := l.request.Result; l.request.Err == nil {
			l.acted = result.Jobs == nil || result.Jobs.Changed > 0
			if l.then != nil {
				l.then(result)
			}
		}
		return true
	})
}

func (w *world) recentIDs() []uint32 { return w.ids[max(0, len(w.ids)-8):] }

// someJob names a job that was accepted, or some tasks of it.
func (w *world) someJob() string {
	if len(w.ids) == 0 {
		return "1"
	}
	return fmt.Sprint(pick(w, w.recentIDs()...), pick(w, "", "", "", "_1", "_[0-2]"))
}

func (w *world) someDependency() string {
	condition := func() string {
		if len(w.ids) == 0 || w.chance(6) {
			return "singleton"
		}
		id := pick(w, w.recentIDs()...)
		if w.chance(5) {
			id = pick(w, w.ids...) // the state may have forgotten it
		}
		form := pick(w, "afterok:%d", "afterany:%d", "afternotok:%d", "aftercorr:%d", "aftercorr:%d",
			"after:%d", "after:%d+1", "afterok:%d_1")
		return fmt.Sprintf(form, id)
	}
	if w.chance(4) {
		return condition() + pick(w, ",", "?") + condition()
	}
	return condition()
}

func (w *world) someSpec() *api.JobSpec {
	spec := batch()
	spec.Name, spec.Hold = pick(w, "a", "b"), w.chance(10)
	spec.Resources = &api.Resources{Tasks: pick[uint32](w, 0, 1, 2, 3, 6), MinNodes: pick[uint32](w, 0, 0, 0, 2)}
	if spec.Resources.Tasks == 1 {
		spec.Resources.MinNodes = 0
	}
	w.addHardware(spec.Resources)
	spec.Queueing = &api.Queueing{
		Account: pick(w, "", "a", "b"), Qos: pick(w, "", "", "fast"), Reservation: w.someReservation(),
		TimeLimit: pick[int64](w, 0, 60, 300), NoKill: w.chance(8), Partitions: []string{pick(w, w.Config().Partitions...).Name},
		Requeue:                 pick(w, api.Choice_UNSTATED, api.Choice_YES, api.Choice_NO),
		KillOnInvalidDependency: pick(w, api.Choice_UNSTATED, api.Choice_UNSTATED, api.Choice_YES),
		Begin:                   pick(w, 0, 0, 0, w.clock+40), Deadline: pick(w, 0, 0, 0, 0, w.clock+400),
	}
	if w.reruns {
		w.addRerunOptions(spec)
	}
	if w.chance(3) {
		spec.Dependency = w.someDependency()
	}
	return spec
}

func (w *world) submitSome() {
	req := &api.SubmitRequest{Jobs: []*api.JobSpec{w.someSpec()}}
	switch w.random.IntN(9) {
	case 5: // a sweep
		for range 1 + w.random.IntN(3) {
			req.Jobs = append(req.Jobs, w.someSpec())
		}
	case 0, 1, 2:
		req.Jobs[0].Array = pick(w, "0-3", "0-5%2", "1", "0-4:2%1")
	case 4: // the next stage of a pipeline
		req.Jobs[0].Array, req.Jobs[0].Resources = "0-3", &api.Resources{}
		if len(w.ids) > 0 {
			req.Jobs[0].Dependency = fmt.Sprint("aftercorr:", w.ids[len(w.ids)-1])
		}
	case 3:
		second := batch()
		second.Name, second.Dependency = req.Jobs[0].Name, req.Jobs[0].Dependency
		second.Queueing = proto.CloneOf(req.Jobs[0].Queueing)
		req.Jobs[0].Resources = &api.Resources{}
		w.addHardware(req.Jobs[0].Resources)
		w.addHardware(second.Resources)
		req.Jobs, req.Heterogeneous = append(req.Jobs, second), true
	}
	w.submitJobs(req)
}

// pushIn submits an urgent job that needs nodes which a lesser one has just been given.
func (w *world) pushIn() {
	for _, partition := range []string{"all", "urgent"} {
		spec := batch()
		spec.Resources = &api.Resources{MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 500}
		spec.Resources.Tasks = pick[uint32](w, 8, 12)
		spec.Queueing = &api.Queueing{Partitions: []string{partition}, TimeLimit: 300}
		w.submitJobs(&api.SubmitRequest{Jobs: []*api.JobSpec{spec}})
		w.answerAll()
		w.do(planCommand(w.plan()))
	}
}

func (w *world) submitJobs(req *api.SubmitRequest) {
	highest := slices.Max(append([]uint32{0}, w.ids...))
	w.request(requestCommand(pick(w, simulatedUsers...), req, w.outcomes), func(result *storepb.Result) {
		for i, spec := range req.Jobs {
			id := result.FirstId + uint32(i)
			if id <= highest || slices.Contains(w.ids, id) {
				w.t.Fatalf("the id %d was given out again", id)
			}
			tasks, _, _ := job.ParseArray(spec.Array)
			w.ids = append(w.ids, id)
			w.accepted[job.Family(w.Job(id))] += max(1, tasks.Count())
		}
	})
}

func (w *world) updateSome() {
	req := &api.UpdateJobsRequest{Filter: filterOf(w.someJob()), Spec: batch()}
	switch w.random.IntN(6) {
	case 4:
		req.Fields, req.Spec.Queueing.Account = []string{"queueing.account"}, pick(w, "a", "b")
	case 5:
		req.Fields, req.Spec.Queueing.Qos = []string{"queueing.qos"}, pick(w, "normal", "fast")
	case 0:
		req.Fields, req.Spec.Dependency = []string{"dependency"}, pick(w, "", w.someDependency())
	case 1:
		req.Fields, req.Spec.Name = []string{"name"}, pick(w, "a", "b")
	case 2:
		req.Fields, req.Spec.Resources.Tasks = []string{"resources.tasks"}, 2
	case 3:
		req.MaxRunning = new(pick[uint32](w, 0, 1, 3))
	}
	w.request(updateKnowing(req, w.outcomes), nil)
}

func (w *world) updateNode(name string, action api.NodeAction) {
	w.request(nodesCommand(&api.UpdateNodesRequest{Nodes: name, Action: action, Reason: "test"}), nil)
}

// releaseHeld leaves alone jobs that are not held, for releasing those vouches for a silent host.
func (w *world) releaseHeld() {
	w.answerAll()
	w.quarantine = quarantine{}
	for j := range w.LiveJobs() {
		if j.Hold != api.Hold_NOT_HELD {
			ref := fmt.Sprint(j.Id)
			if j.Array != nil || j.Component != nil {
				ref = job.Label(j)
			}
			w.do(controlCommand(api.JobAction_RELEASE, ref))
		}
	}
}

// vouch releases the jobs that wait for a silent host, on which nothing of them is left.
func (w *world) vouch() {
	w.answerAll()
	for j := range w.LiveJobs() {
		if j.State == api.JobState_PENDING && j.Reason == job.ReasonNodeDown && j.Component == nil && w.keeperOf(j.Id) == nil {
			w.do(controlCommand(api.JobAction_RELEASE, job.Label(j)))
		}
	}
}

// repeat delivers a recent request or report again, which must change no job.
func (w *world) repeat() {
	if len(w.log) == 0 {
		return
	}
	w.answerAll()
	// One that was refused has no receipt, and may well be carried out now.
	l := pick(w, w.log[max(0, len(w.log)-5):]...)
	if l.at+state.ReceiptLife/2 < w.clock || !l.acted {
		return
	}
	result, err := w.apply(l.command)
	if err != nil || l.request != nil && !proto.Equal(result, l.request.Result) {
		w.t.Fatalf("a repeat was answered %v, %v, and the first time %v", result, err, l.request.Result)
	}
	// A restore takes back a job's resizes, so a keeper may have ended a time in the run whose number is then given out again.
	// It loses that one too, as a node that failed, and the next is new to it.
	rejoined := func(c state.Change) bool { return w.Epoch() > 0 && len(c.Old.GetAllocation().GetResizes()) > 0 }
	if len(w.changes) > 0 && (l.request != nil || !slices.ContainsFunc(w.changes, rejoined)) {
		w.t.Fatalf("a repeat made the changes %v", w.changes)
	}
}
