package leader

import (
	"slices"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// An order is full at about orderBytes, and a run takes about runBytes beside its script, environment and shares.
const (
	orderBytes = 1 << 20
	runBytes   = 1000
)

// draft returns the order that goes to a host next, with room for so many more bytes.
func (l *Leader) draft(s *session, size int) *hostpb.Order {
	if s.bytes += size; len(s.outbox) == 0 || s.bytes > orderBytes {
		s.outbox, s.bytes = append(s.outbox, &hostpb.Order{}), size
	}
	order := s.outbox[len(s.outbox)-1]
	order.Epoch, order.Index = l.epoch, l.index
	nudge(s.due)
	return order
}

// grant is signed once for all the hosts of a run.
type grant struct {
	allocation *api.Allocation
	signed     func() []byte
}

// needsGrant reports whether a run has hosts that call one another, or an earlier run whose grant they
// must refuse. Other callers get theirs from the leader. Signing would be the largest cost of a small job.
func needsGrant(j *api.Job) bool {
	elsewhere := func(share *api.Share) bool { return share.Host != job.FirstHost(j) }
	return j.Run > 0 || slices.ContainsFunc(j.Allocation.GetShares(), elsewhere)
}

// runFor returns a run to put in a host's order.
func (l *Leader) runFor(st *state.State, s *session, id uint32, launch bool) *hostpb.Run {
	run := st.Run(id, s.name, launch)
	if l.sign == nil || !needsGrant(run.Job) {
		return run
	}
	// A grant has the hosts' addresses, so all are dropped when one of those may have changed.
	if site := st.Site(); site != l.grantsFor {
		l.grants, l.grantsFor = map[uint32]grant{}, site
	}
	g, j := l.grants[id], run.Job
	if g.allocation != j.Allocation {
		g = grant{j.Allocation, sync.OnceValue(func() []byte { return l.sign(j) })}
		l.grants[id] = g
	}
	s.unsigned = append(s.unsigned, func() { run.Grant = g.signed() })
	return run
}

func (l *Leader) sendRun(st *state.State, s *session, id uint32, launch bool) {
	run := l.runFor(st, s, id, launch)
	size := runBytes + len(run.Script) + 100*len(run.Job.Allocation.Shares)
	for _, variable := range run.Environment {
		size += len(variable)
	}
	order := l.draft(s, size)
	order.Runs = append(order.Runs, run)
}

// order tells a job's hosts of a change that they must follow. One that is not connected hears when it says hello.
func (l *Leader) order(st *state.State, change state.Change) {
	old, j := change.Old, change.New
	launch := replica.Started(change)
	if !job.Allocated(j) {
		delete(l.grants, j.Id)
	}
	if !launch && (!job.Allocated(j) || old.State == j.State && old.Revision == j.Revision && old.PreemptTime == j.PreemptTime &&
		old.Allocation == j.Allocation) {
		return
	}
	var ending *hostpb.Run
	if j.Completing {
		// Each host has the allocation already, and a wide job's is large.
		ending = &hostpb.Run{Job: job.Copy(j)}
		ending.Job.Allocation = nil
	}
	for _, name := range st.Awaited(j.Id) {
		switch h := l.hosts[name]; {
		case !h.connected():
		case ending != nil:
			order := l.draft(h.session, runBytes)
			order.Runs = append(order.Runs, ending)
		default:
			l.sendRun(st, h.session, j.Id, launch)
		}
	}
}

// signal passes a signal to a running job's first host, and reports whether that is connected.
func (l *Leader) signal(j *api.Job, signal *hostpb.Signal) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.hosts[job.FirstHost(j)]
	if h.connected() {
		signal.JobId, signal.Run = j.Id, j.Run
		order := l.draft(h.session, signal.SizeVT())
		order.Signals = append(order.Signals, signal)
	}
	return h.connected()
}

func configFor(st *state.State, hostName string) *api.Config {
	cfg := state.CopyConfig(st.Config())
	cfg.Nodes, cfg.Settings, cfg.Topologies = st.NodesOf(hostName), nil, nil
	return cfg
}

// reconfigured brings the new scheduler and every host up to date.
func (l *Leader) reconfigured(st *state.State) {
	l.hostTimeout = hostTimeout(st.Config())
	for name, h := range l.hosts {
		l.expect(name)
		if h.connected() {
			l.tellScheduler(st, name)
			l.draft(h.session, orderBytes).Config = configFor(st, name)
		}
	}
}

// UnsentOrders counts the orders that wait for their links.
func (l *Leader) UnsentOrders() (n int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, h := range l.hosts {
		if h.connected() {
			n += int64(len(h.session.outbox))
		}
	}
	return n
}
