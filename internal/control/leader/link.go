package leader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// reportQueue is how many of a host's reports can wait to share a commit.
const reportQueue = 1024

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
}

func (h *host) connected() bool { return h != nil && h.session != nil }

type runID struct{ job, run uint32 }

// session is one link's life.
type session struct {
	name  string
	began time.Time
	end   context.CancelCauseFunc
	// outbox holds the orders not yet sent, and due says that there are some.
	outbox []*hostpb.Order
	// unsigned holds what puts the grants in them, which is too slow to do under the lock.
	unsigned []func()
	bytes    int
	due      chan struct{}
	// strays are runs that the host has and should not. No job starts there until they are gone.
	strays map[runID]bool
}

func (l *Leader) serveHost(ctx context.Context, name string, link Link) error {
	ctx, end := l.Bound(ctx)
	defer end(nil)
	reports := make(chan *hostpb.Report, reportQueue)
	go func() { end(l.receive(ctx, name, link, reports)) }()
	var hello *hostpb.Hello
	select {
	case first := <-reports:
		hello = first.Hello
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if hello.GetWireVersion() != api.WireVersion || hello.Host == nil {
		return fmt.Errorf("the keeper on %s speaks wire version %d, and this controller version %d",
			name, hello.GetWireVersion(), api.WireVersion)
	}
	hello.Host.Name = name
	if err := l.hello(ctx, hello); err != nil {
		return err
	}
	s := &session{name: name, began: time.Now(), end: end, due: make(chan struct{}, 1), strays: map[runID]bool{}}
	var err error
	l.replica.Read(func(st *state.State) { err = l.connect(st, s, hello) })
	if err != nil {
		return err
	}
	l.replica.Wake()
	defer l.disconnect(s)
	go func() { end(l.commitReports(ctx, s, reports)) }()
	return l.transmit(ctx, s, link)
}

func (l *Leader) receive(ctx context.Context, name string, link Link, reports chan<- *hostpb.Report) error {
	for {
		report, err := link.Recv()
		if err != nil {
			return err
		}
		l.mu.Lock()
		if h := l.expect(name); report.Vitals != nil {
			h.vitals, report.Vitals = report.Vitals, nil
			h.vitals.Clock -= time.Now().Unix()
		}
		l.mu.Unlock()
		if report.Hello == nil && report.Sequence == 0 {
			continue
		}
		select {
		case reports <- report:
		case <-ctx.Done():
			return nil
		}
	}
}

func (l *Leader) transmit(ctx context.Context, s *session, link Link) error {
	for {
		select {
		case <-s.due:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		l.mu.Lock()
		orders, unsigned := s.outbox, s.unsigned
		s.outbox, s.unsigned = nil, nil
		l.mu.Unlock()
		for _, sign := range unsigned {
			sign()
		}
		for _, order := range orders {
			if err := link.Send(order); err != nil {
				return err
			}
		}
	}
}

// connect makes s the host's session, and orders all that the host should have.
func (l *Leader) connect(st *state.State, s *session, hello *hostpb.Hello) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if st.Silent(s.name) {
		return errors.New("the controller gave up on this host just after its hello") // and only another ends the silence
	}
	l.hangUp(st, s.name)
	l.expect(s.name).session = s
	for _, id := range hello.Runs {
		s.strays[runID{id.JobId, id.Run}] = true
	}
	first := l.draft(s, 0)
	first.Config, first.Complete = configFor(st, s.name), true
	var unknown []uint32
	for _, id := range st.AwaitedOn(s.name) {
		if known := (runID{id, st.Job(id).Run}); s.strays[known] {
			delete(s.strays, known)
			first.Runs = append(first.Runs, l.runFor(st, s, id, false))
		} else {
			unknown = append(unknown, id)
		}
	}
	for _, id := range unknown {
		l.sendRun(st, s, id, true)
	}
	l.tellScheduler(st, s.name)
	return nil
}

// hangUp ends a host's session, if it has one. The host then says hello again.
func (l *Leader) hangUp(st *state.State, name string) {
	if h := l.hosts[name]; h.connected() {
		h.session.end(errors.New("the controller closed the link"))
		h.session = nil
		l.tellScheduler(st, name)
	}
}

func (l *Leader) disconnect(s *session) {
	l.replica.Read(func(st *state.State) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.hosts[s.name].session == s {
			l.hangUp(st, s.name)
		}
	})
}

// tellScheduler brings the scheduler's view of a host up to date. Both locks are held.
func (l *Leader) tellScheduler(st *state.State, name string) {
	if h := l.hosts[name]; l.ctx.Err() == nil {
		l.setReachable(st, name, h.connected() && len(h.session.strays) == 0)
	}
}

// commitReports puts all the reports that have arrived into one command, and acknowledges them.
func (l *Leader) commitReports(ctx context.Context, s *session, reports <-chan *hostpb.Report) error {
	for {
		var batch *hostpb.Report
		select {
		case batch = <-reports:
		case <-ctx.Done():
			return nil
		}
		for range len(reports) {
			next := <-reports
			batch.Sequence = next.Sequence
			batch.Steps = append(batch.Steps, next.Steps...)
			batch.Ends = append(batch.Ends, next.Ends...)
			batch.Troubles = append(batch.Troubles, next.Troubles...)
		}
		if err := l.report(ctx, s.name, batch); err != nil {
			return err
		}
		l.mu.Lock()
		l.draft(s, 0).Acknowledged = batch.Sequence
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
		l.tellScheduler(st, s.name)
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
