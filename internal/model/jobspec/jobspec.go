// Package jobspec says what a job request means and whether it is valid. Every way to make or change a job ends here:
// sbatch, srun, salloc, scontrol update and both APIs.
//
// The package is pure. It reads only its arguments and changes none of them, so it needs no lock. What needs more
// than the configuration is left to the caller: looking up the jobs that a dependency names, the accounts' limits,
// and whether any nodes could hold the job.
//
// A submission goes through CheckRequest once, and then each of its jobs through New. The script of a batch job
// starts with the variables that Environment returns. An update goes through CheckUpdate and Dependency once,
// CheckUpdateCost when its jobs are known, and then each job through Update.
package jobspec

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Caller is who makes a request.
type Caller struct {
	Owner *api.Owner
	// Operator is also true of an administrator.
	Operator bool
	// Vetted says that any field for operators was set by the site's submit plugins, and not by the caller.
	Vetted bool
}

// Cluster is all that a job's meaning may depend on.
type Cluster struct {
	Config       *api.Config
	Reservations []*api.Reservation
	// Now is in Unix seconds.
	Now int64
}

// New returns the job that spec describes, with notes for the user. The job has no id, nor has its array, and the
// targets of its dependency have not been looked up. Its parts are new, so the caller may still change them.
func New(spec *api.JobSpec, by Caller, c Cluster) (j *api.Job, notes []string, err error) {
	return Prepare(spec).New(by, c)
}

// Prepared is a request for one job, with the slow part of New done: 100,000 conditions take too long to parse under a lock.
type Prepared struct {
	spec          *api.JobSpec
	dependency    *api.Dependency
	dependencyErr error
}

// Prepare does what needs no Cluster. Any refusal comes from New.
func Prepare(spec *api.JobSpec) Prepared {
	dependency, err := Dependency(spec.GetDependency())
	return Prepared{spec, dependency, err}
}

// New does the rest of the function New. It is to be called once.
func (p Prepared) New(by Caller, c Cluster) (j *api.Job, notes []string, err error) {
	spec := p.spec
	if err := checkValues(spec); err != nil {
		return nil, nil, err
	}
	j = &api.Job{
		Name: spec.Name, Kind: spec.Kind, Owner: by.Owner, SubmitTime: c.Now,
		Resources: clone(spec.Resources), Queueing: clone(spec.Queueing), Program: clone(spec.Program),
	}
	j.Resources.Stated, j.Resources.AvoidedNodes = nil, ""
	j.Program.Limits = nil // they are stored with the environment
	j.TimeLimit = j.Queueing.TimeLimit
	tidyMailEvents(j.Queueing)
	if spec.Hold {
		j.Hold = api.Hold_HELD_BY_USER
	}
	if err := checkRightsToSet(spec, by); err != nil {
		return nil, nil, err
	}
	if j.Array, err = array(spec, c); err != nil {
		return nil, nil, err
	}
	if p.dependencyErr != nil {
		return nil, nil, p.dependencyErr
	}
	j.Dependency = p.dependency
	if notes, err = complete(j, nil, c); err != nil {
		return nil, nil, err
	}
	if err := checkResizeOptions(j, c); err != nil {
		return nil, nil, err
	}
	more, err := checkRerunOptions(j, c)
	if err != nil {
		return nil, nil, err
	}
	notes = append(notes, more...)
	return j, notes, nil
}

// complete checks a waiting job as a whole, and fills in what its owner left open. The job is new if old is nil, and
// otherwise an update of old. A part that j still shares with old was completed before, and is not written to.
func complete(j, old *api.Job, c Cluster) (notes []string, err error) {
	if j.Owner.GetUid() == 0 && c.Config.GetJobs().GetDisableRootJobs() {
		return nil, fault.Hintf(fault.InvalidUser, "this cluster runs no jobs as root (DisableRootJobs)")
	}
	if j.Queueing.Warning.GetBatchOnly() && j.Kind != api.JobKind_BATCH {
		return nil, fault.Hintf(fault.BadRequest, "only a batch job has a script to signal")
	}
	if j.Queueing != old.GetQueueing() {
		if err := completeQueueing(j.Queueing, old.GetQueueing(), c); err != nil {
			return nil, err
		}
	}
	if old != nil && j.Resources == old.Resources {
		if slices.Equal(j.Queueing.Partitions, old.Queueing.Partitions) {
			return nil, nil
		}
		// The new partition has its own defaults.
		if j.Resources, err = stated(old.Resources); err != nil {
			return nil, err
		}
	}
	j.Resources, notes, err = completeResources(j.Resources, c.partition(j.Queueing.Partitions[0]), c)
	if old != nil && proto.Equal(j.Resources, old.Resources) {
		j.Resources = old.Resources
	}
	if err != nil {
		return notes, err
	}
	return notes, checkSpares(j.Resources)
}

