package web

import (
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
)

func TestTheCurveHoldsEveryCPUSecondOfTheLastDay(t *testing.T) {
	const now = 10 * day
	rapid.Check(t, func(t *rapid.T) {
		var rows []*row
		var want int64
		for range rapid.IntRange(0, 8).Draw(t, "jobs") {
			start := now - rapid.Int64Range(0, 2*day).Draw(t, "age")
			r := &row{state: api.JobState_RUNNING, Where: "n1", CPUs: rapid.Int64Range(1, 64).Draw(t, "cpus"), Start: start, End: start + rapid.Int64Range(0, day).Draw(t, "length")}
			rows, want = append(rows, r), want+r.CPUs*max(0, min(now, r.End)-max(now-day, start))
		}
		c, got := newCurve(append(rows, &row{state: api.JobState_PENDING, Where: "n1", CPUs: 1, Start: now - 1}), now, day), 0.0
		for _, mean := range c.CPUs {
			got += mean * float64(c.To-c.From) / curvePoints
		}
		if math.Abs(got-float64(want)) > 0.01 {
			t.Fatalf("the curve holds %f CPU seconds, not %d", got, want)
		}
	})
}
