package keeper

import (
	"os"
	"strings"
	"unicode/utf8"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/wire"
)

// The keeper serves all of a host's users from outside their cgroups, and if it runs out of memory their jobs end with it. What
// it reports goes into the controller's log. So what a user can make it keep or report has a limit. Where a limit on each item
// and a limit on their number would multiply to too much, there is one on the total.

// Calls.
const (
	// maxCall bounds a call, which holds a step's arguments and environment.
	maxCall = 16 << 20
	// maxCalls is how many calls one user may have open, and maxCallBytes their size in all.
	maxCalls     = 8192
	maxCallBytes = 1 << 30
	// maxLogReaders is how many logs one user may read at a time. Each takes a process outside any job.
	maxLogReaders = 128
	// maxMessage bounds what follows a call that was accepted, and maxIgnored what follows one that was refused.
	maxMessage = 64 << 20
	maxIgnored = 4 << 10
)

// Steps.
const (
	// maxSteps is how many steps one run may have.
	maxSteps = 10_000_000
	// maxWorld is the most tasks that may start together.
	maxWorld = 1 << 22
	// maxBacklog is how many bytes srun, or another keeper, may leave unread before it is dropped.
	maxBacklog = 512 << 20
	// maxAttachedBacklog is the same for sattach, which the step does not wait for.
	maxAttachedBacklog = 64 << 20
	// maxQueuedInputs is how many messages may wait for a node that is slow to start, before their sender is dropped.
	maxQueuedInputs = 1 << 16
	// maxQueuedForHelpers is how many bytes of input and MPI messages may wait for all of one user's helpers.
	maxQueuedForHelpers = 512 << 20
	// maxQueuedSignals is how many signals may wait for a node's tasks. More are dropped, as the kernel too would merge them.
	maxQueuedSignals = 1024
)

// Reports.
const (
	// maxText bounds each name, command line and cause in a report.
	maxText = 4096
	// maxItems and maxReportBytes bound one report, and so one entry of the controller's log.
	maxItems       = 1000
	maxReportBytes = 1 << 20
	// maxUnacknowledged is how much memory the records of one user's steps may take while no controller acknowledges them.
	// Past it, that user's new steps wait. To drop records instead would leave holes in the accounts.
	maxUnacknowledged = 64 << 20
	// itemOverhead is about how much more a record takes in memory than encoded.
	itemOverhead = 400
)

// clip cuts text to maxText bytes, between two characters. It copies, or the result would keep the whole of a long text alive.
func clip(text string) string {
	end := min(len(text), maxText)
	for end < len(text) && end > maxText-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return strings.Clone(text[:end])
}

// openCalls is what one user has open.
type openCalls struct{ count, bytes, readers int }

// reserve counts the call that is about to be read from conn against its user's limits, before any memory is spent on it.
// The keeper's own user and other keepers have no limits. A refusal is a *fault.Error; any other error is the connection's.
func (k *Keeper) reserve(who caller, conn *wire.Conn) (release func(), err error) {
	if who.peer != "" || who.uid == uint32(os.Geteuid()) {
		return func() {}, nil
	}
	size, err := conn.NextSize()
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	open := k.open[who.uid]
	switch {
	case open.count >= maxCalls:
		return nil, fault.Hintf(fault.TooManyJobs, "a user may have %d calls open to a host's keeper", maxCalls)
	case open.bytes+size > maxCallBytes:
		return nil, fault.Hintf(fault.TooManyJobs,
			"the arguments and environments of one user's steps on a host may come to %d MiB at a time", maxCallBytes>>20)
	}
	k.open[who.uid] = openCalls{open.count + 1, open.bytes + size, open.readers}
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		open := k.open[who.uid]
		k.open[who.uid] = openCalls{open.count - 1, open.bytes - size, open.readers}
	}, nil
}
