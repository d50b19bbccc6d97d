package keeper

import (
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// longestGap is the most seconds between two measurements. Memory is seen only at those moments.
const longestGap = 32

// A recorder keeps the curve of what a step uses on one node. A step that ends before the first measurement costs only a timer.
type recorder struct {
	ls    *localStep
	timer *time.Timer

	mu    sync.Mutex
	curve *api.Curve
	// last is when the curve ends, and so is what had been used by then.
	last    int64
	so      job.Consumed
	memory  int64
	stopped bool
}

func (ls *localStep) record() *recorder {
	r := &recorder{ls: ls, last: time.Now().Unix()}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = time.AfterFunc(job.ShortestPeriod*time.Second, r.measure)
	return r
}

func (r *recorder) measure() {
	used := r.ls.cgroup.Usage()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopped {
		r.memory = used.Memory
		r.extend(used)
		r.timer.Reset(time.Duration(min(r.curve.Period, longestGap)) * time.Second)
	}
}

// extend adds the time since the last measurement. The lock is held.
func (r *recorder) extend(used cgroup.Usage) {
	now := max(time.Now().Unix(), r.last)
	// Without cgroups, the total falls when a process that nobody waited for has gone.
	total := job.Consumed{
		CPUMillis:     max(r.so.CPUMillis, (used.User + used.System).Milliseconds()),
		GPUBusyMillis: r.ls.gpuMeter.Usage().GetBusyMillis(),
	}
	r.curve = job.AddCurves(r.curve, job.CurveOf(r.last, now, job.Consumed{
		CPUMillis: total.CPUMillis - r.so.CPUMillis, GPUBusyMillis: total.GPUBusyMillis - r.so.GPUBusyMillis,
		MemoryMiBSeconds: r.memory >> 20 * (now - r.last),
	}))
	r.last, r.so = now, total
}

// soFar returns the curve, or nil. Nothing changes it later.
func (r *recorder) soFar() *api.Curve {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.curve
}

// stop ends the curve with the step's final figures.
func (r *recorder) stop(used cgroup.Usage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	r.timer.Stop()
	if r.curve != nil {
		r.extend(used)
	}
}
