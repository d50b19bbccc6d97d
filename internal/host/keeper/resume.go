package keeper

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// This file is the first node's part in srun --auto-resume. srun starts its step again if the step's record says so.
//
// When a node dies, the tasks on the others often fail first, of a peer that has gone. That cannot be told from the program's own
// failure, and need not be: a step does not end until each of its nodes has reported its tasks' end or has been lost, and it
// resumes only if one was lost. The leader may take minutes longer to give that node up, so the next start waits for that,
// and then for the replacement.

// suspicionMargin is how long past the timeout of hosts a node that was lost to a step is waited for. If the leader has not given
// it up by then, only the link between two hosts was at fault, and the step is tried on the same nodes.
const suspicionMargin = 30 * time.Second

// resumption is what a run's first host knows of its failed nodes.
type resumption struct {
	// asked is set once the run has had a step with --auto-resume.
	asked bool
	// suspects are the nodes that a step has lost and the job still has, each with the timer that clears it.
	suspects map[string]*time.Timer
	// successors has, for each node that failed, the one that took its place.
	successors map[string]string
}

// survivesNodeFailure reports whether the leader lets the run go on without a node other than its first.
func (r *run) survivesNodeFailure() bool {
	return r.job.Queueing.GetNoKill() || r.resumption.asked || r.job.Resources.GetSpareNodes() > 0
}

// suspect notes that a step has lost a node.
func (m *managedStep) suspect(node string) {
	r := m.r
	m.nodeFailed = true
	if !m.spec.AutoResume || r.resumption.suspects[node] != nil || hostsOf(r.job)[node] == "" {
		return
	}
	if r.resumption.suspects == nil {
		r.resumption.suspects = map[string]*time.Timer{}
	}
	var timer *time.Timer
	timer = time.AfterFunc(seconds(r.k.config.Load().NodePolicy.GetTimeout())+suspicionMargin, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.resumption.suspects[node] == timer {
			delete(r.resumption.suspects, node)
			r.admitWaiting()
		}
	})
	r.resumption.suspects[node] = timer
}

// resumes reports whether srun is to start a step again that has ended. It is not if somebody or a limit has ended it.
func (m *managedStep) resumes() bool {
	return m.spec.AutoResume && m.nodeFailed && m.r.end == nil && !m.cancelled && m.stop.GetState() != api.JobState_TIMEOUT
}

// awaitedNodes says which failed nodes a step must wait for, or is nil.
func (r *run) awaitedNodes() error {
	if suspects := slices.SortedFunc(maps.Keys(r.resumption.suspects), hostlist.Compare); len(suspects) > 0 {
		return fault.Hintf(fault.NodesBusy, "%s does not answer, and the step waits for it to be declared down and replaced",
			hostlist.Fold(suspects))
	}
	if len(r.job.Allocation.GetVacancies()) > 0 {
		return fault.Hintf(fault.NodesBusy, "the job waits for a replacement for %s; `sluice why %d` says more",
			job.VacantNodes(r.job.Allocation), r.id.job)
	}
	return nil
}

func (z *resumption) noteReplacement(share *api.Share) {
	if share.Replaces == "" {
		return
	}
	if z.successors == nil {
		z.successors = map[string]string{}
	}
	if z.successors[share.Replaces] == share.Node {
		return
	}
	for first, latest := range z.successors {
		if latest == share.Replaces {
			z.successors[first] = share.Node
		}
	}
	z.successors[share.Replaces] = share.Node
}

// fitToResized brings up to date what a step has from variables that were set when its job began.
func (r *run) fitToResized(spec *hostpb.StepSpec) {
	j, want := r.job, spec.Resources
	if len(j.Allocation.GetResizes()) == 0 || want == nil {
		return
	}
	want.Nodes, want.ExcludedNodes = r.withSuccessors(want.Nodes), r.withSuccessors(want.ExcludedNodes)
	if nodes := uint32(len(job.WithoutSpares(j).Allocation.Shares)); spec.InheritsNodes && len(j.Allocation.Vacancies) == 0 {
		want.MinNodes, want.MaxNodes = min(want.MinNodes, nodes), min(want.MaxNodes, nodes)
	}
	if job.MemoryReductions(j.Allocation) > 0 &&
		want.MemoryBasis == j.Resources.MemoryBasis && want.MemoryMib == j.Resources.MemoryMib {
		want.MemoryBasis, want.MemoryMib = api.MemoryBasis_MEMORY_UNSTATED, 0
	}
}

// withSuccessors puts in a host list, for each node that has failed, the one that has its place.
func (r *run) withSuccessors(list string) string {
	if list == "" || len(r.resumption.successors) == 0 {
		return list
	}
	names, err := hostlist.Expand(list)
	if err != nil {
		return list // which is refused for that
	}
	hosts := hostsOf(r.job)
	for i, name := range names {
		if hosts[name] == "" {
			names[i] = cmp.Or(r.resumption.successors[name], name)
		}
	}
	return hostlist.Fold(names)
}
