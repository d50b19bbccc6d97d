package leader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// A host's reports wait to share a commit, up to reportQueue of them and about reportBytes. Then the link is not read.
const (
	reportQueue = 1024
	reportBytes = 4 << 20
)

// inbox holds the reports of one link that have not been committed.
type inbox struct {
	reports chan *hostpb.Report
	room    *semaphore.Weighted
}

// weigh estimates a report's memory. One that is larger than the inbox takes all of it.
func weigh(r *hostpb.Report) int64 {
	const recordBytes = 500
	return int64(min(reportBytes, r.SizeVT()+recordBytes*(len(r.Steps)+len(r.Ends)+len(r.Troubles))))
}

// Link carries orders to a host's keeper and its reports back. Whoever made it closes it once ServeHost returns.
type Link interface {
	Send(*hostpb.Order) error
	Recv() (*hostpb.Report, error)
}

// host is what the leader knows of a host beyond the state.
type host struct {
	// session is nil while no link is up.
	session *session
	// timeout fires when the host has been silent for too long.
	timeout  *time.Timer
	deadline time.Time
	vitals   *api.Vitals
	// heard is when it last sent anything, and breaks are when its last few links ended.
	heard  time.Time
	breaks []time.Time
}

func (h *host) connected() bool { return h != nil && h.session != nil }

type runID struct{ job, run uint32 }

// session is one link's life.
type session struct {
	name   string
	began  time.Time
	end    context.CancelCauseFunc
	outbox outbox
	// featureLevel is that of the release which runs there.
	featureLevel uint32
	// firstRelease means that the keeper is of release 0.1.0, whatever the agent is.
	firstRelease bool
	// strays are runs that the host has and should not. No job starts there until they are gone.
	strays map[runID]bool
}

func (l *Leader) serveHost(ctx context.Context, name string, link Link) error {
	ctx, end := l.Bound(ctx)
	defer end(nil)
	in := inbox{make(chan *hostpb.Report, reportQueue), semaphore.NewWeighted(reportBytes)}
	go func() { end(l.receive(ctx, name, link, in)) }()
	var hello *hostpb.Hello
	select {
	case first := <-in.reports:
		in.room.Release(weigh(first))
		hello = first.Hello
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if hello.GetWireVersion() != api.WireVersion || hello.Host == nil {
		return fmt.Errorf("the keeper on %s speaks wire version %d, and this controller version %d",
			name, hello.GetWireVersion(), api.WireVersion)
	}
	hello.Host.Name = name
	if _, err := l.ask(admit.Hello(hello)); err != nil {
		return err
	}
	s := &session{name: name, began: time.Now(), end: end, featureLevel: hello.FeatureLevel, strays: map[runID]bool{}}
	s.firstRelease = ofFirstRelease(hello.Host)
	s.outbox.due = make(chan struct{}, 1)
	var err error
	l.replica.Read(func(st *state.State) { err = l.connect(st, s, hello) })
	if err != nil {
		return err
	}
	l.replica.Wake()
	l.noteHello(name)
	nudge(l.notificationsChanged)
	defer l.disconnect(s)
	go func() { end(l.commitReports(ctx, s, in)) }()
	return l.transmit(ctx, s, link)
}

func (l *Leader) receive(ctx context.Context, name string, link Link, in inbox) error {
	for {
		report, err := link.Recv()
		if err != nil {
			return err
		}
		l.hear(ctx, name, report)
		if report.Hello == nil && report.Sequence == 0 {
			continue
		}
		if err := in.room.Acquire(ctx, weigh(report)); err != nil {
			return err
		}
		select {
		case in.reports <- report:
		case <-ctx.Done():
			return nil
		}
	}
}

// hear takes a report as a sign of life, unless its link has been closed: the host may have left the cluster.
func (l *Leader) hear(ctx context.Context, name string, report *hostpb.Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	l.checkPace()
	h := l.expect(name)
	if h.heard = time.Now(); report.Vitals != nil {
		h.vitals, report.Vitals = report.Vitals, nil
		h.vitals.Clock -= time.Now().Unix()
	}
}

// connect makes s the host's session, and orders all that the host should have.
func (l *Leader) connect(st *state.State, s *session, hello *hostpb.Hello) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if st.Silent(s.name) || st.Host(s.name) == nil {
		return errors.New("the controller gave up on this host just after its hello") // and only another ends the silence
	}
	l.hangUp(s.name)
	l.expect(s.name).session = s
	for _, id := range hello.Runs {
		s.strays[runID{id.JobId, id.Run}] = true
	}
	first := l.draft(s, 0)
	first.order.Config, first.order.Complete = configFor(st, s.name), true
	first.order.Troubles = selfDrained(st, s.name)
	for _, spec := range st.NodesOf(s.name) {
		l.orderReboot(s, st.Node(spec.Name))
	}
	var unknown []uint32
	for _, id := range st.AwaitedOn(s.name) {
		if known := (runID{id, st.Job(id).Run}); s.strays[known] {
			delete(s.strays, known)
			l.notePrologPassed(st, st.Job(id))
			run := st.Run(id, s.name, false)
			first.add(run, false, l.briefOf(st, run))
		} else {
			unknown = append(unknown, id)
		}
	}
	for _, id := range unknown {
		if l.beginProlog(st, st.Job(id)); !l.inProlog(st.Job(id)) {
			l.sendRun(st, s, st.Run(id, s.name, false), true)
		}
	}
	l.tellScheduler(s.name)
	return nil
}

