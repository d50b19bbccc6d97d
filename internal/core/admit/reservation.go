package admit

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/core/sched"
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
	for j := range b.state.LiveOrStaged {
		if job.Reservation(j) == name {
			return fault.Hintf("Requested reservation is in use", "%s is in it", describe(j))
		}
	}
	return nil
}

func (b *batch) reservationName(r *api.Reservation) string {
	stem := strings.TrimPrefix(slices.Concat(r.Accounts, r.Users, r.Groups, r.Qos)[0], "-")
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
	case len(r.Users)+len(r.Accounts)+len(r.Groups)+len(r.Qos) == 0:
		return fault.Hintf(fault.InvalidReservation, "a reservation needs Users, Accounts, Groups or QOS")
	case r.Nodes == "" && len(r.Licenses) == 0:
		return fault.Hintf(fault.InvalidReservation, "a reservation needs Nodes, NodeCnt or Licenses")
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
	for j := range b.jobsOn(names) {
		own := r.Name != "" && job.Reservation(j) == r.Name
		if due := job.Due(j); job.Active(j) && !own && (due == 0 || due > r.Start) {
			return fault.Hintf(fault.NodesBusy, "job %s may still run on %s then; Flags=IGNORE_JOBS allows it",
				job.Label(j), j.Allocation.Nodes)
		}
	}
	return nil
}

// overlapping returns a reservation that has one of r's nodes at one of r's times, unless one of the two may share.
func (b *batch) overlapping(r *api.Reservation, names []string) *api.Reservation {
	if r.Overlap || r.Maintenance {
		return nil
	}
	own := map[string]bool{}
	for _, name := range names {
		own[name] = true
	}
	for _, other := range b.state.Reservations() {
		if other.Name != r.Name && !other.Overlap && !other.Maintenance && reservation.Overlap(r, other) &&
			slices.ContainsFunc(nodesOf(other), func(name string) bool { return own[name] }) {
			return other
		}
	}
	return nil
}

// tendReservations drops those that have ended, moves recurring ones to their next time, and has them follow changes
// to nodes and partitions. It reports whether it has changed any, which leaves no room for other decisions.
func (b *batch) tendReservations() bool {
	list, change := b.state.Reservations(), &storepb.ReservationChange{}
	var picker nodePicker
	for i, r := range list {
		switch {
		case r.End <= b.now && reservation.Recurs(r):
			r = proto.CloneOf(r)
			r.Start, r.End = reservation.Occurrence(r, b.now)
			change.Put = append(change.Put, r)
		case r.End <= b.now && !b.hasJobsToFree(r):
			change.Remove = append(change.Remove, r.Name)
		case r.End > b.now && b.queue.untended:
			if nodes := b.nodesNow(r, &picker); nodes != r.Nodes {
				r = proto.CloneOf(r)
				r.Nodes = nodes
				change.Put = append(change.Put, r)
				picker.replace(list, i, r)
			}
		}
	}
	b.queue.untended = false
	if len(change.Put)+len(change.Remove) == 0 {
		return false
	}
	b.decide(reservationAction(change))
	return true
}

// nodePicker holds what sched.PickNodes needs, for all the reservations of one batch.
type nodePicker struct {
	nodes        []*api.Node
	running      []*api.Job
	reservations []*api.Reservation
}

// replace has later picks heed a reservation's new nodes.
func (p *nodePicker) replace(list []*api.Reservation, i int, r *api.Reservation) {
	if p.reservations == nil {
		p.reservations = slices.Clone(list)
	}
	p.reservations[i] = r
}

// nodesNow returns the nodes that a reservation should have. One of a number of nodes
// swaps those that are out of service, if there are enough others.
func (b *batch) nodesNow(r *api.Reservation, p *nodePicker) string {
	s := b.state
	if partition := s.Partition(r.Partition); r.PartitionNodes && partition != nil {
		return partition.Nodes
	}
	if r.SpecificNodes || r.Static || r.Maintenance {
		return r.Nodes
	}
	names := nodesOf(r)
	if !slices.ContainsFunc(names, func(name string) bool { return !s.InService(name) }) {
		return r.Nodes
	}
	if p.nodes == nil {
		p.nodes, p.running = s.NodeRecords(), s.Allocated()
	}
	reservations := p.reservations
	if reservations == nil {
		reservations = s.Reservations()
	}
	if picked, err := sched.PickNodes(s.Config(), p.nodes, reservations, p.running, r, len(names)); err == nil {
		return picked
	}
	return r.Nodes
}

// hasJobsToFree reports whether a reservation that is over must stay until some jobs, perhaps staged ones, have left it.
func (b *batch) hasJobsToFree(r *api.Reservation) bool {
	if !r.FreesJobs {
		return false
	}
	for j := range b.state.LiveOrStaged {
		if j.State == api.JobState_PENDING && j.Queueing.Reservation == r.Name {
			return true
		}
	}
	return false
}

// waitingFor returns some of the jobs that wait for a reservation.
func (b *batch) waitingFor(r *api.Reservation, most int) (jobs []*api.Job) {
	for j := range b.state.Live {
		if j.State == api.JobState_PENDING && j.Queueing.Reservation == r.Name {
			jobs = append(jobs, j)
		}
		if len(jobs) == most {
			break
		}
	}
	return jobs
}
