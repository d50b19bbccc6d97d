package sched

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/accounttest"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func gpus(count uint64, typ string, basis api.GresBasis) []*api.GresRequest {
	return []*api.GresRequest{{Name: job.GPU, Type: typ, Count: count, Basis: basis}}
}

// mixed has two old nodes, and two new ones with GPUs.
func mixed() *api.Config {
	cfg := cluster(4)
	for i, n := range cfg.Nodes {
		if n.Features = []string{"old", "ib"}; i >= 2 {
			n.Features[0], n.Weight, n.MemoryMib = "new", 1, 64000
			n.Gres = []*api.Gres{
				{
					Name: job.GPU, Type: "a100", Count: 2,
					Devices: []*api.Device{{Cpus: bitset.Range(8, 16)}, {Cpus: bitset.Range(0, 8)}},
				},
			}
		}
	}
	cfg.Partitions = append(cfg.Partitions, &api.Partition{Name: "short", Nodes: "n[1-2]", MaxTime: 30 * minute, MaxNodes: 1})
	return cfg
}

func TestPlacement(t *testing.T) {
	for _, c := range []struct {
		r *api.Resources
		// want has node:tasks:CPUs for each share.
		want string
	}{
		{&api.Resources{}, "n1:1:0-1"},
		{&api.Resources{Tasks: 4}, "n1:4:0-1,8-9"},
		{&api.Resources{Tasks: 4, Distribution: &api.Distribution{Sockets: api.DistributionMethod_DISTRIBUTE_BLOCK}}, "n1:4:0-3"},
		{&api.Resources{CpusPerTask: 3}, "n1:1:0-3"},
		{&api.Resources{Tasks: 20}, "n1:16:0-15 n2:4:0-1,8-9"},
		{&api.Resources{Tasks: 8, MinNodes: 2, MaxNodes: 2}, "n1:6:0-3,8-9 n2:2:0-1"},
		{&api.Resources{Tasks: 20, Sharing: api.Sharing_SHARING_EXCLUSIVE}, "n1:10:0-15 n2:10:0-15"},
		{&api.Resources{Tasks: 2, ThreadsPerCore: 1}, "n1:2:0-1,8-9"},
		{&api.Resources{Tasks: 40, Overcommit: true}, "n1:40:0-1"},
		{&api.Resources{Tasks: 3, Spread: true}, "n1:1:0-1 n2:1:0-1 n3:1:0-1"},
		{&api.Resources{MinNodes: 2, MaxNodes: 8, ExcludedNodes: "n2"}, "n1:1:0-1 n3:1:0-1 n4:1:0-1"},
		{&api.Resources{MinNodes: 2, MaxNodes: 2, ExcludedNodes: "n2", Contiguous: true}, "n3:1:0-1 n4:1:0-1"},
		{&api.Resources{MinNodes: 2, MaxNodes: 2, ExcludedNodes: "n2", Constraint: "[old|new]&ib"}, "n3:1:0-1 n4:1:0-1"},
		{&api.Resources{Constraint: "[old*1&new*1]"}, "n1:1:0-1 n3:1:0-1"},
		{&api.Resources{Prefer: "new"}, "n3:1:0-1"},
		{&api.Resources{MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 40000}, "n3:1:0-1"},
		{&api.Resources{Gres: gpus(1, "a100", api.GresBasis_GRES_PER_NODE)}, "n3:1:8-9"},
		{&api.Resources{Gres: gpus(3, "", api.GresBasis_GRES_PER_JOB), TasksPerGpu: 2}, "n3:4:0-1,8-9 n4:2:8-9"},
		{
			&api.Resources{
				Nodes: "n2,n1,n2", Distribution: &api.Distribution{Nodes: api.DistributionMethod_DISTRIBUTE_ARBITRARY},
			}, "n1:1:0-1 n2:2:0-1",
		},
	} {
		w := newWorld(t, mixed())
		var got []string
		for _, share := range w.jobs[w.submit(c.r, hour)].Allocation.GetShares() {
			got = append(got, fmt.Sprintf("%s:%d:%s", share.Node, share.Tasks, bitset.Set(share.Cpus)))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%v: got %v, want %s", c.r, got, c.want)
		}
	}
}

