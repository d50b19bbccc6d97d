package gpuuse

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/hardware"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
)

func TestACardsUseIsDividedAmongItsJobs(t *testing.T) {
	var tracker Tracker
	now := time.Unix(1000, 0)
	holder := func(id, billionths uint32) Holder {
		return Holder{id, []step.HeldGPU{{Device: &api.Device{Uuid: "GPU-a"}, Billionths: billionths}}}
	}
	jobs := []Holder{holder(1, job.WholeGPU/2), holder(2, job.WholeGPU/4), holder(3, job.WholeGPU/4)}
	open := func(h Holder, pid int) *Meter { return tracker.Open(h, func() []int { return []int{pid} }, now) }
	// Job 1 has a script and a step, and only the step computes. Job 3 leaves the card idle.
	meters := []*Meter{open(jobs[0], 10), open(jobs[0], 11), open(jobs[1], 20), open(jobs[2], 30)}
	card := hardware.Card{
		Gpu: &api.Gpu{Uuid: "GPU-a"}, Load: 0.6, Watts: 300, UsedMemory: 999, Processes: map[int]int64{11: 400, 20: 100, 99: 1},
	}
	observe := func(want string) {
		t.Helper()
		now = now.Add(10 * time.Second)
		readings, idle := tracker.Observe(Sample{now, []hardware.Card{card}, jobs, func(int) bool { return true }})
		got := fmt.Sprint(readings[0].Jobs, readings[0].UsedOutside)
		for _, i := range idle {
			got += fmt.Sprintf(" %d:%v", i.Job, i.For)
		}
		for _, m := range meters {
			u := m.Usage()
			got += fmt.Sprintf(" %d/%ds,%dB,%dJ",
				(u.GetBusyMillis()+500)/1000, u.GetMeasuredMillis()/1000, u.GetPeakMemory(), job.Joules(u))
		}
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	observe("[1 2 3] false 3:0s 0/0s,0B,0J 8/10s,400B,2000J 8/10s,100B,1000J 0/10s,0B,0J")
	observe("[1 2 3] true 3:10s 0/0s,0B,0J 16/20s,400B,4000J 16/20s,100B,2000J 0/20s,0B,0J")
	meters[1].Close()
	card.Load, card.Watts, card.Processes = 0, 40, map[int]int64{}
	observe("[1 2 3] false 1:0s 2:0s 3:20s 0/10s,0B,200J 16/20s,400B,4000J 16/30s,100B,2100J 0/30s,0B,100J")
}
