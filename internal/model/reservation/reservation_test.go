package reservation

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

// Overlap must agree with a comparison of all the occurrences in three years.
func TestOverlapSeesEveryOccurrence(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var places []*time.Location
	for _, name := range []string{"UTC", "Europe/Bucharest", "Australia/Lord_Howe"} {
		place, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		places = append(places, place)
	}
	const first = 1_800_000_000
	draw := func() (r *api.Reservation, spans [][2]int64) {
		r = &api.Reservation{Recurrence: api.Recurrence(random.IntN(len(api.Recurrence_name)))}
		r.Start = first + random.Int64N(30)*day + random.Int64N(12)*900
		r.End = r.Start + []int64{600, 1800, hour, 30 * hour}[random.IntN(4)]
		SetZone(r, places[random.IntN(len(places))])
		for at := r.Start; at < first+3*365*day; {
			start, end := Occurrence(r, at)
			if end <= at {
				break
			}
			spans, at = append(spans, [2]int64{start, end}), end
		}
		return r, spans
	}
	seen := map[bool]int{}
	for range 400 {
		a, ofA := draw()
		b, ofB := draw()
		want := false
		for len(ofA) > 0 && len(ofB) > 0 && !want {
			want = ofA[0][0] < ofB[0][1] && ofB[0][0] < ofA[0][1]
			if ofA[0][1] < ofB[0][1] {
				ofA = ofA[1:]
			} else {
				ofB = ofB[1:]
			}
		}
		seen[want]++
		if Overlap(a, b) != want || Overlap(b, a) != want {
			t.Fatalf("Overlap is not %v for\n%v\n%v", want, a, b)
		}
	}
	if seen[true] < 50 || seen[false] < 50 {
		t.Errorf("the cases are one-sided: %v", seen)
	}
}

func TestBlocksAndOpenAt(t *testing.T) {
	class := &api.Reservation{Start: 1000, End: 2000}
	repair := &api.Reservation{Start: 1000, End: 2000, Maintenance: true}
	hourly := &api.Reservation{Start: 1000, End: 2000, Recurrence: api.Recurrence_HOURLY}
	for name, c := range map[string]struct{ got, want bool }{
		"ends as it begins":        {blocks(class, nil, 0, 1000), false},
		"runs into it":             {blocks(class, nil, 0, 1001), true},
		"no time limit":            {blocks(class, nil, 0, -1), true},
		"after it":                 {blocks(class, nil, 2000, -1), false},
		"runs into its return":     {blocks(hourly, nil, 2000, hour), true},
		"its own":                  {blocks(class, class, 1000, 10), false},
		"its own maintenance":      {blocks(repair, repair, 1000, 10), false},
		"maintenance comes first":  {blocks(repair, class, 1000, 10), true},
		"a class yields to repair": {blocks(class, repair, 1000, 10), false},
		"open":                     {OpenAt(class, 1000), true},
		"not yet open":             {OpenAt(class, 999), false},
		"closed again":             {OpenAt(class, 2000), false},
		"flexible":                 {OpenAt(&api.Reservation{Start: 1000, End: 2000, Flex: true}, 0), true},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %v", name, c.got)
		}
	}
}

// blocks reports whether r keeps a job off a node that r has.
func blocks(r, own *api.Reservation, now, timeLimit int64) bool {
	return Meets(r, now, timeLimit) && Trespasses(&api.Share{Node: "n1"}, r, own)
}