func TestAdmit(t *testing.T) {
	for _, c := range []struct {
		r         *api.Resources
		partition string
		limit     int64
		want      string
	}{
		{
			&api.Resources{CpusPerTask: 17}, "main", 0,
			"CPU count per node can not be satisfied|not available|needs 17 CPUs on a node, and the most in partition main is 16",
		},
		{
			&api.Resources{MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 40960}, "short", 0,
			"Memory spec|needs 40G|it would fit in partition main",
		},
		{&api.Resources{Tasks: 65}, "main", 0, "65 tasks|4 nodes in partition main can hold 64"},
		{&api.Resources{Gres: gpus(1, "a10", 0)}, "main", 0, "did you mean a100"},
		{&api.Resources{Gres: []*api.GresRequest{{Name: "fpga", Count: 1}}}, "main", 0, "Invalid generic resource"},
		{&api.Resources{Constraint: "olde"}, "main", 0, "Invalid feature|did you mean old"},
		{&api.Resources{Constraint: "(old"}, "main", 0, "Invalid feature|not closed"},
		{&api.Resources{Nodes: "n3"}, "short", 0, "n3 is not in partition short"},
		{&api.Resources{Licenses: []*api.Count{{Name: "matlab", Count: 4}}}, "main", 0, "Invalid license|the cluster has 3"},
		{&api.Resources{}, "short", hour, "note|1:00:00 is over partition short's maximum of 30:00"},
		{whole(2), "short", 0, "note|needs 2 nodes, and partition short allows a job 1"},
		{whole(5), "main", 0, "note|partition main has 4"},
	} {
		w := newWorld(t, mixed())
		notes, err := w.Admit(w.newJob(c.r, c.limit, inPartition(c.partition)), w.now)
		got := fmt.Sprint("note", notes)
		if err != nil {
			got = fmt.Sprint(*fault.From(err))
		}
		for part := range strings.SplitSeq(c.want, "|") {
			if !strings.Contains(got, part) {
				t.Errorf("%v: %q lacks %q", c.r, got, part)
			}
		}
	}
}

func TestEnforcePartLimits(t *testing.T) {
	for enforce, want := range map[api.LimitEnforcement][2]bool{
		api.LimitEnforcement_ENFORCE_NO: {true, true}, api.LimitEnforcement_ENFORCE_ANY: {false, true},
		api.LimitEnforcement_ENFORCE_ALL: {false, false},
	} {
		cfg := mixed()
		cfg.Jobs.EnforcePartitionLimits = enforce
		w := newWorld(t, cfg)
		for i, partitions := range [][]string{{"short"}, {"short", "main"}} {
			if _, err := w.Admit(w.newJob(nil, hour, inPartition(partitions...)), w.now); (err == nil) != want[i] {
				t.Errorf("%v in %v: %v", enforce, partitions, err)
			}
		}
	}
}

func TestBackfillReachesAnyDepth(t *testing.T) {
	w := newWorld(t, cluster(4))
	w.submit(whole(3), hour)
	first := w.submit(whole(4), hour)
	for i := range 2000 {
		w.put(w.newJob(whole(1), 2*hour+int64(i)))
	}
	w.want(w.submit(whole(1), hour), "n4")
	w.want(first, "Resources")
	w.want(first+1, "Priority")
	if got := w.standing(first); got.Start != w.now+hour || got.Nodes != "n[1-4]" {
		t.Errorf("got %+v", got)
	}
}

func TestAPassTestsOnlyWhatChanged(t *testing.T) {
	w := newWorld(t, cluster(4))
	w.submit(whole(3), hour)
	w.submit(whole(4), hour)
	for i := range 500 {
		w.put(w.newJob(whole(1), 2*hour+int64(i)))
	}
	w.plan()
	w.end(w.submit(&api.Resources{}, minute))
	if w.plan(); w.examined > w.depth() {
		t.Errorf("a pass after a short job came and went tested %d classes", w.examined)
	}
}

func TestStrictOrder(t *testing.T) {
	cfg := cluster(2)
	cfg.Scheduling.Backfill = false
	cfg.Partitions = append(cfg.Partitions, &api.Partition{Name: "part", Nodes: "n2"})
	w := newWorld(t, cfg)
	w.submit(whole(1), hour)
	w.want(w.submit(whole(2), hour), "Resources")
	w.want(w.submit(whole(1), minute), "Priority")
	w.want(w.submit(whole(1), minute, inPartition("part")), "Priority")
}

