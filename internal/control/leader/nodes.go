package leader

import (
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
)

// ChangeNodes creates dynamic nodes by scontrol's settings, or deletes them.
func (l *Leader) ChangeNodes(by admit.Actor, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	if len(req.Further) > 0 {
		return nil, fault.Hintf(fault.BadRequest, "a request makes one change to nodes, which may name many")
	}
	call := admit.NewCall(by, "node", req)
	switch req.Verb {
	case api.ChangeVerb_DELETE:
		_, err := l.ask(admit.DeleteNodes(call, req.Name))
		return &api.ChangeResponse{}, err
	case api.ChangeVerb_CREATE:
		specs, notes, err := conf.NewNodes(l.replica.Config(), req.Name, req.Settings)
		if err != nil {
			return nil, fault.Hintf(fault.InvalidNode, "%v", err)
		}
		_, err = l.ask(admit.CreateNodes(call, specs))
		return &api.ChangeResponse{Notes: notes}, err
	}
	return nil, fault.Hintf(fault.BadRequest, "UpdateNodes changes a node")
}

// followNodes does what nodes' coming and going calls for. The leader's lock is held.
func (l *Leader) followNodes(s *state.State, effects *state.Effects) {
	for _, name := range effects.GoneHosts {
		if h := l.hosts[name]; h != nil {
			if l.hangUp(name); h.timeout != nil {
				h.timeout.Stop()
			}
			delete(l.hosts, name)
		}
	}
	told := map[string]bool{}
	for _, name := range effects.Rearranged {
		if h := l.hosts[name]; h.connected() && !effects.Configured && !told[name] {
			told[name], l.draft(h.session, orderBytes).order.Config = true, configFor(s, name)
		}
	}
	if len(effects.Nodes)+len(effects.RemovedNodes)+len(effects.Changes) == 0 && !effects.Configured && !effects.Reserved {
		return
	}
	if node.SavesPower(s.Config()) {
		nudge(l.power.changed)
	}
	if s.Config().Pilots {
		nudge(l.pilotsChanged)
	}
}

// watchNodes calls look, which goes through every node, whenever something has changed or the time that it returned has come,
// until the term ends. Jobs change all the time, so it rests after each look for many times as long as that took.
func (l *Leader) watchNodes(changed <-chan struct{}, look func() (next int64)) {
	const leastRest, restFactor = 20 * time.Millisecond, 20
	for {
		began := time.Now()
		var due <-chan time.Time
		if next := look(); next != 0 {
			due = time.After(time.Until(time.Unix(next, 0)))
		}
		select {
		case <-l.ctx.Done():
			return
		case <-time.After(min(time.Second, max(leastRest, restFactor*time.Since(began)))):
		}
		select {
		case <-l.ctx.Done():
			return
		case <-changed:
		case <-due:
		}
	}
}
