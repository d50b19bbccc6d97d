package leader

import (
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/control/hooks"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/power"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// powerSaver is what the leader keeps for power saving. Package power says how that works.
type powerSaver struct {
	// changed says that a node may be due to be powered down or up.
	changed chan struct{}
	planned atomic.Pointer[[]*sched.PlannedStart]
}

func (p *powerSaver) plan(starts []*sched.PlannedStart) {
	p.planned.Store(&starts)
	nudge(p.changed)
}

func (p *powerSaver) plannedByNode() map[string]int64 {
	first := map[string]int64{}
	if starts := p.planned.Load(); starts != nil {
		for _, start := range *starts {
			for _, name := range start.Nodes {
				first[name] = units.Earliest(first[name], start.At)
			}
		}
	}
	return first
}

// runPowerSaving powers nodes down and up until the term ends.
func (l *Leader) runPowerSaving() {
	outlook := admit.PowerOutlook{Since: time.Now().Unix()}
	l.watchNodes(l.power.changed, func() (next int64) {
		if !node.SavesPower(l.replica.Config()) {
			return 0
		}
		var cfg *api.Config
		l.replica.Read(func(s *state.State) { cfg = s.ConfigWithDynamicNodes() })
		if outlook.Policy == nil || outlook.Policy.Config != cfg {
			outlook.Policy = power.NewPolicy(cfg)
		}
		outlook.Planned = l.power.plannedByNode()
		var due power.Due
		l.replica.Read(func(s *state.State) { due = outlook.Due(s, s.Clock(time.Now().Unix())) })
		if !due.Any() {
			return due.Next
		}
		var done power.Due
		if _, err := l.ask(admit.TendPower(outlook, &done)); err == nil {
			l.runPowerPrograms(outlook.Policy, done)
		}
		return time.Now().Unix() + 1 // the disk may be full
	})
}

func (l *Leader) runPowerPrograms(policy *power.Policy, done power.Due) {
	programs := hooks.PowerPrograms{Runner: l.hooks, Config: policy.Config, Limit: time.Duration(policy.Longest()) * time.Second}
	if len(done.Suspend) > 0 {
		go programs.Suspend(done.Suspend)
	}
	if len(done.Failed) > 0 {
		go programs.ResumeFail(done.Failed)
	}
	if len(done.Resume) == 0 {
		return
	}
	var jobs []*api.Job
	var hosts []string
	l.replica.Read(func(s *state.State) {
		for _, name := range done.Resume {
			host := s.Node(name).GetHost()
			hosts, jobs = append(hosts, host), append(jobs, s.ConfiguringOn(host)...)
		}
	})
	began := time.Now()
	go func() {
		if programs.Resume(done.Resume, jobs) == nil {
			l.hangUpOlderThan(began, hosts)
		}
	}()
}

// hangUpOlderThan has the hosts that kept their links while they were powered down say hello again, as only that wakes a node.
// A SuspendProgram may do no more than slow the processors.
func (l *Leader) hangUpOlderThan(t time.Time, hosts []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range hosts {
		if h := l.hosts[name]; h.connected() && h.session.began.Before(t) {
			l.hangUp(name)
		}
	}
}
