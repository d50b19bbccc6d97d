package leader

import (
	"time"

	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
)

// helloPatience is how many seconds a pilot's host may take from joining to its first hello.
const helloPatience = 300

// runDismissals dismisses the hosts of pilots that have idled or ended, until the term ends.
func (l *Leader) runDismissals() {
	if l.lastReports == nil {
		return
	}
	var hosts []string
	l.replica.Read(func(s *state.State) {
		for _, h := range s.Hosts() {
			hosts = append(hosts, h.Name)
		}
	})
	_ = l.Dismiss(l.takeLastReports(hosts)...) // they are read again when the hosts fall silent
	joined := map[string]int64{}
	l.watchNodes(l.pilotsChanged, func() (next int64) {
		var due, mute []string
		l.replica.Read(func(s *state.State) {
			now := s.Clock(time.Now().Unix())
			due, next = admit.Dismissals(s, now)
			waiting := map[string]int64{}
			for _, m := range s.Site().GetMembers() {
				if m.Dynamic && s.Host(m.Name) == nil {
					if waiting[m.Name] = units.Earliest(joined[m.Name], now); waiting[m.Name]+helloPatience <= now {
						mute = append(mute, m.Name)
					}
				}
			}
			joined = waiting
		})
		if len(due)+len(mute) == 0 {
			return next
		}
		l.takeLastReports(due)
		_, _ = l.ask(admit.TendPilots(mute...)) // if it fails, they are still due
		return time.Now().Unix() + 1
	})
}

// Dismiss forgets the hosts of pilots that are known to have ended. Their jobs wait for the next.
func (l *Leader) Dismiss(hosts ...string) error {
	if len(hosts) == 0 {
		return nil
	}
	l.takeLastReports(hosts)
	_, err := l.ask(admit.TendPilots(hosts...))
	return err
}

// takeLastReports commits what some hosts reported while there was no leader, so that no job which ended then is run again.
// It returns those that have since left.
func (l *Leader) takeLastReports(hosts []string) (left []string) {
	if l.lastReports == nil {
		return nil
	}
	for _, host := range hosts {
		last, committed := l.lastReports(host), true
		for _, report := range last.GetReports() {
			_, err := l.ask(admit.Report(host, report))
			committed = committed && err == nil
		}
		if committed && last.GetLeft() {
			left = append(left, host)
		}
	}
	return left
}
