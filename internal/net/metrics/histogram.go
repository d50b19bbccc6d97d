package metrics

import (
	"slices"
	"strconv"
	"time"
)

// bounds are the upper ends of a histogram's buckets, in seconds. One set serves commits, which take a millisecond, and
// jobs, which may wait a week.
var bounds = [...]float64{
	0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400,
	7 * 86400,
}

// Durations counts how long things took. It is a plain value, whose zero is empty.
type Durations struct {
	// counts has one more than bounds, for what is beyond them all.
	counts  [len(bounds) + 1]int64
	seconds float64
}

// Observe counts one.
func (d *Durations) Observe(took time.Duration) {
	bucket, _ := slices.BinarySearch(bounds[:], took.Seconds())
	d.counts[bucket]++
	d.seconds += took.Seconds()
}

// Add counts all of another's.
func (d *Durations) Add(other Durations) {
	for i, count := range other.counts {
		d.counts[i] += count
	}
	d.seconds += other.seconds
}

// Observed adds the samples of a Histogram.
func (p *Page) Observed(d Durations, labels ...string) {
	var soFar int64
	for i, count := range d.counts {
		soFar += count
		bound := "+Inf"
		if i < len(bounds) {
			bound = strconv.FormatFloat(bounds[i], 'f', -1, 64)
		}
		p.sample("_bucket", float64(soFar), append(slices.Clip(labels), "le", bound))
	}
	p.sample("_sum", d.seconds, labels)
	p.sample("_count", float64(soFar), labels)
}
