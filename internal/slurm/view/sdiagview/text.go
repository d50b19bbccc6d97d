// Package sdiagview words the controller's statistics as sdiag does.
package sdiagview

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

// Write writes the statistics as sdiag does.
func Write(w io.Writer, d *api.Diagnostics, now int64) {
	stamp := func(t int64) string {
		return fmt.Sprintf("%s (%d)", time.Unix(t, 0).Format("Mon Jan 02 15:04:05 2006"), t)
	}
	stars := strings.Repeat("*", 55)
	fmt.Fprintf(w, "%s\nsdiag output at %s\nData since      %s\n%[1]s\n", stars, stamp(now), stamp(d.Since))
	fmt.Fprintf(w, "Server thread count:  %d\nAgent queue size:     %d\nDBD Agent queue size: %d\n\n",
		d.Goroutines, d.UnsentOrders, d.UnwrittenHistory)
	fmt.Fprintf(w, "Jobs submitted: %d\nJobs started:   %d\nJobs completed: %d\nJobs canceled:  %d\nJobs failed:    %d\n\n",
		d.Submitted, d.Started, d.Completed, d.Cancelled, d.Failed)
	fmt.Fprintf(w, "Job states ts:  %s\nJobs pending:   %d\nJobs running:   %d\n\n", stamp(now), d.Pending, d.Running)
	fmt.Fprintln(w, "Main schedule statistics (microseconds):")
	writeTiming(w, "cycle", d.Passes)
	fmt.Fprintf(w, "\tCycles per minute: %d\n\tLast queue length: %d\n\tJob classes: %d\n\tClasses tested in last cycle: %d\n\n",
		passesPerMinute(d, now), d.Offered, d.Classes, d.Examined)
	fmt.Fprintf(w,
		"Backfilling stats\n\tTotal backfilled jobs (since last slurm start): %d\n"+
			"\tTotal backfilled jobs (since last stats cycle start): %[1]d\n", d.Backfilled)
	fmt.Fprintf(w, "\tTotal backfilled heterogeneous job components: %d\n", d.BackfilledParts)
	writeTiming(w, "cycle", d.Passes)
	fmt.Fprintf(w, "\tLast depth cycle: %d\n\tDepth Mean: %d\n\tLast queue length: %d\n\tReserved starts: %d\n\n",
		d.Examined, mean(d.ExaminedInAll, d.Passes), d.Offered, d.Reserved)
	fmt.Fprintln(w, "Log statistics (microseconds):")
	writeTiming(w, "commit", d.Commits)
}

func writeTiming(w io.Writer, noun string, t *api.Timing) {
	fmt.Fprintf(w, "\tLast %[1]s:   %[2]d\n\tMax %[1]s:    %[3]d\n\tTotal %[1]ss: %[4]d\n\tMean %[1]s:   %[5]d\n",
		noun, t.GetLast(), t.GetMax(), t.GetCount(), mean(t.GetTotal(), t))
}

func mean(sum int64, over *api.Timing) int64 { return sum / max(1, over.GetCount()) }

func passesPerMinute(d *api.Diagnostics, now int64) int64 {
	return 60 * d.Passes.GetCount() / max(60, now-d.Since)
}