func TestStrictOrderForecastsNoJobBeforeItsTurn(t *testing.T) {
	cfg := cluster(3)
	cfg.Scheduling.Backfill = false
	w := newWorld(t, cfg)
	w.submit(whole(2), hour)
	w.submit(whole(2), hour)
	small := w.submit(whole(1), minute)
	if listed, asked := w.standing(small).Start, Explain(small, w.turn).ExpectedStart; listed != w.now+hour || asked != listed {
		t.Errorf("it is expected in %d s and in %d s, and its turn is in an hour", listed-w.now, asked-w.now)
	}
}

func TestTimeMinAndDeadline(t *testing.T) {
	w := newWorld(t, cluster(3))
	w.submit(whole(1), hour)
	w.submit(whole(3), hour)
	flexible := w.submit(whole(1), day, func(j *api.Job) { j.Queueing.TimeMin = 10 * minute })
	urgent := w.submit(whole(1), 0, func(j *api.Job) { j.Queueing.Deadline = w.now + 20*minute })
	if a, b := w.jobs[flexible], w.jobs[urgent]; a.TimeLimit != hour || b.TimeLimit != 20*minute {
		t.Errorf("got %v and %v", a, b)
	}
}

func TestPriorityOrder(t *testing.T) {
	cfg := cluster(1)
	cfg.Priority = &api.PriorityPolicy{
		Type: api.PriorityType_PRIORITY_MULTIFACTOR, WeightPartition: 1000, WeightAge: 100, MaxAge: 100,
	}
	cfg.Partitions[0].PriorityJobFactor = 2
	cfg.Partitions = append(cfg.Partitions, &api.Partition{Name: "tier", Nodes: "n1", PriorityTier: 1, PriorityJobFactor: 1})
	w := newWorld(t, cfg)
	w.submit(whole(1), minute)
	nice := w.submit(whole(1), minute, func(j *api.Job) { j.Queueing.Nice = 200 })
	plain, tier := w.submit(whole(1), minute), w.submit(whole(1), minute, inPartition("tier"))
	w.sleep(30)
	if got := []uint32{w.standing(nice).Priority, w.standing(plain).Priority, w.standing(tier).Priority}; !slices.Equal(got,
		[]uint32{830, 1030, 530}) {
		t.Errorf("got %v", got)
	}
	for _, id := range []uint32{tier, plain, nice} {
		w.sleep(minute)
		w.want(id, "n1")
	}
}

func TestArrayStartsUpToItsRoom(t *testing.T) {
	w := newWorld(t, cluster(1))
	for startable, want := range map[int]int{3: 3, 1000000: 8} {
		j := w.newJob(&api.Resources{}, hour)
		w.Offer(j, startable)
		if plan, _ := w.Plan(w.now); len(plan.Starts) != want {
			t.Errorf("with room for %d, %d started", startable, len(plan.Starts))
		}
		w.Offer(j, 0)
	}
}

func TestHeterogeneousPartsStartTogether(t *testing.T) {
	w := newWorld(t, cluster(3))
	w.submit(whole(1), hour)
	part := func(offset uint32) func(*api.Job) {
		return func(j *api.Job) { j.Component = &api.Component{LeaderId: 2, Offset: offset, Size: 2} }
	}
	a, b := w.submit(whole(1), hour, part(0)), w.submit(whole(2), hour, part(1))
	w.want(b, "Resources")
	w.want(w.submit(whole(1), 2*hour), "Priority")
	w.sleep(hour)
	w.want(a, "n1")
	w.want(b, "n[2-3]")
}

func TestReservations(t *testing.T) {
	w := newWorld(t, cluster(2))
	class := &api.Reservation{
		Name: "class", Nodes: "n[1-2]", Users: []string{"ann"}, Start: w.now + hour, End: w.now + 2*hour,
		Recurrence: api.Recurrence_DAILY,
	}
	w.reserve(class)
	inClass := func(j *api.Job) { j.Queueing.Reservation = "class" }
	if _, err := w.Admit(w.newJob(nil, 0, inClass, ownedBy(2)), w.now); !fault.Is(err, reservationDenied) {
		t.Errorf("a stranger got %v", err)
	}
	long, endless, pupil := w.submit(whole(1), 3*hour), w.submit(whole(1), 2*day), w.submit(whole(1), 0, inClass)
	w.want(long, "ReqNodeNotAvail, May be reserved for other job")
	w.want(pupil, "Reservation")
	if e := Explain(long, w.turn); len(e.Suggestions) != 1 || e.Suggestions[0].Option != "--time=59:00" ||
		e.ExpectedStart != class.End {
		t.Errorf("got %v", e)
	}
	w.sleep(hour)
	if w.want(pupil, "n1"); w.jobs[pupil].TimeLimit != hour || w.Use("n2", w.now).Reservation != "class" {
		t.Errorf("got %v", w.jobs[pupil])
	}
	w.sleep(hour)
	w.want(long, "n1")
	w.want(endless, "ReqNodeNotAvail, May be reserved for other job")
}