// ClosedLink is how a link ends that the leader has hung up.
const ClosedLink fault.Kind = "the controller closed the link"

// hangUp ends a host's session, if it has one. The host then says hello again.
func (l *Leader) hangUp(name string) {
	if h := l.hosts[name]; h.connected() {
		h.session.end(fault.New(ClosedLink))
		h.session.outbox.drafts = nil // a Send that hangs would keep them
		h.session = nil
		h.noteBreak()
		l.tellScheduler(name)
	}
}

func (l *Leader) disconnect(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := l.hosts[s.name]; h != nil && h.session == s {
		l.hangUp(s.name)
	}
}

// tellScheduler brings the scheduler's view of a host up to date. The leader's lock is held.
func (l *Leader) tellScheduler(name string) {
	if h := l.hosts[name]; l.ctx.Err() == nil {
		l.planner.SetReachable(name, h.connected() && len(h.session.strays) == 0)
	}
}

// commitReports puts all the reports that have arrived into one request, and acknowledges them.
func (l *Leader) commitReports(ctx context.Context, s *session, in inbox) error {
	for {
		var batch *hostpb.Report
		select {
		case batch = <-in.reports:
		case <-ctx.Done():
			return nil
		}
		weight := weigh(batch)
		for range len(in.reports) {
			next := <-in.reports
			weight += weigh(next)
			batch.Sequence = next.Sequence
			batch.Steps = append(batch.Steps, next.Steps...)
			batch.Ends = append(batch.Ends, next.Ends...)
			batch.Notified = append(batch.Notified, next.Notified...)
			batch.Cleared = append(batch.Cleared, next.Cleared...)
			batch.Memory = append(batch.Memory, next.Memory...)
			batch.Troubles = append(batch.Troubles, next.Troubles...)
		}
		dropGoneUsers(batch)
		if _, err := l.ask(admit.Report(s.name, batch)); err != nil {
			return err
		}
		in.room.Release(weight)
		l.mu.Lock()
		l.draft(s, 0).order.Acknowledged = batch.Sequence
		hasStrays := len(s.strays) > 0
		l.mu.Unlock()
		if hasStrays {
			l.forgetStrays(s, batch)
		}
	}
}

func (l *Leader) forgetStrays(s *session, report *hostpb.Report) {
	l.replica.Read(func(st *state.State) {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, end := range report.Ends {
			delete(s.strays, runID{end.Id.GetJobId(), end.Id.GetRun()})
		}
		l.tellScheduler(s.name)
	})
}

// connectedSince returns when a host's present link began, or the zero time if it has none.
func (l *Leader) connectedSince(name string) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := l.hosts[name]; h.connected() {
		return h.session.began
	}
	return time.Time{}
}
