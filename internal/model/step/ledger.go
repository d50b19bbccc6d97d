// Package step decides what a job step gets: whether it fits beside the job's
// other steps, where its tasks go, and the CPUs, GPUs and program of each. It does no I/O.
package step

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Slurm's words for a step that can never fit.
const (
	TooManyCPUs   fault.Kind = "More processors requested than permitted"
	TooMuchMemory fault.Kind = "Memory required by task is not available"
)

// Ledger records what the running steps of one job have taken of it. The zero value is empty.
type Ledger struct {
	steps map[int32]running
}

// running is a step in the ledger.
type running struct {
	id     int32
	shares []*hostpb.StepShare
	parent *int32
	// memory says whether the step's memory is kept from others.
	memory bool
}

// Admit places a step in what is free, and changes nothing. A step that will fit once others have ended is refused with
// fault.NodesBusy, and can wait. Any other refusal is final. pack is the cluster's default for filling nodes in turn
// (CR_Pack_Nodes).
func (l *Ledger) Admit(j *api.Job, spec *hostpb.StepSpec, pack bool) ([]*hostpb.StepShare, error) {
	r, err := newRequest(j, spec, pack)
	if err != nil {
		return nil, err
	}
	if !isExclusive(spec) || len(l.steps) == 0 {
		return r.place(nil)
	}
	shares, err := r.place(slices.Collect(maps.Values(l.steps)))
	if err == nil {
		return shares, nil
	}
	if _, err := r.place(nil); err != nil {
		return nil, err
	}
	// An srun inside a step would wait for that step, which waits for it.
	if ancestors := l.ancestors(spec.Parent); len(ancestors) > 0 {
		if _, err := r.place(ancestors); err != nil {
			nearest := ancestors[slices.IndexFunc(ancestors, func(h running) bool { return len(h.shares) > 0 })]
			return nil, fault.Hintf(TooManyCPUs,
				"step %d.%d holds what this one needs, and cannot end before it does; add --overlap to share it",
				j.Id, nearest.id)
		}
	}
	return nil, fault.Hintf(fault.NodesBusy,
		"what the step needs is held by %s; --overlap shares it, and --exact makes a step hold only the CPUs of its tasks",
		l.blockers(j))
}

// Add keeps an admitted step's shares from other steps until Release.
func (l *Ledger) Add(id int32, spec *hostpb.StepSpec, shares []*hostpb.StepShare) {
	if l.steps == nil {
		l.steps = map[int32]running{}
	}
	if !isExclusive(spec) {
		if spec.Parent == nil {
			return
		}
		shares = nil // kept for its ancestry alone
	}
	l.steps[id] = running{id, shares, spec.Parent, spec.Resources.GetMemoryBasis() == api.MemoryBasis_MEMORY_PER_NODE}
}

// Release frees what a step had taken.
func (l *Ledger) Release(id int32) { delete(l.steps, id) }

// isExclusive reports whether a step keeps others from its resources.
func isExclusive(spec *hostpb.StepSpec) bool {
	return spec.Kind == hostpb.StepKind_STEP_ORDINARY && !spec.Overlap
}

func (l *Ledger) ancestors(parent *int32) (found []running) {
	// A parent is only a claim, so the chain may loop.
	for parent != nil && len(found) < len(l.steps) {
		h, ok := l.steps[*parent]
		if !ok {
			break
		}
		found, parent = append(found, h), h.parent
	}
	return found
}

func (l *Ledger) blockers(j *api.Job) string {
	const most = 4
	var names []string
	for _, id := range slices.Sorted(maps.Keys(l.steps)) {
		if len(l.steps[id].shares) > 0 {
			names = append(names, fmt.Sprintf("%d.%d", j.Id, id))
		}
	}
	switch {
	case len(names) == 1:
		return "step " + names[0]
	case len(names) > most:
		return fmt.Sprintf("steps %s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return "steps " + strings.Join(names, ", ")
}

// TasksPerNode is how a step of all a job's tasks would be spread over its nodes.
// A job that names no number of tasks gets one for each cpus_per_task.
func TasksPerNode(j *api.Job) []int {
	shares := j.Allocation.GetShares()
	counts, placed := make([]int, len(shares)), slices.ContainsFunc(shares, outlined)
	for i, share := range shares {
		counts[i] = int(share.Tasks)
		if !StatesTasks(j.Resources) {
			counts[i] = max(1, int(share.UsableCpus/max(1, j.Resources.GetCpusPerTask())))
		}
	}
	if len(shares) > 1 && StatesTasks(j.Resources) && !placed {
		all, _ := new(Ledger).Admit(j, &hostpb.StepSpec{OwnJob: true, Resources: j.Resources}, false)
		if len(all) == len(counts) {
			for i, share := range all {
				counts[i] = len(share.Tasks)
			}
		}
	}
	return counts
}

// StatesTasks reports whether a request gives or implies a number of tasks.
func StatesTasks(r *api.Resources) bool {
	return r.GetTasks() > 0 || r.GetTasksPerNode() > 0 || r.GetTasksPerGpu() > 0
}
