package leader

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// A link keeps breaking if it has broken flapCount times within flapWindow.
const (
	flapCount  = 5
	flapWindow = time.Minute
)

// logFailures writes a line for each run that a node has failed, and each node that its self-check drains.
func (l *Leader) logFailures(s *state.State, effects *state.Effects) {
	for _, run := range effects.Ended {
		if j := run.Job; j.State == api.JobState_NODE_FAIL {
			l.log.Warn("a node failed a job", "job", job.Label(j), "cause", j.Cause, "requeued", s.Job(j.Id).GetRun() > j.Run)
		}
	}
	for _, n := range effects.Nodes {
		if node.FailsSelfCheck(n) {
			l.log.Warn("a node is drained", "node", n.Spec.Name, "reason", n.Reason)
		}
	}
}

// selfDrained lists the nodes of a host that wait for its keeper's check to pass.
func selfDrained(st *state.State, host string) (troubles []*hostpb.Trouble) {
	for _, spec := range st.NodesOf(host) {
		if n := st.Node(spec.Name); node.FailsSelfCheck(n) {
			troubles = append(troubles, &hostpb.Trouble{Node: spec.Name, Reason: n.Reason})
		}
	}
	return troubles
}

// dropGoneUsers takes out of a report the troubles that come of a user who no longer exists. A host cannot tell that from a name
// service that is down, and the jobs that such a user left would drain one node after another.
func dropGoneUsers(report *hostpb.Report) {
	gone := func(trouble *hostpb.Trouble) bool {
		return trouble != nil && trouble.UnknownUid != nil && !trouble.Over && users.Gone(*trouble.UnknownUid)
	}
	report.Troubles = slices.DeleteFunc(report.Troubles, gone)
	for _, end := range report.Ends {
		if gone(end.Trouble) {
			end.Trouble = nil
		}
	}
}

// noteBreak counts the end of a host's link.
func (h *host) noteBreak() {
	h.breaks = append(h.breaks[max(0, len(h.breaks)+1-flapCount):], time.Now())
}

// linkTrouble says what is wrong with the link to a host's keeper, if anything is.
func (h *host) linkTrouble(cfg *api.Config) string {
	quiet := time.Since(h.heard).Round(time.Second)
	switch {
	case len(h.breaks) == flapCount && time.Since(h.breaks[0]) < flapWindow:
		return fmt.Sprintf("has lost its link to the leader %d times within %v", flapCount, flapWindow)
	case !h.connected():
		return "has no link to the leader"
	case quiet > 2*node.Heartbeat(cfg)+stall:
		return fmt.Sprintf("has not been heard from for %v", quiet)
	}
	return ""
}
