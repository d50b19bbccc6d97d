package admit

import (
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// shrink is the transition by which a running job gives something up. by says who or what asked for it.
func shrink(less *jobspec.Reduction, by string) *storepb.JobEdit_Shrink {
	cause := by + " had it stop waiting for nodes to replace those that failed"
	switch {
	case less.MemoryMiB > 0:
		cause = fmt.Sprintf("%s lowered its memory to %dM on each node", by, less.MemoryMiB)
	case len(less.Nodes) > 0:
		cause = by + " had it give up " + hostlist.Fold(less.Nodes)
	}
	return &storepb.JobEdit_Shrink{Shrink: &storepb.Shrink{Nodes: less.Nodes, MemoryMib: less.MemoryMiB, Cause: cause}}
}

// updateMemory lowers the memory of jobs that have --mem-update, by what the host of their first node has measured.
func (t *turn) updateMemory(host string, uses []*hostpb.MemoryUse) {
	var edits []*storepb.JobEdit
	for _, use := range uses {
		t.spend(1)
		j := t.state.Job(use.Id.GetJobId())
		if j == nil || j.Run != use.Id.GetRun() || !job.Active(j) || host != job.FirstHost(j) {
			continue
		}
		if mib := jobspec.UpdatedMemory(j, use.Bytes); mib > 0 {
			less := &jobspec.Reduction{MemoryMiB: mib}
			edits = append(edits, &storepb.JobEdit{Id: j.Id, Run: j.Run, Transition: shrink(less, "--mem-update")})
		}
	}
	if len(edits) > 0 {
		t.add(editsAction(edits...))
	}
}

// outdated reports whether an end is that of a host's earlier time in a run, which it has since joined again.
// A keeper of release 0.1.0 does not say which time it means.
func (b *batch) outdated(j *api.Job, host string, end *hostpb.RunEnd) bool {
	return end.Joined < job.LastJoined(j.Allocation, host) && !strings.HasPrefix(b.state.Host(host).GetVersion(), "0.1.")
}

// allowForNodeFailure completes a NODE_FAIL ending with what the job has asked to happen then.
func allowForNodeFailure(j *api.Job, e *storepb.Ending) *storepb.Ending {
	if j.Queueing.Expedite && e.After == storepb.AfterRun_REQUEUE {
		e.Requeues = requeuesOf(j)
		e.Requeues.Expedited = true
	}
	return e
}
