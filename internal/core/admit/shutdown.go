package admit

import (
	"slices"

	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// noteShutdown takes a host that is shutting down from the jobs whose first node is elsewhere. Left alone, their scripts would
// see tasks die, and fail. The host ends its other jobs itself, since only it knows whether they have just finished.
func (t *turn) noteShutdown(host string, troubles []*hostpb.Trouble) {
	if !slices.ContainsFunc(troubles, func(trouble *hostpb.Trouble) bool { return trouble.Reason == node.ShutDown }) {
		return
	}
	var nodes []string
	for _, spec := range t.state.NodesOf(host) {
		nodes = append(nodes, spec.Name)
	}
	var edits []*storepb.JobEdit
	for _, id := range t.state.JobsOn(host) {
		if j := t.state.Job(id); job.Active(j) && job.FirstHost(j) != host {
			t.spend(1)
			lose := &storepb.NodeLoss{Nodes: nodes, End: t.nodeFailure(j, node.ShutDownCause(host))}
			lose.End.After = t.afterHostFailure(j, host, &hostpb.RunEnd{})
			edits = append(edits, &storepb.JobEdit{Id: id, Run: j.Run, Transition: &storepb.JobEdit_Lose{Lose: lose}})
		}
	}
	if len(edits) > 0 {
		t.add(editsAction(edits...))
	}
}
