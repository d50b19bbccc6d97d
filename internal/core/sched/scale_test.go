package sched

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A scaling is some work whose cost must grow no faster than one of its sizes.
type scaling struct {
	name string
	n    int
	// prepare builds a world of size n, and returns the work, which must check its own result and be repeatable.
	prepare func(t failer, n int) (*world, func())
}

var scalings = []scaling{
	{"reservations of all nodes", 200, reserved(func(i, _ int) *api.Reservation {
		return &api.Reservation{Nodes: "n[1-100]", Start: beginning + int64(i+1)*hour, End: beginning + int64(i+1)*hour + minute}
	})},
	{"reservations of one node each", 200, reserved(func(i, _ int) *api.Reservation {
		start := beginning + hour + int64(i)*10*minute
		return &api.Reservation{Nodes: fmt.Sprint("n", i%100+1), Start: start, End: start + minute}
	})},
	{"daily reservations", 100, reserved(func(i, n int) *api.Reservation {
		start := beginning + hour + int64(i)*12*hour/int64(n)
		return &api.Reservation{Nodes: "n[1-100]", Start: start, End: start + 10, Recurrence: api.Recurrence_DAILY}
	})},
	{"reservations of licences", 200, reserved(func(i, _ int) *api.Reservation {
		start := beginning + int64(i+1)*hour
		return &api.Reservation{Licenses: []*api.Count{{Name: "matlab", Count: 3}}, Start: start, End: start + minute}
	})},
	{"preemptors on many nodes", 80, smallPreemptors(api.PreemptMode_PREEMPT_CANCEL, false, false)},
	{"preemptors on one node", 80, smallPreemptors(api.PreemptMode_PREEMPT_CANCEL, true, false)},
	{"preemptors whose victims are leaving", 80, smallPreemptors(api.PreemptMode_PREEMPT_REQUEUE, false, true)},
	{"preemptors that suspend", 80, smallPreemptors(api.PreemptMode_PREEMPT_SUSPEND, false, false)},
	{"preemptors whose victims are suspended", 80, smallPreemptors(api.PreemptMode_PREEMPT_SUSPEND, false, true)},
	{"nodes of a wide preemptor", 80, widePreemptor},
	{"jobs released in any order", 3000, releasedJobs},
	{"job classes", 300, manyClasses},
	{"QOS that preempt one another", 10, preemptingQOS},
}

// reserved lists 60 wide jobs that wait on 100 nodes with n reservations.
func reserved(nth func(i, n int) *api.Reservation) func(failer, int) (*world, func()) {
	return func(t failer, n int) (*world, func()) {
		w := newWorld(t, cluster(100))
		var list []*api.Reservation
		for i := range n {
			list = append(list, nth(i, n))
			list[i].Name = fmt.Sprint("r", i)
		}
		w.reserve(list...)
		for i := range 60 {
			r := whole(100 - uint32(i%2))
			r.Licenses = []*api.Count{{Name: "matlab", Count: 1}}
			w.put(w.newJob(r, 2*hour+int64(i)))
		}
		return w, func() {
			w.reserve(list...)
			if start := w.standing(1).Start; start < list[n-1].End || start > list[n-1].End+hour {
				t.Fatalf("the first job is to start at %d, and the last reservation ends at %d", start, list[n-1].End)
			}
		}
	}
}

// tiered has a partition high, whose jobs preempt those of main.
func tiered(nodes int, mode api.PreemptMode) *api.Config {
	cfg := cluster(nodes)
	cfg.Scheduling.PreemptType, cfg.Scheduling.PreemptMode = api.PreemptType_PREEMPT_BY_PARTITION, mode
	cfg.Partitions = append(cfg.Partitions, &api.Partition{
		Name: "high", Nodes: cfg.Partitions[0].Nodes, MaxTime: -1, PriorityTier: 2,
	})
	return cfg
}

// fill starts n jobs of one core and a little memory in main.
func (w *world) fill(n int) {
	for range n {
		w.put(w.newJob(&api.Resources{MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 10}, day))
	}
	for len(w.plan().Starts) > 0 {
		w.now++
	}
}

// smallPreemptors has n small jobs preempt n. With afterwards, the work is the pass that follows the one that preempts.
func smallPreemptors(mode api.PreemptMode, oneNode, afterwards bool) func(failer, int) (*world, func()) {
	return func(t failer, n int) (*world, func()) {
		cfg := tiered(n/8, mode)
		if oneNode {
			cfg = tiered(1, mode)
			cfg.Nodes[0].Layout = &api.Layout{Sockets: 1, CoresPerSocket: uint32(n), ThreadsPerCore: 2}
		}
		w := newWorld(t, cfg)
		w.fill(n)
		for range n {
			w.put(w.newJob(&api.Resources{MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 1}, hour, inPartition("high")))
		}
		starts, preemptions := 0, min(n, MaxStarts)
		if afterwards {
			w.plan()
			starts, preemptions = 0, 0
			if mode == api.PreemptMode_PREEMPT_SUSPEND {
				starts = min(n, MaxStarts)
			}
		}
		return w, func() {
			w.memo.invalidate()
			if plan, _ := w.Plan(w.now); len(plan.Starts) != starts || len(plan.Preemptions) != preemptions ||
				len(plan.Resumptions) > 0 {
				t.Fatalf("%d starts, %d preemptions and %d resumptions",
					len(plan.Starts), len(plan.Preemptions), len(plan.Resumptions))
			}
		}
	}
}

