package state

import (
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// reportTransactions passes them on to history, dated so that every replica's has the same. The state keeps none.
func (s *State) reportTransactions(list []*api.Transaction) {
	for _, t := range list {
		t = proto.CloneOf(t)
		t.Index, t.Position, t.Time = s.index, uint32(len(s.effects.Transactions)), s.now
		s.effects.Transactions = append(s.effects.Transactions, t)
	}
}
