// Package sim replays a workload through the scheduler that runs real clusters,
// on a clock of its own. The scheduler learns a job's run time only when it ends.
package sim

import (
	"cmp"
	"container/heap"
	"context"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const (
	// epoch is when a replay begins. To the scheduler, a time of 0 is no time.
	epoch = 1_000_000_000
	// patience is how long a replay waits for time alone to let a job start, once nothing runs or is to come.
	patience = 30 * 24 * 3600
	// reportEvery is the number of events between two reports of progress.
	reportEvery = 4096
)

// A Workload is a cluster and the jobs that it is given.
type Workload struct {
	Config *api.Config
	// Accounts may be nil.
	Accounts *api.AccountBook
	// Jobs are in order of submission.
	Jobs []Job
}

// A Job is a request, and how long it runs once it starts. Times are seconds on the workload's own clock.
type Job struct {
	Number, Submit, Run int64
	// Limit is 0 to leave it to the partition.
	Limit     int64
	Owner     *api.Owner
	Resources *api.Resources
	Queueing  *api.Queueing
}

// A Policy changes how a cluster schedules.
type Policy struct {
	Name, Summary string
	priority      api.PriorityType
	backfill      bool
	// SuspendTime, unless 0, replaces the cluster's. BootTime, unless 0, is how long a node takes to power up, and
	// otherwise it takes its ResumeTimeout.
	SuspendTime, BootTime int64
}

// Current is the policy that changes nothing.
const Current = "current"

// Policies lists those that a replay can try.
func Policies() []Policy {
	return []Policy{
		{Name: Current, Summary: "the configuration's own"},
		{Name: "fcfs", Summary: "strict order of arrival"},
		{Name: "easy", Summary: "order of arrival, with backfill behind one backfill reservation", backfill: true},
		{Name: "adaptive", Summary: "priority/adaptive with backfill", priority: api.PriorityType_PRIORITY_ADAPTIVE,
			backfill: true},
	}
}

func (p Policy) configure(w *Workload) *api.Config {
	cfg := proto.CloneOf(w.Config)
	if p.Name != Current {
		cfg.Priority.Type, cfg.Scheduling.Backfill, cfg.Scheduling.Reservations = p.priority, p.backfill, 1
	}
	// A log does not say what a job would have lost by being preempted.
	cfg.Scheduling.PreemptType = api.PreemptType_PREEMPT_NEVER
	if w.Accounts == nil {
		cfg.Accounting = &api.AccountingPolicy{}
	}
	p.configurePower(cfg)
	return cfg
}

// An Outcome is what became of one job.
type Outcome struct {
	// Ran is false for a job that the cluster refused or could never start.
	Ran        bool
	Start, End int64
	CPUs       int64
}

// A Result is one policy's schedule.
type Result struct {
	Policy   Policy
	Workload *Workload
	// Outcomes has one entry for each of the workload's jobs.
	Outcomes []Outcome
	// WhyLeftOut says why the first job that did not run did not.
	WhyLeftOut string
	// SavesPower says that the rest was worked out: how long nodes were powered in all, and how often one was powered up.
	SavesPower         bool
	NodeSeconds, Boots int64
}

type replay struct {
	*Result
	book      *account.Book
	scheduler *sched.Scheduler
	// shift turns the workload's times into the scheduler's.
	shift, now int64
	waiting    map[uint32]*api.Job
	running    endings
	done       int
	// power is nil if none is saved.
	power *powerSaving
}

// host serves every node.
const host = "simulated"

// Replay runs a workload under a policy. Now and then it tells progress how many jobs are done.
func Replay(ctx context.Context, w *Workload, policy Policy, progress func(done int)) (*Result, error) {
	r := newReplay(w, policy)
	next, wake, lastEvent := 0, int64(0), int64(epoch)
	timeMayHelp := func() bool {
		return wake != 0 && (len(r.waiting) > 0 && wake < lastEvent+patience || r.power != nil && len(r.power.configuring) > 0)
	}
	for step := 0; next < len(w.Jobs) || len(r.running) > 0 || timeMayHelp(); step++ {
		if step%reportEvery == 0 {
			progress(r.done)
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
		}
		event := int64(math.MaxInt64)
		if next < len(w.Jobs) {
			event = w.Jobs[next].Submit + r.shift
		}
		if len(r.running) > 0 {
			event = min(event, r.running[0].at)
		}
		r.now = min(event, cmp.Or(wake, event))
		if r.now == event {
			lastEvent = event
		}
		for len(r.running) > 0 && r.running[0].at <= r.now {
			r.end(heap.Pop(&r.running).(ending).job)
		}
		for ; next < len(w.Jobs) && w.Jobs[next].Submit+r.shift <= r.now; next++ {
			r.submit(next)
		}
		wake = r.planAndSavePower()
	}
	if r.power != nil {
		r.power.finish()
	}
	r.explainLeftOut()
	return r.Result, nil
}

func newReplay(w *Workload, policy Policy) *replay {
	cfg := policy.configure(w)
	r := &replay{book: account.New(), waiting: map[uint32]*api.Job{}}
	r.Result = &Result{Policy: policy, Workload: w, Outcomes: make([]Outcome, len(w.Jobs))}
	if len(w.Jobs) > 0 {
		r.shift = epoch - w.Jobs[0].Submit
	}
	if w.Accounts != nil {
		r.book.Load(w.Accounts)
	}
	r.book.Configure(cfg)
	r.scheduler = sched.New(cfg, r.book)
	r.scheduler.SetReachable(host, true)
	for _, spec := range cfg.Nodes {
		r.scheduler.SetNode(&api.Node{Spec: spec, Host: host})
	}
	if r.SavesPower = node.SavesPower(cfg); r.SavesPower {
		r.now = epoch
		r.power = newPowerSaving(r, cfg)
	}
	return r
}

func (r *replay) observe(old, j *api.Job) {
	r.book.Observe(old, j, r.now)
	r.scheduler.Observe(old, j, r.now)
}

func (r *replay) submit(index int) {
	from := &r.Workload.Jobs[index]
	j := &api.Job{
		Id: uint32(index + 1), Owner: from.Owner, Resources: from.Resources, Queueing: from.Queueing,
		TimeLimit: from.Limit, SubmitTime: r.now, EligibleTime: r.now,
	}
	notes, err := r.scheduler.Admit(j, r.now)
	if err != nil {
		notes = slices.Concat(fault.From(err).Hints, []string{err.Error()})
	}
	if len(notes) > 0 {
		r.WhyLeftOut = cmp.Or(r.WhyLeftOut, notes[0])
		r.done++
		return
	}
	r.waiting[j.Id] = j
	r.observe(nil, j)
	r.scheduler.Offer(j, 1)
}

func (r *replay) planAndSavePower() (wake int64) {
	if r.power == nil {
		return r.plan()
	}
	r.power.boot()
	for more := true; more; more = r.power.tend() {
		wake = r.plan()
	}
	return units.Earliest(wake, r.power.due)
}

// plan starts all that can start, and returns when to plan again.
func (r *replay) plan() (wake int64) {
	for more := len(r.waiting) > 0; more; {
		var plan *storepb.Plan
		plan, wake = r.scheduler.Plan(r.now)
		for _, start := range plan.Starts {
			r.start(start)
		}
		more = r.scheduler.LastPlanFull()
	}
	return wake
}

func (r *replay) start(start *storepb.Start) {
	old := r.waiting[start.JobId]
	delete(r.waiting, old.Id)
	j := job.Copy(old)
	j.State, j.Allocation, j.StartTime, j.TimeLimit = api.JobState_RUNNING, start.Allocation, r.now, start.TimeLimit
	if r.power != nil {
		r.power.hold(j, 1)
		j.Configuring = !r.power.powered(j)
	}
	if !j.Configuring {
		r.launch(old, j)
		return
	}
	r.observe(old, j)
	r.power.configuring, r.power.due = append(r.power.configuring, j), r.now
}

func (r *replay) launch(old, j *api.Job) {
	run := r.Workload.Jobs[j.Id-1].Run
	if j.TimeLimit > 0 {
		run = min(run, j.TimeLimit)
	}
	r.observe(old, j)
	heap.Push(&r.running, ending{r.now + run, j})
	outcome := Outcome{Ran: true, Start: r.now - r.shift, End: r.now - r.shift + run}
	for _, share := range j.Allocation.Shares {
		outcome.CPUs += int64(job.CPUs(share))
	}
	r.Outcomes[j.Id-1] = outcome
}

func (r *replay) end(old *api.Job) {
	j := job.Copy(old)
	j.State, j.EndTime = api.JobState_COMPLETED, r.now
	r.observe(old, j)
	if r.done++; r.power != nil {
		r.power.hold(j, -1)
	}
}

func (r *replay) explainLeftOut() {
	if i := slices.IndexFunc(r.Outcomes, func(o Outcome) bool { return !o.Ran }); i >= 0 && r.waiting[uint32(i+1)] != nil {
		r.WhyLeftOut = r.scheduler.Standings(r.now).Of(r.waiting[uint32(i+1)]).Cause
	}
}

type ending struct {
	at  int64
	job *api.Job
}

// endings is a heap, soonest first.
type endings []ending

func (e endings) Len() int { return len(e) }
func (e endings) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].job.Id < e[j].job.Id
}
func (e endings) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *endings) Push(x any)   { *e = append(*e, x.(ending)) }
func (e *endings) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// CPUs is the size of the workload's cluster.
func (w *Workload) CPUs() (n int) {
	for _, spec := range w.Config.Nodes {
		n += node.CPUs(spec.Layout)
	}
	return n
}

// AddRecord appends a job of a cluster's history, if it ran and has ended. It arrives when it became eligible,
// free of its dependencies, reservation and deadline. Sort the workload afterwards.
func (w *Workload) AddRecord(j *api.Job) {
	if j.StartTime == 0 || j.Allocation == nil || !job.Ended(j) {
		return
	}
	queueing := &api.Queueing{
		Partitions: j.Queueing.GetPartitions(), Account: j.Queueing.GetAccount(), Qos: j.Queueing.GetQos(),
		Nice: j.Queueing.GetNice(), TimeMin: j.Queueing.GetTimeMin(),
	}
	run, limit := max(1, job.Elapsed(j, j.EndTime)), j.TimeLimit
	w.Jobs = append(w.Jobs, Job{
		Number: int64(j.Id), Submit: cmp.Or(j.EligibleTime, j.SubmitTime), Run: run, Limit: limit,
		Owner: j.Owner, Resources: j.Resources, Queueing: queueing,
	})
}

// Sort puts the jobs in order of submission.
func (w *Workload) Sort() {
	slices.SortStableFunc(w.Jobs, func(a, b Job) int {
		return cmp.Or(cmp.Compare(a.Submit, b.Submit), cmp.Compare(a.Number, b.Number))
	})
}
