package leader

import (
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/net/auth"
)

func isController(s *state.State, host string) bool {
	return slices.ContainsFunc(s.Site().GetMembers(), func(m *api.Member) bool {
		return m.Name == host && auth.Roles(m.Roles).Has(auth.Controller)
	})
}

// runReboots has requested reboots issued as their hosts fall idle, and timed out, until the term ends.
func (l *Leader) runReboots() {
	for {
		var due admit.Reboots
		l.replica.Read(func(s *state.State) {
			due = admit.DueReboots(s, s.Clock(time.Now().Unix()), isController)
			l.rebootsPending.Store(due.Pending)
		})
		if len(due.Issue)+len(due.TimeOut) > 0 {
			if _, err := l.ask(admit.TendReboots(isController)); err == nil {
				continue
			}
			due.Next = time.Now().Unix() + 2 // the disk may be full
		}
		var timeout <-chan time.Time
		if due.Next != 0 {
			timeout = time.After(time.Until(time.Unix(due.Next, 0)))
		}
		select {
		case <-l.ctx.Done():
			return
		case <-l.rebootsChanged:
		case <-timeout:
		}
	}
}

// followReboots orders the reboots that an entry has issued. The leader's lock is held.
func (l *Leader) followReboots(effects *state.Effects) {
	for _, n := range effects.Nodes {
		if n.Reboot != nil {
			l.rebootsPending.Store(true)
		}
		if h := l.hosts[n.Host]; h.connected() {
			l.orderReboot(h.session, n)
		}
	}
	if l.rebootsPending.Load() {
		nudge(l.rebootsChanged)
	}
}

// orderReboot is repeated on each new link, until the host's hello shows that it has rebooted.
func (l *Leader) orderReboot(s *session, n *api.Node) {
	if node.Rebooting(n.Reboot) {
		l.draft(s, 0).order.Reboot = n.Reboot.Issued
	}
}
