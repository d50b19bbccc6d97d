package state

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// hear applies news of a host. It counts only for runs that the host still has, so a repeat changes nothing.
func (s *State) hear(news *storepb.HostNews) {
	host := news.Host
	if news.Record != nil {
		s.hosts[host] = news.Record
	}
	for _, step := range news.Steps {
		if s.HasRun(host, step.JobId, step.Run) {
			s.noteStep(s.get(step.JobId), host, step)
		}
	}
	s.clear(host, news.Cleared)
	for _, fate := range news.Over {
		if s.HasRun(host, fate.JobId, fate.Run) {
			s.runOver(s.get(fate.JobId).edit(), host, cmp.Or(fate.End, &storepb.Ending{}))
		}
	}
	// One part of a heterogeneous job takes the others with it, so each must have its time before any ends.
	for _, fate := range news.Unheard {
		if s.HasRun(host, fate.JobId, fate.Run) {
			s.setSurelyOver(s.get(fate.JobId), fate.SurelyOver)
		}
	}
	for _, fate := range news.Unheard {
		if s.HasRun(host, fate.JobId, fate.Run) {
			s.runUnheard(s.get(fate.JobId).edit(), host, cmp.Or(fate.End, &storepb.Ending{}))
		}
	}
	for _, fate := range news.Notified {
		s.notified(fate.JobId, fate.Run)
	}
	if news.Gone {
		delete(s.hosts, host)
		s.effects.GoneHosts = append(s.effects.GoneHosts, host)
	}
}

// HasRun reports whether a host may have processes of that run of a job.
func (s *State) HasRun(host string, id, run uint32) bool {
	r := s.get(id)
	return r.run != nil && r.run.Run == run && s.onHost[host] != nil && s.onHost[host].Contains(id)
}

// runOver notes that nothing of a run is left on a host. If the run was going on, e is how it ends.
func (s *State) runOver(r record, host string, e *storepb.Ending) {
	run := r.editRun()
	run.Awaited, run.Unconfirmed = without(run.Awaited, host), without(run.Unconfirmed, host)
	switch j := r.job; {
	case j.Configuring:
		s.takeBackStart(j)
	case job.Active(j) && (e.State == api.JobState_NODE_FAIL || job.ShareOnHost(j.Allocation, host) == nil):
		s.lose(r, e, servedBy(host))
	case job.Active(j):
		// A job that dies in its grace time was preempted, whatever killed it.
		if j.State == api.JobState_RUNNING && j.PreemptTime != 0 && e.State != api.JobState_COMPLETED {
			e = s.preempted(r)
		}
		s.endJob(r, e)
	case j.Completing:
		if j.Exit == nil && j.Kind == api.JobKind_BATCH {
			j.Exit = e.Exit
		}
		// srun has reported a failure, but only the host knows that it was for lack of memory.
		if e.State == api.JobState_OUT_OF_MEMORY && j.State == api.JobState_FAILED {
			j.State, j.Reason, j.Cause = e.State, e.Reason, e.Cause
		}
		s.awaitHosts(r)
	default: // the host had been silent, and the job has gone on without it
		if len(run.Unconfirmed) == 0 {
			r.run = nil
		}
		s.put(r)
	}
}

// setSurelyOver is for a run that still holds its nodes, on which no index depends.
func (s *State) setSurelyOver(r record, at int64) {
	if job.Allocated(r.job) {
		r.editRun().SurelyOver = at
		s.jobs.Set(r.job.Id, r)
	}
}

// runUnheard gives up on a silent host. The run may be going on there, so the job does not start again until that is ruled out.
func (s *State) runUnheard(r record, host string, e *storepb.Ending) {
	if r.job.Completing {
		s.stopAwaitingSilentHosts(&r)
		s.awaitHosts(r)
		return
	}
	s.lose(r, e, servedBy(host))
}

func servedBy(host string) func(*api.Share) bool {
	return func(share *api.Share) bool { return share.Host == host }
}

// noteStep keeps the record of a step that runs, or sends that of one which has ended to history.
func (s *State) noteStep(r record, host string, step *api.Step) {
	if !job.Allocated(r.job) || host != job.FirstHost(r.job) {
		return
	}
	run := r.editRun()
	run.AutoResume = run.AutoResume || step.AutoResume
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

// Host returns the record of a host that has registered, or nil.
func (s *State) Host(name string) *api.Host { return s.hosts[name] }

// Hosts returns every host that has registered, by name.
func (s *State) Hosts() []*api.Host {
	return slices.SortedFunc(maps.Values(s.hosts), func(a, b *api.Host) int { return cmp.Compare(a.Name, b.Name) })
}

// RunState is what is still open about a job's latest run, or nil.
func (s *State) RunState(id uint32) *storepb.RunState { return s.get(id).run }

// Awaited lists the hosts that must follow changes to a job's run.
func (s *State) Awaited(id uint32) []string { return s.get(id).run.GetAwaited() }

// Run returns a job's run as a host is to be told of it. Only an order to launch has the script and environment.
func (s *State) Run(id uint32, host string, launch bool) *hostpb.Run {
	r := s.get(id)
	run := &hostpb.Run{Job: r.job, CpuBind: s.cpuBinding(r.job.Allocation)}
	if r.job.Component != nil {
		run.Components = s.Components(r.job)
	}
	if launch && r.payload != nil && job.Active(r.job) && host == job.FirstHost(r.job) {
		run.Script, run.Environment, run.Limits = []byte(r.payload.scriptText()), r.payload.variables(), r.payload.base.limits
	}
	return run
}

// cpuBinding is the CpuBind that all of a job's nodes have, or else its partition's, or else the cluster's.
func (s *State) cpuBinding(a *api.Allocation) (agreed api.CpuBinding) {
	for i, share := range a.GetShares() {
		own := s.Node(share.Node).GetSpec().GetCpuBind()
		if own == api.CpuBinding_BIND_UNSTATED || i > 0 && own != agreed {
			return cmp.Or(s.Partition(a.Partition).GetCpuBind(), s.Config().GetLaunch().GetCpuBind())
		}
		agreed = own
	}
	return agreed
}

// AwaitedOn lists the jobs whose runs a host should have.
func (s *State) AwaitedOn(host string) []uint32 {
	return slices.DeleteFunc(s.LaunchedOn(host), func(id uint32) bool { return !slices.Contains(s.Awaited(id), host) })
}

// HostsJobOf reports whether a host runs a job that has this user and group.
func (s *State) HostsJobOf(host string, uid, gid uint32) bool {
	return slices.ContainsFunc(s.JobsOn(host), func(id uint32) bool {
		owner := s.Job(id).Owner
		return owner.Uid == uid && owner.Gid == gid && slices.Contains(s.Awaited(id), host)
	})
}

// Allocated lists the jobs that hold an allocation, in order of id.
func (s *State) Allocated() (jobs []*api.Job) {
	var ids []uint32
	for host := range s.onHost {
		ids = append(ids, s.JobsOn(host)...)
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if j := s.Job(id); job.Allocated(j) {
			jobs = append(jobs, j)
		}
	}
	return jobs
}