func preempting(mode api.PreemptMode) *api.Config {
	cfg := cluster(2)
	cfg.Scheduling.PreemptType, cfg.Scheduling.PreemptMode = api.PreemptType_PREEMPT_BY_PARTITION, mode
	cfg.Scheduling.CountMemory, cfg.Partitions[0].GraceTime = false, minute
	cfg.Partitions = append(cfg.Partitions, &api.Partition{Name: "high", Nodes: "n[1-2]", PriorityTier: 1})
	return cfg
}

func TestPreemptionTakesTheFewestAndKeepsTheRoom(t *testing.T) {
	w := newWorld(t, preempting(api.PreemptMode_PREEMPT_CANCEL))
	older := w.submit(whole(1), day)
	w.sleep(1)
	younger := w.submit(whole(1), day)
	high := w.submit(whole(1), hour, inPartition("high"))
	waiting := w.submit(whole(1), minute)
	w.sleep(minute - 1)
	w.want(younger, "n2")
	w.want(high, "Resources")
	w.sleep(1)
	for id, want := range map[uint32]string{older: "n1", younger: "ended", high: "n2", waiting: "Resources"} {
		w.want(id, want)
	}
}

func TestSuspendedJobResumesBeforeOthersStart(t *testing.T) {
	w := newWorld(t, preempting(api.PreemptMode_PREEMPT_SUSPEND))
	low := w.submit(whole(2), day)
	high := w.submit(whole(1), hour, inPartition("high"))
	other := w.submit(whole(1), minute)
	for id, want := range map[uint32]string{low: "suspended", high: "n1", other: "Resources"} {
		w.want(id, want)
	}
	w.sleep(hour)
	w.want(low, "n[1-2]")
}

func (w *world) edit(edits ...*api.AccountEdit) {
	w.t.Helper()
	if _, err := accounttest.Try(w.book, &api.AccountChange{Edits: edits}, "root", w.now); err != nil {
		w.t.Fatalf("%#v", err)
	}
}

func TestPreemptionByQOSAfterExemptTime(t *testing.T) {
	cfg := cluster(1)
	cfg.Scheduling.PreemptType, cfg.Scheduling.PreemptMode = api.PreemptType_PREEMPT_BY_QOS, api.PreemptMode_PREEMPT_CANCEL
	cfg.Scheduling.PreemptExemptTime = 10 * minute
	w := newWorld(t, cfg)
	w.edit(manage.Add(api.Entity_QUALITY_OF_SERVICE, "urgent", "Preempt=normal"))
	low := w.submit(whole(1), day)
	w.submit(whole(1), day)
	urgent := w.submit(whole(1), hour, func(j *api.Job) { j.Queueing.Qos = "urgent" })
	w.sleep(10*minute - 1)
	w.want(low, "n1")
	w.sleep(2)
	w.want(urgent, "n1")
}

func TestNoReserveHoldsNobodyBack(t *testing.T) {
	w := newWorld(t, cluster(2))
	w.edit(manage.Add(api.Entity_QUALITY_OF_SERVICE, "standby", "Flags=NoReserve"))
	w.submit(whole(1), hour)
	wide := w.submit(whole(2), hour, func(j *api.Job) { j.Queueing.Qos = "standby" })
	long := w.submit(whole(1), day)
	w.want(long, "n2")
	w.end(long)
	w.sleep(hour)
	w.want(wide, "n[1-2]")
}

func TestAMagneticReservationTakesWhatItAdmits(t *testing.T) {
	w := newWorld(t, cluster(2))
	w.reserve(&api.Reservation{
		Name: "class", Nodes: "n2", Users: []string{"ann"}, Start: w.now + hour, End: w.now + 3*hour, Magnetic: true,
	})
	w.want(w.submit(whole(1), day), "n1")
	stranger, tooLong, pupil := w.submit(whole(1), 90*minute, ownedBy(2)), w.submit(whole(1), 3*hour), w.submit(whole(1),
		90*minute)
	w.sleep(hour)
	if w.want(pupil, "n2"); job.Reservation(w.jobs[pupil]) != "class" || job.Active(w.jobs[stranger]) ||
		job.Active(w.jobs[tooLong]) {
		t.Errorf("got %v", w.all())
	}
}

