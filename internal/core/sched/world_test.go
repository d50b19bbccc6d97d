package sched

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const beginning = 1_800_000_000

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A world plays the state's part around a scheduler.
type world struct {
	*Scheduler
	t            failer
	now, wake    int64
	lastID       uint32
	jobs         map[uint32]*api.Job
	nodes        map[string]*api.Node
	reservations []*api.Reservation
}

// cluster has like nodes of 2 sockets, 4 cores each and 2 threads, in one partition.
func cluster(nodes int) *api.Config {
	cfg := &api.Config{
		Scheduling: &api.SchedulingPolicy{Backfill: true, Reservations: 16, CountMemory: true},
		Priority:   &api.PriorityPolicy{}, Jobs: &api.JobPolicy{}, Accounting: &api.AccountingPolicy{},
		Licenses: []*api.Count{{Name: "matlab", Count: 3}},
	}
	var names []string
	for i := range nodes {
		names = append(names, fmt.Sprint("n", i+1))
		cfg.Nodes = append(cfg.Nodes, &api.NodeSpec{
			Name: names[i], MemoryMib: 32000, Layout: &api.Layout{Sockets: 2, CoresPerSocket: 4, ThreadsPerCore: 2},
		})
	}
	cfg.Partitions = []*api.Partition{{Name: "main", Nodes: hostlist.Fold(names), MaxTime: -1}}
	return cfg
}

func newWorld(t failer, cfg *api.Config) *world {
	w := &world{t: t, now: beginning, jobs: map[uint32]*api.Job{}, nodes: map[string]*api.Node{}}
	for _, spec := range cfg.Nodes {
		w.nodes[spec.Name] = &api.Node{Spec: spec, Host: "host"}
	}
	book := account.New()
	book.Configure(cfg)
	w.Scheduler = w.rebuilt(cfg, book)
	return w
}

// rebuilt is a new scheduler that has been told everything.
func (w *world) rebuilt(cfg *api.Config, book *account.Book) *Scheduler {
	s := New(cfg, book)
	if w.Scheduler != nil {
		s.Remember(w.Memory())
	}
	s.SetReachable("host", true)
	for _, n := range w.nodes {
		s.SetNode(n)
	}
	s.SetReservations(w.reservations)
	for _, j := range w.all() {
		if s.Observe(nil, j, w.now); j.State == api.JobState_PENDING {
			s.Offer(j, 1)
		}
	}
	return s
}

func (w *world) all() (jobs []*api.Job) {
	for _, id := range slices.Sorted(maps.Keys(w.jobs)) {
		jobs = append(jobs, w.jobs[id])
	}
	return jobs
}

func (w *world) in(state api.JobState) []*api.Job {
	return slices.DeleteFunc(w.all(), func(j *api.Job) bool { return j.State != state })
}

func (w *world) put(j *api.Job) {
	w.book.Observe(w.jobs[j.Id], j, w.now)
	w.Observe(w.jobs[j.Id], j, w.now)
	if w.jobs[j.Id] = j; j.State == api.JobState_PENDING {
		w.Offer(j, 1)
	} else if job.Ended(j) {
		delete(w.jobs, j.Id)
	}
}

func (w *world) change(id uint32, edit func(*api.Job)) {
	j := job.Copy(w.jobs[id])
	edit(j)
	w.put(j)
}

func (w *world) newJob(r *api.Resources, limit int64, edits ...func(*api.Job)) *api.Job {
	w.lastID++
	j := &api.Job{
		Id: w.lastID, Owner: &api.Owner{Uid: 1, User: "ann"}, Resources: r, TimeLimit: limit, SubmitTime: w.now,
		EligibleTime: w.now,
		Queueing:     &api.Queueing{Partitions: []string{"main"}, Account: account.Root, Qos: account.DefaultQOS},
	}
	for _, edit := range edits {
		edit(j)
	}
	return j
}

