package state_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

var (
	histories = flag.Int("histories", 400, "how many random histories the simulation plays")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first")
)

const (
	simulatedHosts = 3
	simulatedSteps = 120
)

// TestSimulation plays random histories of users, hosts and faults through the
// state and the scheduler, and checks the design's promises after every command.
func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories); seed++ {
		w := newWorld(seeded{t, seed}, seed)
		for range simulatedSteps {
			events[w.random.IntN(len(events))](w)
		}
		w.drain()
	}
}

type seeded struct {
	*testing.T
	seed uint64
}

func (s seeded) Fatalf(format string, args ...any) {
	s.Helper()
	s.T.Fatalf("-seed %d: %s", s.seed, fmt.Sprintf(format, args...))
}

type runKey struct{ id, run uint32 }

// keeper is a host as the protocol of hostpb/link.proto describes it.
type keeper struct {
	name        string
	incarnation int
	connected   bool
	// live holds the runs that have processes, and unreported those that have ended.
	live       map[runKey]*api.Job
	unreported map[runKey]api.JobState
}

type world struct {
	*cluster
	random *rand.Rand
	// replica applies the same log, and now and then restarts from its own snapshot.
	replica *state.State
	keepers []*keeper
	// log holds earlier commands, to repeat late.
	log []*logged
	// unanswered holds users' commands that share the queue with whatever comes next.
	unanswered []*logged
	oldPlan    *storepb.Plan

	// accepted counts, for each acknowledged job or array, the tasks that have not ended.
	accepted map[uint32]int
	launched map[string]bool
	ids      []uint32
}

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

func newWorld(t fataler, seed uint64) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), accepted: map[uint32]int{}, launched: map[string]bool{}}
	cfg := testConfig(simulatedHosts)
	cfg.Scheduling.Backfill = seed%4 != 0
	if seed%3 == 0 {
		urgent := proto.CloneOf(cfg.Partitions[0])
		urgent.Name, urgent.Default, urgent.PriorityTier = "urgent", false, 2
		cfg.Partitions = append(cfg.Partitions, urgent)
		cfg.Scheduling.PreemptType = api.PreemptType_PREEMPT_BY_PARTITION
		cfg.Scheduling.PreemptMode = pick(w, api.PreemptMode_PREEMPT_REQUEUE, api.PreemptMode_PREEMPT_CANCEL, api.PreemptMode_PREEMPT_SUSPEND)
		cfg.Partitions[0].GraceTime = pick[int64](w, 0, 20)
	}
	w.cluster = newCluster(t, cfg)
	w.setWork(pick(w, 1, 2, 5, admit.DefaultWork))
	w.replica, w.applied = reload(t, w.State), w.checkEntry
	for _, spec := range cfg.Nodes {
		k := &keeper{name: spec.Name, live: map[runKey]*api.Job{}, unreported: map[runKey]api.JobState{}}
		w.keepers = append(w.keepers, k)
		w.connect(k)
	}
	return w
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) chance(oneIn int) bool { return w.random.IntN(oneIn) == 0 }

// checkEntry applies an entry to the other replica too, checks both, and sends its orders.
func (w *world) checkEntry(data []byte, entry *storepb.Entry, effects *state.Effects) {
	_, theirs := applyData(w.t, w.replica, data)
	w.checkReplica(effects, theirs)
	updates, resumes := editsOf(entry)
	for _, change := range effects.Changes {
		w.account(change, effects)
		if w.Settled() && !updates {
			w.noError(w.CheckEachTask(change))
		}
		// As in Slurm, an operator may resume a job whose CPUs have been given to another.
		if !resumes {
			w.checkCPUs(change)
		}
	}
	w.check()
	for _, change := range effects.Changes {
		for _, k := range w.keepers {
			if k.connected && slices.Contains(w.Awaited(change.New.Id), k.name) {
				w.order(k, w.Job(change.New.Id))
			}
		}
	}
}

func editsOf(entry *storepb.Entry) (updates, resumes bool) {
	for _, decision := range entry.Decisions {
		for _, action := range decision.Actions {
			for _, edit := range action.GetEdits().GetEdits() {
				suspension, ok := edit.Transition.(*storepb.JobEdit_Suspend)
				updates, resumes = updates || edit.Request != nil, resumes || ok && !suspension.Suspend
			}
		}
	}
	return updates, resumes
}

// do gives a command and waits for its answer. Users' commands that wait share its batches.
func (w *world) do(cmd *command) {
	_, _ = w.await(w.send(cmd))
	w.collect()
}

