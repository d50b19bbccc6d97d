package heap

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func awaitPercent(t *testing.T, want uint64) {
	t.Helper()
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	for deadline := time.Now().Add(time.Minute); ; runtime.GC() {
		if metrics.Read(sample); sample[0].Value.Uint64() == want {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the percentage stays %d, want %d", sample[0].Value.Uint64(), want)
		}
	}
}

func TestPaceFollowsTheLiveHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	Pace()
	awaitPercent(t, maxPercent)
	large := make([]byte, 4*minHeadroom)
	awaitPercent(t, 50)
	runtime.KeepAlive(large)
	awaitPercent(t, maxPercent)
}

func TestALargeHeapGetsAShare(t *testing.T) {
	if got := percentFor(1 << 30); got != headroomPercent {
		t.Errorf("a gigabyte may grow by %d%%", got)
	}
}
