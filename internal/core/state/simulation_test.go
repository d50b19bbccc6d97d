package state_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

var (
	histories = flag.Int("histories", 300, "how many random histories the simulation plays")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first")
)

const (
	simulatedHosts = 4
	simulatedSteps = 120
)

var simulatedUsers = []uint32{1000, 1001}

// TestSimulation plays random histories of users, hosts and faults through the
// state and the scheduler, and checks the design's promises after every entry.
// Run more with -histories, and one that failed with -seed N -histories 1, where N is its name.
func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { newWorld(t, seed).play() })
	}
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

	// These stay the same through a history.
	events      []func(*world)
	backfill    bool
	preemptMode *api.PreemptMode
	graceTime   int64
	reruns      bool
	// oneLog keeps restores from going back, so that the entries make up one log.
	oneLog  bool
	entries [][]byte

	// accepted counts, for each acknowledged job or array, the tasks that have not ended.
	accepted map[uint32]int
	launched map[string]bool
	// ids has those that users were told, and usedIDs those of all records that there have been.
	ids      []uint32
	usedIDs  map[uint32]bool
	requests int
	// takenBack has the jobs that were configuring, and then waited again.
	takenBack map[uint32]bool
	// outcomes and lastRuns stand in for history.
	outcomes admit.Outcomes
	lastRuns map[uint32]admit.PastRun

	limits     limits
	backup     *backup
	quarantine quarantine
}

func newWorld(t fataler, seed uint64) *world {
	w := &world{
		cluster: blankCluster(t), random: rand.New(rand.NewPCG(seed, 0)), replica: state.New(), backfill: seed%4 != 0,
		accepted: map[uint32]int{}, launched: map[string]bool{}, usedIDs: map[uint32]bool{}, limits: limits{},
		outcomes: admit.Outcomes{}, lastRuns: map[uint32]admit.PastRun{}, takenBack: map[uint32]bool{},
	}
	if seed%3 == 0 {
		w.preemptMode = new(pick(w, api.PreemptMode_PREEMPT_REQUEUE, api.PreemptMode_PREEMPT_CANCEL,
			api.PreemptMode_PREEMPT_SUSPEND))
		w.graceTime = pick[int64](w, 0, 20)
	}
	// A history that had every theme would seldom get far into any.
	w.events = slices.Clone(everydayEvents)
	if w.preemptMode != nil {
		w.events = append(w.events, (*world).pushIn)
	}
	for _, theme := range themes {
		if w.chance(2) {
			w.events = append(w.events, theme...)
		}
	}
	w.applied = w.checkEntry
	w.setWork(pick(w, 1, 2, 5, admit.DefaultWork))
	return w
}

func (w *world) play() {
	w.must(configureCommand(w.ampleConfig()))
	w.changeAccounts(simulatedAccounts)
	for _, spec := range w.Config().Nodes {
		w.addKeeper(spec.Name)
	}
	for range simulatedSteps {
		pick(w, w.events...)(w)
	}
	w.drain()
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) chance(oneIn int) bool { return w.random.IntN(oneIn) == 0 }

// checkEntry applies an entry to the other replica too, checks both, and sends its orders.
func (w *world) checkEntry(data []byte, entry *storepb.Entry, effects *state.Effects) {
	_, theirs := applyData(w.t, w.replica, data)
	w.checkReplica(effects, theirs)
	w.entries = append(w.entries, data)
	w.noteLastRuns(effects)
	edits := editsOf(entry)
	for _, change := range effects.Changes {
		w.account(change, effects)
		w.checkResize(change)
		edits.requeues = edits.requeues || change.Old.GetCompleting() && change.New.State == api.JobState_PENDING
		id := cmp.Or(change.New.Array.GetJobId(), change.New.Id)
		w.outcomes[id], _ = w.Outcome(id)
		if w.Settled() && !edits.updates {
			w.noError(w.CheckEachTask(change))
		}
		// As in Slurm, an operator may resume a job whose CPUs have been given to another.
		if !edits.resumes {
			w.checkCPUs(change)
		}
	}
	for _, action := range actionsOf(entry) {
		// To requeue a job that has ended is no submission, and no limit stands in its way.
		if !edits.requeues {
			w.checkQueueLimits(action.GetSubmit())
			for _, part := range action.GetStage().GetParts() {
				w.checkQueueLimits(part)
			}
		}
	}
	w.check()
	for _, change := range effects.Changes {
		for _, k := range w.keepers {
			if k.connected && !w.Job(change.New.Id).GetConfiguring() && slices.Contains(w.Awaited(change.New.Id), k.name) {
				w.order(k, w.Job(change.New.Id))
			}
		}
	}
}

func actionsOf(entry *storepb.Entry) (actions []*storepb.Action) {
	for _, decision := range entry.Decisions {
		actions = append(actions, decision.Actions...)
	}
	return actions
}

// editKinds says what an entry's edits do to some job.
type editKinds struct{ updates, resumes, requeues bool }

func editsOf(entry *storepb.Entry) (kinds editKinds) {
	for _, action := range actionsOf(entry) {
		kinds.updates = kinds.updates || action.GetRetry() != nil
		for _, edit := range action.GetEdits().GetEdits() {
			suspension, ok := edit.Transition.(*storepb.JobEdit_Suspend)
			kinds.updates = kinds.updates || edit.Request != nil
			kinds.resumes = kinds.resumes || ok && !suspension.Suspend
			kinds.requeues = kinds.requeues || edit.GetEnd().GetState() == api.JobState_REQUEUED
		}
	}
	return kinds
}