// request gives a user's command under a new key, and may leave it in the queue.
func (w *world) request(cmd *command, then func(*storepb.Result)) {
	cmd.by.Key = fmt.Sprint("key", len(w.log))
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

// answerAll waits until the leader has nothing left to do.
func (w *world) answerAll() {
	w.settle()
	w.collect()
	w.checkNoneLost()
}

// failOver replaces the leader, perhaps in the middle of some commands. Those are repeated under their keys.
func (w *world) failOver() {
	w.restart()
	for _, l := range w.unanswered {
		l.request = w.send(l.command)
	}
	w.collect()
}

func (w *world) order(k *keeper, j *api.Job) {
	key := runKey{j.Id, j.Run}
	if _, ended := k.unreported[key]; ended || k.live[key] != nil {
		return
	}
	if j.Completing {
		k.unreported[key] = api.JobState_CANCELLED
		return
	}
	launch := fmt.Sprint(k.name, key)
	if w.launched[launch] {
		w.t.Fatalf("%s launched job %d run %d twice", k.name, j.Id, j.Run)
	}
	w.launched[launch], k.live[key] = true, j
}

func (k *keeper) exit(key runKey, state api.JobState) {
	delete(k.live, key)
	k.unreported[key] = state
}

func sortedKeys[V any](m map[runKey]V) []runKey {
	return slices.SortedFunc(maps.Keys(m), func(a, b runKey) int { return int(a.id)<<8 + int(a.run) - int(b.id)<<8 - int(b.run) })
}

func (w *world) connect(k *keeper) {
	var runs []*hostpb.RunId
	for _, key := range slices.Concat(sortedKeys(k.live), sortedKeys(k.unreported)) {
		runs = append(runs, &hostpb.RunId{JobId: key.id, Run: key.run})
	}
	w.do(helloCommand(k.name, fmt.Sprint(k.incarnation), runs...))
	k.connected = true
	w.setReachable(k.name, true)
	awaited := w.AwaitedOn(k.name)
	for key := range k.live {
		if !slices.Contains(awaited, key.id) || w.Job(key.id).Run != key.run {
			k.exit(key, api.JobState_CANCELLED)
		}
	}
	for _, id := range awaited {
		w.order(k, w.Job(id))
	}
}

func (w *world) disconnect(k *keeper) {
	k.connected = false
	w.setReachable(k.name, false)
}

// report kills what the host was ordered to, and reports every end. The acknowledgement may be lost.
func (w *world) report(k *keeper, acknowledged bool) {
	if !k.connected {
		return
	}
	for key := range k.live {
		if w.Job(key.id).GetCompleting() {
			k.exit(key, api.JobState_CANCELLED)
		}
	}
	var ends []*hostpb.RunEnd
	for _, key := range sortedKeys(k.unreported) {
		ends = append(ends, &hostpb.RunEnd{Id: &hostpb.RunId{JobId: key.id, Run: key.run}, State: k.unreported[key], Elapsed: w.clock})
	}
	cmd := reportCommand(k.name, ends...)
	w.log = append(w.log, &logged{command: cmd, at: w.clock, acted: true})
	w.do(cmd)
	for _, end := range ends {
		if acknowledged {
			delete(k.unreported, runKey{end.Id.JobId, end.Id.Run})
		}
	}
}

// passTime moves the clock. Keepers hold runs to their limits, connected or not.
func (w *world) passTime(seconds int64) {
	w.answerAll() // no command waits for as long as that
	w.clock += seconds
	for _, k := range w.keepers {
		for key, j := range k.live {
			if due := job.Due(j); due != 0 && due <= w.clock {
				k.exit(key, api.JobState_TIMEOUT)
			}
		}
	}
	w.tick()
	if at := w.queue.Due(w.State); at != 0 && at <= w.clock {
		w.t.Fatalf("the alarm for %d would ring for ever at %d", at, w.clock)
	}
}

// someJob names a job that was accepted, or some tasks of it.
func (w *world) someJob() string {
	if len(w.ids) == 0 {
		return "1"
	}
	return fmt.Sprint(pick(w, w.ids[max(0, len(w.ids)-8):]...), pick(w, "", "", "", "_1", "_[0-2]"))
}

func (w *world) someDependency() string {
	condition := func() string {
		if len(w.ids) == 0 || w.chance(6) {
			return "singleton"
		}
		id := pick(w, w.ids[max(0, len(w.ids)-8):]...)
		return fmt.Sprintf(pick(w, "afterok:%d", "afterany:%d", "afternotok:%d", "aftercorr:%d", "aftercorr:%d", "after:%d", "after:%d+1", "afterok:%d_1"), id)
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
	spec.Queueing = &api.Queueing{
		TimeLimit: pick[int64](w, 0, 60, 300), NoKill: w.chance(8), Partitions: []string{pick(w, w.Config().Partitions...).Name},
		Requeue:                 pick(w, api.Choice_UNSTATED, api.Choice_YES, api.Choice_NO),
		KillOnInvalidDependency: pick(w, api.Choice_UNSTATED, api.Choice_UNSTATED, api.Choice_YES),
		Begin:                   pick(w, 0, 0, 0, w.clock+40), Deadline: pick(w, 0, 0, 0, 0, w.clock+400),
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
		req.Jobs, req.Heterogeneous = append(req.Jobs, second), true
	}
	highest := slices.Max(append([]uint32{0}, w.ids...))
	w.request(requestCommand(pick[uint32](w, 1000, 1001), req, nil), func(result *storepb.Result) {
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
	switch w.random.IntN(4) {
	case 0:
		req.Fields, req.Spec.Dependency = []string{"dependency"}, pick(w, "", w.someDependency())
	case 1:
		req.Fields, req.Spec.Name = []string{"name"}, pick(w, "a", "b")
	case 2:
		req.Fields, req.Spec.Resources.Tasks = []string{"resources.tasks"}, 2
	case 3:
		req.MaxRunning = new(pick[uint32](w, 0, 1, 3))
	}
	w.request(updateCommand(req), nil)
}

func (w *world) exitSome() {
	k := pick(w, w.keepers...)
	for _, key := range sortedKeys(k.live) {
		if job.FirstHost(k.live[key]) == k.name && w.chance(2) {
			k.exit(key, pick(w, api.JobState_COMPLETED, api.JobState_COMPLETED, api.JobState_FAILED))
		}
	}
	w.report(k, !w.chance(4))
}

func (w *world) breakHost() {
	k := pick(w, w.keepers...)
	w.disconnect(k)
	switch w.random.IntN(3) {
	case 0:
		w.do(silenceCommand(k.name))
	case 1:
		k.incarnation++
		clear(k.live)
		clear(k.unreported)
	}
}

func (w *world) updateNode(name string, action api.NodeAction) {
	w.request(nodesCommand(&api.UpdateNodesRequest{Nodes: name, Action: action, Reason: "test"}), nil)
}

var events = []func(*world){
	(*world).submitSome, (*world).submitSome, (*world).submitSome,
	(*world).exitSome, (*world).exitSome, (*world).exitSome,
	(*world).updateSome,
	(*world).breakHost,
	func(w *world) { w.do(planCommand(w.plan())) },
	func(w *world) { w.do(planCommand(w.plan())) },
	func(w *world) { w.do(planCommand(w.plan())) },
	// A plan is committed long after it was made.
	func(w *world) {
		if w.oldPlan != nil {
			w.do(planCommand(w.oldPlan))
		}
		w.oldPlan = w.plan()
	},
	func(w *world) { w.connect(pick(w, w.keepers...)) },
	func(w *world) { w.connect(pick(w, w.keepers...)) },
	func(w *world) { w.passTime(pick[int64](w, 1, 10, 70)) },
	func(w *world) { w.request(cancelCommand(w.someJob()), nil) },
	func(w *world) {
		action := pick(w, api.JobAction_HOLD, api.JobAction_REQUEUE, api.JobAction_REQUEUE, api.JobAction_REQUEUE_HOLD,
			api.JobAction_SUSPEND, api.JobAction_RESUME)
		w.request(controlCommand(action, w.someJob()), nil)
	},
	(*world).releaseHeld,
	func(w *world) {
		action := pick(w, api.NodeAction_NODE_DOWN, api.NodeAction_NODE_DRAIN, api.NodeAction_NODE_RESUME, api.NodeAction_NODE_RESUME)
		w.updateNode(pick(w, w.keepers...).name, action)
	},
	(*world).repeat,
	(*world).failOver,
	func(w *world) {
		w.replica = reload(w.t, w.replica)
		w.checkDigests()
	},
}

// releaseHeld leaves alone jobs that are not held, for releasing those vouches for a silent host.
func (w *world) releaseHeld() {
	w.answerAll()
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
	if len(w.changes) > 0 {
		w.t.Fatalf("a repeat made the changes %v", w.changes)
	}
}

// drain mends everything, and checks that every job that can run then does.
func (w *world) drain() {
	w.answerAll()
	for _, k := range w.keepers {
		w.connect(k)
		w.updateNode(k.name, api.NodeAction_NODE_RESUME)
	}
	for quiet := 0; quiet < 6; quiet++ {
		before := len(w.launched)
		w.releaseHeld()
		w.do(planCommand(w.plan()))
		for _, k := range w.keepers {
			for key := range k.live {
				k.exit(key, api.JobState_COMPLETED)
				quiet = 0
			}
			w.report(k, true)
		}
		w.passTime(30)
		if len(w.launched) > before || len(w.changes) > 0 {
			quiet = 0
		}
	}
	w.checkNoneLost()
	for j := range w.Live {
		w.checkStuck(j)
	}
	w.checkDigests()
	w.do(cancelFiltered(&api.JobFilter{Uids: []uint32{1000, 1001}}))
	for range 2 * state.ReceiptLife / state.MaxTick {
		w.passTime(state.MaxTick)
	}
	w.noError(w.CheckEmpty())
	w.noError(w.replica.CheckEmpty())
}
