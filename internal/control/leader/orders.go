package leader

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// draft returns the order that goes to a host next, with room for so many more bytes.
func (l *Leader) draft(s *session, bytes int) *draft {
	d := s.outbox.last(bytes)
	d.order.Epoch, d.order.Index = l.epoch, l.index
	return d
}

// sendRun orders a run as it stands, which is given as the state has it. With launch, the host does not have it yet.
func (l *Leader) sendRun(st *state.State, s *session, run *hostpb.Run, launch bool) {
	own := &hostpb.Run{Job: run.Job, Components: run.Components, CpuBind: run.CpuBind}
	b, shares := l.briefOf(st, run), len(run.Job.Allocation.GetShares())
	first := b == nil || s.name == b.firstHost
	if !first {
		shares = min(shares, groupHosts)
	}
	l.draft(s, runBytes+shareBytes*shares).add(own, launch && first && job.Active(run.Job), b)
}

// endOf returns the order to end a run. Each host has the allocation already, and a wide job's is large.
func endOf(j *api.Job) *hostpb.Run {
	run := &hostpb.Run{Job: job.Copy(j)}
	run.Job.Allocation = nil
	return run
}

// order tells a job's hosts of a change that they must follow. One that is not connected hears when it says hello.
func (l *Leader) order(st *state.State, change state.Change) {
	old, j := change.Old, change.New
	launch := replica.Started(change)
	if !job.Allocated(j) {
		delete(l.briefs, j.Id)
	}
	if !launch && (!job.Allocated(j) || j.Configuring || sameForHosts(old, j)) {
		return
	}
	if launch {
		l.beginProlog(st, j)
	}
	if !l.inProlog(j) {
		l.orderHosts(st, j, launch)
	}
}

func (l *Leader) orderHosts(st *state.State, j *api.Job, launch bool) {
	run := st.Run(j.Id, "", false)
	if j.Completing {
		run = endOf(j)
	}
	for _, name := range st.Awaited(j.Id) {
		switch h := l.hosts[name]; {
		case !h.connected():
		case h.session.outbox.stuck():
			l.log.Warn("a host takes no orders, so its link is closed", "host", name)
			l.hangUp(name)
		case j.Completing:
			l.draft(h.session, runBytes).add(run, false, nil)
		default:
			l.sendRun(st, h.session, run, launch)
		}
	}
}

// sameForHosts reports whether a change to a job leaves all that its hosts act on as it was.
func sameForHosts(old, j *api.Job) bool {
	// A resize raises the revision. When the nodes that left are then cleared, one by one, no host needs to know.
	cleared := len(j.Allocation.GetLeaving()) < len(old.Allocation.GetLeaving())
	return old.State == j.State && old.Revision == j.Revision &&
		old.PreemptTime == j.PreemptTime && (old.Allocation == j.Allocation || cleared)
}

func configFor(st *state.State, hostName string) *api.Config {
	cfg := state.CopyConfig(st.Config())
	cfg.Nodes, cfg.Settings, cfg.Topologies, cfg.Hooks = st.NodesOf(hostName), nil, nil, nil
	return cfg
}

// reconfigured brings the new scheduler and every host up to date.
func (l *Leader) reconfigured(st *state.State) {
	l.hostTimeout = hostTimeout(st.Config())
	for name, h := range l.hosts {
		l.expect(name)
		if h.connected() {
			l.tellScheduler(name)
			l.draft(h.session, orderBytes).order.Config = configFor(st, name)
		}
	}
}

// UnsentOrders counts the orders that wait for their links.
func (l *Leader) UnsentOrders() (n int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, h := range l.hosts {
		if h.connected() {
			n += int64(len(h.session.outbox.drafts))
		}
	}
	return n
}