// completeQueueing checks where and when a job is to run. In an update, old is what q was before.
func completeQueueing(q, old *api.Queueing, c Cluster) error {
	ours, names := c.Config.GetClusterName(), strings.Split(q.Cluster, ",")
	if q.Cluster != "" && !slices.Contains(names, "all") && !slices.Contains(names, ours) {
		return fault.Unknown(fault.InvalidCluster, "cluster", q.Cluster, []string{ours})
	}
	if last := job.LastStart(q); last != 0 && last <= max(c.Now, q.Begin) {
		if q.TimeMin > 0 {
			return fault.Hintf(job.InvalidTimeMin, "the job cannot run for its --time-min and still end by its deadline")
		}
		return fault.Hintf(fault.InvalidTimeLimit, "the job cannot run for its time limit and still end by its deadline")
	}
	if err := choosePartitions(q, old, c); err != nil {
		return err
	}
	if q.TimeLimit > 0 && q.TimeMin > q.TimeLimit {
		return fault.New(job.InvalidTimeMin)
	}
	return nil
}

// tidyMailEvents lists each event once, in order.
func tidyMailEvents(q *api.Queueing) {
	slices.Sort(q.MailEvents)
	q.MailEvents = slices.Compact(q.MailEvents)
	q.MailEvents = slices.DeleteFunc(q.MailEvents, func(e api.MailEvent) bool { return e == api.MailEvent_MAIL_NONE })
}

func array(spec *api.JobSpec, c Cluster) (*api.ArrayPart, error) {
	if spec.Array == "" {
		return nil, nil
	}
	if spec.Kind != api.JobKind_BATCH {
		return nil, fault.Hintf(fault.BadArray, "only a batch job can be an array")
	}
	// This comes before parsing, which may have to spell out every index.
	if highest, size := job.HighestTask(spec.Array), c.Config.GetJobs().GetMaxArraySize(); highest >= size {
		return nil, fault.Hintf(fault.BadArray,
			"the index %d is too high: MaxArraySize is %d, so the highest is %d", highest, size, int(size)-1)
	}
	tasks, maxRunning, err := job.ParseArray(spec.Array)
	if err != nil {
		return nil, fault.Hintf(fault.BadArray, "%v", err)
	}
	return &api.ArrayPart{
		Waiting: tasks, MaxRunning: maxRunning,
		First: tasks[0].First, Last: tasks[len(tasks)-1].Last, Step: tasks[0].Step, Count: uint32(tasks.Count()),
	}, nil
}

// Dependency parses the text of --dependency, and refuses one that is past a limit. It returns nil if there is no
// condition. It does not know whether the jobs named exist.
func Dependency(text string) (*api.Dependency, error) {
	d, err := job.ParseDependency(text)
	if err != nil {
		return nil, fault.Hintf(fault.Dependency, "%v", err)
	}
	corresponding := 0
	for _, condition := range d.GetConditions() {
		if condition.Kind == api.ConditionKind_AFTER_CORRESPONDING {
			corresponding++
		}
	}
	if corresponding > maxCorresponding {
		return nil, fault.Hintf(fault.Dependency, "a job may have %d aftercorr conditions", maxCorresponding)
	}
	return d, nil
}

// clone returns a deep copy of a part of a job, or an empty part in place of nil.
func clone[T any, P interface {
	*T
	proto.Message
}](part P) P {
	if part == nil {
		return new(T)
	}
	return proto.CloneOf(part)
}
