// Package reservation says when an advance reservation is in force, and which jobs it then keeps off its nodes.
// Times are Unix seconds, and a span includes its start but not its end.
package reservation

import (
	"math"

	"github.com/sluice-hpc/sluice/api"
)

// Forever is later than any real time. It is the end of a reservation that has none.
const Forever = math.MaxInt64 / 2

// DefaultPurge is how long a reservation with a bare Flags=PURGE_COMP may have no job.
const DefaultPurge = 5 * 60

const (
	hour = 60 * 60
	day  = 24 * hour
	week = 7 * day
)

// Recurs reports whether a reservation has more than one occurrence.
func Recurs(r *api.Reservation) bool { return r.Recurrence != api.Recurrence_ONCE && r.End > 0 }

// During reports whether any occurrence of r meets the span from one time to another. A to of 0 is for ever.
func During(r *api.Reservation, from, to int64) bool {
	start, end := Occurrence(r, from)
	return from < end && (to == 0 || start < to)
}

// Overlap reports whether any occurrence of a coincides with any occurrence of b. It does not look at their nodes.
//
// Every recurrence repeats within a week, so one week of two recurring reservations shows all their meetings.
// Daylight saving can shift one against the other, so where the clock changes a whole year is compared.
func Overlap(a, b *api.Reservation) bool {
	a, b = anchored(a), anchored(b)
	switch {
	case !Recurs(a):
		return During(b, a.Start, max(0, a.End))
	case !Recurs(b):
		return During(a, b.Start, max(0, b.End))
	}
	t := max(a.Start, b.Start)
	horizon := t + 2*week
	if len(a.Zone) > 1 || len(b.Zone) > 1 {
		horizon += 365 * day
	}
	for t < horizon {
		startA, endA := Occurrence(a, t)
		startB, endB := Occurrence(b, t)
		if startA < endB && startB < endA {
			return true
		}
		t = max(startA, startB) // the earlier of the two is over by then
	}
	return false
}

// OpenAt reports whether a job of reservation own may start at a time. With Flags=FLEX it always may.
func OpenAt(own *api.Reservation, now int64) bool { return own.Flex || During(own, now, now+1) }

// Meets reports whether a job that starts now could run into a reservation's time. A time limit of 0 or less is none.
func Meets(r *api.Reservation, now, timeLimit int64) bool {
	var end int64
	if timeLimit > 0 {
		end = now + timeLimit
	}
	return During(r, now, end)
}

// Binds reports whether a job must keep clear of other reservations on a node: those for maintenance, or the rest.
// own is the job's reservation if that has the node too, and otherwise nil. Reservations have the same CPUs only if one was
// made to overlap, and then maintenance comes first.
func Binds(maintenance bool, own *api.Reservation) bool {
	return own == nil || maintenance && !own.Maintenance
}

// KeepsOut is Binds for one reservation. With FLEX a job may run when its own is not in force, and another has the same CPUs.
func KeepsOut(r, own *api.Reservation) bool {
	return Binds(r.Maintenance, own) || own.Flex && !Overlap(r, own)
}

// Trespasses reports whether a job's share of a node has something that r, which has the node, keeps from the job.
// own is as for Binds. It does not look at the time.
func Trespasses(share *api.Share, r, own *api.Reservation) bool {
	theirs, mine := ShareOn(r, share.Node), ShareOn(own, share.Node)
	switch {
	case KeepsOut(r, own):
		return theirs == nil || Collide(share, theirs, nil)
	case mine == nil:
		return false
	}
	return Collide(share, theirs, mine)
}
