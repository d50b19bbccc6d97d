package reservation

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/sluice-hpc/sluice/api"
)

func TestRecurrenceFollowsTheLocalClock(t *testing.T) {
	days := map[api.Recurrence]func(time.Weekday) bool{
		api.Recurrence_DAILY:   func(time.Weekday) bool { return true },
		api.Recurrence_WEEKLY:  func(d time.Weekday) bool { return d == time.Sunday },
		api.Recurrence_WEEKDAY: func(d time.Weekday) bool { return d != time.Saturday && d != time.Sunday },
		api.Recurrence_WEEKEND: func(d time.Weekday) bool { return d == time.Saturday || d == time.Sunday },
	}
	for _, name := range []string{"UTC", "Europe/Bucharest", "America/Los_Angeles", "Australia/Sydney"} {
		place, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		for recurrence, holds := range days {
			for hours := range 24 {
				on := func(day int) time.Time { return time.Date(2027, 1, day, hours, 30, 0, 0, place) }
				r := &api.Reservation{Recurrence: recurrence, Start: on(3).Unix(), End: on(3).Unix() + 2*hour}
				SetZone(r, place)
				for day := 4; day < 800; day++ {
					if !holds(time.Date(2027, 1, day, 0, 0, 0, 0, time.UTC).Weekday()) {
						continue
					}
					r.Start, r.End = Occurrence(r, r.End)
					if r.Start != on(day).Unix() || r.End != r.Start+2*hour {
						t.Fatalf("%v in %s starts at %v, want %v", recurrence, name, time.Unix(r.Start, 0).In(place), on(day))
					}
				}
			}
		}
	}
}
