package sched

import "github.com/sluice-hpc/sluice/internal/base/bitset"

// A job may wait for running jobs and for a reservation at once. To blame the jobs would mislead if they end first, so an
// explanation looks for the reservation that ends last before the job's forecast.

// lastInTheWay is the reservation that is the last to give up any of some nodes between two times, or nil.
func (s *placer) lastInTheWay(nodes bitset.Set, own *advanceReservation, now, start int64) (last *advanceReservation) {
	if start >= now+openEnded/2 {
		return nil // it waits for a job with no time limit
	}
	latest := now
	for _, res := range s.reservations {
		if res == own || res.Floating != nil || !res.nodes.Overlaps(nodes) {
			continue
		}
		if end := res.lastBefore(now, start).end; end > latest {
			last, latest = res, end
		}
	}
	return last
}

// lastBefore is the last occurrence to end between two times, or the zero span.
func (res *advanceReservation) lastBefore(now, start int64) (last span) {
	const longestPeriod = 8 * day // a week, and room for a change of the clocks
	next := res.at(max(now, start-longestPeriod))
	for ; next.end > max(now, last.end) && next.end <= start; next = res.at(next.end) {
		last = next
	}
	return last
}
