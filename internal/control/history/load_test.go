package history

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
)

func TestLoadHoldsEachSecondOfEachRunOnce(t *testing.T) {
	s, now, id := open(t), int64(10*day), uint32(0)
	rapid.Check(t, func(r *rapid.T) {
		now += 3 * day
		const periods = 6
		width := rapid.SampledFrom([]int64{1, 7, MaxLoadSpan / periods}).Draw(r, "width")
		from, live := now-periods*width, Live{Now: now}
		cpus, gpus, idleUntil := make([]int64, periods), make([]int64, periods), now
		for range rapid.IntRange(0, 6).Draw(r, "jobs") {
			id++
			start := now - rapid.Int64Range(1, 2*periods*width).Draw(r, "age")
			j := ran(id, 1, start, rapid.Int64Range(start+1, now).Draw(r, "end"))
			j.Allocation.Shares[0].Gres = []*api.GresShare{{Name: "gpu", Count: 3}}
			end, running := j.EndTime, ran(id, 1, start, 0)
			running.State, running.Allocation = api.JobState_RUNNING, j.Allocation
			switch rapid.SampledFrom([]string{"ended", "running", "just ended"}).Draw(r, "state") {
			case "running":
				live.Jobs, end = append(live.Jobs, running), now
			case "just ended":
				live.Jobs = append(live.Jobs, running)
				fallthrough
			default:
				s.Add(uint64(id), runs(j), nil)
			}
			for i := range int64(periods) {
				seconds := max(0, min(end, from+(i+1)*width)-max(start, from+i*width))
				cpus[i], gpus[i] = cpus[i]+2*seconds, gpus[i]+3*seconds
			}
			if end > from {
				idleUntil = min(idleUntil, max(from, start))
			}
		}
		got, err := s.Load(t.Context(), &api.GetLoadRequest{Periods: periods, PeriodSeconds: uint32(width)}, live)
		must(r, err)
		if !slices.Equal(got.CpuSeconds, cpus) || !slices.Equal(got.GpuSeconds, gpus) || got.IdleUntil != idleUntil {
			r.Fatalf("got %v, want %v, %v and idle until %d", got, cpus, gpus, idleUntil)
		}
	})
}
