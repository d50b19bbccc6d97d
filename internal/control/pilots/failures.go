package pilots

import (
	"cmp"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// After each failure in a row, the next pilot waits twice as long.
	firstBackoff, longestBackoff = 5 * time.Second, 10 * time.Minute
	// maxWasted is how many pilots in a row may come to nothing. Each costs the user some of their allocation, so then no more
	// are submitted until the user says so. A refusal costs nothing, and is tried again for ever.
	maxWasted = 5
)

// failures is what has gone wrong with the latest pilots. It is safe for concurrent use.
type failures struct {
	// resets counts the calls of reset.
	resets atomic.Int64

	mu                      sync.Mutex
	count, wastes           int
	next                    time.Time
	cause, misfit, unlisted string
}

func (f *failures) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count, f.wastes, f.cause, f.next = 0, 0, "", time.Time{}
	f.resets.Add(1)
}

func (f *failures) note(cause string, wastes int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	const enoughDoublings = 16
	f.next = time.Now().Add(min(firstBackoff<<min(f.count, enoughDoublings), longestBackoff))
	f.count, f.wastes, f.cause = f.count+1, f.wastes+wastes, cause
}

func (f *failures) refused(cause string) { f.note(cause, 0) }
func (f *failures) wasted(cause string)  { f.note(cause, 1) }

// setMisfit says why some waiting job gets no pilot, and setUnlisted why the outer queue cannot be listed. Either may be empty.
func (f *failures) setMisfit(text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.misfit = text
}

func (f *failures) setUnlisted(text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unlisted = text
}

// allowed is how many pilots may be submitted now, beside so many that are coming. After a failure they are tried one at a time.
func (f *failures) allowed(coming int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.count == 0:
		return math.MaxInt
	case f.wastes >= maxWasted, coming > 0, time.Now().Before(f.next):
		return 0
	}
	return 1
}

func (f *failures) text() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.wastes >= maxWasted {
		return fmt.Sprintf("%s; after %d such, no more are submitted until `sluice up`", f.cause, f.wastes)
	}
	return cmp.Or(f.unlisted, f.cause, f.misfit)
}
