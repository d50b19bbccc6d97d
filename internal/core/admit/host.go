package admit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func hostAction(news *storepb.HostNews) *storepb.Action {
	return &storepb.Action{Kind: &storepb.Action_Host{Host: news}}
}

// claimNodesOf claims the nodes that a host serves, and returns copies of their records to change.
func (t *turn) claimNodesOf(host string) (nodes []*storepb.Node, ok bool) {
	specs := t.state.NodesOf(host)
	claims := make([]claim, len(specs))
	for i, spec := range specs {
		claims[i] = claim{claimNode, spec.Name}
	}
	if !t.claim(claims...) {
		return nil, false
	}
	for _, spec := range specs {
		nodes = append(nodes, t.state.StoredNode(spec.Name))
	}
	t.spend(1 + len(nodes))
	return nodes, true
}

// Hello makes a request to take note of a keeper that has just connected, and of the runs that it does not have.
func Hello(hello *hostpb.Hello) *Request {
	host, has := hello.Host, map[uint32]uint32{}
	for _, id := range hello.Runs {
		has[id.JobId] = max(has[id.JobId], id.Run+1)
	}
	var rebootNoted bool
	return newRequest(Call{}, phaseHosts, func(t *turn) (bool, error) {
		s := t.state
		if s.Config().Pilots && s.Member(host.Name) == nil {
			return true, fault.Hintf(fault.AccessDenied, "%s has been dismissed", host.Name)
		}
		nodes, ok := t.claimNodesOf(host.Name)
		if !ok {
			return false, nil
		}
		nodes, ok, err := t.register(hello, nodes)
		if !ok || err != nil {
			return ok, err
		}
		// The host may be back before anyone missed it. Its nodes go down for one entry, so that history has an event.
		if !rebootNoted && t.rebooted(host) && len(s.LaunchedOn(host.Name)) > 0 {
			rebootNoted = true
			for _, n := range nodes {
				t.takeDown(n, rebootedUnderJobs)
			}
			t.putNodes(nodes...)
			return false, nil
		}
		for _, n := range nodes {
			t.welcome(n, host)
		}
		t.putNodes(nodes...)
		if s.Config().Mode != api.Mode_SITE && s.Host(host.Name) == nil {
			t.forgetFormerHosts(host.Name)
		}
		news := &storepb.HostNews{Host: host.Name, Record: host}
		for _, id := range s.LaunchedOn(host.Name) {
			if run := s.RunState(id); has[id] != run.Run+1 {
				if end := t.missingRun(s.Job(id), run, host); end != nil {
					news.Over = append(news.Over, &storepb.RunFate{JobId: id, Run: run.Run, End: end})
				}
			}
		}
		t.add(hostAction(news))
		return true, nil
	})
}

// welcome brings a node's record up to date with its host's hello.
func (t *turn) welcome(n *storepb.Node, host *api.Host) {
	s := t.state
	// A keeper that is shutting down may link again, and only the next one is the host's return.
	if n.Reason == node.ShutDown && s.Host(host.Name).GetIncarnation() != host.Incarnation {
		n.Drain = false
	}
	t.attach(n, host, s.Config(), cmp.Or(n.Dynamic.GetDeclared(), s.DeclaredNode(n.Name)))
	// Jobs may have been given the node as it was declared, and it has turned out otherwise.
	was := s.Node(n.Name)
	if was != nil && (was.Host != n.Host || !sameHardware(was.Spec, cmp.Or(n.Spec, was.Spec)) || n.Drain && !was.Drain) {
		t.takeBackStarts(was.Host)
	}
}

// rebooted reports whether a host has started again since its last hello.
func (b *batch) rebooted(host *api.Host) bool {
	was := b.state.Host(host.Name)
	return was != nil && was.Machine.GetBootId() != host.Machine.GetBootId()
}

