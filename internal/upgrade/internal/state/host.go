package state

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// register takes note of a keeper that has just connected, and of the runs that it does not have.
func (s *State) register(hello *logpb.Hello) {
	host, was := hello.Host, s.hosts[hello.Host.Name]
	s.hosts[host.Name] = host
	s.attachNodes(host)
	if s.config.Mode != api.Mode_SITE && was == nil {
		s.forgetFormerHosts(host.Name)
	}
	has := map[uint32]uint32{}
	for _, id := range hello.Runs {
		has[id.JobId] = max(has[id.JobId], id.Run+1)
	}
	for _, id := range s.jobsOn(host.Name) {
		r := s.get(id)
		if r.run == nil || has[id] == r.run.Run+1 {
			continue
		}
		e := ending{state: api.JobState_NODE_FAIL, reason: job.ReasonNodeDown}
		// The script may have done its work, so it runs again only if its owner asked for that.
		if r.job.Queueing.Requeue == api.Choice_YES {
			e.sequel = s.requeueIfAllowed(r.job)
		}
		switch {
		case was.GetMachine().GetBootId() != host.Machine.GetBootId():
			e.cause = host.Name + " rebooted while the job ran"
		case was.GetIncarnation() != host.Incarnation:
			e.cause = "the keeper on " + host.Name + " died while the job ran"
		case r.run.Epoch != s.epoch:
			e.cause = "the job ended after the backup that the cluster was restored from, and its outcome is lost"
		case slices.Contains(r.run.Awaited, host.Name):
			continue // the order never arrived, and is about to
		}
		s.hostDone(r, host.Name, e)
	}
}

// forgetFormerHosts ends the runs of a one-host cluster whose host has a new name, as nobody will report on them.
func (s *State) forgetFormerHosts(name string) {
	for _, former := range s.Hosts() {
		if former.Name == name {
			continue
		}
		for _, id := range s.jobsOn(former.Name) {
			s.hostDone(s.get(id), former.Name, ending{
				state: api.JobState_NODE_FAIL, reason: job.ReasonNodeDown, cause: "the cluster moved from " + former.Name + " to " + name + " while the job ran",
			})
		}
		delete(s.hosts, former.Name)
	}
}

// report applies what a keeper saw. A host speaks only for runs that it has, so a repeat changes nothing.
func (s *State) report(host string, report *logpb.Report) {
	for _, step := range report.Steps {
		if r := s.get(step.JobId); s.has(host, r, step.Run) {
			s.noteStep(r, host, step)
		}
	}
	for _, end := range report.Ends {
		if r := s.get(end.Id.GetJobId()); s.has(host, r, end.Id.GetRun()) {
			s.hostDone(r, host, s.endingOf(r.job, host, end))
		}
	}
	for _, trouble := range report.Troubles {
		s.noteTrouble(host, trouble)
	}
}

func (s *State) has(host string, r record, run uint32) bool {
	return r.run != nil && r.run.Run == run && s.onHost[host] != nil && s.onHost[host].Contains(r.job.Id)
}

func endReason(state api.JobState) string {
	switch state {
	case api.JobState_TIMEOUT:
		return job.ReasonTimeLimit
	case api.JobState_OUT_OF_MEMORY:
		return job.ReasonOutOfMemory
	case api.JobState_NODE_FAIL:
		return job.ReasonNodeDown
	}
	return ""
}

func (s *State) endingOf(j *api.Job, host string, end *logpb.RunEnd) ending {
	e := ending{state: end.State, reason: cmp.Or(end.Reason, endReason(end.State)), cause: end.Cause}
	if !job.Final(e.state) || e.state == api.JobState_REQUEUED {
		e.state = api.JobState_FAILED
	}
	if e.state == api.JobState_FAILED {
		e.reason = cmp.Or(e.reason, job.FailureReason(end.Exit))
	}
	e.sequel = s.sequelOf(j, e.state, end.Exit)
	if host == job.FirstHost(j) {
		e.exit = end.Exit
		// A report that waited for a controller still has the true end. One second is lost to rounding.
		if at := j.StartTime + j.SuspendedFor + max(0, end.Elapsed); at < s.now-1 {
			e.at = at
		}
	}
	return e
}

