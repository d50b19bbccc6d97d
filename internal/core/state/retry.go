package state

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// retry gives jobs that have ended another run. They keep their ids, so that an array stays one array, and those who wait
// for a job need not be told of another.
func (s *State) retry(retry *storepb.Retry) error {
	list := retry.Jobs
	jobs, err := unpackJobs(list, len(list.GetScripts()), len(list.GetEnvironments()))
	if err != nil {
		return err
	}
	// An array's tasks share one payload.
	payloads := map[[2]uint32]*payload{}
	for i, next := range jobs {
		if next.Id == 0 || next.Id >= s.nextID || !job.Ended(next) {
			return fmt.Errorf("it retries job %d, which never ended", next.Id)
		}
		if s.Job(next.Id) == nil {
			s.recall(next, retry.Array)
		}
		r := s.get(next.Id)
		if !r.ended || r.job.Run != next.Run {
			continue
		}
		s.unwatch(r.job)
		r = r.edit()
		j := r.job
		j.Name, j.Owner, j.Resources, j.Queueing = next.Name, next.Owner, next.Resources, next.Queueing
		j.Program, j.Hold, j.Dependency, j.Requeues = proto.CloneOf(next.Program), next.Hold, next.Dependency, nil
		s.beginNextRun(j)
		if key := [2]uint32{list.Jobs[i].Script, list.Jobs[i].Environment}; key[0] > 0 {
			if payloads[key] == nil || j.Array == nil {
				env := list.Environments[key[1]-1]
				payloads[key] = s.shared.pack(j, list.Scripts[key[0]-1], env.Variables, env.Limits)
			}
			r.payload = payloads[key]
		}
		s.shared.adopt(j)
		j.Program = s.shared.program(j.Program)
		// All its tasks must count as waiting before a dependency can tell them apart.
		s.put(r)
		if next.Dependency != nil {
			r = r.edit()
			r.job.Dependency = next.Dependency
			s.enqueue(r, retry.Outcomes)
		}
	}
	return nil
}

// recall undoes the forgetting of a job that has ended. outcome is that of its array.
func (s *State) recall(j *api.Job, outcome *storepb.Outcome) {
	family := j.Array.GetJobId()
	wholeArrayGone := j.Array != nil && s.arrays[family] == nil
	r := record{job: j, ended: true}
	s.jobs.Set(j.Id, r)
	s.reindex(record{}, r)
	if wholeArrayGone {
		if outcome != nil {
			s.arrays[family].outcome = cloneOutcome(outcome)
		}
		s.watchAgain(family)
	}
	if j.Id != family {
		s.watchAgain(j.Id)
	}
}

// watchAgain gives a job or array that was forgotten its dependents back. Any that still waits has a condition that failed.
func (s *State) watchAgain(target uint32) {
	for _, id := range s.stranded.of(target) {
		s.watch(s.Job(id))
	}
}

func (s *State) indexStranded(old, r record) {
	before, after := old.awaited(), r.awaited()
	if before == after {
		return
	}
	for _, c := range before.GetConditions() {
		if c.Failed {
			s.stranded.set.Delete(dependentKey(c.JobId, old.job.Id))
		}
	}
	for _, c := range after.GetConditions() {
		if c.Failed {
			s.stranded.set.Insert(dependentKey(c.JobId, r.job.Id))
		}
	}
}

// awaited is the dependency of a record that has not ended.
func (r record) awaited() *api.Dependency {
	if r.ended {
		return nil
	}
	return r.job.GetDependency()
}
