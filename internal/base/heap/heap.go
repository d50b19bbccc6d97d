// Package heap paces the garbage collector of a process whose heap may be 2 MB or 2 GB.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// Go lets the heap double between collections, which collects every few milliseconds in a small
// cluster and wastes a gigabyte in a large one. Here it grows by half, but by at least minHeadroom,
// and by at most maxHeadroom or headroomPercent, whichever is more.
const (
	minHeadroom     = 12 << 20
	maxHeadroom     = 128 << 20
	headroomPercent = 30
	// Go raises its smallest heap goal, 4 MB, in step with the percentage.
	maxPercent = 400
)

// Pace sets the headroom for a small heap, and anew after each collection, unless GOGC is set.
func Pace() { pacing.Do(func() { setPercent(maxPercent) }) }

var pacing sync.Once

// setPercent sets GOGC, and arranges to be called again after the next collection. Go has no hook for that, so it makes an
// object that is garbage at once, and waits for that object's cleanup.
func setPercent(percent uint64) {
	if os.Getenv("GOGC") != "" {
		return
	}
	debug.SetGCPercent(int(percent))
	runtime.AddCleanup(new(*byte), func(struct{}) { setPercent(percentFor(liveBytes())) }, struct{}{})
}

func percentFor(live uint64) uint64 {
	headroom := min(maxHeadroom, max(minHeadroom, live/2))
	return min(maxPercent, max(headroomPercent, (100*headroom+live/2)/max(1, live)))
}

// Limit has the collector work harder rather than let the process near so many bytes, unless GOMEMLIMIT is set.
func Limit(bytes int64) {
	if os.Getenv("GOMEMLIMIT") == "" && bytes > 0 {
		debug.SetMemoryLimit(bytes / 100 * limitPercent)
	}
}

// limitPercent leaves room for what the collector does not count, such as mapped files.
const limitPercent = 85

// Use returns how many bytes were in use at the last collection, and how many the process may have.
func Use() (live, limit int64) { return int64(liveBytes()), debug.SetMemoryLimit(-1) }

func liveBytes() uint64 {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	return live[0].Value.Uint64()
}