// do gives a command and waits for its answer. Users' commands that wait share its batches.
func (w *world) do(cmd *command) {
	_, _ = w.await(w.send(cmd))
	w.collect()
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

// themes are the events that only some histories have.
var themes = [][]func(*world){
	{(*world).reconfigure, duringAPass((*world).reconfigure), (*world).changePartition},
	{(*world).changeReservation, duringAPass((*world).changeReservation), (*world).passMuchTime},
	{(*world).changeLimit, duringAPass((*world).changeLimit)},
	{(*world).backUp, (*world).backUp, (*world).restore},
	{(*world).keepHouse, (*world).reportSteps, (*world).vouch},
	resizeEvents,
	powerEvents,
	{(*world).createNode, (*world).createNode, (*world).deleteNode, duringAPass((*world).deleteNode)},
}

// duringAPass has an event come between the making of a plan and its commit.
func duringAPass(event func(*world)) func(*world) {
	return func(w *world) {
		plan := w.plan()
		event(w)
		w.do(planCommand(plan))
	}
}

var everydayEvents = []func(*world){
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
			api.JobAction_REQUEUE_SPECIAL, api.JobAction_SUSPEND, api.JobAction_RESUME)
		w.request(controlCommand(action, w.someJob()), nil)
	},
	(*world).releaseHeld,
	func(w *world) {
		action := pick(w, api.NodeAction_NODE_DOWN, api.NodeAction_NODE_DRAIN,
			api.NodeAction_NODE_RESUME, api.NodeAction_NODE_RESUME)
		w.updateNode(pick(w, w.keepers...).name, action)
	},
	(*world).repeat,
	(*world).failOver,
	func(w *world) {
		w.replica = reload(w.t, w.replica)
		w.checkDigests()
	},
}

// drain mends everything, and checks that every job that can run then does.
func (w *world) drain() {
	w.answerAll()
	w.endPowerSaving()
	w.restoreDynamicNode()
	for _, k := range w.keepers {
		w.connect(k)
	}
	w.liftLimits()
	w.endReservations()
	mended := false
	for quiet := 0; quiet < 6; quiet++ {
		if !mended {
			mended, quiet = w.mendConfig(), 0
			w.updateNode("ALL", api.NodeAction_NODE_RESUME)
		}
		before := len(w.launched)
		w.cancelStranded()
		w.releaseHeld()
		if mended {
			w.do(planCommand(w.plan()))
		}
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
	w.do(cancelFiltered(&api.JobFilter{Uids: simulatedUsers}))
	w.notifyAll()
	for range 2 * state.ReceiptLife / state.MaxTick {
		w.passTime(state.MaxTick)
	}
	w.noError(w.CheckEmpty())
	w.noError(w.replica.CheckEmpty())
}

// keepHouse logs one of the things that are seldom decided.
func (w *world) keepHouse() {
	member := &api.Member{Name: pick(w, w.keepers...).name, Key: []byte{byte(w.random.IntN(256))}}
	w.do(pick(w,
		siteCommand(&storepb.SiteChange{Admit: member, Authority: &storepb.Authority{CertificateLife: hour}}),
		siteCommand(&storepb.SiteChange{Revoke: []string{member.Name}}),
		siteCommand(&storepb.SiteChange{AddToken: &api.HostToken{Id: member.Name}}),
		siteCommand(&storepb.SiteChange{RemoveTokens: []string{member.Name}}),
		setAsideCommand(&storepb.SetAside{Hold: w.recentIDs()}),
		setAsideCommand(&storepb.SetAside{HoldAll: true}),
		planCommand(&storepb.Plan{Habits: []*storepb.Habit{{Uid: simulatedUsers[0], Weight: 1, Mean: 1, MeanInverse: 1}}}),
		helloCommand("login", "first"),
		importCommand(&storepb.Import{Usage: &storepb.ImportedUsage{}, Dependents: w.recentIDs()}),
		logCommand(&storepb.Action{Kind: &storepb.Action_Host{Host: &storepb.HostNews{Host: "login", Gone: true}}}),
		logCommand(&storepb.Action{Kind: &storepb.Action_HooksDone{HooksDone: &storepb.HooksDone{Epilog: 1, Completion: 2}}}),
		logCommand(&storepb.Action{Kind: &storepb.Action_AmendRuns{AmendRuns: &storepb.AmendRuns{
			Runs: []*api.AmendedRun{{JobId: 1}}, Amendment: &api.Amendment{Comment: new("amended")},
		}}}),
		logCommand(&storepb.Action{Kind: &storepb.Action_Automation{Automation: &storepb.AutomationChange{
			Crontabs: []*api.Crontab{{Uid: simulatedUsers[0], Text: pick(w, "", "# no entries")}},
			Triggers: []*api.Trigger{{Id: 1}, {Id: 2}}, RemovedTriggers: []uint32{pick[uint32](w, 1, 2)},
		}}}),
		logCommand(&storepb.Action{Kind: &storepb.Action_RaiseLevel{RaiseLevel: 1}}),
		logCommand(&storepb.Action{Kind: &storepb.Action_Edits{Edits: &storepb.JobEdits{Edits: w.stopSignals()}}}),
		logCommand(&storepb.Action{Kind: &storepb.Action_Digest{Digest: &storepb.Digest{}}}),
	))
}

// stopSignals marks each job that runs as having been sent SIGSTOP, or SIGCONT.
func (w *world) stopSignals() (edits []*storepb.JobEdit) {
	for _, j := range w.Allocated() {
		edits = append(edits, &storepb.JobEdit{Id: j.Id, Run: j.Run, Stopped: new(w.chance(2))})
	}
	return edits
}
