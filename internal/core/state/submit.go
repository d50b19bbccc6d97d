package state

import (
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// lastID leaves room above it for the tasks of arrays that are already waiting.
const lastID = math.MaxUint32 - 100*job.MaxTaskID

func (s *State) submit(by actor, req *api.SubmitRequest, outcomes []*storepb.Outcome) (ids []uint32, notes []string, err error) {
	jobs, notes, err := s.prepareAll(by, req, outcomes)
	if err != nil {
		return nil, nil, err
	}
	s.nextID += uint32(len(jobs))
	for i, j := range jobs {
		r := record{job: j}
		if j.Kind == api.JobKind_BATCH && j.Component.GetOffset() == 0 {
			r.payload = s.shared.pack(j, req.Jobs[i])
		}
		j.Program = s.shared.program(j.Program)
		s.enqueue(r, outcomes)
		ids = append(ids, j.Id)
	}
	return ids, notes, nil
}

// Trial checks a request as submitting it would, and returns its jobs. It queues nothing.
func (s *State) Trial(cmd *storepb.Command) (jobs []*api.Job, notes []string, err error) {
	return s.prepareAll(actor{cmd.Actor, cmd.Role}, cmd.GetSubmit(), cmd.Outcomes)
}

// prepareAll makes the records of a request, with the ids that they would get.
func (s *State) prepareAll(by actor, req *api.SubmitRequest, outcomes []*storepb.Outcome) (jobs []*api.Job, notes []string, err error) {
	_, live := s.Size()
	if limit := int(s.config.Jobs.GetMaxCount()); limit > 0 && live+len(req.Jobs) > limit {
		return nil, nil, fault.Hintf(fault.TooManyJobs, "the queue holds %d jobs, and MaxJobCount is %d", live, limit)
	}
	if int(s.nextID)+len(req.Jobs) > lastID {
		return nil, nil, fault.Hintf(fault.TooManyJobs, "the cluster has used up its job ids")
	}
	for i, spec := range req.Jobs {
		j, more, err := s.prepare(by, spec, jobs, outcomes)
		if err != nil {
			return nil, nil, err
		}
		if req.Heterogeneous && len(req.Jobs) > 1 {
			j.Component = &api.Component{LeaderId: s.nextID, Offset: uint32(i), Size: uint32(len(req.Jobs))}
		}
		jobs = append(jobs, j)
		for _, note := range more {
			if len(notes) < maxNotes && !slices.Contains(notes, note) {
				notes = append(notes, note)
			}
		}
	}
	return jobs, notes, nil
}

const maxNotes = 20

// prepare makes the record of a job that follows those ahead in its request.
func (s *State) prepare(by actor, spec *api.JobSpec, ahead []*api.Job, outcomes []*storepb.Outcome) (j *api.Job, notes []string, err error) {
	if j, notes, err = jobspec.New(spec, by.caller(), s.cluster()); err != nil {
		return nil, nil, err
	}
	j.Id = s.nextID + uint32(len(ahead))
	if j.Array != nil {
		j.Array.JobId = j.Id
	}
	if j.Dependency, err = s.findTargets(j.Dependency, outcomes); err != nil {
		return nil, nil, err
	}
	more, err := s.admit(j, nil, ahead)
	return j, append(notes, more...), err
}

func (s *State) cluster() jobspec.Cluster {
	return jobspec.Cluster{Config: s.config, Reservations: s.reservations, Now: s.now}
}

// own returns a part that can be changed and shared without touching the command.
func own[T any, P interface {
	*T
	proto.Message
}](part P) P {
	if part == nil {
		return new(T)
	}
	return proto.CloneOf(part)
}

// admit has the accounts and the scheduler check a job. It is an update of old, or else it is submitted together with the jobs ahead.
func (s *State) admit(j, old *api.Job, ahead []*api.Job) (notes []string, err error) {
	var account, qos string
	if old == nil {
		account, qos, notes, err = s.book.Admit(j, s.now, ahead...)
	} else {
		account, qos, notes, err = s.book.Readmit(old, j, s.now)
	}
	if err != nil {
		return nil, err
	}
	if account != j.Queueing.Account || qos != j.Queueing.Qos {
		if j.Queueing == old.GetQueueing() {
			j.Queueing = own(j.Queueing)
		}
		j.Queueing.Account, j.Queueing.Qos = account, qos
	}
	s.shared.adopt(j)
	more, err := s.sched.Admit(j, s.now)
	return append(notes, more...), err
}
