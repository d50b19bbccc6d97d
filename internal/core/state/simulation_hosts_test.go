package state_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

type runKey struct{ id, run uint32 }

// keeper is a host as the protocol of hostpb/link.proto describes it.
type keeper struct {
	name        string
	incarnation int
	connected   bool
	// live holds the runs that have processes, and unreported those that have ended.
	live       map[runKey]*api.Job
	unreported map[runKey]api.JobState
	// joined is when it joined each run, and outdated has the unreported ends of runs that it has joined again.
	joined   map[runKey]uint32
	outdated []*hostpb.RunEnd
}

func (w *world) addKeeper(name string) {
	k := &keeper{name: name, live: map[runKey]*api.Job{}, unreported: map[runKey]api.JobState{}, joined: map[runKey]uint32{}}
	w.keepers = append(w.keepers, k)
	w.connect(k)
}

func (w *world) order(k *keeper, j *api.Job) {
	key, share := runKey{j.Id, j.Run}, job.ShareOnHost(j.Allocation, k.name)
	if joined := job.LastJoined(j.Allocation, k.name); joined > k.joined[key] {
		if _, ended := k.unreported[key]; ended {
			k.outdated = append(k.outdated, k.endOf(key))
			delete(k.unreported, key)
		}
		k.joined[key] = joined
	}
	if share == nil && k.live[key] != nil {
		k.exit(key, api.JobState_CANCELLED)
	}
	if _, ended := k.unreported[key]; ended || k.live[key] != nil {
		return
	}
	if j.Completing || share == nil {
		k.unreported[key] = api.JobState_CANCELLED
		return
	}
	launch := fmt.Sprint(k.name, key, share.Joined)
	if w.launched[launch] {
		w.t.Fatalf("%s launched job %d run %d twice", k.name, j.Id, j.Run)
	}
	w.launched[launch], k.live[key], k.joined[key] = true, j, share.Joined
}

func (k *keeper) exit(key runKey, state api.JobState) {
	delete(k.live, key)
	k.unreported[key] = state
}

func (k *keeper) endOf(key runKey) *hostpb.RunEnd {
	return &hostpb.RunEnd{Id: &hostpb.RunId{JobId: key.id, Run: key.run}, State: k.unreported[key], Joined: k.joined[key]}
}

func sortedKeys[V any](m map[runKey]V) []runKey {
	inOrder := func(a, b runKey) int { return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.run, b.run)) }
	return slices.SortedFunc(maps.Keys(m), inOrder)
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
	ends := slices.Clone(k.outdated)
	for _, key := range sortedKeys(k.unreported) {
		end := k.endOf(key)
		end.Elapsed = pick(w, w.clock, 5)
		if end.State == api.JobState_FAILED {
			end.Exit = &api.Exit{Code: 1}
		}
		ends = append(ends, end)
	}
	cmd := reportCommand(k.name, ends...)
	w.log = append(w.log, &logged{command: cmd, at: w.clock, acted: true})
	w.do(cmd)
	for _, end := range ends {
		if key := (runKey{end.Id.JobId, end.Id.Run}); acknowledged && end.Joined == k.joined[key] {
			delete(k.unreported, key)
		}
	}
	if acknowledged {
		k.outdated = nil
	}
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

// reportSteps has a host tell of steps that begin and end.
func (w *world) reportSteps() {
	k, report := pick(w, w.keepers...), &hostpb.Report{}
	for _, key := range sortedKeys(k.live) {
		step := &api.Step{JobId: key.id, Run: key.run, Id: w.random.Int32N(2), State: api.JobState_RUNNING, StartTime: w.clock}
		if w.chance(2) {
			step.State, step.Exit = api.JobState_FAILED, &api.Exit{Code: 1 + w.random.Uint32N(3)}
		}
		report.Steps = append(report.Steps, step)
	}
	if k.connected {
		w.do(fromCluster(func() *admit.Request { return admit.Report(k.name, report) }))
	}
}

// keeperOf returns a host that has processes of a job, or nil.
func (w *world) keeperOf(id uint32) *keeper {
	for _, k := range w.keepers {
		for key := range k.live {
			if key.id == id {
				return k
			}
		}
	}
	return nil
}