// submit queues a job, and then plans.
func (w *world) submit(r *api.Resources, limit int64, edits ...func(*api.Job)) uint32 {
	w.t.Helper()
	j := w.newJob(r, limit, edits...)
	if _, err := w.Admit(j, w.now); err != nil {
		w.t.Fatalf("job %v: %#v", j, err)
	}
	w.put(j)
	w.plan()
	return j.Id
}

func (w *world) end(id uint32) {
	w.change(id, func(j *api.Job) { j.State, j.EndTime = api.JobState_COMPLETED, w.now })
}

func (w *world) reserve(list ...*api.Reservation) {
	w.reservations = list
	w.SetReservations(list)
}

// plan carries out one plan.
func (w *world) plan() (plan *storepb.Plan) {
	w.t.Helper()
	plan, w.wake = w.Plan(w.now)
	w.carryOut(plan)
	return plan
}

func (w *world) carryOut(plan *storepb.Plan) {
	w.t.Helper()
	for _, p := range plan.Preemptions {
		w.change(p.JobId, func(j *api.Job) {
			if j.PreemptTime = w.now + p.GraceTime; p.Mode == api.PreemptMode_PREEMPT_SUSPEND {
				j.State, j.SuspendTime = api.JobState_SUSPENDED, w.now
			}
		})
	}
	for _, id := range plan.Resumptions {
		w.change(id, func(j *api.Job) {
			j.State, j.PreemptTime, j.SuspendedFor = api.JobState_RUNNING, 0, j.SuspendedFor+w.now-j.SuspendTime
		})
	}
	for _, start := range plan.Starts {
		if !w.Fits(w.jobs[start.JobId], start, w.now) {
			w.t.Fatalf("a start that was just planned does not fit: %v", plan)
		}
		w.change(start.JobId, func(j *api.Job) {
			j.State, j.Allocation, j.StartTime, j.TimeLimit = api.JobState_RUNNING, start.Allocation, w.now, start.TimeLimit
		})
	}
}

// endOf is when a running job is out of time or of grace.
func endOf(j *api.Job) int64 {
	end := int64(never)
	for _, t := range []int64{job.Due(j), j.PreemptTime} {
		if t != 0 {
			end = min(end, t)
		}
	}
	return end
}

// step goes on to the next end or wake, but not past a time, and plans.
func (w *world) step(until int64) {
	for _, j := range w.in(api.JobState_RUNNING) {
		until = min(until, endOf(j))
	}
	if w.wake != 0 {
		until = min(until, w.wake)
	}
	w.now = until
	for _, j := range w.in(api.JobState_RUNNING) {
		if endOf(j) <= w.now {
			w.end(j.Id)
		}
	}
	w.plan()
}

func (w *world) sleep(seconds int64) {
	for until := w.now + seconds; w.now < until; {
		w.step(until)
	}
}

func (w *world) turn(use func(*Scheduler, int64)) { use(w.Scheduler, w.now) }

func (w *world) standing(id uint32) Standing { return w.Standings(w.now).Of(w.jobs[id]) }

// want checks where a job runs or, for one that waits, its reason.
func (w *world) want(id uint32, where string) {
	w.t.Helper()
	got := "ended"
	switch j := w.jobs[id]; {
	case j == nil:
	case j.State == api.JobState_PENDING:
		got = w.standing(id).Reason
	case j.State == api.JobState_SUSPENDED:
		got = "suspended"
	default:
		got = j.Allocation.Nodes
	}
	if got != where {
		w.t.Fatalf("job %d: got %s, want %s", id, got, where)
	}
}

func whole(nodes uint32) *api.Resources {
	return &api.Resources{MinNodes: nodes, MaxNodes: nodes, Sharing: api.Sharing_SHARING_EXCLUSIVE}
}

func inPartition(names ...string) func(*api.Job) {
	return func(j *api.Job) { j.Queueing.Partitions = names }
}

func ownedBy(uid uint32) func(*api.Job) {
	return func(j *api.Job) { j.Owner = &api.Owner{Uid: uid, User: fmt.Sprint("user", uid)} }
}
