package reservation

import (
	"cmp"
	"sort"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

// zoneYears is how far ahead a reservation knows of daylight saving.
const zoneYears = 50

// SetZone ties the repeats of a reservation to the clock of a place.
func SetZone(r *api.Reservation, place *time.Location) {
	r.Zone, r.LocalStart = nil, 0
	if r.Recurrence == api.Recurrence_ONCE || r.Recurrence == api.Recurrence_HOURLY {
		return
	}
	start := time.Unix(r.Start, 0).In(place)
	for at := start; !at.IsZero() && at.Year() < start.Year()+zoneYears; {
		if _, offset := at.Zone(); r.Zone == nil || r.Zone[len(r.Zone)-1].Seconds != int64(offset) {
			r.Zone = append(r.Zone, &api.ZoneOffset{From: at.Unix(), Seconds: int64(offset)})
		}
		_, next := at.ZoneBounds()
		if !next.IsZero() && !next.After(at) { // as on the last day of a leap year
			next = at.AddDate(0, 0, 1)
		}
		at = next
	}
	r.LocalStart = r.Start + r.Zone[0].Seconds
}

func offsetAt(zone []*api.ZoneOffset, t int64) int64 {
	if len(zone) == 0 {
		return 0
	}
	return zone[max(0, sort.Search(len(zone), func(i int) bool { return zone[i].From > t })-1)].Seconds
}

// Occurrence is the first time that a reservation holds and that is not over at t.
// For one that does not recur, it is its only time.
func Occurrence(r *api.Reservation, t int64) (start, end int64) {
	period := int64(day)
	switch {
	case r.Floating != nil:
		return floatingAt(r, t)
	case r.End <= 0:
		return r.Start, Forever
	case r.End > t || r.Recurrence == api.Recurrence_ONCE:
		return r.Start, r.End
	case r.Recurrence == api.Recurrence_HOURLY:
		period = hour
	case r.Recurrence == api.Recurrence_WEEKLY:
		period = 7 * day
	}
	// Counting from the first start keeps a time that the clock once skipped from moving for good.
	length, local := r.End-r.Start, cmp.Or(r.LocalStart, r.Start)
	for local += max(0, (t+offsetAt(r.Zone, t)-length-local)/period-1) * period; ; local += period {
		start = local - offsetAt(r.Zone, local-offsetAt(r.Zone, local))
		skipped := r.Recurrence == api.Recurrence_WEEKDAY && onWeekend(local) || r.Recurrence == api.Recurrence_WEEKEND &&
			!onWeekend(local)
		if !skipped && start+length > t {
			return start, start + length
		}
	}
}

// onWeekend counts from day 0, which was a Thursday.
func onWeekend(t int64) bool { return (t/day+3)%7 >= 5 }
