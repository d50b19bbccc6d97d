package state_test

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/state"
)

const (
	benchNodes = 10_000
	benchJobs  = 1_000_000
)

func heapBytes() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// mixedJob is one of some hundreds of shapes, with its own arguments and one variable of its own.
func mixedJob(i int, environment []string) *api.JobSpec {
	return batch(func(s *api.JobSpec) {
		s.Name = fmt.Sprint("sweep-", i%5000)
		s.Resources = &api.Resources{
			Tasks: uint32(2 + i%7*3), MemoryBasis: api.MemoryBasis_MEMORY_PER_CPU, MemoryMib: int64(100 * (1 + i%5)),
		}
		s.Queueing.TimeLimit = int64(3600 * (1 + i%11))
		s.Program.Arguments = []string{fmt.Sprint(i)}
		s.Environment = slices.Concat(environment, []string{fmt.Sprint("SAMPLE=", i)})
	})
}

// fullCluster has a million jobs of 50 users waiting for 10,000 busy nodes.
func fullCluster(b *testing.B) *cluster {
	c := newCluster(b, testConfig(benchNodes))
	var environment []string
	for i := range 50 {
		environment = append(environment, fmt.Sprintf("VARIABLE_%d=/some/path/that/a/module/added/%d", i, i))
	}
	for first := 0; first < benchJobs; first += 1000 {
		specs := make([]*api.JobSpec, 1000)
		for i := range specs {
			specs[i] = mixedJob(first+i, environment)
		}
		c.must(submitCommand(uint32(1000+first/1000%50), specs...))
	}
	for plan := c.plan(); len(plan.Starts) > 0; plan = c.plan() {
		c.must(planCommand(plan))
	}
	return c
}

// BenchmarkMillionWaiting times the core's work with a million jobs waiting.
func BenchmarkMillionWaiting(b *testing.B) {
	before := heapBytes()
	c := fullCluster(b)
	perJob := (heapBytes() - before) / benchJobs
	b.Run("submit and plan", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			c.must(submitCommand(1000, mixedJob(i, nil)))
			c.schedule()
		}
		b.ReportMetric(perJob, "B/waiting-job")
	})
	b.Run("end and plan", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			for _, id := range c.JobsOn(fmt.Sprint("n", i%benchNodes)) {
				c.end(fmt.Sprint(id), api.JobState_COMPLETED)
			}
			c.schedule()
		}
	})
	b.Run("snapshot and load", func(b *testing.B) {
		for b.Loop() {
			data := snapshotBytes(b, c.State)
			began := time.Now()
			if _, err := state.Load(bytes.NewReader(data)); err != nil {
				b.Fatal(err)
			}
			b.ReportMetric(time.Since(began).Seconds(), "s/load")
			b.ReportMetric(float64(len(data))/1e6, "MB")
		}
	})
	b.Run("cancel all", func(b *testing.B) {
		all := cancelFiltered(&api.JobFilter{Partitions: []string{"all"}})
		for b.Loop() {
			b.StopTimer()
			fresh := &cluster{t: b, clock: c.clock, work: c.work}
			fresh.lead(reload(b, c.State))
			b.StartTimer()
			fresh.must(all)
		}
	})
}

// BenchmarkShapes times the jobs for which many small reports each touch one long list.
func BenchmarkShapes(b *testing.B) {
	b.Run("end of a job on every host", func(b *testing.B) {
		c := newCluster(b, testConfig(benchNodes))
		for b.Loop() {
			id := c.submit(func(s *api.JobSpec) { s.Resources.MinNodes = benchNodes })
			c.schedule()
			c.end(fmt.Sprint(id), api.JobState_COMPLETED)
		}
	})
	b.Run("job after 10,000 others", func(b *testing.B) {
		c := newCluster(b, testConfig(10))
		for b.Loop() {
			dependency := "afterok"
			for range 10_000 {
				dependency += fmt.Sprint(":", c.submit())
			}
			c.submit(func(s *api.JobSpec) { s.Dependency = dependency })
			for c.schedule(); len(c.Allocated()) > 0; c.schedule() {
				for _, j := range c.Allocated() {
					c.end(fmt.Sprint(j.Id), api.JobState_COMPLETED)
				}
			}
		}
	})
}
