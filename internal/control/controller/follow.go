package controller

import (
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const (
	// startGrace is how long srun is not told that it waits, since a job just before it may be freeing its nodes.
	startGrace = 50 * time.Millisecond
	// feedQueue is how many changes a watcher may fall behind.
	feedQueue = 100_000
)

// follow returns a channel that is nudged when a job, or one of its family, changes.
func (l *leadership) follow(id uint32) (changed chan struct{}, stop func()) {
	changed = make(chan struct{}, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.followers[id] = append(l.followers[id], changed)
	return changed, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.followers[id] = slices.DeleteFunc(l.followers[id], func(other chan struct{}) bool { return other == changed })
		if len(l.followers[id]) == 0 {
			delete(l.followers, id)
		}
	}
}

// feed holds the changes that a watcher has yet to be sent.
type feed struct {
	jobs []*api.Job
	lost bool
	due  chan struct{}
}

func (l *leadership) notify(change state.Change) {
	j := change.New
	for _, id := range [...]uint32{j.Id, job.Family(j)} {
		for _, changed := range l.followers[id] {
			nudge(changed)
		}
	}
	for f := range l.feeds {
		if f.lost = f.lost || len(f.jobs) >= feedQueue; !f.lost {
			f.jobs = append(f.jobs, l.state.Whole(j))
		}
		nudge(f.due)
	}
}

func await(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c service) Wait(ctx context.Context, req *api.WaitRequest) (*api.WaitResponse, error) {
	l, err := c.leader()
	if err != nil {
		return nil, err
	}
	ctx, end := l.bound(ctx)
	defer end(nil)
	changed, stop := l.follow(req.JobId)
	defer stop()
	who, private := caller(ctx), false
	c.Read(func(s *state.State) { private = s.Config().Jobs.GetPrivate().GetJobs() })
	for {
		switch outcome, known, err := c.outcome(req.JobId); {
		case err != nil:
			return nil, err
		case !known, outcome != nil && private && who.Role < operator && who.Owner.Uid != outcome.Uid:
			return nil, fault.New(fault.InvalidJob)
		case outcome != nil:
			return &api.WaitResponse{State: outcome.State, Exit: outcome.Exit}, nil
		}
		if err := await(ctx, changed); err != nil {
			return nil, err
		}
	}
}

func (c service) Allocate(ctx context.Context, req *api.AllocateRequest, stream *connect.ServerStream[api.AllocateResponse]) error {
	l, err := c.leader()
	if err != nil {
		return err
	}
	id, response := req.JobId, &api.AllocateResponse{}
	if req.Submit != nil {
		if req.Submit.TestOnly || slices.ContainsFunc(req.Submit.Jobs, func(spec *api.JobSpec) bool { return spec.GetKind() == api.JobKind_BATCH }) {
			return fault.Hintf(fault.BadRequest, "a batch job or a trial needs Submit")
		}
		submitted, err := c.submit(ctx, req.Submit)
		if err != nil {
			return err
		}
		id, response.Notes = submitted.Ids[0], submitted.Notes
	}
	ctx, end := l.bound(ctx)
	defer end(nil)
	changed, stop := l.follow(id)
	defer stop()
	untie, err := l.tie(ctx, id)
	if err != nil {
		return err
	}
	defer untie()
	if err := l.awaitVerdict(ctx, id, changed); err != nil {
		return err
	}
	for {
		if response.Jobs, response.Config, err = c.allocation(id); err != nil {
			return err
		}
		if err := stream.Send(response); err != nil || job.Ended(response.Jobs[0]) {
			return err
		}
		if err := await(ctx, changed); err != nil {
			return err
		}
		response.Notes = nil
	}
}

// awaitVerdict returns once a job has started, or the scheduler has seen it and left it waiting.
func (l *leadership) awaitVerdict(ctx context.Context, id uint32, changed <-chan struct{}) error {
	var index uint64
	pending := func(s *state.State) bool { return s.Job(id) != nil && s.Job(id).State == api.JobState_PENDING }
	var waits bool
	l.Read(func(s *state.State) { index, waits = s.Index(), pending(s) })
	if !waits {
		return nil
	}
	select {
	case <-changed:
	case <-time.After(startGrace):
		nudge(l.replan)
	}
	return l.Await(ctx, func(s *state.State) bool { return !pending(s) || l.planned >= index })
}

// allocation returns an interactive job's parts as they stand, and the policies that its command needs.
func (c *Controller) allocation(id uint32) (jobs []*api.Job, cfg *api.Config, err error) {
	c.Read(func(s *state.State) {
		cfg = state.CopyConfig(s.Config())
		if j := s.Job(id); j != nil {
			jobs = s.Components(j)
		}
		for i, j := range jobs {
			if j.State == api.JobState_PENDING {
				jobs[i] = state.Describe(job.Copy(j), s.Scheduler().Standings(time.Now().Unix()))
			}
		}
	})
	cfg.Nodes, cfg.Partitions, cfg.Settings, cfg.Topologies = nil, nil, nil, nil
	if len(jobs) == 0 {
		err = fault.New(fault.InvalidJob)
	}
	return jobs, cfg, err
}

func (c service) Release(ctx context.Context, req *api.ReleaseRequest) (*api.ReleaseResponse, error) {
	_, err := c.propose(ctx, &storepb.Command{Action: &storepb.Command_Release{Release: req}})
	return &api.ReleaseResponse{}, err
}

func (c service) WatchJobs(ctx context.Context, req *api.WatchJobsRequest, stream *connect.ServerStream[api.JobList]) error {
	matcher, err := job.NewMatcher(req.Filter)
	if err != nil {
		return err
	}
	l, err := c.leader()
	if err != nil {
		return err
	}
	ctx, end := l.bound(ctx)
	defer end(nil)
	f := &feed{due: make(chan struct{}, 1)}
	c.Read(func(*state.State) { l.feeds[f] = true })
	defer c.Read(func(*state.State) { delete(l.feeds, f) })
	// An empty list tells the watcher that no later change will be missed.
	for list := (&api.JobList{}); ; {
		if err := stream.Send(list); err != nil {
			return err
		}
		for list = (&api.JobList{}); len(list.Jobs) == 0; {
			if list.Jobs, err = c.drain(ctx, f, matcher); err != nil {
				return err
			}
		}
	}
}

// drain waits for changes, and returns those that the caller asked for and may see.
func (c *Controller) drain(ctx context.Context, f *feed, matcher *job.Matcher) (shown []*api.Job, err error) {
	if err := await(ctx, f.due); err != nil {
		return nil, err
	}
	var jobs []*api.Job
	var lost bool
	var v *viewer
	c.look(ctx, func(_ *state.State, viewer *viewer) { jobs, f.jobs, lost, v = f.jobs, nil, f.lost, viewer })
	if lost {
		return nil, fault.Hintf(fault.TooManyJobs, "the watcher fell %d changes behind; list the jobs and watch again", feedQueue)
	}
	for _, j := range jobs {
		if matcher.Matches(j) && v.lists(j) {
			shown = append(shown, v.show(j))
		}
	}
	return shown, nil
}
