package state_test

import (
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// resizeEvents make wide jobs, and take nodes and memory from them.
var resizeEvents = []func(*world){
	(*world).submitWide, (*world).submitWide, (*world).shrinkSome, (*world).failWorker, (*world).failWorker, (*world).clearNodes,
}

// submitWide starts a job of several nodes if it can, and has each job that runs begin a step with --auto-resume.
func (w *world) submitWide() {
	spec, nodes := batch(), pick[uint32](w, 2, 2, 3)
	spec.Resources = &api.Resources{
		MinNodes: nodes, MaxNodes: nodes, SpareNodes: pick[uint32](w, 0, 0, 1),
		MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 10,
	}
	spec.Queueing = &api.Queueing{NoKill: w.chance(3), TimeLimit: pick[int64](w, 0, 300)}
	w.submitJobs(&api.SubmitRequest{Jobs: []*api.JobSpec{spec}})
	w.answerAll()
	w.do(planCommand(w.plan()))
	for _, j := range w.Allocated() {
		if k := w.keeperNamed(job.FirstHost(j)); k.connected && !j.Queueing.NoKill {
			step := &api.Step{JobId: j.Id, Run: j.Run, State: api.JobState_RUNNING, AutoResume: true}
			w.do(fromCluster(func() *admit.Request { return admit.Report(k.name, &hostpb.Report{Steps: []*api.Step{step}}) }))
		}
	}
}

func (w *world) keeperNamed(name string) *keeper {
	return w.keepers[slices.IndexFunc(w.keepers, func(k *keeper) bool { return k.name == name })]
}

// someWideJob returns an active job of several nodes, or nil.
func (w *world) someWideJob() *api.Job {
	wide := slices.DeleteFunc(w.Allocated(), func(j *api.Job) bool { return !job.Active(j) || len(j.Allocation.Shares) < 2 })
	if len(wide) == 0 {
		return nil
	}
	return pick(w, wide...)
}

func (w *world) shrinkSome() {
	if j := w.someWideJob(); j != nil {
		req := &api.UpdateJobsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: j.Id}}}, Spec: batch()}
		req.Fields = []string{pick(w, "resources.min_nodes", "resources.memory_mib")}
		req.Spec.Resources = &api.Resources{
			MinNodes: pick[uint32](w, 1, 2), MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: pick[int64](w, 3, 7),
		}
		w.request(updateCommand(req), nil)
	}
}

// failWorker breaks a node of a job, other than its first, in one of the ways that there are. The node may come straight back.
func (w *world) failWorker() {
	j := w.someWideJob()
	if j == nil {
		return
	}
	k := w.keeperNamed(pick(w, j.Allocation.Shares[1:]...).Host)
	switch key := (runKey{j.Id, j.Run}); w.random.IntN(3) {
	case 0:
		w.updateNode(k.name, api.NodeAction_NODE_DOWN)
	case 1:
		w.disconnect(k)
		w.do(silenceCommand(k.name))
	case 2:
		if k.live[key] != nil {
			k.exit(key, api.JobState_NODE_FAIL)
			w.report(k, w.chance(2))
		}
	}
	if w.chance(2) {
		w.connect(k)
		w.report(k, w.chance(2))
		w.updateNode(k.name, api.NodeAction_NODE_RESUME)
	}
	w.do(planCommand(w.plan()))
}

// clearNodes has a host tell of the nodes that have left runs, before it tells of the runs' ends.
func (w *world) clearNodes() {
	k, report := pick(w, w.keepers...), &hostpb.Report{}
	for _, key := range sortedKeys(k.unreported) {
		report.Cleared = append(report.Cleared, &hostpb.NodeCleared{Id: &hostpb.RunId{JobId: key.id, Run: key.run}, Node: k.name})
	}
	if k.connected {
		w.do(fromCluster(func() *admit.Request { return admit.Report(k.name, report) }))
	}
}

// checkResize holds that a job's hosts follow its allocation, that no node is given out twice, and that history can tell
// what the job had before.
func (w *world) checkResize(change state.Change) {
	old, j := change.Old, change.New
	if old == nil || !job.Active(old) || len(j.Allocation.GetResizes()) <= len(old.Allocation.Resizes) {
		return
	}
	if periods := job.Periods(j); holdings(periods[len(periods)-2]) != holdings(old) {
		w.t.Fatalf("job %d had %s, and history says %s", j.Id, holdings(old), holdings(periods[len(periods)-2]))
	}
	places := func(j *api.Job) int { return len(job.WithoutSpares(j).Allocation.Shares) + len(j.Allocation.Vacancies) }
	if job.FirstHost(j) != job.FirstHost(old) || places(j) > places(old) {
		w.t.Fatalf("the allocation %v became %v", old.Allocation, j.Allocation)
	}
	if j = w.Job(j.Id); j.GetAllocation() != change.New.Allocation || !job.Active(j) {
		return // the entry has changed it again
	}
	for _, share := range job.Occupied(j.Allocation) {
		if !slices.Contains(w.Awaited(j.Id), share.Host) {
			w.t.Fatalf("job %d holds %s, and its run is %v", j.Id, share.Node, w.RunState(j.Id))
		}
	}
	for _, name := range j.Allocation.Resizes[len(j.Allocation.Resizes)-1].Added {
		if k := w.keeperNamed(name); k.live[runKey{j.Id, j.Run}] != nil {
			w.t.Fatalf("%s joins job %d, and still has its old tasks", name, j.Id)
		}
		for _, other := range w.Allocated() {
			for _, share := range job.Occupied(other.Allocation) {
				if other.Id != j.Id && other.State != api.JobState_SUSPENDED && share.Node == name &&
					job.HeldCPUs(share).Overlaps(job.ShareOnHost(j.Allocation, name).Cpus) {
					w.t.Fatalf("job %d is given CPUs of %s that job %d has", j.Id, name, other.Id)
				}
			}
		}
	}
}

func holdings(j *api.Job) string {
	var nodes []string
	for _, share := range j.Allocation.Shares {
		nodes = append(nodes, fmt.Sprint(share.Node, share.Cpus, share.MemoryMib))
	}
	slices.Sort(nodes)
	return fmt.Sprint(nodes, job.Held(j))
}