// sequelOf is what follows a run that its host has ended.
func (s *State) sequelOf(j *api.Job, state api.JobState, exit *api.Exit) logpb.Sequel {
	switch policy := s.config.Jobs; {
	case !s.requeueable(j):
	case state == api.JobState_NODE_FAIL && policy.GetMaxRequeues() > 0 && j.Run >= policy.MaxRequeues:
		return logpb.Sequel_SEQUEL_REQUEUE_HELD
	case state == api.JobState_NODE_FAIL, state == api.JobState_FAILED && slices.Contains(policy.GetRequeueExits(), exit.GetCode()):
		return logpb.Sequel_SEQUEL_REQUEUE
	case state == api.JobState_FAILED && slices.Contains(policy.GetRequeueHoldExits(), exit.GetCode()):
		return logpb.Sequel_SEQUEL_SPECIAL_EXIT
	}
	return logpb.Sequel_SEQUEL_END
}

// hostDone notes that nothing of a run is left on a host. If the run was going on, e is how it ends.
func (s *State) hostDone(r record, host string, e ending) {
	r = r.edit()
	run := r.editRun()
	run.Awaited, run.Unconfirmed = without(run.Awaited, host), without(run.Unconfirmed, host)
	switch j := r.job; {
	case job.Active(j) && e.state == api.JobState_NODE_FAIL:
		s.lose(r, servedBy(host), e)
	case job.Active(j):
		if j.State == api.JobState_RUNNING && j.PreemptTime != 0 && e.state != api.JobState_COMPLETED {
			e = s.preempted(r)
		}
		s.conclude(r, e)
	case j.Completing:
		if j.Exit == nil && j.Kind == api.JobKind_BATCH {
			j.Exit = e.exit
		}
		// srun saw only that its task was killed.
		if e.state == api.JobState_OUT_OF_MEMORY && j.State == api.JobState_FAILED {
			j.State, j.Reason, j.Cause = e.state, e.reason, e.cause
		}
		s.complete(r)
	default:
		if len(run.Unconfirmed) == 0 {
			r.run = nil
		}
		s.put(r)
	}
}

func servedBy(host string) func(*api.Share) bool {
	return func(share *api.Share) bool { return share.Host == host }
}

// nodeFailure is how a job ends whose node was taken from it.
func (s *State) nodeFailure(j *api.Job, cause string) ending {
	return ending{state: api.JobState_NODE_FAIL, reason: job.ReasonNodeDown, cause: cause, sequel: s.requeueIfAllowed(j)}
}

// lose takes failed nodes from an active job. That ends it as e says, unless it has --no-kill and keeps its first node.
func (s *State) lose(r record, lost func(*api.Share) bool, e ending) {
	if !r.job.Queueing.NoKill || lost(r.job.Allocation.Shares[0]) {
		s.conclude(r, e)
		return
	}
	r = r.edit()
	r.job.Allocation = proto.CloneOf(r.job.Allocation)
	for _, share := range r.job.Allocation.Shares {
		share.Lost = share.Lost || lost(share)
	}
	s.put(r)
}

func (s *State) noteStep(r record, host string, step *api.Step) {
	if !job.Allocated(r.job) || host != job.FirstHost(r.job) {
		return
	}
	run := r.editRun()
	run.Steps = slices.DeleteFunc(slices.Clone(run.Steps), func(other *api.Step) bool { return other.Id == step.Id })
	if job.Final(step.State) {
		s.effects.Steps = append(s.effects.Steps, step)
	} else {
		run.Steps = append(run.Steps, step)
	}
	if worse := job.Worse(r.job.DerivedExit, step.Exit); step.Id >= 0 && worse != r.job.DerivedExit {
		r = r.edit()
		r.job.DerivedExit = worse
		s.put(r)
		return
	}
	// No index and no observer cares about steps.
	s.jobs.Set(r.job.Id, r)
}

// cutShort closes the record of a step whose host never reported its end.
func cutShort(step *api.Step, j *api.Job) *api.Step {
	step = proto.CloneOf(step)
	step.State, step.EndTime = api.JobState_CANCELLED, max(j.EndTime, step.StartTime)
	return step
}

// silence gives up on a host. Its runs may be going on, so their jobs do not start again until that is ruled out.
func (s *State) silence(host string) {
	s.silenceNodes(host)
	cause := fmt.Sprintf("%s stopped answering", host)
	for _, id := range s.jobsOn(host) {
		switch r := s.get(id); {
		case job.Active(r.job):
			s.lose(r, servedBy(host), s.nodeFailure(r.job, cause))
		case r.job.Completing:
			s.proceed(r.edit())
		}
	}
}