// missingRun is how a run ends that its host no longer has. It is nil if the order has not reached the host yet.
func (b *batch) missingRun(j *api.Job, run *storepb.RunState, host *api.Host) *storepb.Ending {
	e := &storepb.Ending{State: api.JobState_NODE_FAIL, Reason: job.ReasonNodeDown}
	// A reboot cuts a script short. One that outlived its keeper, or ran on after a backup was made, may have done all its work,
	// and so runs again only if its owner asked for that.
	if b.rebooted(host) && run.Epoch == b.state.Epoch() || j.Queueing.Requeue == api.Choice_YES {
		e.After = b.afterHostFailure(j, host.Name, &hostpb.RunEnd{})
	}
	switch {
	case b.rebooted(host):
		e.Cause = host.Name + " rebooted while the job ran"
	case b.state.Host(host.Name).GetIncarnation() != host.Incarnation:
		e.Cause = "the keeper on " + host.Name + " died while the job ran"
	case run.Epoch != b.state.Epoch():
		e.Cause = "the job ended after the backup that the cluster was restored from, and its outcome is lost"
	case slices.Contains(run.Awaited, host.Name):
		return nil
	}
	return allowForNodeFailure(j, e)
}

// forgetFormerHosts ends the runs of a one-host cluster whose host has a new name, as nobody will report on them.
func (t *turn) forgetFormerHosts(name string) {
	for _, former := range t.state.Hosts() {
		cause := "the cluster moved from " + former.Name + " to " + name + " while the job ran"
		news := t.allOver(former.Name, t.state.JobsOn(former.Name), cause)
		news.Gone = true
		t.add(hostAction(news))
	}
}

// allOver ends some jobs' runs on a host for good.
func (b *batch) allOver(host string, ids []uint32, cause string) *storepb.HostNews {
	news := &storepb.HostNews{Host: host}
	end := &storepb.Ending{State: api.JobState_NODE_FAIL, Reason: job.ReasonNodeDown, Cause: cause}
	for _, id := range ids {
		news.Over = append(news.Over, &storepb.RunFate{JobId: id, Run: b.state.RunState(id).Run, End: end})
	}
	return news
}

// Report makes a request to apply what a keeper saw. A host speaks only for runs that it has, so a repeat changes nothing.
func Report(host string, report *hostpb.Report) *Request {
	steps, ends, troubles := report.Steps, report.Ends, report.Troubles
	notified, cleared, memory := report.Notified, report.Cleared, report.Memory
	return newRequest(Call{}, phaseHosts, func(t *turn) (bool, error) {
		// A node must be out of service by the time that the job which it failed can be started again.
		if len(troubles) > 0 && !t.noteTroubles(host, troubles) {
			return false, nil
		}
		t.noteShutdown(host, troubles)
		t.updateMemory(host, memory)
		troubles, memory = nil, nil
		news := &storepb.HostNews{Host: host}
		for ; len(cleared) > 0; cleared = cleared[1:] {
			if id, run := cleared[0].Id.GetJobId(), cleared[0].Id.GetRun(); t.state.HasRun(host, id, run) {
				news.Cleared = append(news.Cleared, &storepb.ClearedNode{JobId: id, Run: run, Node: cleared[0].Node})
			}
		}
		for ; len(notified) > 0; notified = notified[1:] {
			if id, run := notified[0].GetJobId(), notified[0].GetRun(); t.state.NotificationDue(id, run) {
				news.Notified = append(news.Notified, &storepb.RunFate{JobId: id, Run: run})
			}
		}
		for ; len(steps) > 0 && !t.exhausted(); steps = steps[1:] {
			t.spend(1 + steps[0].SizeVT()/bytesPerUnit)
			if t.state.HasRun(host, steps[0].JobId, steps[0].Run) {
				news.Steps = append(news.Steps, steps[0])
			}
		}
		// A run's end comes after all its steps.
		for ; len(steps) == 0 && len(ends) > 0 && !t.exhausted(); ends = ends[1:] {
			t.spend(1)
			id, run := ends[0].Id.GetJobId(), ends[0].Id.GetRun()
			if t.state.HasRun(host, id, run) && !t.outdated(t.state.Job(id), host, ends[0]) {
				end := t.endingOf(t.state.Job(id), host, ends[0])
				news.Over = append(news.Over, &storepb.RunFate{JobId: id, Run: run, End: end})
			}
		}
		if len(news.Steps)+len(news.Over)+len(news.Notified)+len(news.Cleared) > 0 {
			t.add(hostAction(news))
		}
		return len(steps)+len(ends) == 0, nil
	})
}

