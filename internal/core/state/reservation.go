package state

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Reservations returns the reservations in order of start. Later changes leave the list alone.
func (s *State) Reservations() []*api.Reservation { return s.reservations }

func (s *State) changeReservations(change *storepb.ReservationChange) {
	gone := map[string]bool{}
	for _, name := range change.Remove {
		gone[name] = true
	}
	for _, r := range change.Put {
		gone[r.Name] = true
	}
	list := slices.DeleteFunc(slices.Clone(s.reservations), func(r *api.Reservation) bool { return gone[r.Name] })
	list = append(list, change.Put...)
	slices.SortFunc(list, func(a, b *api.Reservation) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Name, b.Name))
	})
	s.reservations, s.effects.Reserved = list, true
}