func widePreemptor(t failer, n int) (*world, func()) {
	w := newWorld(t, tiered(n, api.PreemptMode_PREEMPT_CANCEL))
	w.fill(8 * n)
	w.put(w.newJob(whole(uint32(n)), hour, inPartition("high")))
	return w, func() {
		w.memo.invalidate()
		if plan, _ := w.Plan(w.now); len(plan.Preemptions) != 8*n {
			t.Fatalf("%d preemptions", len(plan.Preemptions))
		}
	}
}

// releasedJobs offers n jobs of one class, youngest first, on a full cluster.
func releasedJobs(t failer, n int) (*world, func()) {
	w := newWorld(t, cluster(1))
	w.submit(whole(1), day)
	var jobs []*api.Job
	for range n {
		jobs = append(jobs, w.newJob(nil, hour))
	}
	return w, func() {
		for _, j := range slices.Backward(jobs) {
			w.Offer(j, 1)
		}
		w.Plan(w.now)
		if c := w.waiterOf(2).class; len(c.waiters) != n || !slices.IsSortedFunc(c.waiters, w.older) {
			t.Fatalf("the class has %d jobs, or they are out of order", len(c.waiters))
		}
		for _, j := range jobs {
			w.Offer(j, 0)
		}
	}
}

// manyClasses lists n jobs that all differ, on a full cluster.
func manyClasses(t failer, n int) (*world, func()) {
	w := newWorld(t, cluster(20))
	w.fill(160)
	for i := range n {
		w.put(w.newJob(&api.Resources{
			MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: int64(i + 1),
		}, hour, ownedBy(uint32(i))))
	}
	return w, func() {
		w.memo.invalidate()
		w.want(w.lastID, job.ReasonPriority)
	}
}

// preemptingQOS has 10n QOS, of which each may preempt the next ten.
func preemptingQOS(t failer, n int) (*world, func()) {
	cfg := cluster(1)
	cfg.Scheduling.PreemptType = api.PreemptType_PREEMPT_BY_QOS
	w := newWorld(t, cfg)
	records := &storepb.AccountRecords{}
	var names []string
	for i := range 10 * n {
		names = append(names, fmt.Sprintf("q%04d", i))
	}
	for i, name := range names {
		records.Qos = append(records.Qos, &api.QOS{Id: uint32(i + 2), Name: name, Preempt: names[i+1 : min(len(names), i+11)]})
	}
	return w, func() {
		w.book.Put(records, w.now)
		for _, name := range names {
			w.preemptDepth(name, maxPreemptDepth)
		}
		if depth := w.preemptDepth(names[0], maxPreemptDepth); depth != maxPreemptDepth {
			t.Fatalf("the depth is %d", depth)
		}
	}
}

func TestTenTimesTheSizeTakesAtMostFifteenTimesTheProbes(t *testing.T) {
	for _, c := range scalings {
		t.Run(c.name, func(t *testing.T) {
			var probes [2]int64
			for i, n := range [...]int{c.n, 10 * c.n} {
				w, work := c.prepare(t, n)
				before := w.Probes()
				work()
				probes[i] = w.Probes() - before
			}
			t.Logf("%d probes at %d, and %d at %d", probes[0], c.n, probes[1], 10*c.n)
			if probes[1] > 15*probes[0] {
				t.Fail()
			}
		})
	}
}

func BenchmarkScaling(b *testing.B) {
	for _, c := range scalings {
		for _, n := range [...]int{c.n, 10 * c.n} {
			b.Run(fmt.Sprint(c.name, "/", n), func(b *testing.B) {
				_, work := c.prepare(b, n)
				for b.Loop() {
					work()
				}
			})
		}
	}
}

// What a victim has beyond one job's needs must serve the next, or that one would preempt another job for nothing.
func TestSmallJobsShareOneVictim(t *testing.T) {
	w := newWorld(t, tiered(2, api.PreemptMode_PREEMPT_CANCEL))
	w.submit(whole(1), day)
	w.now++
	younger := w.submit(whole(1), day)
	for range 8 {
		w.put(w.newJob(nil, hour, inPartition("high")))
	}
	if plan := w.plan(); len(plan.Preemptions) != 1 || plan.Preemptions[0].JobId != younger {
		t.Fatalf("the plan is %v", plan)
	}
	if plan := w.plan(); len(plan.Preemptions)+len(plan.Starts) > 0 {
		t.Fatalf("while the victim leaves, the plan is %v", plan)
	}
	w.end(younger)
	if plan := w.plan(); len(plan.Starts) != 8 || len(plan.Preemptions) > 0 {
		t.Fatalf("once it has left, the plan is %v", plan)
	}
}

func TestAPlanOfWideJobsIsBounded(t *testing.T) {
	w := newWorld(t, cluster(5000))
	for range 8 {
		w.put(w.newJob(&api.Resources{MinNodes: 5000, MaxNodes: 5000}, hour))
	}
	for _, want := range []int{maxShares / 5000, 8 - maxShares/5000} {
		if plan := w.plan(); len(plan.Starts) != want {
			t.Fatalf("%d starts, want %d", len(plan.Starts), want)
		}
	}
}