func TestARangeOfNodesKeepsWithinTheAccountsLimit(t *testing.T) {
	cfg := cluster(4)
	cfg.Accounting = &api.AccountingPolicy{EnforceAssociations: true, EnforceLimits: true}
	w := newWorld(t, cfg)
	w.edit(manage.Add(api.Entity_ACCOUNT, "lab", "MaxNodes=2"), manage.Add(api.Entity_USER, "ann", "Account=lab"))
	inLab := func(j *api.Job) { j.Queueing.Account = "lab" }
	w.want(w.submit(&api.Resources{MinNodes: 1, MaxNodes: 4}, hour, inLab), "n[1-2]")
	w.want(w.submit(&api.Resources{MinNodes: 3}, hour, inLab), "AssocMaxNodePerJobLimit")
}

func TestTorusHoldsTransitNodes(t *testing.T) {
	cfg := cluster(36)
	cfg.Topologies = []*api.Topology{{Toruses: []*api.Torus{{Dims: []uint32{3, 3, 4}, Nodes: "n[1-36]", Isolate: true}}}}
	w := newWorld(t, cfg)
	big := w.submit(whole(32), hour)
	transit := w.setOf(w.jobs[big].Allocation.TransitNodes)
	if transit.Count() != 4 || !w.Use(w.nodeStates[transit.Min()].spec.Name, w.now).Transit {
		t.Fatalf("got %v", w.jobs[big].Allocation)
	}
	small := w.submit(whole(1), hour)
	w.want(small, "Resources")
	w.end(big)
	if w.plan(); w.jobs[small].State != api.JobState_RUNNING {
		t.Error("the transit nodes were not freed")
	}
}

func TestSwitchesHoldAJobBackForAWhile(t *testing.T) {
	cfg := cluster(4)
	cfg.Topologies = []*api.Topology{
		{
			Switches: []*api.Switch{
				{Name: "l", Nodes: "n[1-2]"}, {Name: "r", Nodes: "n[3-4]"}, {Name: "top", Children: []string{"l", "r"}},
			},
		},
	}
	w := newWorld(t, cfg)
	w.submit(&api.Resources{Nodes: "n1,n3", Sharing: api.Sharing_SHARING_EXCLUSIVE}, hour)
	r := whole(2)
	r.Switches, r.SwitchWait = 1, 2*minute
	id := w.submit(r, hour)
	w.sleep(minute)
	w.want(id, "Resources")
	w.sleep(minute)
	w.want(id, "n[2,4]")
}

func adaptiveWorld(t *testing.T, nodes int) *world {
	cfg := cluster(nodes)
	cfg.Priority.Type = api.PriorityType_PRIORITY_ADAPTIVE
	return newWorld(t, cfg)
}

func TestAdaptiveLearnsAndRemembers(t *testing.T) {
	w := adaptiveWorld(t, 1)
	for uid, runs := range map[uint32]int64{1: 3 * hour, 2: minute} {
		id := w.submit(whole(1), day, ownedBy(uid))
		w.sleep(runs)
		w.end(id)
	}
	learnt := w.Memory()
	if w.Scheduler = w.rebuilt(w.cfg, w.book); !proto.Equal(w.Memory(), learnt) {
		t.Errorf("%v came back as %v", learnt, w.Memory())
	}
	w.submit(whole(1), minute, ownedBy(3))
	slow, quick := w.submit(whole(1), day, ownedBy(1)), w.submit(whole(1), day, ownedBy(2))
	w.sleep(hour)
	w.want(quick, "n1") // far past its prediction
	w.want(slow, "Resources")
}

// flood keeps short one-core jobs waiting until a wide, long job starts, and returns how long that took.
func flood(w *world, users uint32, limit int64) int64 {
	top := func() {
		for w.waiters.Len() < 20 {
			w.put(w.newJob(&api.Resources{}, limit, ownedBy(10+w.lastID%users)))
		}
		w.plan()
	}
	top()
	wide := w.submit(whole(1), 2*day, ownedBy(1))
	for w.jobs[wide].State == api.JobState_PENDING && w.now < beginning+30*day {
		w.step(never)
		top()
	}
	return w.now - beginning
}

