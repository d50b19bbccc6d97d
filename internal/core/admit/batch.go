package admit

import (
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Work is counted in units of about one small job's record, which takes some microseconds to decide and to apply.
const (
	bytesPerUnit      = 2048
	conditionsPerUnit = 16
	dropsPerUnit      = 4
)

// batch is what one entry has decided so far.
type batch struct {
	queue *Queue
	state *state.State
	now   int64
	// overdue reports whether the batch has taken long enough, however little work it has counted.
	overdue   func() bool
	decisions []*storepb.Decision
	// spent is the work done in each phase, and extras what has been allowed beyond a full batch.
	spent, extras [phases]int

	nextID uint32
	// admissions, jobs and conditions count what has been admitted and is not in the state yet.
	admissions *account.Admissions
	jobs       int
	conditions map[uint32]int
	// edited has the request that edits each job, by the id of its array or heterogeneous job if it has one.
	edited map[uint32]*Request
	// claims has the requests that change other things, such as a host's nodes.
	claims map[claim]*Request
	// newNodes counts the nodes that have been given ids.
	newNodes int
	// staged is set once a part of a large submission has been staged.
	staged bool
	// editsGoOn is set if a change to many jobs has used up its turn, and has more to do.
	editsGoOn bool
}

// A claim names something that only one request of a batch may change.
type claim struct {
	kind claimKind
	name string
}

type claimKind int

const (
	claimNode claimKind = iota
	claimMemberName
	claimMemberKey
	// claimDependencies has no name: two new dependencies could close a circle that neither sees.
	claimDependencies
)

func (b *batch) cluster() jobspec.Cluster {
	return jobspec.Cluster{Config: b.state.Config(), Reservations: b.state.Reservations(), Now: b.now}
}

// takeIDs returns the first of so many consecutive job ids.
func (b *batch) takeIDs(count int) uint32 {
	first := b.nextID
	b.nextID += uint32(count)
	return first
}

// turn is one request's share of a batch.
type turn struct {
	*batch
	request *Request
	// allowance is how many more units of work it may do. It may always do its first piece, however large.
	allowance int
	worked    bool
	actions   []*storepb.Action
	// answered says that the request's Result is now what a repeat of the call is to be told.
	answered bool
}

func (t *turn) by() Actor { return t.request.call.Actor }

func (t *turn) add(action *storepb.Action) { t.actions = append(t.actions, action) }

func (t *turn) spend(units int) {
	t.allowance -= units
	t.spent[t.request.phase] += units
	t.worked = true
}

// exhausted reports whether the rest of the request must wait for the next batch.
func (t *turn) exhausted() bool { return t.worked && (t.allowance <= 0 || t.overdue()) }

// claim reports whether the request may change all these things in this batch, and if so keeps others from them.
func (t *turn) claim(wanted ...claim) bool {
	for _, c := range wanted {
		if holder := t.claims[c]; holder != nil && holder != t.request {
			return false
		}
	}
	for _, c := range wanted {
		t.claims[c] = t.request
	}
	return true
}

// mayEdit reports whether no other request of the batch has edited a job of that family.
func (t *turn) mayEdit(family uint32) bool {
	return t.edited[family] == nil || t.edited[family] == t.request
}
