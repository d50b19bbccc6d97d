package controller

import (
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/job"
	"github.com/sluice-hpc/sluice/internal/state"
)

// orderBytes is about the size at which an order is full.
const orderBytes = 1 << 20

// draft returns the order that goes to a host next, with room for so many more bytes.
func (l *leadership) draft(s *session, size int) *api.Order {
	if s.bytes += size; len(s.outbox) == 0 || s.bytes > orderBytes {
		s.outbox, s.bytes = append(s.outbox, &api.Order{}), size
	}
	order := s.outbox[len(s.outbox)-1]
	order.Epoch, order.Index = l.state.Epoch(), l.state.Index()
	nudge(s.due)
	return order
}

// grant is signed once for all the hosts of a run.
type grant struct {
	allocation *api.Allocation
	signed     func() []byte
}

// runFor returns a run to put in a host's order.
func (l *leadership) runFor(s *session, id uint32, launch bool) *api.Run {
	run := l.state.Run(id, s.name, launch)
	if l.options.Sign == nil {
		return run
	}
	// A grant has the hosts' addresses, so all are dropped when one of those may have changed.
	if site := l.state.Site(); site != l.grantsFor {
		l.grants, l.grantsFor = map[uint32]grant{}, site
	}
	g, j := l.grants[id], run.Job
	if g.allocation != j.Allocation {
		g = grant{j.Allocation, sync.OnceValue(func() []byte { return l.options.Sign(j) })}
		l.grants[id] = g
	}
	s.unsigned = append(s.unsigned, func() { run.Grant = g.signed() })
	return run
}

func (l *leadership) sendRun(s *session, id uint32, launch bool) {
	run := l.runFor(s, id, launch)
	size := 1000 + len(run.Script) + 100*len(run.Job.Allocation.Shares)
	for _, variable := range run.Environment {
		size += len(variable)
	}
	order := l.draft(s, size)
	order.Runs = append(order.Runs, run)
}

// order tells a job's hosts of a change that they must follow. One that is not connected hears when it says hello.
func (l *leadership) order(change state.Change) {
	old, j := change.Old, change.New
	launch := started(change)
	if !job.Allocated(j) {
		delete(l.grants, j.Id)
	}
	if !launch && (!job.Allocated(j) || old.State == j.State && old.Revision == j.Revision && old.PreemptTime == j.PreemptTime &&
		old.Allocation == j.Allocation) {
		return
	}
	for _, name := range l.state.Awaited(j.Id) {
		if h := l.hosts[name]; h.connected() {
			l.sendRun(h.session, j.Id, launch)
		}
	}
}

// signal passes a signal to a running job's first host, and reports whether that is connected.
func (l *leadership) signal(j *api.Job, signal *api.Signal) bool {
	h := l.hosts[job.FirstHost(j)]
	if h.connected() {
		signal.JobId, signal.Run = j.Id, j.Run
		order := l.draft(h.session, 32)
		order.Signals = append(order.Signals, signal)
	}
	return h.connected()
}

func (l *leadership) configFor(hostName string) *api.Config {
	cfg := state.CopyConfig(l.state.Config())
	cfg.Nodes, cfg.Settings, cfg.Topologies = l.state.NodesOf(hostName), nil, nil
	return cfg
}

// reconfigured brings the new scheduler and every host up to date.
func (l *leadership) reconfigured() {
	for name, h := range l.hosts {
		l.expect(name)
		if h.connected() {
			l.tellScheduler(name)
			l.draft(h.session, orderBytes).Config = l.configFor(name)
		}
	}
}