var endReasons = map[api.JobState]string{
	api.JobState_TIMEOUT:       job.ReasonTimeLimit,
	api.JobState_OUT_OF_MEMORY: job.ReasonOutOfMemory,
	api.JobState_NODE_FAIL:     job.ReasonNodeDown,
}

// endingOf is how a job's run ends, by what one of its hosts has reported.
func (b *batch) endingOf(j *api.Job, host string, end *hostpb.RunEnd) *storepb.Ending {
	e := &storepb.Ending{State: end.State, Reason: cmp.Or(end.Reason, endReasons[end.State]), Cause: end.Cause}
	if _, known := api.JobState_name[int32(e.State)]; !known || !job.Final(e.State) || e.State == api.JobState_REQUEUED {
		e.State = api.JobState_FAILED
	}
	if e.State == api.JobState_FAILED {
		e.Reason = cmp.Or(e.Reason, job.FailureReason(end.Exit))
	}
	b.afterRun(j, host, e, end)
	if host == job.FirstHost(j) {
		e.Exit = end.Exit
		// A report that waited for a controller still has the true end. One second is lost to rounding.
		if at := j.StartTime + j.SuspendedFor + min(max(0, end.Elapsed), b.now); at < b.now-1 {
			e.At = at
		}
	}
	return e
}

func (b *batch) requeueIfAllowed(j *api.Job) storepb.AfterRun {
	if b.state.Requeueable(j) {
		return storepb.AfterRun_REQUEUE
	}
	return storepb.AfterRun_END
}

// nodeFailure is how a job ends whose node was taken from it.
func (b *batch) nodeFailure(j *api.Job, cause string) *storepb.Ending {
	e := &storepb.Ending{State: api.JobState_NODE_FAIL, Reason: job.ReasonNodeDown, Cause: cause, After: b.requeueIfAllowed(j)}
	return allowForNodeFailure(j, e)
}

// Silence makes a request to give up on a host that has stopped answering.
func Silence(host string) *Request {
	return newRequest(Call{}, phaseHosts, func(t *turn) (bool, error) {
		nodes, ok := t.claimNodesOf(host)
		if !ok {
			return false, nil
		}
		if !t.state.Powered(host) {
			return true, nil // it is not expected to answer
		}
		for _, n := range nodes {
			t.silence(n)
		}
		t.putNodes(nodes...)
		news, cause := &storepb.HostNews{Host: host}, fmt.Sprintf("%s stopped answering", host)
		for _, id := range t.state.JobsOn(host) {
			if j := t.state.Job(id); job.Allocated(j) {
				t.spend(1)
				fate := &storepb.RunFate{JobId: id, Run: j.Run, End: t.nodeFailure(j, cause), SurelyOver: t.surelyOver(j)}
				news.Unheard = append(news.Unheard, fate)
			}
		}
		t.add(hostAction(news))
		return true, nil
	})
}

// OverMargin is how many seconds after its limit and KillWait a run on a silent host is taken to be over.
const OverMargin = 60

// surelyOver is when a keeper that can no longer be reached will have ended j by its own clock, or 0 if it may never.
func (b *batch) surelyOver(j *api.Job) int64 {
	cfg, run := b.state.Config(), b.state.RunState(j.Id)
	overrun := job.OverTime(cfg, j.Allocation.Partition)
	// A host that fell silent earlier goes by the limit that the job had then.
	earlier := len(run.Unconfirmed) > 0 || slices.ContainsFunc(run.Awaited, b.state.Silent)
	if j.TimeLimit <= 0 || j.SuspendTime != 0 || overrun < 0 || earlier && run.SurelyOver == 0 {
		return 0
	}
	// The keeper counts from when it got the order, which can be as late as now.
	return max(run.SurelyOver, b.now+j.TimeLimit+overrun+cfg.Launch.GetKillWait()+OverMargin)
}
