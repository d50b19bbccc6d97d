package admit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// reservedNodes remembers the nodes of the reservations as they are, since to expand a host list takes long.
type reservedNodes struct {
	byName map[string]*api.Reservation
	nodes  map[*api.Reservation]map[string]bool
}

func (b *batch) reserved() *reservedNodes {
	if b.queue.reserved == nil {
		b.queue.reserved = &reservedNodes{byName: map[string]*api.Reservation{}, nodes: map[*api.Reservation]map[string]bool{}}
		for _, r := range b.state.Reservations() {
			b.queue.reserved.byName[r.Name] = r
		}
	}
	return b.queue.reserved
}

// has reports whether one of the state's reservations, which may be nil, has a node.
func (x *reservedNodes) has(r *api.Reservation, name string) bool {
	if r != nil && x.nodes[r] == nil {
		x.nodes[r] = map[string]bool{}
		for _, node := range nodesOf(r) {
			x.nodes[r][node] = true
		}
	}
	return x.nodes[r][name]
}

func nodesOf(r *api.Reservation) []string {
	names, _ := hostlist.Expand(r.Nodes) // it was checked when it was set
	return names
}

func reservationAction(change *storepb.ReservationChange) *storepb.Action {
	return &storepb.Action{Kind: &storepb.Action_Reservations{Reservations: change}}
}

// ChangeReservation makes a request to create, replace or delete a reservation.
func ChangeReservation(call Call, verb api.ChangeVerb, r *api.Reservation) *Request {
	return inOneTurn(call, phaseAlone, func(t *turn) error {
		change := &storepb.ReservationChange{Put: []*api.Reservation{r}}
		var err error
		switch exists := t.reserved().byName[r.Name] != nil; {
		case verb == api.ChangeVerb_CREATE && strings.Contains(r.Name, ","):
			return fault.Hintf(fault.InvalidReservation, "a name cannot have a comma, as --reservation takes a list")
		case verb == api.ChangeVerb_CREATE && exists:
			return fault.Hintf("Duplicate reservation name", "there already is a reservation %q", r.Name)
		case verb != api.ChangeVerb_CREATE && !exists:
			var names []string
			for _, other := range t.state.Reservations() {
				names = append(names, other.Name)
			}
			return fault.Unknown(fault.InvalidReservation, "reservation", r.Name, names)
		case verb == api.ChangeVerb_DELETE:
			change, err = &storepb.ReservationChange{Remove: []string{r.Name}}, t.checkUnused(r.Name)
		default:
			err = t.checkReservation(r)
		}
		if err != nil {
			return err
		}
		if r.Name == "" {
			r.Name = t.reservationName(r)
		}
		t.request.Result.Name = r.Name
		t.add(reservationAction(change))
		return nil
	})
}

func (b *batch) checkUnused(name string) error {
	if j := b.jobIn(name); j != nil {
		return fault.Hintf("Requested reservation is in use", "%s is in it", describe(j))
	}
	return nil
}

// jobIn returns a job that runs in a reservation or waits for it, or nil.
func (b *batch) jobIn(name string) *api.Job {
	for j := range b.state.LiveOrStaged {
		if job.HasChoice(job.Reservation(j), name) {
			return j
		}
	}
	return nil
}

// InReservation reports whether a reservation is for the actor, in any of their accounts. Their Owner must list their groups.
func (a Actor) InReservation(s *state.State, r *api.Reservation) bool {
	in := func(account string) bool {
		return reservation.AdmitsUser(r, a.Owner, func(name string) bool { return s.Book().Listed(account, []string{name}) })
	}
	if a.Role < storepb.Role_ROLE_USER {
		return false
	}
	for k := range s.Book().Directory().Memberships(a.Owner.GetUser()) {
		if in(k.Account) {
			return true
		}
	}
	return in("")
}

func accessLists(r *api.Reservation) []string {
	return slices.Concat(r.Accounts, r.Users, r.Groups, r.Qos, r.AllowedPartitions)
}

func (b *batch) reservationName(r *api.Reservation) string {
	stem := strings.TrimPrefix(accessLists(r)[0], "-")
	for n := 1; ; n++ {
		if name := fmt.Sprintf("%s_%d", stem, n); b.reserved().byName[name] == nil {
			return name
		}
	}
}

// checkReservation also writes the reservation's nodes as a plain host list.
func (b *batch) checkReservation(r *api.Reservation) error {
	switch {
	case r.End <= max(r.Start, b.now):
		return fault.Hintf("Invalid time specified", "a reservation must end after it starts, and in the future")
	case len(accessLists(r)) == 0:
		return fault.Hintf("Reservation request lacks users, groups or accounts",
			"a reservation needs Users, Accounts, Groups, QOS or AllowedPartitions")
	case r.Nodes == "" && len(r.Licenses) == 0:
		return fault.Hintf(fault.InvalidReservation, "a reservation needs Nodes, NodeCnt, CoreCnt, TRES or Licenses")
	}
	names, err := b.state.FindNodes(r.Nodes)
	if err != nil {
		return err
	}
	r.Nodes = hostlist.Fold(names)
	if other := b.overlapping(r, names); other != nil {
		return fault.Hintf("Requested reservation overlaps with another reservation",
			"%s has some of the nodes then; Flags=OVERLAP allows it", other.Name)
	}
	if r.IgnoreJobs || r.Maintenance {
		return nil
	}
	inItsWay := func(share *api.Share) bool {
		held := reservation.ShareOn(r, share.Node)
		return !reservation.Partial(r) || held != nil && reservation.Collide(share, held, nil)
	}
	for j := range b.jobsOn(names) {
		own := r.Name != "" && job.Reservation(j) == r.Name
		due := job.Due(j)
		if job.Active(j) && !own && (due == 0 || due > r.Start) && slices.ContainsFunc(j.Allocation.Shares, inItsWay) {
			return fault.Hintf(fault.NodesBusy, "job %s may still run on %s then; Flags=IGNORE_JOBS allows it",
				job.Label(j), j.Allocation.Nodes)
		}
	}
	return nil
}

// overlapping returns a reservation that has some of what r holds at one of r's times, unless one of the two may share.
func (b *batch) overlapping(r *api.Reservation, names []string) *api.Reservation {
	if r.Overlap || r.Maintenance {
		return nil
	}
	own := map[string]bool{}
	for _, name := range names {
		own[name] = true
	}
	for _, other := range b.state.Reservations() {
		both := func(name string) bool {
			return own[name] && reservation.Collide(reservation.ShareOn(r, name), reservation.ShareOn(other, name), nil)
		}
		if other.Name != r.Name && !other.Overlap && !other.Maintenance && reservation.Overlap(r, other) &&
			slices.ContainsFunc(nodesOf(other), both) {
			return other
		}
	}
	return nil
}
