package sched

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/node"
)

// A window is a reservation that an operator made.
type window struct {
	*api.Reservation
	nodes bitset.Set
}

// SetReservations replaces the reservations.
func (s *Scheduler) SetReservations(list []*api.Reservation) {
	for _, w := range s.windows {
		for i := range w.nodes.All() {
			s.hosts[i].windows = nil
		}
	}
	s.windows = nil
	for _, r := range list {
		w := &window{Reservation: r, nodes: s.setOf(r.Nodes)}
		s.windows = append(s.windows, w)
		for i := range w.nodes.All() {
			s.hosts[i].windows = append(s.hosts[i].windows, w)
		}
	}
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

// admits reports whether a job may use the reservation.
func (s *Scheduler) admits(w *window, j *api.Job) bool {
	o := j.Owner
	return o.GetUid() == 0 || listed(w.Qos, func(name string) bool { return name == j.Queueing.GetQos() }) &&
		listed(w.Users, func(name string) bool { return name == o.GetUser() }) &&
		listed(w.Groups, func(name string) bool { return inGroup(o, name) }) &&
		listed(w.Accounts, func(name string) bool { return s.book.Listed(j.Queueing.GetAccount(), []string{name}) })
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
		}
		from := start
		for _, held := range h.holds {
			from = max(from, held.run.due)
		}
		return from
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

// A span is the time from start up to, but not including, end.
type span struct{ start, end int64 }

func (s span) has(t int64) bool { return s.start <= t && t < s.end }

func (s span) overlaps(o span) bool { return s.start < o.end && o.start < s.end }

// spanFrom is the time that a job may need if it starts at t.
func spanFrom(t, limit int64) span {
	if limit <= 0 {
		return span{t, never}
	}
	return span{t, t + limit}
}
