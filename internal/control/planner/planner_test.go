package planner

import (
	"context"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A cluster plays the state and the log around a planner. It has one node with two CPUs.
type cluster struct {
	*Planner
	t testing.TB
	// log is held while a plan is committed, so a test that holds it stops the passes.
	log   sync.Mutex
	plans chan *storepb.Plan

	lock   sync.Mutex
	cfg    *api.Config
	book   *account.Book
	jobs   map[uint32]*api.Job
	index  uint64
	lastID uint32
	habits []*storepb.Habit
	// midView, unless nil, is called when half of a view's jobs have been read.
	midView func()
}

func newCluster(t testing.TB, habits ...*storepb.Habit) *cluster {
	c := &cluster{t: t, book: account.New(), jobs: map[uint32]*api.Job{}, plans: make(chan *storepb.Plan, 100), habits: habits}
	c.cfg = &api.Config{
		Scheduling: &api.SchedulingPolicy{Backfill: true, Reservations: 4}, Jobs: &api.JobPolicy{},
		Priority: &api.PriorityPolicy{Type: api.PriorityType_PRIORITY_ADAPTIVE},
		Nodes: []*api.NodeSpec{
			{Name: "n1", MemoryMib: 1000, Layout: &api.Layout{Sockets: 1, CoresPerSocket: 2, ThreadsPerCore: 1}},
		},
		Partitions: []*api.Partition{{Name: "main", Nodes: "n1", MaxTime: -1}},
	}
	c.book.Configure(c.cfg)
	c.Planner = New(Options{
		View: c.view, Commit: c.commit, UnlessPaused: func(pass func()) { pass() }, Passed: func(time.Duration) {},
		Log: slog.New(slog.DiscardHandler),
	})
	c.SetReachable("host", true)
	var running sync.WaitGroup
	running.Go(func() { c.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return c
}

func startable(j *api.Job) int {
	if j.State == api.JobState_PENDING {
		return 1
	}
	return 0
}

func (c *cluster) view(take func(*View)) {
	c.lock.Lock()
	defer c.lock.Unlock()
	jobs, midView := slices.Collect(maps.Values(c.jobs)), c.midView
	slices.SortFunc(jobs, func(a, b *api.Job) int { return int(a.Id) - int(b.Id) })
	book := account.New()
	book.Configure(c.cfg)
	for _, j := range jobs {
		book.Observe(nil, j, time.Now().Unix())
	}
	take(&View{
		Index: c.index, Now: time.Now().Unix(), Config: c.cfg, Book: book,
		Nodes: []*api.Node{{Spec: c.cfg.Nodes[0], Host: "host"}}, Habits: &storepb.SchedulerMemory{Habits: c.habits},
		Jobs: func(yield func(*api.Job, int) bool) {
			for i, j := range jobs {
				if i == len(jobs)/2 && midView != nil {
					midView()
				}
				if !job.Ended(j) && !yield(j, startable(j)) {
					return
				}
			}
		},
	})
}

// put applies one entry. The lock is held.
func (c *cluster) put(jobs ...*api.Job) {
	c.index++
	u := &Update{Index: c.index, Now: time.Now().Unix()}
	for _, j := range jobs {
		c.book.Observe(c.jobs[j.Id], j, u.Now)
		u.Jobs = append(u.Jobs, JobChange{c.jobs[j.Id], j, startable(j)})
		c.jobs[j.Id] = j
	}
	c.Feed(u)
}

func (c *cluster) commit(plan *storepb.Plan) error {
	c.log.Lock()
	defer c.log.Unlock()
	c.lock.Lock()
	defer c.lock.Unlock()
	var started []*api.Job
	for _, start := range plan.Starts {
		if j := job.Copy(c.jobs[start.JobId]); j.State == api.JobState_PENDING {
			j.State, j.Allocation, j.StartTime = api.JobState_RUNNING, start.Allocation, time.Now().Unix()
			started = append(started, j)
		}
	}
	c.put(started...)
	c.plans <- plan
	return nil
}

// jobOf is a job of an hour, with no id yet.
func jobOf(cpus uint32) *api.Job {
	now := time.Now().Unix()
	return &api.Job{
		Owner: &api.Owner{Uid: 1, User: "ann"}, Resources: &api.Resources{Tasks: cpus}, TimeLimit: 3600, SubmitTime: now,
		EligibleTime: now,
		Queueing:     &api.Queueing{Partitions: []string{"main"}, Account: account.Root, Qos: account.DefaultQOS},
	}
}

// submit queues so many jobs in one entry, and returns the first.
func (c *cluster) submit(count int, cpus uint32) *api.Job {
	c.lock.Lock()
	defer c.lock.Unlock()
	jobs, like := make([]*api.Job, count), jobOf(cpus)
	for i := range jobs {
		c.lastID++
		jobs[i] = job.Copy(like)
		jobs[i].Id = c.lastID
	}
	c.put(jobs...)
	return jobs[0]
}

func (c *cluster) end(id uint32) {
	c.lock.Lock()
	defer c.lock.Unlock()
	j := job.Copy(c.jobs[id])
	j.State, j.EndTime = api.JobState_COMPLETED, time.Now().Unix()
	c.put(j)
}

func (c *cluster) wantStart(id uint32) {
	c.t.Helper()
	plan := <-c.plans
	if len(plan.Starts) != 1 || plan.Starts[0].JobId != id {
		c.t.Fatalf("got the plan %v, want a start of job %d", plan, id)
	}
}

func (c *cluster) reason(j *api.Job) string { return c.Standings(c.t.Context(), 0).Of(j).Reason }

func TestAListingSeesTheCallersOwnJob(t *testing.T) {
	c := newCluster(t)
	c.wantStart(c.submit(1, 2).Id)
	for i := range 200 {
		want := job.ReasonPriority
		if i == 0 {
			want = job.ReasonResources
		}
		if got := c.reason(c.submit(1, 2)); got != want {
			t.Fatalf("waiting job %d has the reason %q, want %s", i, got, want)
		}
	}
}

func TestAJobStartsOnceALongQueueBeforeItIsCancelled(t *testing.T) {
	c := newCluster(t)
	c.wantStart(c.submit(1, 1).Id)
	first := c.submit(500, 2)
	c.lock.Lock()
	last := jobOf(1)
	last.Id, last.TimeLimit = 1000, 100*3600 // too long to be backfilled
	c.put(last)
	index := c.index
	c.lock.Unlock()
	for c.Planned() < index {
		runtime.Gosched()
	}
	c.lock.Lock()
	var cancelled []*api.Job
	for id := first.Id; id <= c.lastID; id++ {
		j := job.Copy(c.jobs[id])
		j.State = api.JobState_CANCELLED
		cancelled = append(cancelled, j)
	}
	c.put(cancelled...)
	c.lock.Unlock()
	c.wantStart(last.Id)
}

func TestAStuckCommitHoldsUpNobodyAndTheBacklogIsBounded(t *testing.T) {
	c := newCluster(t)
	c.wantStart(c.submit(1, 1).Id)
	c.log.Lock()
	stuck := c.submit(1, 1)
	for c.passes.figures.Load().Offered != 1 || c.passes.figures.Load().ExaminedInAll < 2 {
		runtime.Gosched()
	}
	next := c.submit(1, 2)
	if got := c.reason(next); got != job.ReasonResources {
		t.Errorf("the reason is %q", got)
	}
	if e, err := c.Explain(t.Context(), 1, next.Id); err != nil || e.ExpectedNodes != "n1" {
		t.Errorf("the explanation is %v, %v", e, err)
	}
	for range 3 {
		c.submit(maxBacklog/2, 2)
		if backlog := c.passes.inbox.put(&Update{}); backlog > maxBacklog {
			t.Errorf("%d changes wait", backlog)
		}
	}
	c.log.Unlock()
	c.wantStart(stuck.Id)
	c.end(1)
	c.end(stuck.Id)
	for plan := range c.plans {
		if len(plan.Starts) > 0 {
			if plan.Starts[0].JobId != next.Id {
				t.Errorf("after its backlog was dropped, the planner made the plan %v", plan)
			}
			break
		}
	}
}

func TestAListingDoesNotWaitForMuchWork(t *testing.T) {
	c := newCluster(t)
	c.wantStart(c.submit(1, 2).Id)
	first := c.submit(1, 2)
	c.reason(first)

	// The next scheduler never gets to the end of its view.
	release := make(chan struct{})
	c.lock.Lock()
	c.midView = func() { <-release }
	c.Feed(&Update{Reset: true})
	c.lock.Unlock()
	late := c.submit(20_000, 2)
	stale := c.Standings(t.Context(), 0)
	if old, unseen := stale.Of(first), stale.Of(late); old.Reason != job.ReasonResources || unseen.Reason != "" ||
		unseen.Priority == 0 {
		t.Errorf("the last standings give %+v and %+v", old, unseen)
	}
	close(release)
	if got := c.Standings(t.Context(), time.Hour).Of(late).Reason; got != job.ReasonPriority {
		t.Errorf("a patient listing gives %q", got)
	}
}

func TestAQuestionHoldsUpNeitherPassesNorListings(t *testing.T) {
	c := newCluster(t)
	r := c.questions.open(t.Context(), 1)
	defer r.close()
	r.takeTurn(func(*sched.Scheduler, int64) {
		c.wantStart(c.submit(1, 2).Id)
		if got := c.reason(c.submit(1, 2)); got != job.ReasonResources {
			t.Errorf("the reason is %q", got)
		}
	})
}

func TestOnlyOneOfAUsersRequestsQueuesForATurn(t *testing.T) {
	c := newCluster(t)
	busy, again, other := c.questions.open(t.Context(), 1), c.questions.open(t.Context(), 1), c.questions.open(t.Context(), 2)
	busy.takeTurn(func(*sched.Scheduler, int64) {
		if len(again.asker.place) != 1 || len(other.asker.place) != 0 {
			t.Error("the user's own next request is not the only one held back")
		}
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := c.Explain(gone, 2, 1); err == nil {
			t.Error("a request that was cancelled while it queued got an answer")
		}
	})
	for _, r := range []*request{busy, again, other} {
		r.close()
	}
	if len(c.questions.askers) != 0 {
		t.Errorf("%d users are still remembered", len(c.questions.askers))
	}
}

func TestForecastsAreBounded(t *testing.T) {
	c := newCluster(t)
	c.wantStart(c.submit(1, 2).Id)
	c.questions.maxProbes = 50 * turnProbes
	var jobs []*api.Job
	for range 100 {
		jobs = append(jobs, jobOf(1))
	}
	err := c.Forecast(t.Context(), 1, jobs)
	if !fault.Is(err, fault.TooLarge) || !strings.Contains(fault.From(err).Hints[0], "50000 probes") {
		t.Errorf("a hundred forecasts give %v", err)
	}
	c.questions.maxProbes = 1 // not even one, which spoils the copy
	if err := c.Forecast(t.Context(), 1, []*api.Job{jobOf(1)}); !fault.Is(err, fault.TooLarge) {
		t.Errorf("a forecast with no probes to spend gives %v", err)
	}
	c.questions.maxProbes = questionProbes
	j := jobOf(1)
	if err := c.Forecast(t.Context(), 1, []*api.Job{j}); err != nil || j.StartTime < j.SubmitTime+3000 ||
		j.Allocation.Nodes != "n1" {
		t.Errorf("afterwards a forecast gives %v, %v", j, err)
	}
}

func TestHabitsReachTheNextLeader(t *testing.T) {
	c := newCluster(t)
	c.wantStart(c.submit(1, 2).Id)
	naive := c.Standings(t.Context(), 0).Of(jobOf(2)).Priority
	c.end(1)
	plan := <-c.plans
	if len(plan.Habits) == 0 || len(plan.Starts) > 0 {
		t.Fatalf("the end of a job gave the plan %v", plan)
	}
	next := newCluster(t, plan.Habits...)
	next.wantStart(next.submit(1, 2).Id)
	j := next.submit(1, 2)
	if learnt := next.Standings(t.Context(), 0).Of(j).Priority; learnt <= naive {
		t.Errorf("the job of a user whose last was brief has priority %d, and %d with no habits", learnt, naive)
	}
}

// BenchmarkListingAfterABurst reports how long a listing waits that comes right after one entry of many jobs.
func BenchmarkListingAfterABurst(b *testing.B) {
	for _, jobs := range []int{1000, 10_000, 100_000} {
		b.Run(strconv.Itoa(jobs), func(b *testing.B) {
			c := newCluster(b)
			c.wantStart(c.submit(1, 2).Id)
			var longest time.Duration
			for b.Loop() {
				c.Standings(b.Context(), time.Hour)
				j := c.submit(jobs, 2)
				began := time.Now()
				c.reason(j)
				longest = max(longest, time.Since(began))
			}
			b.ReportMetric(longest.Seconds()*1000, "ms/longest-listing")
		})
	}
}
