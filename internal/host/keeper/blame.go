package keeper

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Whose fault it is that a step did not start: the host's, or else the user's.

const (
	// A node drains when streakLength scripts in a row fail to start. Only streakPerUser of one user's count.
	streakLength  = 5
	streakPerUser = 3
	// streakPause is how long it then stays drained. No check can tell whether it is the node that lacks what the scripts need.
	streakPause = 5 * time.Minute
)

// hostError is a failure in the host's part of a launch, which comes before anything of the user's is touched.
type hostError struct{ error }

// streak counts, by uid, the scripts that have failed to start on a node since the last one that did.
type streak map[uint32]int

// taskStarted notes that a process of the user's runs.
func (ls *localStep) taskStarted() {
	ls.started = true
	ls.r.started.Store(true)
	if ls.kind() == hostpb.StepKind_STEP_BATCH {
		health := &ls.r.k.health
		health.mu.Lock()
		defer health.mu.Unlock()
		delete(health.streaks, ls.launch.Share.Node)
	}
}

// notStarted drains the node and gives the job back, if the host is why the step could not start.
func (ls *localStep) notStarted(failure error) {
	r, node, script := ls.r, ls.launch.Share.Node, ls.kind() == hostpb.StepKind_STEP_BATCH
	if closed(r.halted) {
		return
	}
	var trouble *hostpb.Trouble
	_, hosts := errors.AsType[hostError](failure)
	if hosts {
		trouble = r.k.blame(node, r.k.checkOf(node))
	}
	if script && trouble == nil && r.k.health.extendStreak(node, r.owner.GetUid()) {
		trouble = r.k.pauseNode(node, failure)
	}
	// One step that fails on a sound host is no reason to end a job, and nor is a sick host to end somebody's session.
	session := ls.job.Kind != api.JobKind_BATCH && r.started.Load()
	if script && hosts || trouble != nil && !session {
		r.failOn(node, failure, trouble)
	}
}

// extendStreak reports whether a node has now failed too many scripts in a row. It goes on saying so until one starts, or the
// node's pause is over, for the sake of the jobs that were sent meanwhile.
func (h *health) extendStreak(node string, uid uint32) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.streaks[node] == nil {
		h.streaks[node] = streak{}
	}
	h.streaks[node][uid]++
	length := 0
	for _, count := range h.streaks[node] {
		length += min(count, streakPerUser)
	}
	return length >= streakLength
}

// pauseNode drains a node for streakPause. The reason leaves out the last failure, as anyone can read it.
func (k *Keeper) pauseNode(node string, last error) *hostpb.Trouble {
	slog.Warn("scripts keep failing to start", "node", node, "last", last)
	until := time.Now().Add(streakPause)
	failure := fmt.Errorf("the scripts of several users failed to start on %s, one after another; see the keeper's log", node)
	return k.nodeFailed(node, failure, func() error {
		if time.Now().Before(until) {
			return failure
		}
		k.health.mu.Lock()
		delete(k.health.streaks, node)
		k.health.mu.Unlock()
		return k.selfCheck(node)
	})
}
