package controller

import "time"

// brief is the longest hold of the state's lock that needs no rest after it.
const brief = 2 * time.Millisecond

// ration keeps work that is repeated under the state's lock to half of the time. Commands
// take the lock one by one, so without a rest each would wait for a round of the work.
type ration struct {
	began time.Time
	took  time.Duration
}

func (r *ration) spend(work func()) {
	r.began = time.Now()
	work()
	r.took = time.Since(r.began)
}

// rest is called without the lock.
func (r *ration) rest() {
	if r.took > brief {
		time.Sleep(time.Until(r.began.Add(2 * r.took)))
	}
}
