package sim

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
)

// slowdownFloor is the least run time that a slowdown divides by, in seconds.
const slowdownFloor = 10

// A Summary judges a schedule. Waits are in seconds.
type Summary struct {
	Ran, LeftOut int
	MeanWait     float64
	// Waits has every job's, shortest first.
	Waits []int64
	// Slowdown is the mean of max(1, (wait + run) / max(10 s, run)).
	Slowdown float64
	// Utilisation is the part of the CPU time in use from the first arrival to the last end.
	Utilisation float64
}

// Summarise works out a schedule's figures.
func (r *Result) Summarise() (s Summary) {
	var work float64
	first, last := int64(math.MaxInt64), int64(math.MinInt64)
	for i, o := range r.Outcomes {
		if !o.Ran {
			s.LeftOut++
			continue
		}
		submit := r.Workload.Jobs[i].Submit
		wait, run := o.Start-submit, o.End-o.Start
		s.Waits = append(s.Waits, wait)
		s.MeanWait += float64(wait)
		s.Slowdown += max(1, float64(wait+run)/float64(max(slowdownFloor, run)))
		work += float64(run) * float64(o.CPUs)
		first, last = min(first, submit), max(last, o.End)
	}
	s.Ran = len(s.Waits)
	if s.Ran > 0 {
		slices.Sort(s.Waits)
		s.MeanWait, s.Slowdown = s.MeanWait/float64(s.Ran), s.Slowdown/float64(s.Ran)
		s.Utilisation = work / float64(last-first) / float64(r.Workload.CPUs())
	}
	return s
}

// Wait is the longest wait among the part of the jobs, from 0 to 1, that waited least.
func (s Summary) Wait(part float64) int64 {
	if s.Ran == 0 {
		return 0
	}
	return s.Waits[max(0, int(math.Ceil(part*float64(s.Ran)))-1)]
}

// WriteCSV lists the jobs that ran, in the workload's own numbers and seconds.
func (r *Result) WriteCSV(to io.Writer) error {
	w := bufio.NewWriter(to)
	fmt.Fprintln(w, "job,submit,start,end,cpus")
	for i, o := range r.Outcomes {
		if j := &r.Workload.Jobs[i]; o.Ran {
			fmt.Fprintf(w, "%d,%d,%d,%d,%d\n", j.Number, j.Submit, o.Start, o.End, o.CPUs)
		}
	}
	return w.Flush()
}

// The chart's plot area, and the wait at its right edge.
const (
	plotLeft, plotTop, plotWidth, plotHeight = 60, 50, 620, 300
	chartSeconds                             = 30 * 24 * 3600
)

// WriteChart draws, for each policy, the part of the jobs that started within a given wait.
func WriteChart(to io.Writer, results []*Result) error {
	w := bufio.NewWriter(to)
	x := func(seconds float64) float64 { return plotLeft + plotWidth*math.Log(seconds)/math.Log(chartSeconds) }
	y := func(part float64) float64 { return plotTop + plotHeight*(1-part) }
	fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 400" `+
		`font-family="sans-serif" font-size="13" role="img">
<title>Jobs started within a given wait</title>
<rect width="720" height="400" fill="#fff"/>
<text x="%d" y="28" font-size="16" font-weight="bold">Jobs started within a given wait</text>
`, plotLeft)
	for percent := 0; percent <= 100; percent += 25 {
		at := y(float64(percent) / 100)
		fmt.Fprintf(w, `<path d="M%d %.0fh%d" stroke="#ddd"/><text x="%d" y="%.0f" text-anchor="end">%d%%</text>`+"\n",
			plotLeft, at, plotWidth, plotLeft-8, at+4, percent)
	}
	for _, tick := range [...]struct {
		seconds float64
		label   string
	}{
		{1, "1 s"}, {10, "10 s"}, {60, "1 min"}, {600, "10 min"}, {3600, "1 h"}, {21600, "6 h"}, {86400, "1 day"},
		{604800, "1 week"},
	} {
		fmt.Fprintf(w, `<path d="M%.0f %dv%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%s</text>`+"\n",
			x(tick.seconds), plotTop, plotHeight, plotTop+plotHeight+20, tick.label)
	}
	// These stay apart for readers who are colour-blind.
	colours := [...]string{"#0072b2", "#d55e00", "#009e73", "#cc79a7"}
	for i, r := range results {
		s, colour := r.Summarise(), colours[i%len(colours)]
		var points strings.Builder
		for pixel := 0; pixel <= plotWidth; pixel += 4 {
			seconds := math.Pow(chartSeconds, float64(pixel)/plotWidth)
			started, _ := slices.BinarySearch(s.Waits, int64(seconds)+1)
			fmt.Fprintf(&points, "%.0f,%.1f ", x(seconds), y(float64(started)/float64(max(1, s.Ran))))
		}
		fmt.Fprintf(w, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2.5"/>`+"\n", points.String(), colour)
		fmt.Fprintf(w, `<text x="%d" y="%d" text-anchor="end" fill="%s" font-weight="bold">%s: slowdown %.1f</text>`+"\n",
			plotLeft+plotWidth-8, plotTop+plotHeight-10-18*(len(results)-1-i), colour, r.Policy.Name, s.Slowdown)
	}
	fmt.Fprintln(w, "</svg>")
	return w.Flush()
}
