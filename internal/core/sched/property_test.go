package sched

import (
	"flag"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// check runs a property on the same cases every time, unless -rapid.seed names others.
func check(t *testing.T, property func(*rapid.T)) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		if err := seed.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}

func pick[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func rarely(t *rapid.T, label string) bool { return rapid.IntRange(0, 15).Draw(t, label) == 7 }

func drawConfig(t *rapid.T, nodes int) *api.Config {
	cfg := cluster(nodes)
	for _, n := range cfg.Nodes {
		n.Layout = &api.Layout{
			Sockets: pick[uint32](t, "sockets", 2, 1), CoresPerSocket: pick[uint32](t, "cores", 4, 3),
			ThreadsPerCore: pick[uint32](t, "threads", 2, 1),
		}
		n.MemoryMib, n.Weight, n.Features = pick[int64](t, "memory", 16000, 9999), pick[uint32](t, "weight", 1, 1,
			2), []string{pick(t, "feature", "a", "b")}
		for _, typ := range pick(t, "gpus", nil, []string{"x"}, []string{"x", "y"}) {
			n.Gres = append(n.Gres, &api.Gres{Name: job.GPU, Type: typ, Count: 2})
		}
	}
	cfg.Partitions = append(cfg.Partitions, &api.Partition{Name: "first", Nodes: "n1", MaxTime: -1})
	cfg.Scheduling.Reservations = pick[uint32](t, "depth", 1, 3, 16)
	cfg.Scheduling.Backfill = !rarely(t, "strict")
	cfg.Scheduling.Unit = pick(t, "unit", api.AllocationUnit_BY_CORE, api.AllocationUnit_BY_CORE, api.AllocationUnit_BY_CPU,
		api.AllocationUnit_BY_SOCKET)
	cfg.Priority = &api.PriorityPolicy{
		Type: api.PriorityType(rapid.IntRange(0, 2).Draw(t, "priority")), WeightAge: 1000, MaxAge: hour, WeightJobSize: 500,
	}
	if nodes == 6 {
		cfg.Topologies = []*api.Topology{pick(t, "topology", twoBlocks(),
			&api.Topology{Toruses: []*api.Torus{{Dims: []uint32{3, 2}, Nodes: "n[1-6]", Isolate: true}}},
			&api.Topology{
				Switches: []*api.Switch{
					{Name: "l", Nodes: "n[1-3]"}, {Name: "r", Nodes: "n[4-6]"}, {Name: "top", Children: []string{"l", "r"}},
				},
			})}
	}
	drawPlacement(t, cfg)
	return cfg
}

func drawResources(t *rapid.T) *api.Resources {
	r := &api.Resources{Tasks: pick[uint32](t, "tasks", 1, 0, 2, 3, 5, 9, 20), CpusPerTask: pick[uint32](t, "cpus", 0, 0, 2, 3)}
	if nodes := pick[uint32](t, "nodes", 0, 0, 1, 2, 3, 5); nodes > 0 && (r.Tasks == 0 || nodes <= r.Tasks) {
		r.MinNodes, r.MaxNodes = nodes, nodes+pick[uint32](t, "more", 0, 0, 2)
	}
	r.MemoryBasis = pick(t, "basis", api.MemoryBasis_MEMORY_UNSTATED, api.MemoryBasis_MEMORY_PER_CPU,
		api.MemoryBasis_MEMORY_PER_NODE)
	r.MemoryMib = [...]int64{0, pick[int64](t, "mem", 3000, 9000, 0), pick[int64](t, "each", 500, 2000)}[r.MemoryBasis]
	for _, option := range []struct {
		name string
		set  func()
	}{
		{"gpus", func() {
			r.Gres = []*api.GresRequest{
				{
					Name: job.GPU, Type: pick(t, "type", "", "y"), Count: pick[uint64](t, "count", 1, 2, 3),
					Basis: api.GresBasis(pick(t, "per", 0, 1, 2)),
				},
			}
			r.CpusPerGpu = pick[uint32](t, "per gpu", 0, 2)
		}},
		{"exclusive", func() {
			r.Sharing = pick(t, "sharing", api.Sharing_SHARING_EXCLUSIVE, api.Sharing_SHARING_EXCLUSIVE_USER)
		}},
		{"licence", func() { r.Licenses = []*api.Count{{Name: "matlab", Count: 2}} }},
		{"constraint", func() { r.Constraint = pick(t, "features", "a", "[a|b]", "b*1") }},
		{"named", func() { r.Nodes = "n1" }},
		{"per node", func() { r.TasksPerNode = 2 }},
		{"per socket", func() { r.TasksPerSocket = 2 }},
		{"one thread", func() { r.ThreadsPerCore = 1 }},
		{"per core", func() { r.TasksPerCore = 1 }},
		{"contiguous", func() { r.Contiguous = true }},
	} {
		if rarely(t, option.name) || option.name == "gpus" && rarely(t, "gpus too") {
			option.set()
		}
	}
	drawPlacing(t, r)
	return r
}

// live makes random things happen, and calls before and after around each plan.
func (w *world) live(t *rapid.T, disturb bool, before, after func()) {
	for range rapid.IntRange(10, 50).Draw(t, "events") {
		switch running, event := w.in(api.JobState_RUNNING), rapid.IntRange(0, 11).Draw(t, "event"); {
		case event == 3 && len(running) > 0:
			w.end(running[rapid.IntRange(0, len(running)-1).Draw(t, "ends")].Id)
		case event == 4:
			w.sleep(pick[int64](t, "sleep", 1, 300, 2000))
		case event == 5 && disturb:
			n := node.Copy(w.nodes["n1"])
			n.Drain = !n.Drain
			w.nodes["n1"] = n
			w.SetNode(n)
		case event == 6 && disturb:
			start := w.now + pick[int64](t, "opens", 0, 900)
			w.reserve(&api.Reservation{Name: "repair", Nodes: "n1", Start: start, End: start + 600, Maintenance: true})
		case event == 7 && disturb:
			// A plan that is never carried out, and then a question, must leave no trace.
			j := w.newJob(drawResources(t), minute, func(j *api.Job) { j.Queueing.Priority = topPriority + 1 })
			w.Offer(j, 2)
			w.Plan(w.now)
			w.Offer(j, 0)
			Explain(j.Id-pick[uint32](t, "asked about", 0, 1, 2), w.turn)
		case event == 8 && disturb:
			w.planPartly(t)
		case event == 7:
			w.Standings(w.now)
		default:
			w.submitRandom(t, disturb)
		}
		before()
		w.plan()
		after()
	}
}

// planPartly has a job cancelled, and perhaps a question asked, while a plan is on its way to the log.
func (w *world) planPartly(t *rapid.T) {
	for range 4 {
		w.submitRandom(t, true)
	}
	plan, _ := w.Plan(w.now)
	if len(plan.Starts) == 0 {
		return
	}
	w.end(plan.Starts[0].JobId)
	if rapid.Bool().Draw(t, "asked") {
		Explain(w.lastID, w.turn)
	}
	w.carryOut(&storepb.Plan{
		Starts: slices.DeleteFunc(plan.Starts[1:], func(start *storepb.Start) bool {
			return !w.Fits(w.jobs[start.JobId], start, w.now)
		}),
	})
}

func (w *world) submitRandom(t *rapid.T, varied bool) {
	j := w.newJob(drawResources(t), pick[int64](t, "limit", 600, 60, 1200, 3600), ownedBy(pick[uint32](t, "user", 1, 2)))
	if varied {
		j.Queueing.Partitions = pick(t, "partitions", []string{"main"}, []string{"main"}, []string{"first"},
			[]string{"first", "main"})
		j.Queueing.TimeMin = pick[int64](t, "time-min", 0, 0, 0, 60)
	}
	if notes, err := w.Admit(j, w.now); err == nil && len(notes) == 0 {
		w.put(j)
	}
}

// checkHoldings adds up the records afresh.
func (w *world) checkHoldings() {
	w.checkCPUs()
	gpus, memory, licenses := map[string]bitset.Set{}, map[string]int64{}, 0
	for _, j := range w.all() {
		if !job.Allocated(j) {
			continue
		}
		w.checkRequest(j)
		licenses += 2 * len(j.Resources.Licenses)
		for _, share := range j.Allocation.Shares {
			spec := w.nodes[share.Node].Spec
			var units bitset.Set
			for _, g := range share.Gres {
				for _, i := range g.Indexes {
					units.Add(int(i))
				}
			}
			if memory[spec.Name] += share.MemoryMib; memory[spec.Name] > spec.MemoryMib || licenses > 3 ||
				gpus[spec.Name].Overlaps(units) ||
				units.Max() >= 2*len(spec.Gres) {
				w.t.Fatalf("%s is over-allocated: %v", spec.Name, w.all())
			}
			gpus[spec.Name] = gpus[spec.Name].Union(units)
		}
	}
}

// checkRequest checks that a job has all that it asked for.
func (w *world) checkRequest(j *api.Job) {
	r, a := j.Resources, j.Allocation
	need := func(ok bool, what string) {
		if !ok {
			w.t.Fatalf("wrong %s: %v got %v", what, r, a)
		}
	}
	w.checkPlacing(j, need)
	var tasks, allGPUs uint32
	for _, share := range a.Shares {
		var gpus uint32
		for _, g := range share.Gres {
			need(len(g.Indexes) == int(g.Count), "GPU indexes")
			if len(r.Gres) > 0 && (r.Gres[0].Type == "" || r.Gres[0].Type == g.Type) {
				gpus += uint32(g.Count)
			}
		}
		tasks, allGPUs = tasks+share.Tasks, allGPUs+gpus
		need(share.Tasks > 0 && (r.TasksPerNode == 0 || share.Tasks <= r.TasksPerNode), "tasks on a node")
		need(share.UsableCpus >= share.Tasks*max(1, r.CpusPerTask) && job.CPUs(share) >= int(share.UsableCpus), "CPUs")
		need(share.Whole || share.UsableCpus >= gpus*r.CpusPerGpu, "CPUs for the GPUs")
		need(r.MemoryBasis != api.MemoryBasis_MEMORY_PER_NODE || share.MemoryMib >= r.MemoryMib, "memory")
		need(r.MemoryBasis != api.MemoryBasis_MEMORY_PER_CPU ||
			share.MemoryMib >= r.MemoryMib*int64(share.Tasks*max(1, r.CpusPerTask)), "memory per CPU")
		need(r.Constraint != "a" || w.nodes[share.Node].Spec.Features[0] == "a", "feature")
		need(r.Constraint != "[a|b]" || w.nodes[share.Node].Spec.Features[0] == w.nodes[a.Shares[0].Node].Spec.Features[0],
			"matching features")
		for _, g := range r.Gres {
			need(gpus >= [...]uint32{uint32(g.Count), 1, uint32(g.Count) * share.Tasks}[g.Basis], "GPUs on a node")
		}
	}
	nodes := w.setOf(a.Nodes)
	need(r.Tasks == 0 || tasks == r.Tasks, "tasks")
	need(len(r.Gres) == 0 || allGPUs >= uint32(r.Gres[0].Count), "GPUs")
	need(len(a.Shares) >= int(r.MinNodes) && (r.MaxNodes == 0 || len(a.Shares) <= int(r.MaxNodes)) &&
		nodes.Count() == len(a.Shares), "nodes")
	need(nodes.Contains(w.setOf(r.Nodes)) && (!r.Contiguous || nodes.Max()-nodes.Min() == nodes.Count()-1), "choice of nodes")
	need(w.partitions[a.Partition].nodes.Contains(nodes), "partition")
}

// checkBackfills checks that, when each reserved start comes, its needs fit beside the other backfill reservations and
// the jobs that may still run.
func (w *world) checkBackfills() {
	for _, r := range w.memo.backfills {
		for _, c := range r.claims {
			left := slices.Clone(c.pool.total)
			for _, u := range c.pool.usages {
				if u.run.due > r.start {
					left.subtract(u.amounts)
				}
			}
			for _, other := range w.memo.backfills {
				for _, d := range other.claims {
					if d.pool == c.pool && d.span.has(r.start) {
						left.subtract(d.amounts)
					}
				}
			}
			if slices.Min(left) < 0 {
				w.t.Fatalf("job %d cannot start at %d as promised: %v is left", r.waiter.id, r.start, left)
			}
		}
	}
}

func TestNothingIsOverAllocatedAndEveryJobStarts(t *testing.T) {
	check(t, func(t *rapid.T) {
		cfg := drawConfig(t, rapid.IntRange(1, 6).Draw(t, "size"))
		if rapid.IntRange(0, 2).Draw(t, "preempts") == 1 {
			cfg.Scheduling.PreemptType, cfg.Partitions[1].PriorityTier = api.PreemptType_PREEMPT_BY_PARTITION, 2
			cfg.Scheduling.PreemptMode, cfg.Partitions[0].GraceTime = pick(t, "mode", api.PreemptMode_PREEMPT_CANCEL,
				api.PreemptMode_PREEMPT_SUSPEND), 30
		}
		w := newWorld(t, cfg)
		w.live(t, true, func() {}, w.checkHoldings)
		w.SetNode(&api.Node{Spec: cfg.Nodes[0], Host: "host"})
		w.plan()
		for probes := 0; len(w.jobs) > 0; probes++ {
			if probes == 500 {
				t.Fatalf("these never ran: %v", w.all())
			}
			w.step(w.now + day)
			w.checkHoldings()
		}
		if w.idleCPUs != w.totalCPUs || len(w.classes) > 0 {
			t.Fatalf("%d of %d CPUs are idle, and %d classes are left", w.idleCPUs, w.totalCPUs, len(w.classes))
		}
	})
}

func TestBackfillDelaysNoReservedStart(t *testing.T) {
	check(t, func(t *rapid.T) {
		cfg := drawConfig(t, rapid.IntRange(1, 6).Draw(t, "size"))
		cfg.Priority.Type, cfg.Scheduling.Backfill = api.PriorityType_PRIORITY_BASIC, true
		w := newWorld(t, cfg)
		// Nothing can come before the first job that waits, so its backfill reservation is final.
		reservedAt := map[uint32]int64{}
		verify := func() {
			w.checkBackfills()
			for i, j := range w.in(api.JobState_PENDING) {
				if at, ok := reservedAt[j.Id]; ok && at <= w.now {
					t.Fatalf("job %d was promised %d, and still waits at %d: %v", j.Id, at, w.now, j.Resources)
				} else if i == 0 && !ok {
					reservedAt[j.Id] = w.standing(j.Id).Start
				}
			}
		}
		w.live(t, false, func() {}, verify)
		for len(w.jobs) > 0 {
			w.step(w.now + day)
			verify()
		}
	})
}

// On one node a backfill reservation has no choice of place, so what is kept between passes can change nothing.
func TestKeptVerdictsChangeNoPlan(t *testing.T) {
	check(t, func(t *rapid.T) {
		w := newWorld(t, drawConfig(t, 1))
		if w.adaptive() {
			w.cfg.Priority.Type = api.PriorityType_PRIORITY_MULTIFACTOR // a new scheduler has seen no flood
		}
		var want *storepb.Plan
		w.live(t, true, func() { want, _ = w.rebuilt(w.cfg, w.book).Plan(w.now) }, func() {
			for _, start := range want.Starts {
				if !proto.Equal(w.jobs[start.JobId].Allocation, start.Allocation) {
					t.Fatalf("a new scheduler plans %v, but the job is %v", start, w.jobs[start.JobId])
				}
			}
			if late, _ := w.rebuilt(w.cfg, w.book).Plan(w.now); len(want.Starts) == 0 && len(late.Starts) > 0 {
				t.Fatalf("a new scheduler also starts %v", late)
			}
		})
	})
}

func TestFollowingASuggestionStartsTheJob(t *testing.T) {
	followed := 0
	check(t, func(t *rapid.T) {
		w := newWorld(t, drawConfig(t, rapid.IntRange(2, 6).Draw(t, "size")))
		w.live(t, true, func() {}, func() {})
		waiting := w.in(api.JobState_PENDING)
		if len(waiting) == 0 {
			return
		}
		j := waiting[rapid.IntRange(0, len(waiting)-1).Draw(t, "job")]
		_, q := w.explain(j.Id, w.now)
		if q == nil {
			return
		}
		remedies := q.remedies(w.turn)
		if len(remedies) == 0 {
			return
		}
		r := remedies[rapid.IntRange(0, len(remedies)-1).Draw(t, "remedy")]
		w.put(r.job)
		if w.plan(); w.jobs[j.Id].State != api.JobState_RUNNING {
			t.Fatalf("%s did not start job %d", r.Option, j.Id)
		}
		followed++
	})
	if followed < 10 {
		t.Errorf("only %d suggestions were made", followed)
	}
}

func FuzzConstraint(f *testing.F) {
	for _, seed := range []string{"a", "a&b|c", "[a|b]&c", "[(a&c)*1&b*2]", "((a", "a*0"} {
		f.Add(seed)
	}
	all := bitset.Range(0, 4)
	features := map[string]bitset.Set{"a": bitset.Of(0, 1), "b": bitset.Of(2, 3), "c": bitset.Of(1, 2)}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parseConstraint(text, features, all, false)
		if err != nil && len(err.Hints) == 0 || err == nil && (len(c.choices) == 0 || !all.Contains(c.choices[0])) {
			t.Fatalf("%q gives %v, %v", text, c, err)
		}
	})
}
