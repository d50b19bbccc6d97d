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

// A ReservationChange creates, replaces or deletes a reservation.
type ReservationChange struct {
	Verb        api.ChangeVerb
	Reservation *api.Reservation
}

// ReservationsAfter returns the reservations that some changes would leave.
func ReservationsAfter(before []*api.Reservation, changes []ReservationChange) (list []*api.Reservation) {
	changed := map[string]bool{}
	for _, c := range changes {
		if changed[c.Reservation.Name] = true; c.Verb != api.ChangeVerb_DELETE {
			list = append(list, c.Reservation)
		}
	}
	return append(slices.DeleteFunc(slices.Clone(before), func(r *api.Reservation) bool { return changed[r.Name] }), list...)
}

// ChangeReservations makes a request for changes to different reservations. If one is refused, none is made.
func ChangeReservations(call Call, changes ...ReservationChange) *Request {
	return inOneTurn(call, phaseAlone, func(t *turn) error {
		action := &storepb.ReservationChange{}
		var names []string
		for i, c := range changes {
			r := c.Reservation
			if err := t.checkReservationChange(c, ReservationsAfter(t.state.Reservations(), changes[:i])); err != nil {
				return err
			}
			if r.Name == "" {
				r.Name = t.reservationName(r, changes)
			}
			if names = append(names, r.Name); c.Verb == api.ChangeVerb_DELETE {
				action.Remove = append(action.Remove, r.Name)
			} else {
				action.Put = append(action.Put, r)
			}
		}
		t.request.Result.Name = strings.Join(names, ",")
		t.add(reservationAction(action))
		return nil
	})
}

// checkReservationChange judges a change, given the reservations that there are by then.
func (b *batch) checkReservationChange(c ReservationChange, all []*api.Reservation) error {
	r := c.Reservation
	switch exists := b.reserved().byName[r.Name] != nil; {
	case c.Verb == api.ChangeVerb_CREATE && strings.Contains(r.Name, ","):
		return fault.Hintf(fault.InvalidReservation, "a name cannot have a comma, as --reservation takes a list")
	case c.Verb == api.ChangeVerb_CREATE && exists:
		return fault.Hintf("Duplicate reservation name", "there already is a reservation %q", r.Name)
	case c.Verb != api.ChangeVerb_CREATE && !exists:
		var names []string
		for _, other := range all {
			names = append(names, other.Name)
		}
		return fault.Unknown(fault.InvalidReservation, "reservation", r.Name, names)
	case c.Verb == api.ChangeVerb_DELETE:
		return b.checkUnused(r.Name)
	}
	return b.checkReservation(r, all)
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

func (b *batch) reservationName(r *api.Reservation, changes []ReservationChange) string {
	stem := strings.TrimPrefix(accessLists(r)[0], "-")
	for n := 1; ; n++ {
		name := fmt.Sprintf("%s_%d", stem, n)
		taken := func(c ReservationChange) bool { return c.Reservation.Name == name }
		if b.reserved().byName[name] == nil && !slices.ContainsFunc(changes, taken) {
			return name
		}
	}
}

// checkReservation also writes the reservation's nodes as a plain host list.
func (b *batch) checkReservation(r *api.Reservation, all []*api.Reservation) error {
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
	if other := overlapping(r, names, all); other != nil {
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
func overlapping(r *api.Reservation, names []string, all []*api.Reservation) *api.Reservation {
	if r.Overlap || r.Maintenance {
		return nil
	}
	own := map[string]bool{}
	for _, name := range names {
		own[name] = true
	}
	for _, other := range all {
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
