package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// reportQueue is how many of a host's reports can wait to share a commit.
const reportQueue = 1024

// stall is how late a timer is when the controller was not running, as in a paused virtual machine, and so could hear nobody.
const stall = 2 * time.Second

// Link carries orders to a host's keeper and its reports back. Whoever made it closes it once ServeHost returns.
type Link interface {
	Send(*hostpb.Order) error
	Recv() (*hostpb.Report, error)
}

// host is what the leader knows of a host beyond the state.
type host struct {
	// session is nil while no link is up.
	session *session
	// patience runs out when the host has been silent for too long.
	patience *time.Timer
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

// ServeHost runs the link of the host with that name, until it fails or this controller no longer leads.
func (c *Controller) ServeHost(ctx context.Context, name string, link Link) error {
	l, err := c.leader()
	if err != nil {
		return err
	}
	ctx, end := l.bound(withCaller(ctx, identity{}))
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
		return fmt.Errorf("the keeper on %s speaks wire version %d, and this controller version %d", name, hello.GetWireVersion(), api.WireVersion)
	}
	hello.Host.Name = name
	if _, err := c.propose(ctx, &storepb.Command{Action: &storepb.Command_Hello{Hello: hello}}); err != nil {
		return err
	}
	s := &session{name: name, began: time.Now(), end: end, due: make(chan struct{}, 1), strays: map[runID]bool{}}
	if err := l.connect(s, hello); err != nil {
		return err
	}
	defer l.disconnect(s)
	go func() { end(l.commitReports(ctx, s, reports)) }()
	return l.transmit(ctx, s, link)
}

// bound returns a context that also ends with the leadership.
func (l *leadership) bound(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, end := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.ctx, func() { end(context.Cause(l.ctx)) })
	return ctx, func(cause error) {
		stop()
		end(cause)
	}
}

func (l *leadership) receive(ctx context.Context, name string, link Link, reports chan<- *hostpb.Report) error {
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

// commitReports puts all the reports that have arrived into one command, and acknowledges them.
func (l *leadership) commitReports(ctx context.Context, s *session, reports <-chan *hostpb.Report) error {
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
			batch.Steps, batch.Ends, batch.Troubles = append(batch.Steps, next.Steps...), append(batch.Ends, next.Ends...), append(batch.Troubles, next.Troubles...)
		}
		if _, err := l.propose(ctx, &storepb.Command{Action: &storepb.Command_Report{Report: &storepb.HostReport{Host: s.name, Report: batch}}}); err != nil {
			return err
		}
		l.mu.Lock()
		l.draft(s, 0).Acknowledged = batch.Sequence
		if len(s.strays) > 0 {
			for _, end := range batch.Ends {
				delete(s.strays, runID{end.Id.GetJobId(), end.Id.GetRun()})
			}
			l.tellScheduler(s.name)
		}
		l.mu.Unlock()
	}
}

func (l *leadership) transmit(ctx context.Context, s *session, link Link) error {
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
func (l *leadership) connect(s *session, hello *hostpb.Hello) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state.Silent(s.name) {
		return errors.New("the controller gave up on this host just after its hello") // and only another ends the silence
	}
	l.hangUp(s.name)
	l.expect(s.name).session = s
	for _, id := range hello.Runs {
		s.strays[runID{id.JobId, id.Run}] = true
	}
	first := l.draft(s, 0)
	first.Config, first.Complete = l.configFor(s.name), true
	var unknown []uint32
	for _, id := range l.state.AwaitedOn(s.name) {
		if known := (runID{id, l.state.Job(id).Run}); s.strays[known] {
			delete(s.strays, known)
			first.Runs = append(first.Runs, l.runFor(s, id, false))
		} else {
			unknown = append(unknown, id)
		}
	}
	for _, id := range unknown {
		l.sendRun(s, id, true)
	}
	l.tellScheduler(s.name)
	l.announce()
	return nil
}

func (l *leadership) disconnect(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hosts[s.name].session == s {
		l.hangUp(s.name)
	}
}

// hangUp ends a host's session, if it has one. The host then says hello again.
func (l *leadership) hangUp(name string) {
	if h := l.hosts[name]; h.connected() {
		h.session.end(errors.New("the controller closed the link"))
		h.session = nil
		l.tellScheduler(name)
	}
}

func (l *leadership) tellScheduler(name string) {
	if h := l.hosts[name]; l.ctx.Err() == nil {
		l.state.Scheduler().SetReachable(name, h.connected() && len(h.session.strays) == 0)
		nudge(l.replan)
	}
}

// expect gives a site's host the whole of its timeout from now.
func (l *leadership) expect(name string) *host {
	h := l.hosts[name]
	if h == nil {
		h = &host{}
		l.hosts[name] = h
	}
	cfg := l.state.Config()
	timeout := time.Duration(cfg.NodePolicy.GetTimeout()) * time.Second
	switch h.deadline = time.Now().Add(timeout); {
	case cfg.Mode != api.Mode_SITE || timeout <= 0:
		if h.patience != nil {
			h.patience.Stop()
		}
	case h.patience == nil:
		h.patience = time.AfterFunc(timeout, func() { l.giveUp(name) })
	default:
		h.patience.Reset(timeout)
	}
	return h
}

func (l *leadership) giveUp(name string) {
	if l.overdue(name) && l.ctx.Err() == nil {
		l.log.Warn("a host fell silent", "host", name)
		l.act(&storepb.Command{Action: &storepb.Command_Silence{Silence: name}})
	}
}

// overdue reports whether a host whose patience ran out is to blame for its silence.
func (l *leadership) overdue(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	late := time.Since(l.hosts[name].deadline)
	if late > stall {
		l.log.Warn("this controller stood still, so every host gets its whole timeout again", "for_at_least", late)
		for other := range l.hosts {
			l.expect(other)
		}
		return false
	}
	// The host may have been heard while this waited for the lock.
	return late >= 0 && !l.state.Silent(name)
}
