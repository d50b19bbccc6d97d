package sched

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// A window is a reservation that an operator made.
type window struct {
	*api.Reservation
	nodes    bitset.Set
	licenses amounts
}

// reservationIndex has the advance reservations. What is worked out from them is done when it is first needed.
type reservationIndex struct {
	windows      []*window
	windowByName map[string]*window
	// calendars is nil until calendarsOf fills it in, by node.
	calendars []*nodeCalendars
	// licenseCalendar is that of the reservations that have licences, and magnetCalendar that of the magnetic ones.
	licenseCalendar, magnetCalendar *calendar
}

// nodeCalendars has the reservations of some nodes that all have the same ones.
// It is a chain: last, and those of earlier.
type nodeCalendars struct {
	last    *window
	earlier *nodeCalendars
	// all and maintenance are nil until they are needed.
	all, maintenance *calendar
}

// SetReservations replaces the reservations.
func (s *Scheduler) SetReservations(list []*api.Reservation) {
	s.setReservations(list)
	s.memo.loosen()
}

func (s *placer) setReservations(list []*api.Reservation) {
	// Most of the list is as it was, and a host list is slow to read.
	known := map[string]bitset.Set{}
	for _, w := range s.windows {
		known[w.Nodes] = w.nodes
	}
	s.reservationIndex = reservationIndex{windowByName: make(map[string]*window, len(list))}
	var licensed, magnetic []*window
	for _, r := range list {
		if _, ok := known[r.Nodes]; !ok {
			known[r.Nodes] = s.setOf(r.Nodes)
		}
		w := &window{Reservation: r, nodes: known[r.Nodes], licenses: s.licenseAmounts(r.Licenses)}
		s.windows, s.windowByName[r.Name] = append(s.windows, w), w
		if w.licenses != nil {
			licensed = append(licensed, w)
		}
		if r.Magnetic {
			magnetic = append(magnetic, w)
		}
	}
	s.licenseCalendar, s.magnetCalendar = newCalendar(licensed, &s.workMeter), newCalendar(magnetic, &s.workMeter)
}

// groupByReservations gives the nodes that have the same reservations the same chain.
func (s *placer) groupByReservations() {
	s.calendars = make([]*nodeCalendars, len(s.hosts))
	longer := map[*nodeCalendars]*nodeCalendars{}
	for _, w := range s.windows {
		clear(longer)
		var from, to *nodeCalendars
		for i := range w.nodes.All() {
			if to == nil || s.calendars[i] != from {
				from = s.calendars[i]
				if longer[from] == nil {
					longer[from] = &nodeCalendars{last: w, earlier: from}
				}
				to = longer[from]
			}
			s.calendars[i] = to
		}
	}
}

// calendarOf has the reservations that keep a job off a node. own is the job's reservation, or nil.
func (s *placer) calendarOf(h *host, own *window) *calendar {
	if len(s.windows) == 0 {
		return nil
	}
	if s.calendars == nil {
		s.groupByReservations()
	}
	c := s.calendars[h.index]
	if c == nil {
		return nil
	}
	if c.all == nil {
		c.build(&s.workMeter)
	}
	switch here := own.on(h); {
	case reservation.Binds(false, here):
		return c.all
	case reservation.Binds(true, here):
		return c.maintenance
	}
	return nil
}

func (c *nodeCalendars) build(meter *workMeter) {
	var list []*window
	for link := c; link != nil; link = link.earlier {
		list = append(list, link.last)
	}
	slices.Reverse(list)
	c.all = newCalendar(list, meter)
	c.maintenance = newCalendar(slices.DeleteFunc(list, func(w *window) bool { return !w.Maintenance }), meter)
}

// on returns the reservation if it has a node, and otherwise nil.
func (w *window) on(h *host) *api.Reservation {
	if w == nil || !w.nodes.Has(h.index) {
		return nil
	}
	return w.Reservation
}

func (s *placer) windowNamed(name string) *window {
	if name == "" {
		return nil
	}
	return s.windowByName[name]
}

func (w *window) at(t int64) span {
	start, end := reservation.Occurrence(w.Reservation, t)
	return span{start, end}
}

// nextEdge is the first time after t at which the window opens or closes.
func (w *window) nextEdge(t, now int64) int64 {
	switch at := w.at(t); {
	case at.end <= t || w.Recurrence != api.Recurrence_ONCE && t > max(now, w.Start)+lookAhead:
		return never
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
	for w := range s.licenseCalendar.during(q.span) {
		if w != q.own {
			unused[w.Name] = slices.Clone(w.licenses)
		}
	}
	if len(unused) == 0 {
		return free.covers(q.licenses)
	}
	s.charge(len(s.licenses.holds))
	for _, held := range s.licenses.holds[s.licenses.dueBy(q.start):] {
		if left := unused[cmp.Or(held.run.job.Queueing.GetReservation(), held.run.allocation.Reservation)]; left != nil {
			left.subtract(held.amounts)
		}
	}
	for _, left := range unused {
		for i, n := range left {
			free[i] -= max(0, n)
		}
	}
	return free.covers(q.licenses)
}

// admits reports whether a job may use the reservation.
func (s *placer) admits(w *window, j *api.Job) bool {
	o := j.Owner
	return o.GetUid() == 0 || listed(w.Qos, func(name string) bool { return name == j.Queueing.GetQos() }) &&
		listed(w.Users, func(name string) bool { return name == o.GetUser() }) &&
		listed(w.Groups, func(name string) bool { return inGroup(o, name) }) &&
		listed(w.Accounts, func(name string) bool { return s.book.Listed(j.Queueing.GetAccount(), []string{name}) })
}

// magnetFor returns a reservation that takes a job now, though the job does not name it.
func (s *Scheduler) magnetFor(j *api.Job, during span) *window {
	for w := range s.magnetCalendar.during(spanFrom(during.start, 1)) {
		if (w.Flex || during.end <= w.at(during.start).end) && s.admits(w, j) {
			return w
		}
	}
	return nil
}

func inGroup(o *api.Owner, name string) bool {
	return name == o.GetGroup() || slices.Contains(o.GetGroups(), name)
}

// listed reads a list in which "-name" shuts one out. A list that names nobody to admit admits the rest.
func listed(list []string, is func(string) bool) bool {
	closed, named := false, false
	for _, entry := range list {
		name, out := strings.CutPrefix(entry, "-")
		if out && is(name) {
			return false
		}
		closed, named = closed || !out, named || !out && is(name)
	}
	return named || !closed
}
