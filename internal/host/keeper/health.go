package keeper

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// A host that cannot start jobs frees its nodes at once, and so is given the whole queue, job after job. To prevent that, a
// failure of the host's drains the node and sends the job back to wait. The kernel does not tell when a disk has room again or a
// name service is back, so the check that failed is repeated until it passes, and that returns the node.

const (
	// The pause before a check is repeated doubles from firstRecheck to lastRecheck.
	firstRecheck = 500 * time.Millisecond
	lastRecheck  = 15 * time.Second
	// checkTimeout is how long a job waits for a check, as on a file system that hangs.
	checkTimeout = 15 * time.Second
	// maxFaults bounds the faults that are being checked. Further ones are ended by the self-check.
	maxFaults = 256
	// reportPatience is how long a report may go unacknowledged before the link counts as broken.
	reportPatience = 10 * time.Second
)

// health holds what is wrong with the host.
type health struct {
	mu sync.Mutex
	// faults are by the reason for which they drain nodes.
	faults map[string]*hostFault
	// streaks are by node.
	streaks map[string]streak
	// checking is held during a self-check.
	checking sync.Mutex
}

// hostFault keeps some nodes drained until its check passes.
type hostFault struct {
	nodes      map[string]bool
	unknownUID *uint32
}

func (f *hostFault) trouble(name, reason string) *hostpb.Trouble {
	return &hostpb.Trouble{Node: name, Reason: reason, UnknownUid: f.unknownUID}
}

// nodeFailed drains a node until recheck returns nil. Failures with the same text share one recheck, so it should name no job.
// The node's jobs go on.
func (k *Keeper) nodeFailed(name string, failure error, recheck func() error) *hostpb.Trouble {
	// A health check that finds a node drained splits the reason into words, and writes it back.
	reason := clip(node.SelfCheck + strings.Join(strings.Fields(failure.Error()), " "))
	fault := &hostFault{nodes: map[string]bool{}}
	if unknown, ok := errors.AsType[unknownUser](failure); ok {
		fault.unknownUID = &unknown.uid
	}
	k.health.mu.Lock()
	defer k.health.mu.Unlock()
	if len(k.health.faults) >= maxFaults && k.health.faults[reason] == nil {
		reason, fault.unknownUID = node.SelfCheck+"jobs cannot start, for many causes; see the keeper's log", nil
		recheck = k.checkOf(name)
	}
	fault = k.watchFault(name, reason, fault, recheck)
	trouble := fault.trouble(name, reason)
	k.reports.troubles(trouble) // even if it is known, as an administrator may have resumed the node
	return trouble
}

// watchFault adds a node to the fault that has a reason, which is the one given unless there is one already. The lock is held.
func (k *Keeper) watchFault(name, reason string, fault *hostFault, recheck func() error) *hostFault {
	if known := k.health.faults[reason]; known != nil {
		fault = known
	} else {
		slog.Warn("draining a node", "node", name, "reason", reason)
		k.health.faults[reason] = fault
		go k.awaitRecovery(reason, recheck)
	}
	fault.nodes[name] = true
	return fault
}

func (k *Keeper) awaitRecovery(reason string, recheck func() error) {
	for pause := firstRecheck; ; pause = min(2*pause, lastRecheck) {
		time.Sleep(pause)
		k.mu.Lock()
		retired := k.closing || k.stage == draining // the next keeper hears of the drain from the leader
		k.mu.Unlock()
		if retired {
			return
		}
		if recheck() == nil {
			break
		}
	}
	slog.Info("a check passes again", "reason", reason)
	k.health.mu.Lock()
	defer k.health.mu.Unlock()
	over := k.health.faults[reason]
	delete(k.health.faults, reason)
	for name := range over.nodes {
		// A node has one reason. If it has other faults, one takes over in the same report, so that no job starts in between.
		troubles := []*hostpb.Trouble{{Node: name, Reason: reason, Over: true}}
		for other, fault := range k.health.faults {
			if fault.nodes[name] {
				troubles = append(troubles, fault.trouble(name, other))
			}
		}
		k.reports.troubles(troubles...)
	}
}

// adoptFaults takes on the drains that the leader has and we do not. Their own checks went with the keeper before us.
func (k *Keeper) adoptFaults(troubles []*hostpb.Trouble) {
	k.health.mu.Lock()
	defer k.health.mu.Unlock()
	for _, t := range troubles {
		k.watchFault(t.Node, t.Reason, &hostFault{nodes: map[string]bool{}}, k.checkOf(t.Node))
	}
}

// blame runs a check after a job has failed to start, and drains the node if that fails too. If it passes, the failure was brief
// or that job's alone, and the result is nil. So no job can drain a node that is sound.
func (k *Keeper) blame(name string, check func() error) *hostpb.Trouble {
	if err := inTime(check); err != nil {
		return k.nodeFailed(name, err, check)
	}
	return nil
}

// inTime gives up on a check after checkTimeout.
func inTime(check func() error) error {
	result := make(chan error, 1)
	go func() { result <- check() }()
	select {
	case err := <-result:
		return err
	case <-time.After(checkTimeout):
		return fmt.Errorf("a check of the host has hung for %v", checkTimeout)
	}
}

// hostFailed ends a run that the host could not start on a node, so that its job waits again. If recheck fails, the node drains
// until it passes. With no recheck, the self-check serves. The run's lock is not held.
func (r *run) hostFailed(name string, failure error, recheck func() error) {
	if recheck == nil {
		recheck = r.k.checkOf(name)
	}
	r.failOn(name, failure, r.k.blame(name, recheck))
}

// failOn ends a run as NODE_FAIL. trouble is nil unless the node has been drained.
func (r *run) failOn(name string, failure error, trouble *hostpb.Trouble) {
	cause := clip(fmt.Sprintf("%s could not start the job: %v", name, failure))
	stop := &hostpb.StepStop{State: api.JobState_NODE_FAIL, DueTo: dueTo(api.JobState_NODE_FAIL), Graceful: true, Cause: cause}
	r.halt(stop, &hostpb.RunEnd{State: api.JobState_NODE_FAIL, Cause: cause, Unstarted: true, Trouble: trouble})
}

// tellHealth answers the agent, for /healthz and `sluice status`.
func (k *Keeper) tellHealth(conn *wire.Conn) {
	defer conn.Close()
	answer := &hostpb.Health{}
	if trouble := k.reports.linkTrouble(); trouble != "" {
		answer.Troubles = append(answer.Troubles, trouble)
	}
	k.health.mu.Lock()
	for _, reason := range slices.Sorted(maps.Keys(k.health.faults)) {
		answer.Troubles = append(answer.Troubles, "fails its self-check: "+strings.TrimPrefix(reason, node.SelfCheck))
	}
	k.health.mu.Unlock()
	_ = conn.Send(answer) // the agent has given up
}
