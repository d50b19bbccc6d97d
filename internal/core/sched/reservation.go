package sched

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// An advanceReservation is one that an operator made, with its nodes and licences looked up.
type advanceReservation struct {
	*api.Reservation
	nodes    bitset.Set
	licenses amounts
}

// reservationIndex has the advance reservations. What is worked out from them is done when it is first needed.
type reservationIndex struct {
	reservations      []*advanceReservation
	reservationByName map[string]*advanceReservation
	// calendars is nil until calendarsOf fills it in, by node.
	calendars []*nodeCalendars
	// anyPartial says that some reservation is of cores and devices.
	anyPartial bool
	// licenseCalendar is that of the reservations that have licences, and magneticCalendar that of the magnetic ones.
	licenseCalendar, magneticCalendar *calendar
}

// nodeCalendars has the reservations of some nodes that all have the same ones.
// It is a chain: last, and those of earlier.
type nodeCalendars struct {
	last    *advanceReservation
	earlier *nodeCalendars
	// all and maintenance have those of whole nodes, and partial those of cores and devices. built says that they are filled in.
	all, maintenance, partial *calendar
	built                     bool
	// beside has, for each reservation with FLEX, the others of whole nodes that keep its jobs out.
	beside map[*advanceReservation]*calendar
}

// SetReservations replaces the reservations.
func (s *Scheduler) SetReservations(list []*api.Reservation) {
	s.setReservations(list)
	s.memo.invalidate()
}

func (s *placer) setReservations(list []*api.Reservation) {
	// Most of the list is as it was, and a host list is slow to read.
	known := map[string]bitset.Set{}
	for _, res := range s.reservations {
		known[res.Nodes] = res.nodes
	}
	s.reservationIndex = reservationIndex{reservationByName: make(map[string]*advanceReservation, len(list))}
	var licensed, magnetic []*advanceReservation
	for _, r := range list {
		if _, ok := known[r.Nodes]; !ok {
			known[r.Nodes] = s.setOf(r.Nodes)
		}
		res := &advanceReservation{Reservation: r, nodes: known[r.Nodes], licenses: s.licenseAmounts(r.Licenses)}
		s.reservations, s.reservationByName[r.Name] = append(s.reservations, res), res
		if res.licenses != nil {
			licensed = append(licensed, res)
		}
		s.anyPartial = s.anyPartial || reservation.Partial(r)
		if r.Magnetic && r.Floating == nil {
			magnetic = append(magnetic, res)
		}
	}
	s.licenseCalendar, s.magneticCalendar = newCalendar(licensed, &s.workMeter), newCalendar(magnetic, &s.workMeter)
}

// groupByReservations gives the nodes that have the same reservations the same chain.
func (s *placer) groupByReservations() {
	s.calendars = make([]*nodeCalendars, len(s.nodeStates))
	longer := map[*nodeCalendars]*nodeCalendars{}
	for _, res := range s.reservations {
		clear(longer)
		var from, to *nodeCalendars
		for i := range res.nodes.All() {
			if to == nil || s.calendars[i] != from {
				from = s.calendars[i]
				if longer[from] == nil {
					longer[from] = &nodeCalendars{last: res, earlier: from}
				}
				to = longer[from]
			}
			s.calendars[i] = to
		}
	}
}

// calendarsOf returns the calendars of a node, or nil if it has no reservation.
func (s *placer) calendarsOf(n *nodeState) *nodeCalendars {
	if len(s.reservations) == 0 {
		return nil
	}
	if s.calendars == nil {
		s.groupByReservations()
	}
	c := s.calendars[n.index]
	if c != nil && !c.built {
		c.build(&s.workMeter)
	}
	return c
}

// partialCalendarOf has the reservations that hold some of a node's cores and devices.
func (s *placer) partialCalendarOf(n *nodeState) *calendar {
	if !s.anyPartial || s.calendarsOf(n) == nil {
		return nil
	}
	return s.calendars[n.index].partial
}

// calendarOf has the reservations that keep a job off the whole of a node. own is the job's reservation, or nil.
func (s *placer) calendarOf(n *nodeState, own *advanceReservation) *calendar {
	c := s.calendarsOf(n)
	if c == nil {
		return nil
	}
	switch here := own.on(n); {
	case reservation.Binds(false, here):
		return c.all
	case here.Flex:
		return c.besideFlexible(own, &s.workMeter)
	case reservation.Binds(true, here):
		return c.maintenance
	}
	return nil
}

