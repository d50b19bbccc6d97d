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

// draft returns the order that goes to a host next, with room for so many more bytes.
func (l *Leader) draft(s *session, bytes int) *draft {
	d := s.outbox.last(bytes)
	d.order.Epoch, d.order.Index = l.epoch, l.index
	return d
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

// grantFor returns what signs the grant of a job's run, or nil if it needs none.
func (l *Leader) grantFor(st *state.State, j *api.Job) func() []byte {
	if l.sign == nil || !needsGrant(j) {
		return nil
	}
	// A grant has the hosts' addresses, so all are dropped when one of those may have changed.
	if site := st.Site(); site != l.grantsFor {
		l.grants, l.grantsFor = map[uint32]grant{}, site
	}
	g := l.grants[j.Id]
	if g.allocation != j.Allocation {
		g = grant{j.Allocation, sync.OnceValue(func() []byte { return l.sign(j) })}
		l.grants[j.Id] = g
	}
	return g.signed
}

// sendRun orders a run as it stands. With launch, the host does not have it yet.
func (l *Leader) sendRun(st *state.State, s *session, id uint32, launch bool) {
	run := st.Run(id, s.name, false)
	needsPayload := launch && job.Active(run.Job) && s.name == job.FirstHost(run.Job)
	l.draft(s, runBytes+shareBytes*len(run.Job.Allocation.GetShares())).add(run, needsPayload, l.grantFor(st, run.Job))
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
		delete(l.grants, j.Id)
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
	var ending *hostpb.Run
	if j.Completing {
		ending = endOf(j)
	}
	for _, name := range st.Awaited(j.Id) {
		switch h := l.hosts[name]; {
		case !h.connected():
		case h.session.outbox.stuck():
			l.log.Warn("a host takes no orders, so its link is closed", "host", name)
			l.hangUp(name)
		case ending != nil:
			l.draft(h.session, runBytes).add(ending, false, nil)
		default:
			l.sendRun(st, h.session, j.Id, launch)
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
