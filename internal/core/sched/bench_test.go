package sched

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// crowded has 10,000 nodes, mostly busy, and a million waiting jobs of 500 users in 50,000 classes. A wide job is first.
func crowded(b *testing.B, priority api.PriorityType) *world {
	cfg := cluster(10_000)
	cfg.Priority = &api.PriorityPolicy{Type: priority, WeightAge: 1000, MaxAge: day, WeightJobSize: 1000}
	w, random := newWorld(b, cfg), rand.New(rand.NewPCG(1, 2))
	for range 18_000 {
		w.put(w.newJob(&api.Resources{Tasks: 8}, hour+random.Int64N(hour)))
	}
	for len(w.plan().Starts) > 0 {
		w.now++
	}
	w.put(w.newJob(whole(10_000), day, func(j *api.Job) { j.Queueing.Priority = topPriority + 1 }))
	var kinds []*api.Job
	for range 50_000 {
		r := &api.Resources{
			Tasks: 1 << random.IntN(10), CpusPerTask: 1 << random.IntN(3), MemoryBasis: api.MemoryBasis_MEMORY_PER_CPU,
			MemoryMib: 100 * (1 + random.Int64N(20)),
		}
		kinds = append(kinds, w.newJob(r, (3+random.Int64N(24))*hour, ownedBy(random.Uint32N(500))))
	}
	jobs := make([]*api.Job, 1_000_000)
	for i := range jobs {
		w.lastID++
		jobs[i] = job.Copy(kinds[random.IntN(len(kinds))])
		jobs[i].Id = w.lastID
	}
	before := heapBytes()
	for _, j := range jobs {
		w.Offer(j, 1)
	}
	if plan, _ := w.Plan(w.now); len(plan.Starts) > 0 {
		b.Fatalf("%d jobs started ahead of the wide one", len(plan.Starts))
	}
	b.Logf("%d bytes for each waiting job", (heapBytes()-before)/uint64(len(jobs)))
	runtime.KeepAlive(kinds)
	return w
}

func heapBytes() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func BenchmarkCrowded(b *testing.B) {
	for _, priority := range []api.PriorityType{
		api.PriorityType_PRIORITY_BASIC, api.PriorityType_PRIORITY_MULTIFACTOR, api.PriorityType_PRIORITY_ADAPTIVE,
	} {
		b.Run(priority.String(), func(b *testing.B) {
			w := crowded(b, priority)
			small := func() {
				id := w.submit(&api.Resources{}, minute)
				if w.jobs[id].State != api.JobState_RUNNING {
					b.Fatal("the small job did not backfill")
				}
				w.end(id)
				w.plan()
			}
			b.Run("backfill", func(b *testing.B) {
				for b.Loop() {
					small()
				}
			})
			b.Run("backfill-and-list", func(b *testing.B) {
				for b.Loop() {
					small()
					w.Standings(w.now)
				}
			})
			b.Run("after-an-old-job-ends", func(b *testing.B) {
				for b.Loop() {
					w.memo.invalidate()
					w.plan()
				}
			})
			b.Run("why", func(b *testing.B) {
				var longest time.Duration
				for b.Loop() {
					Explain(500_000, func(use func(*Scheduler, int64)) {
						began := time.Now()
						w.turn(use)
						longest = max(longest, time.Since(began))
					})
				}
				b.ReportMetric(longest.Seconds()*1000, "ms/longest-turn")
			})
			began := time.Now()
			for id := range w.lastID + 1 {
				w.Offer(&api.Job{Id: id}, 0)
			}
			w.plan()
			b.Logf("%v to withdraw them all", time.Since(began))
		})
	}
}
