// Package heap paces the garbage collector of a process whose heap may be 2 MB or 2 GB.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// The heap may grow between collections by a share of what is live, or by a
// fixed amount if that is more. Go's default, to double, collects every few
// milliseconds in a small cluster and wastes a gigabyte in a large one.
const (
	minHeadroom     = 12 << 20
	headroomPercent = 30
	// Go raises its smallest heap goal, 4 MB, in step with the percentage.
	maxPercent = 400
)

// Pace sets the headroom for a small heap, and anew after each collection, unless GOGC is set.
func Pace() { pacing.Do(func() { setPercent(maxPercent) }) }

var pacing sync.Once

func setPercent(percent uint64) {
	if os.Getenv("GOGC") != "" {
		return
	}
	debug.SetGCPercent(int(percent))
	runtime.AddCleanup(new(*byte), func(struct{}) {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		setPercent(min(maxPercent, max(headroomPercent, 100*minHeadroom/max(1, live[0].Value.Uint64()))))
	}, struct{}{})
}