func (c *nodeCalendars) besideFlexible(own *advanceReservation, meter *workMeter) *calendar {
	if known, ok := c.beside[own]; ok {
		return known
	}
	var list []*advanceReservation
	for link := c; link != nil; link = link.earlier {
		if res := link.last; res != own && !reservation.Partial(res.Reservation) &&
			reservation.KeepsOut(res.Reservation, own.Reservation) {
			list = append(list, res)
		}
	}
	if c.beside == nil {
		c.beside = map[*advanceReservation]*calendar{}
	}
	c.beside[own] = newCalendar(list, meter)
	return c.beside[own]
}

func (c *nodeCalendars) build(meter *workMeter) {
	var list, partial []*advanceReservation
	for link := c; link != nil; link = link.earlier {
		if reservation.Partial(link.last.Reservation) {
			partial = append(partial, link.last)
		} else {
			list = append(list, link.last)
		}
	}
	slices.Reverse(list)
	c.all, c.partial, c.built = newCalendar(list, meter), newCalendar(partial, meter), true
	c.maintenance = newCalendar(slices.DeleteFunc(list, func(res *advanceReservation) bool { return !res.Maintenance }), meter)
}

// on returns the reservation if it has a node, and otherwise nil.
func (res *advanceReservation) on(n *nodeState) *api.Reservation {
	if res == nil || !res.nodes.Has(n.index) {
		return nil
	}
	return res.Reservation
}

func (s *placer) reservationNamed(name string) *advanceReservation {
	if name == "" {
		return nil
	}
	return s.reservationByName[name]
}

func (res *advanceReservation) at(t int64) span {
	start, end := reservation.Occurrence(res.Reservation, t)
	return span{start, end}
}

// nextEdge is the first time after t at which the reservation opens or closes.
func (res *advanceReservation) nextEdge(t, now int64) int64 {
	switch at := res.at(t); {
	case at.end <= t || res.Recurrence != api.Recurrence_ONCE && t > max(now, res.Start)+lookAhead:
		return never
	case res.Floating != nil:
		return reservation.Expiry(res.Reservation)
	case at.start > t:
		return at.start
	default:
		return at.end
	}
}

// licensesFree reports whether a query's licences are free, and not reserved for others.
func (s *placer) licensesFree(q *query) bool {
	if q.licenses == nil {
		return true
	}
	free := s.licenses.available(nil, q.span, q.now)
	// A reservation keeps from others what its own jobs do not use.
	unused := map[string]amounts{}
	for res := range s.licenseCalendar.during(q.span) {
		if res != q.own {
			unused[res.Name] = slices.Clone(res.licenses)
		}
	}
	if len(unused) == 0 {
		return free.covers(q.licenses)
	}
	s.charge(len(s.licenses.usages))
	for _, used := range s.licenses.usages[s.licenses.dueBy(q.start):] {
		if left := unused[cmp.Or(used.run.allocation.Reservation, used.run.job.Queueing.GetReservation())]; left != nil {
			left.subtract(used.amounts)
		}
	}
	for _, left := range unused {
		for i, n := range left {
			free[i] -= max(0, n)
		}
	}
	return free.covers(q.licenses)
}

// admits reports whether a job with one QOS may use the reservation, in some partition. Nobody may use one that floats.
func (s *placer) admits(res *advanceReservation, j *api.Job) bool {
	under := func(name string) bool { return s.book.Listed(j.Queueing.GetAccount(), []string{name}) }
	return res.Floating == nil && (j.Owner.GetUid() == 0 || reservation.AdmitsUser(res.Reservation, j.Owner, under) &&
		reservation.Listed(res.Qos, func(name string) bool { return name == j.Queueing.GetQos() }))
}

// takesFrom reports whether a user's jobs in a partition may use the reservation.
func (res *advanceReservation) takesFrom(p *partition, uid uint32) bool {
	return uid == 0 || reservation.Listed(res.AllowedPartitions, func(name string) bool { return name == p.Name })
}

// magneticFor returns a reservation that takes a job now, though the job does not name it.
func (s *Scheduler) magneticFor(j *api.Job, p *partition, during span) *advanceReservation {
	for res := range s.magneticCalendar.during(spanFrom(during.start, 1)) {
		if (res.Flex || during.end <= res.at(during.start).end) && s.admits(res, j) && res.takesFrom(p, j.Owner.GetUid()) {
			return res
		}
	}
	return nil
}

func inGroup(o *api.Owner, name string) bool {
	return name == o.GetGroup() || slices.Contains(o.GetGroups(), name)
}