func TestAdaptiveStarvesNoJob(t *testing.T) {
	if waited := flood(adaptiveWorld(t, 1), 1, 10*minute); waited > 6*hour {
		t.Errorf("behind one user's flood, a job waited %d hours", waited/hour)
	}
	if waited := flood(adaptiveWorld(t, 1), 100, 10*minute); waited > 4*day {
		t.Errorf("behind many users' small jobs, a job waited %d hours", waited/hour)
	}
}

func TestRoomOfADroppedStartIsUsed(t *testing.T) {
	cfg := cluster(4)
	cfg.Scheduling.Reservations = 1
	w := newWorld(t, cfg)
	w.submit(whole(1), hour)
	w.submit(whole(4), hour)
	dropped, waits, small := w.newJob(whole(2), minute), w.newJob(whole(2), 2*minute), w.newJob(whole(1), minute)
	for _, j := range []*api.Job{dropped, waits, small} {
		w.put(j)
	}
	plan, _ := w.Plan(w.now)
	w.end(dropped.Id)
	w.carryOut(&storepb.Plan{Starts: plan.Starts[1:]})
	w.plan()
	w.want(small.Id, "n4")
	w.want(waits.Id, "n[2-3]")
}

func TestThePartsOfAHeterogeneousJobCountTogetherAgainstLimits(t *testing.T) {
	cfg := cluster(3)
	cfg.Accounting = &api.AccountingPolicy{EnforceLimits: true}
	w := newWorld(t, cfg)
	limit := &api.Limit{Kind: api.LimitKind_GRP_TRES, Tres: job.TresCPU, Value: 40}
	w.book.Put(&storepb.AccountRecords{Qos: []*api.QOS{{Id: 1, Name: account.DefaultQOS, Limits: []*api.Limit{limit}}}}, w.now)
	first := w.submit(whole(1), hour)
	part := func(offset uint32) func(*api.Job) {
		return func(j *api.Job) { j.Component = &api.Component{LeaderId: 2, Offset: offset, Size: 2} }
	}
	// Each part asks for one CPU and is given 16, which only its allocation shows.
	a, b := w.submit(whole(1), hour, part(0)), w.submit(whole(1), hour, part(1))
	w.want(a, "QOSGrpCpuLimit")
	w.end(first)
	w.plan()
	w.want(a, "n1")
	w.want(b, "n2")
}

// This is the example in the package's comment.
func TestTheWorkedExample(t *testing.T) {
	w := newWorld(t, cluster(2))
	w.submit(whole(1), hour)
	b, c, c2 := w.submit(whole(2), hour), w.submit(whole(1), 2*hour), w.submit(whole(1), 2*hour)
	d := w.submit(whole(1), 30*minute)
	w.want(d, "n2")
	before := slices.Clone(w.memo.backfills)
	w.end(d)
	w.plan()
	if len(before) != 3 || !slices.Equal(w.memo.backfills, before) {
		t.Errorf("the end of D turned the backfill reservations %v into %v", before, w.memo.backfills)
	}
	w.want(b, "Resources")
	w.want(c2, "Priority")
	if ofB, ofC := w.standing(b), w.standing(c); ofB.Start != w.now+hour || ofC.Start != w.now+2*hour || ofC.Nodes != "n1" {
		t.Errorf("B has %+v, and C %+v", ofB, ofC)
	}
}

func TestJobsOfferedOutOfOrderStartOldestFirst(t *testing.T) {
	check(t, func(t *rapid.T) {
		w := newWorld(t, cluster(4))
		var jobs []*api.Job
		for range 12 {
			jobs = append(jobs, w.newJob(nil, hour))
		}
		offered := map[uint32]bool{}
		for range 40 {
			j, startable := jobs[rapid.IntRange(0, len(jobs)-1).Draw(t, "job")], pick(t, "startable", 1, 1, 0)
			w.Offer(j, startable)
			if offered[j.Id] = true; startable == 0 {
				delete(offered, j.Id)
			}
			if !rarely(t, "pass") {
				continue
			}
			plan, _ := w.Plan(w.now)
			var got []uint32
			for _, start := range plan.Starts {
				got = append(got, start.JobId)
			}
			if want := slices.Sorted(maps.Keys(offered)); !slices.Equal(got, want) {
				t.Fatalf("the plan starts %v, want %v", got, want)
			}
		}
	})
}
