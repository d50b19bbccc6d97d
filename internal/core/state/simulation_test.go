package state

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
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
	replica *State
	keepers []*keeper
	// log holds earlier commands, to repeat late.
	log  []*storepb.Command
	plan *storepb.Command

	// accepted counts, for each acknowledged job or array, the tasks that have not ended.
	accepted map[uint32]int
	launched map[string]bool
	ids      []uint32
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
	w.replica = reload(t, w.State)
	for _, spec := range cfg.Nodes {
		k := &keeper{name: spec.Name, live: map[runKey]*api.Job{}, unreported: map[runKey]api.JobState{}}
		w.keepers = append(w.keepers, k)
		w.connect(k)
	}
	return w
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) chance(oneIn int) bool { return w.random.IntN(oneIn) == 0 }

// commit applies a command to both replicas, checks them, and sends its orders.
func (w *world) commit(cmd *storepb.Command) *storepb.Result {
	result, effects := w.apply(cmd)
	if other, _ := w.replica.Apply(w.index, proto.CloneOf(cmd)); !proto.Equal(result, other) {
		w.t.Fatalf("the replicas answer %v and %v", result, other)
	}
	for _, change := range effects.Changes {
		w.account(change)
		if cmd.GetUpdate() == nil {
			w.checkEachTask(change)
		}
		// As in Slurm, an operator may resume a job whose CPUs have been given to another.
		if cmd.GetControl().GetAction() != api.JobAction_RESUME {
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
	return result
}

// request commits a user's command under a new key.
func (w *world) request(cmd *storepb.Command) *storepb.Result {
	cmd.Key = fmt.Sprint("key", w.index)
	w.log = append(w.log, cmd)
	return w.commit(cmd)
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
	w.commit(helloCommand(k.name, fmt.Sprint(k.incarnation), runs...))
	k.connected = true
	w.sched.SetReachable(k.name, true)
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
	w.sched.SetReachable(k.name, false)
}

// report kills what the host was ordered to, and reports every end. The acknowledgement may be lost.
func (w *world) report(k *keeper, acknowledged bool) {
	if !k.connected {
		return
	}
	for key := range k.live {
		if w.Job(key.id).Completing {
			k.exit(key, api.JobState_CANCELLED)
		}
	}
	var ends []*hostpb.RunEnd
	for _, key := range sortedKeys(k.unreported) {
		ends = append(ends, &hostpb.RunEnd{Id: &hostpb.RunId{JobId: key.id, Run: key.run}, State: k.unreported[key], Elapsed: w.clock})
	}
	cmd := reportCommand(k.name, ends...)
	w.log = append(w.log, cmd)
	w.commit(cmd)
	for _, end := range ends {
		if acknowledged {
			delete(k.unreported, runKey{end.Id.JobId, end.Id.Run})
		}
	}
}

// passTime moves the clock. Keepers hold runs to their limits, connected or not.
func (w *world) passTime(seconds int64) {
	w.clock += seconds
	for _, k := range w.keepers {
		for key, j := range k.live {
			if due := job.Due(j); due != 0 && due <= w.clock {
				k.exit(key, api.JobState_TIMEOUT)
			}
		}
	}
	w.commit(&storepb.Command{})
	if at := w.NextAlarm(); at != 0 && at <= w.clock {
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
		TimeLimit: pick[int64](w, 0, 60, 300), NoKill: w.chance(8), Partitions: []string{pick(w, w.partitionNames()...)},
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
	cmd := submitCommand(pick[uint32](w, 1000, 1001), w.someSpec())
	req := cmd.GetSubmit()
	switch w.random.IntN(8) {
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
	for i, id := range w.request(cmd).Ids {
		if len(w.ids) > 0 && id <= w.ids[len(w.ids)-1] {
			w.t.Fatalf("the id %d was given out again", id)
		}
		tasks, _, _ := job.ParseArray(req.Jobs[i].Array)
		w.ids = append(w.ids, id)
		w.accepted[job.Family(w.Job(id))] += max(1, tasks.Count())
	}
	w.checkNoneLost()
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
	w.request(byAdmin(&storepb.Command{Action: &storepb.Command_Update{Update: req}}))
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
		w.commit(&storepb.Command{Action: &storepb.Command_Silence{Silence: k.name}})
	case 1:
		k.incarnation++
		clear(k.live)
		clear(k.unreported)
	}
}

func (w *world) updateNode(name string, action api.NodeAction) {
	w.request(byAdmin(&storepb.Command{Action: &storepb.Command_Nodes{Nodes: &api.UpdateNodesRequest{Nodes: name, Action: action, Reason: "test"}}}))
}

var events = []func(*world){
	(*world).submitSome, (*world).submitSome, (*world).submitSome,
	(*world).exitSome, (*world).exitSome, (*world).exitSome,
	(*world).updateSome,
	(*world).breakHost,
	func(w *world) { w.commit(w.planCommand()) },
	func(w *world) { w.commit(w.planCommand()) },
	func(w *world) { w.commit(w.planCommand()) },
	// A plan is committed long after it was made.
	func(w *world) {
		if w.plan != nil {
			w.commit(w.plan)
		}
		w.plan = w.planCommand()
	},
	func(w *world) { w.connect(pick(w, w.keepers...)) },
	func(w *world) { w.connect(pick(w, w.keepers...)) },
	func(w *world) { w.passTime(pick[int64](w, 1, 10, 70)) },
	func(w *world) { w.request(cancelCommand(w.someJob())) },
	func(w *world) {
		action := pick(w, api.JobAction_HOLD, api.JobAction_REQUEUE, api.JobAction_REQUEUE, api.JobAction_REQUEUE_HOLD, api.JobAction_SUSPEND, api.JobAction_RESUME)
		w.request(controlCommand(action, w.someJob()))
	},
	(*world).releaseHeld,
	func(w *world) {
		w.updateNode(pick(w, w.keepers...).name, pick(w, api.NodeAction_NODE_DOWN, api.NodeAction_NODE_DRAIN, api.NodeAction_NODE_RESUME, api.NodeAction_NODE_RESUME))
	},
	(*world).repeat,
	func(w *world) { w.replica = reload(w.t, w.replica) },
}

// releaseHeld leaves alone jobs that are not held, for releasing those vouches for a silent host.
func (w *world) releaseHeld() {
	for r := range w.live {
		if r.job.Hold != api.Hold_NOT_HELD {
			ref := fmt.Sprint(r.job.Id)
			if r.job.Array != nil || r.job.Component != nil {
				ref = job.Label(r.job)
			}
			w.request(controlCommand(api.JobAction_RELEASE, ref))
		}
	}
}

// repeat delivers a recent request or report again, which must change no job.
func (w *world) repeat() {
	if len(w.log) == 0 {
		return
	}
	cmd := pick(w, w.log[max(0, len(w.log)-5):]...)
	if cmd.Now+resultLife/2 < w.clock {
		return
	}
	w.commit(&storepb.Command{})
	w.commit(cmd)
	if n := len(w.effects.Changes); n > 0 {
		w.t.Fatalf("repeating %v made %d changes", cmd, n)
	}
}

// drain mends everything, and checks that every job that can run then does.
func (w *world) drain() {
	for _, k := range w.keepers {
		w.connect(k)
		w.updateNode(k.name, api.NodeAction_NODE_RESUME)
	}
	for quiet := 0; quiet < 6; quiet++ {
		before := len(w.launched)
		w.releaseHeld()
		w.commit(w.planCommand())
		for _, k := range w.keepers {
			for key := range k.live {
				k.exit(key, api.JobState_COMPLETED)
				quiet = 0
			}
			w.report(k, true)
		}
		w.passTime(30)
		if len(w.launched) > before || len(w.effects.Changes) > 0 {
			quiet = 0
		}
	}
	w.checkNoneLost()
	for r := range w.live {
		w.checkStuck(r)
	}
	w.request(byAdmin(&storepb.Command{Action: &storepb.Command_Cancel{Cancel: &api.CancelRequest{Filter: &api.JobFilter{Uids: []uint32{1000, 1001}}}}}))
	for range 2 * resultLife / maxTick {
		w.passTime(maxTick)
	}
	w.checkEmpty()
}
