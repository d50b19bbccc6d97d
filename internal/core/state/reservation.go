package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Reservations returns those that have not ended.
func (s *State) Reservations() []*api.Reservation { return s.reservations }

func (s *State) reservation(name string) *api.Reservation {
	for _, r := range s.reservations {
		if r.Name == name {
			return r
		}
	}
	return nil
}

func (s *State) setReservations(list []*api.Reservation) {
	s.reservations, s.effects.Reservations = list, true
	s.sched.SetReservations(list)
}

func (s *State) changeReservation(change *storepb.ReservationChange) (name string, err error) {
	r := change.Reservation
	old := s.reservation(r.GetName())
	switch {
	case change.Verb == api.ChangeVerb_CREATE && old != nil:
		return "", fault.Hintf("Duplicate reservation name", "there already is a reservation %q", r.Name)
	case change.Verb != api.ChangeVerb_CREATE && old == nil:
		var names []string
		for _, other := range s.reservations {
			names = append(names, other.Name)
		}
		return "", fault.Unknown(fault.InvalidReservation, "reservation", r.GetName(), names)
	case change.Verb == api.ChangeVerb_DELETE:
		for live := range s.live {
			if job.Reservation(live.job) == r.Name {
				return "", fault.Hintf("Requested reservation is in use", "job %s is in it", job.Label(live.job))
			}
		}
		s.setReservations(without(s.reservations, old))
		return r.Name, nil
	}
	if err := s.checkReservation(r); err != nil {
		return "", err
	}
	if r.Name == "" {
		r.Name = s.reservationName(r)
	}
	list := append(without(s.reservations, old), r)
	slices.SortFunc(list, func(a, b *api.Reservation) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Name, b.Name))
	})
	s.setReservations(list)
	return r.Name, nil
}

func (s *State) reservationName(r *api.Reservation) string {
	stem := strings.TrimPrefix(slices.Concat(r.Accounts, r.Users, r.Groups, r.Qos)[0], "-")
	for n := 1; ; n++ {
		if name := fmt.Sprintf("%s_%d", stem, n); s.reservation(name) == nil {
			return name
		}
	}
}

func (s *State) checkReservation(r *api.Reservation) error {
	switch {
	case r.End <= max(r.Start, s.now):
		return fault.Hintf("Invalid time specified", "a reservation must end after it starts, and in the future")
	case len(r.Users)+len(r.Accounts)+len(r.Groups)+len(r.Qos) == 0:
		return fault.Hintf(fault.InvalidReservation, "a reservation needs Users, Accounts, Groups or QOS")
	case r.Nodes == "" && len(r.Licenses) == 0:
		return fault.Hintf(fault.InvalidReservation, "a reservation needs Nodes, NodeCnt or Licenses")
	}
	positions, err := s.nodes.find(r.Nodes)
	if err != nil {
		return err
	}
	r.Nodes = s.nodes.fold(positions)
	holds := func(i int) bool {
		_, ok := slices.BinarySearch(positions, i)
		return ok
	}
	for _, other := range s.reservations {
		if other.Name == r.Name || r.Overlap || r.Maintenance || other.Overlap || other.Maintenance || !reservation.Overlap(r, other) {
			continue
		}
		if theirs, _ := s.nodes.find(other.Nodes); slices.ContainsFunc(theirs, holds) {
			return fault.Hintf("Requested reservation overlaps with another reservation", "%s has some of the nodes then; Flags=OVERLAP allows it", other.Name)
		}
	}
	if r.IgnoreJobs || r.Maintenance {
		return nil
	}
	for _, id := range s.allocatedOn(func(share *api.Share) bool { return holds(s.nodes.position[share.Node]) }) {
		j := s.Job(id)
		if due := job.Due(j); job.Active(j) && job.Reservation(j) != cmp.Or(r.Name, "-") && (due == 0 || due > r.Start) {
			return fault.Hintf(fault.NodesBusy, "job %s may still run on %s then; Flags=IGNORE_JOBS allows it", job.Label(j), j.Allocation.Nodes)
		}
	}
	return nil
}

// expireReservations drops those that have ended, and moves recurring ones to their next time.
func (s *State) expireReservations() {
	if !slices.ContainsFunc(s.reservations, func(r *api.Reservation) bool { return r.End <= s.now }) {
		return
	}
	var kept []*api.Reservation
	for _, r := range s.reservations {
		if r.End <= s.now && r.Recurrence != api.Recurrence_ONCE {
			r = proto.CloneOf(r)
			r.Start, r.End = reservation.Occurrence(r, s.now)
		}
		if r.End > s.now {
			kept = append(kept, r)
		} else if r.FreesJobs {
			s.freeFrom(r)
		}
	}
	s.setReservations(kept)
}

// freeFrom lets the jobs that wait for a reservation run without it.
func (s *State) freeFrom(over *api.Reservation) {
	for r := range s.live {
		if r.pending() && r.job.Queueing.Reservation == over.Name {
			r = r.edit()
			r.job.Queueing = own(r.job.Queueing)
			r.job.Queueing.Reservation = ""
			r.job.Revision++
			s.shared.adopt(r.job)
			s.put(r)
		}
	}
}

// tendReservations follows a change to nodes or partitions. A reservation of a
// number of nodes swaps those that are out of service, if there are enough others.
func (s *State) tendReservations() {
	for i, r := range s.reservations {
		nodes := r.Nodes
		if p := s.partitions[r.Partition]; r.PartitionNodes && p != nil {
			nodes = p.Nodes
		} else if !r.SpecificNodes && !r.Static && !r.Maintenance && r.Nodes != "" {
			names, _ := hostlist.Expand(r.Nodes) // it was checked when it was set
			if !slices.ContainsFunc(names, s.outOfService) {
				continue
			}
			if picked, err := sched.PickNodes(s.config, s.nodes.list, s.reservations, s.Allocated(), r, len(names)); err == nil {
				nodes = picked
			}
		}
		if nodes != r.Nodes {
			list := slices.Clone(s.reservations)
			list[i] = proto.CloneOf(r)
			list[i].Nodes = nodes
			s.setReservations(list)
		}
	}
}

func (s *State) outOfService(name string) bool {
	n := s.nodes.get(name)
	return n == nil || !node.InService(n)
}
