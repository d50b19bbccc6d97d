package state

import (
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// lastID leaves room above it for the tasks of arrays that are already waiting.
const lastID = math.MaxUint32 - 100*job.MaxTaskID

func (s *State) submit(by actor, req *api.SubmitRequest, outcomes []*logpb.Outcome) (ids []uint32, notes []string, err error) {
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

// prepareAll makes the records of a request, with the ids that they would get.
func (s *State) prepareAll(by actor, req *api.SubmitRequest, outcomes []*logpb.Outcome) (jobs []*api.Job, notes []string, err error) {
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
			if j.Array != nil {
				return nil, nil, fault.Hintf(fault.BadArray, "a heterogeneous job cannot be an array")
			}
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
func (s *State) prepare(by actor, spec *api.JobSpec, ahead []*api.Job, outcomes []*logpb.Outcome) (j *api.Job, notes []string, err error) {
	id := s.nextID + uint32(len(ahead))
	j = &api.Job{
		Id: id, Name: spec.Name, Kind: spec.Kind, Owner: by.Owner, SubmitTime: s.now,
		Resources: own(spec.Resources), Queueing: own(spec.Queueing), Program: own(spec.Program),
	}
	j.Program.Limits = nil // the payload has them
	if spec.Hold {
		j.Hold = api.Hold_HELD_BY_USER
	}
	if by.Uid == 0 && s.config.Jobs.GetDisableRootJobs() {
		return nil, nil, fault.Hintf(fault.InvalidUser, "this cluster runs no jobs as root (DisableRootJobs)")
	}
	if q := j.Queueing; !by.operator() && (q.Nice < 0 || q.Priority != 0 || q.AdminComment != "") {
		return nil, nil, fault.Hintf(fault.AccessDenied, "only an operator can set a priority, a negative nice value or an admin comment")
	}
	if j.Array, err = s.readArray(spec, id); err != nil {
		return nil, nil, err
	}
	if j.Dependency, err = s.readDependency(spec.Dependency, outcomes); err != nil {
		return nil, nil, err
	}
	if last := lastStart(j); last != 0 && last <= max(s.now, j.Queueing.Begin) {
		return nil, nil, fault.Hintf(fault.InvalidTimeLimit, "the job cannot run for its time limit and still end by its deadline")
	}
	notes, err = s.admit(j, nil, ahead)
	return j, notes, err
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

// admit fills in the defaults of a job whose parts are its own, and has the accounts and the scheduler check it.
// It is an update of old, or else it is submitted together with the jobs ahead.
func (s *State) admit(j, old *api.Job, ahead []*api.Job) (notes []string, err error) {
	q := j.Queueing
	if names := strings.Split(q.Cluster, ","); q.Cluster != "" && !slices.Contains(names, "all") && !slices.Contains(names, s.config.ClusterName) {
		return nil, fault.Unknown(fault.InvalidCluster, "cluster", q.Cluster, []string{s.config.ClusterName})
	}
	if err := s.fillPartitions(q, old.GetQueueing()); err != nil {
		return nil, err
	}
	FillResources(j.Resources, s.partitions[q.Partitions[0]].Defaults)
	FillResources(j.Resources, s.config.Jobs.GetDefaults())
	if j.TimeLimit = q.TimeLimit; q.TimeLimit > 0 && q.TimeMin > q.TimeLimit {
		return nil, fault.New("Invalid time-min specification (exceeds job's time or other limits)")
	}
	if old == nil {
		q.Account, q.Qos, notes, err = s.book.Admit(j, s.now, ahead...)
	} else {
		q.Account, q.Qos, notes, err = s.book.Readmit(old, j, s.now)
	}
	if err != nil {
		return nil, err
	}
	s.shared.adopt(j)
	more, err := s.sched.Admit(j, s.now)
	return append(notes, more...), err
}

func (s *State) fillPartitions(q, old *api.Queueing) error {
	if r := s.reservation(q.Reservation); len(q.Partitions) == 0 && s.partitions[r.GetPartition()] != nil {
		q.Partitions = []string{r.Partition}
	}
	for _, p := range s.config.Partitions {
		if len(q.Partitions) == 0 && p.Default {
			q.Partitions = []string{p.Name}
		}
	}
	if len(q.Partitions) == 0 {
		return fault.Hintf("No partition specified or system default partition", "name one with -p: %s", strings.Join(s.partitionNames(), ", "))
	}
	// A job that already waits in a partition stays there.
	if len(q.Partitions) == 1 && !slices.Equal(q.Partitions, old.GetPartitions()) {
		q.Partitions = []string{s.alternate(q.Partitions[0])}
	}
	for _, name := range q.Partitions {
		if s.partitions[name] == nil {
			return fault.Unknown(fault.InvalidPartition, "partition", name, s.partitionNames()).After("invalid partition specified: " + name)
		}
	}
	return nil
}

// alternate is the first partition that takes jobs in the chain of alternates from name, or else name.
func (s *State) alternate(name string) string {
	p := s.partitions[name]
	for range s.config.Partitions { // the chain may loop
		if state := p.GetState(); p != nil && state != api.PartitionState_PARTITION_DRAIN && state != api.PartitionState_PARTITION_INACTIVE {
			return p.Name
		}
		p = s.partitions[p.GetAlternate()]
	}
	return name
}

// FillResources fills in those of some defaults that a job leaves open.
func FillResources(r *api.Resources, d *api.ResourceDefaults) {
	gpus := job.GPUs(r) > 0
	if gpus && r.CpusPerGpu == 0 && r.CpusPerTask == 0 {
		r.CpusPerGpu = d.GetCpusPerGpu()
	}
	switch {
	case r.MemoryBasis != api.MemoryBasis_MEMORY_UNSTATED:
	case gpus && d.GetMemoryPerGpuMib() > 0:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_GPU, d.MemoryPerGpuMib
	case d.GetMemoryPerCpuMib() > 0:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_CPU, d.MemoryPerCpuMib
	case d.GetMemoryPerNodeMib() > 0:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, d.MemoryPerNodeMib
	}
}

func (s *State) readArray(spec *api.JobSpec, id uint32) (*api.ArrayPart, error) {
	if spec.Array == "" {
		return nil, nil
	}
	if spec.Kind != api.JobKind_BATCH {
		return nil, fault.Hintf(fault.BadArray, "only a batch job can be an array")
	}
	tasks, maxRunning, err := job.ParseArray(spec.Array)
	if err != nil {
		return nil, fault.Hintf(fault.BadArray, "%v", err)
	}
	part := &api.ArrayPart{
		JobId: id, Waiting: tasks, MaxRunning: maxRunning,
		First: tasks[0].First, Last: tasks[len(tasks)-1].Last, Step: tasks[0].Step, Count: uint32(tasks.Count()),
	}
	if size := s.config.Jobs.GetMaxArraySize(); part.Last >= size {
		return nil, fault.Hintf(fault.BadArray, "the index %d is too high: MaxArraySize is %d, so the highest is %d", part.Last, size, int(size)-1)
	}
	return part, nil
}
