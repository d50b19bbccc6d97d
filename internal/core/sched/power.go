package sched

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// A node that is powered down is in service: a job may be given it, and that is what wakes it. So all that a scheduler does for
// power saving is to take such nodes last (preferred), and to say which ones it has plans for.

// notePower follows a change to a node's record.
func (m *machine) notePower(n *nodeState) {
	mark := func(set *bitset.Set, member bool) {
		if member == set.Has(n.index) {
			return
		}
		if m.tiers = nil; member {
			set.Add(n.index)
		} else {
			set.Remove(n.index)
		}
	}
	mark(&m.dormant, !node.Powered(n.record.Power))
	mark(&m.asleep, n.record.Power.GetState() == api.PowerState_POWERED_DOWN)
}

// A PlannedStart is a backfill reservation, as power saving needs it. It is never changed.
type PlannedStart struct {
	At    int64
	Nodes []string
}

// PlannedStarts are those of the last Plan. They are complete only where the cluster saves power.
// A start that still stands is the same pointer as before.
func (s *Scheduler) PlannedStarts() (starts []*PlannedStart) {
	for _, r := range s.memo.backfills {
		if r.start == 0 {
			continue
		}
		if r.planned == nil {
			r.planned = &PlannedStart{At: r.start}
			for i := range r.nodes.All() {
				r.planned.Nodes = append(r.planned.Nodes, s.nodeStates[i].spec.Name)
			}
		}
		starts = append(starts, r.planned)
	}
	return starts
}
