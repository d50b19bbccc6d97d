package leader

import (
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
)

// stall is how late a timer is when the controller was not running, as in a paused virtual machine, and so could hear nobody.
const stall = 2 * time.Second

// hostTimeout is how long a host may be silent, or 0 for ever.
func hostTimeout(cfg *api.Config) time.Duration {
	if cfg.Mode != api.Mode_SITE {
		return 0
	}
	return time.Duration(cfg.NodePolicy.GetTimeout()) * time.Second
}

// expect gives a host the whole of its timeout from now.
func (l *Leader) expect(name string) *host {
	h := l.hosts[name]
	if h == nil {
		h = &host{}
		l.hosts[name] = h
	}
	h.deadline = time.Now().Add(l.hostTimeout)
	switch {
	case l.hostTimeout <= 0:
		if h.timeout != nil {
			h.timeout.Stop()
		}
	case h.timeout == nil:
		h.timeout = time.AfterFunc(l.hostTimeout, func() { l.giveUp(name) })
	default:
		h.timeout.Reset(l.hostTimeout)
	}
	return h
}

// checkPace has lastBehind look whether the controller keeps up, at most once in a while. If it looked only when a timeout fired,
// it would miss a shortage that had just ended, and left a host's report still on its way. The leader's lock is held.
func (l *Leader) checkPace() {
	if l.lastBehind != nil && time.Since(l.paceChecked) > stall {
		l.paceChecked = time.Now()
		go l.lastBehind()
	}
}

func (l *Leader) giveUp(name string) {
	if l.ctx.Err() == nil && l.overdue(name) {
		l.Abandon(name)
	}
}

// Abandon takes a host for silent: its nodes go down, and its jobs' other nodes are freed.
func (l *Leader) Abandon(name string) {
	var silent bool
	if l.Dismiss(l.takeLastReports([]string{name})...) != nil {
		return
	}
	l.replica.Read(func(s *state.State) { silent = s.Host(name) == nil || s.Silent(name) || !s.Powered(name) })
	if !silent {
		l.log.Warn("a host fell silent", "host", name)
		if _, err := l.ask(admit.Silence(name)); err != nil {
			return // the next leader gives the host its whole timeout again
		}
		// Only a new hello ends the silence.
		l.mu.Lock()
		defer l.mu.Unlock()
		l.hangUp(name)
	}
}

// overdue reports whether a host whose timeout fired is to blame for its silence.
func (l *Leader) overdue(name string) bool {
	fired := time.Now()
	var behind time.Time
	if l.lastBehind != nil {
		behind = l.lastBehind()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.hosts[name]
	if h == nil {
		return false // it has left the cluster
	}
	late := fired.Sub(h.deadline)
	switch {
	case late < 0:
		return false // it was heard in the meantime
	case late > stall:
		l.log.Warn("this controller stood still, so every host gets its whole timeout again", "for_at_least", late)
	case behind.After(h.deadline.Add(-l.hostTimeout)):
		l.log.Warn("this controller has been too busy to hear its hosts, so each gets its whole timeout again")
	default:
		return true
	}
	for other := range l.hosts {
		l.expect(other)
	}
	return false
}

// WithVitals replaces each of the hosts by a copy with its latest load and memory and the state of its link, which only the
// leader knows.
func (l *Leader) WithVitals(cfg *api.Config, hosts []*api.Host) []*api.Host {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, h := range hosts {
		if known := l.hosts[h.Name]; known != nil {
			hosts[i] = &api.Host{
				Name: h.Name, Incarnation: h.Incarnation, Machine: h.Machine, KeeperStart: h.KeeperStart,
				Version: h.Version, Containment: h.Containment, Vitals: known.vitals, LinkTrouble: known.linkTrouble(cfg),
			}
		}
	}
	return hosts
}
