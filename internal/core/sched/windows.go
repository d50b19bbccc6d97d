package sched

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// lookAhead bounds the search for a gap between the returns of a recurring reservation.
const lookAhead = 8 * day

// A window is a reservation that an operator made.
type window struct {
	*api.Reservation
	nodes    bitset.Set
	licenses amounts
}

// SetReservations replaces the reservations.
func (s *Scheduler) SetReservations(list []*api.Reservation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.windows {
		for i := range w.nodes.All() {
			s.hosts[i].windows = nil
		}
	}
	s.windows, s.magnets = nil, nil
	for _, r := range list {
		w := &window{Reservation: r, nodes: s.setOf(r.Nodes), licenses: s.licenseAmounts(r.Licenses)}
		if s.windows = append(s.windows, w); r.Magnetic {
			s.magnets = append(s.magnets, w)
		}
		for i := range w.nodes.All() {
			s.hosts[i].windows = append(s.hosts[i].windows, w)
		}
	}
	s.memo.loosen()
}

func (s *Scheduler) windowNamed(name string) *window {
	if i := slices.IndexFunc(s.windows, func(w *window) bool { return w.Name == name }); i >= 0 && name != "" {
		return s.windows[i]
	}
	return nil
}

func (w *window) at(t int64) span {
	start, end := Occurrence(w.Reservation, t)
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

// closedTo reports whether a reservation other than a job's own needs the node during a span.
func (h *host) closedTo(own *window, during span) bool { return h.closedBy(own, during) != nil }

func (h *host) closedBy(own *window, during span) *window {
	for _, w := range h.windows {
		// Reservations share a node only if one was made to overlap, and then maintenance comes first.
		shares := own != nil && own.nodes.Has(h.index) && (own.Maintenance || !w.Maintenance)
		if w != own && !shares && w.at(during.start).overlaps(during) {
			return w
		}
	}
	return nil
}

// licensesFree reports whether a query's licences are free, and not reserved for others.
func (s *Scheduler) licensesFree(q *query) bool {
	if q.licenses == nil {
		return true
	}
	free := s.licenses.available(nil, q.span, q.now)
	for _, w := range s.windows {
		if w == q.own || w.licenses == nil || !w.at(q.start).overlaps(q.span) {
			continue
		}
		unused := slices.Clone(w.licenses)
		for _, held := range s.licenses.holds {
			if cmp.Or(held.run.job.Queueing.GetReservation(), held.run.allocation.Reservation) == w.Name && held.run.due > q.start {
				unused.subtract(held.amounts)
			}
		}
		for i, n := range unused {
			free[i] -= max(0, n)
		}
	}
	return free.covers(q.licenses)
}

// admits reports whether a job may use the reservation.
func (s *Scheduler) admits(w *window, j *api.Job) bool {
	o := j.Owner
	return o.GetUid() == 0 || listed(w.Qos, func(name string) bool { return name == j.Queueing.GetQos() }) &&
		listed(w.Users, func(name string) bool { return name == o.GetUser() }) &&
		listed(w.Groups, func(name string) bool { return inGroup(o, name) }) &&
		listed(w.Accounts, func(name string) bool { return s.book.Listed(j.Queueing.GetAccount(), []string{name}) })
}

// magnetFor returns a reservation that takes a job now, though the job does not name it.
func (s *Scheduler) magnetFor(j *api.Job, during span) *window {
	for _, w := range s.magnets {
		if at := w.at(during.start); at.has(during.start) && (w.Flex || during.end <= at.end) && s.admits(w, j) {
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

// PickNodes chooses nodes of its partition for a reservation, among those that no other has then:
// first those that it has already, then the soonest free.
func (s *Scheduler) PickNodes(r *api.Reservation, count int) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.partitions[r.Partition]
	if p == nil {
		return "", fault.Hintf(fault.InvalidPartition, "there is no partition %q to take nodes from", r.Partition)
	}
	wanted, err := parseConstraint(r.Features, s.catalogued().features, p.nodes)
	if err != nil {
		return "", err
	} else if len(wanted.choices) > 1 || len(wanted.quotas) > 0 {
		return "", fault.Hintf(fault.InvalidFeature, "a reservation's features may be joined by & and |, without counts or [ ]")
	}
	start, during, had := r.Start, spanFrom(r.Start, r.End-r.Start), s.setOf(r.Nodes)
	taken := func(w *window) bool { return w.Name != r.Name && w.at(start).overlaps(during) }
	freeFrom := func(h *host) int64 {
		if had.Has(h.index) {
			return 0
		} else if len(h.holds) == 0 {
			return start
		}
		return max(start, h.holds[len(h.holds)-1].run.due)
	}
	hosts := slices.DeleteFunc(slices.Clone(s.hosts), func(h *host) bool {
		return !wanted.choices[0].Has(h.index) || !node.InService(h.record) || slices.ContainsFunc(h.windows, taken)
	})
	if len(hosts) < count {
		return "", fault.Hintf(fault.NodeConfiguration, "%d nodes were asked for, and partition %s has %d that suit, are in service and are not reserved then",
			count, p.Name, len(hosts))
	}
	slices.SortStableFunc(hosts, func(a, b *host) int { return cmp.Compare(freeFrom(a), freeFrom(b)) })
	var chosen bitset.Set
	for _, h := range hosts[:count] {
		chosen.Add(h.index)
	}
	return s.listOf(chosen), nil
}
