package step

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// MaxTasksPerNode bounds a step that overcommits its CPUs.
const MaxTasksPerNode = 4096

// request is a step's spec with the defaults that follow from its job.
type request struct {
	shape
	job  *api.Job
	spec *hostpb.StepSpec
	want *api.Resources
	// candidates are the job's shares that the step may use, and required the nodes that it must.
	candidates []*api.Share
	required   map[string]bool
	// taken are those that the earlier parts of the same srun have.
	taken map[string]bool
	// arbitrary names each task's node.
	arbitrary          []string
	minNodes, maxNodes int
	// tasks is 0 if it follows from the nodes.
	tasks       int
	exact, pack bool
	gres        []gresNeed
}

// shape is how a step's tasks sit on a node's CPUs. A limit of 0 is none.
type shape struct {
	cpusPerTask, threadsPerCore, tasksPerCore, tasksPerSocket int
	sockets, cores                                            api.DistributionMethod
}

func shapeOf(j *api.Job, want *api.Resources) shape {
	threads := cmp.Or(want.GetThreadsPerCore(), j.Resources.GetThreadsPerCore())
	if limit := j.Resources.GetThreadsPerCore(); limit > 0 {
		threads = min(threads, limit)
	}
	return shape{
		cpusPerTask: int(max(1, want.GetCpusPerTask())), threadsPerCore: int(threads),
		tasksPerCore: int(want.GetTasksPerCore()), tasksPerSocket: int(want.GetTasksPerSocket()),
		sockets: want.GetDistribution().GetSockets(), cores: want.GetDistribution().GetCores(),
	}
}

// gresNeed is a generic resource that a step asks for or inherits.
type gresNeed struct {
	*api.GresRequest
	// all is set if the step takes whatever the job has on each of its nodes.
	all bool
}

// TooFewNodes reports whether err refuses a step for more nodes than its job has, or than --exclude leaves.
// Slurm reports that without its usual prefix.
func TooFewNodes(err error) bool {
	var allocated, asked int
	kind := fault.From(err).Kind
	_, scanErr := fmt.Sscanf(string(kind), tooFewNodes, &allocated, &asked)
	return scanErr == nil || kind == someExcluded || kind == allExcluded
}

const (
	tooFewNodes             = "Only allocated %d nodes asked for %d"
	someExcluded fault.Kind = "Are required nodes explicitly excluded?"
	allExcluded  fault.Kind = "Hostlist is empty!  Can't run job."
)

func newRequest(j *api.Job, spec *hostpb.StepSpec, pack bool) (*request, error) {
	want := cmp.Or(spec.Resources, &api.Resources{})
	if spec.Kind == hostpb.StepKind_STEP_BATCH || spec.Kind == hostpb.StepKind_STEP_INTERACTIVE {
		want = &api.Resources{MinNodes: 1, Tasks: 1, Nodes: j.Allocation.GetBatchNode()}
	}
	choice := want.Distribution.GetPack()
	// For a step, --exclusive means --exact. An srun that made its own job, and names no tasks, meant it for the job.
	exclusive := want.Sharing == api.Sharing_SHARING_EXCLUSIVE && (!spec.OwnJob || want.Tasks > 0 || want.TasksPerNode > 0)
	r := &request{
		shape: shapeOf(j, want), job: j, spec: spec, want: want, tasks: int(want.Tasks),
		exact: (spec.Exact || exclusive || want.CpusPerTask > 0 || want.CpusPerGpu > 0) && !spec.Whole,
		pack:  choice == api.Choice_YES || pack && choice == api.Choice_UNSTATED,
	}
	if len(j.Allocation.GetShares()) == 0 {
		return nil, fault.New(fault.JobPending)
	}
	if len(want.Gres) > job.MaxGres {
		return nil, fault.Hintf(fault.InvalidGres, "a step may ask for %d generic resources, not %d", job.MaxGres, len(want.Gres))
	}
	if spec.Kind == hostpb.StepKind_STEP_ORDINARY {
		r.gres = gresNeeds(j, spec)
	}
	taken, _ := hostlist.Expand(spec.TakenNodes) // it is only a preference
	r.taken = setOf(taken)
	if err := r.findNodes(); err != nil {
		return nil, err
	}
	r.countNodes()
	if all := len(j.Allocation.Shares); r.minNodes > all {
		return nil, fault.New(fault.Kind(fmt.Sprintf(tooFewNodes, all, r.minNodes)))
	}
	switch left := len(r.candidates); {
	case want.ExcludedNodes == "" || left >= r.minNodes:
	case left == 0:
		return nil, fault.Hintf(allExcluded, "--exclude names all the job's nodes, %s", j.Allocation.Nodes)
	default:
		return nil, fault.New(someExcluded).After(fmt.Sprintf(tooFewNodes, left, r.minNodes))
	}
	return r, nil
}

func gresNeeds(j *api.Job, spec *hostpb.StepSpec) (needs []gresNeed) {
	if spec.NoGres {
		return nil
	}
	ofJob := job.StepGres(j.Resources)
	asked := ofJob
	if len(spec.Resources.GetGres()) > 0 || len(ofJob) == 0 {
		asked = job.StepGres(spec.Resources)
	}
	shared := slices.IndexFunc(ofJob, func(own *api.GresRequest) bool { return own.Fraction != nil })
	// An exclusive job on one node has all its GPUs, and a step only as many as were asked for.
	hasMore := len(j.Allocation.Shares) == 1 && j.Allocation.Shares[0].Whole
	for _, g := range asked {
		if g.Name == job.GPU && g.Fraction == nil && shared >= 0 {
			// In a job that has fractions, a GPU is one of those. The job's variables carry no --gpu-mem.
			g = proto.CloneOf(g)
			g.Fraction = ofJob[shared].Fraction
		}
		// The job's own total, which reaches srun through SLURM_GPUS, must not bar a step on fewer nodes.
		inherited := slices.ContainsFunc(ofJob, func(own *api.GresRequest) bool { return proto.Equal(own, g) })
		// What is not consumed is no more divided among steps than among jobs.
		lasts := func(held *api.GresShare) bool { return held.NoConsume && held.Name == g.Name }
		if g.Count > 0 && !slices.ContainsFunc(j.Allocation.Shares[0].Gres, lasts) {
			total := g.Basis == api.GresBasis_GRES_PER_JOB || g.Basis == api.GresBasis_GRES_PER_SOCKET
			needs = append(needs, gresNeed{g, inherited && total && !hasMore})
		}
	}
	return needs
}

func (r *request) findNodes() error {
	shares := r.job.Allocation.Shares
	named, err := hostlist.Expand(r.want.Nodes)
	if err != nil {
		return fault.Hintf(fault.InvalidNode, "--nodelist: %v", err)
	}
	excluded, err := hostlist.Expand(r.want.ExcludedNodes)
	if err != nil {
		return fault.Hintf(fault.InvalidNode, "--exclude: %v", err)
	}
	if r.want.Distribution.GetNodes() == api.DistributionMethod_DISTRIBUTE_ARBITRARY && len(named) > 0 {
		if r.tasks > len(named) {
			return fault.Hintf(fault.NodeConfiguration, "the arbitrary distribution names %d nodes for %d tasks",
				len(named), r.tasks)
		}
		r.tasks = cmp.Or(r.tasks, len(named))
		named = named[:r.tasks]
		r.arbitrary = named
	} else if r.spec.OwnJob {
		r.candidates = shares
		return nil
	}
	r.required = setOf(named)
	barred, missing := setOf(excluded), setOf(named)
	for i, share := range shares {
		if i < int(r.spec.Relative) || barred[share.Node] {
			continue
		}
		delete(missing, share.Node)
		r.candidates = append(r.candidates, share)
	}
	for _, name := range named {
		if missing[name] {
			return fault.Hintf(fault.NodeConfiguration, "%s is excluded, or not among the job's nodes, %s",
				name, r.job.Allocation.Nodes)
		}
	}
	if r.spec.Kind == hostpb.StepKind_STEP_INTERNAL {
		r.keepOnePerHost()
	}
	return nil
}

func (r *request) keepOnePerHost() {
	hosts := map[string]bool{}
	r.candidates = slices.DeleteFunc(r.candidates, func(share *api.Share) bool {
		skip := hosts[share.Host] || len(r.required) > 0 && !r.required[share.Node]
		hosts[share.Host] = hosts[share.Host] || !skip
		return skip
	})
	r.required, r.arbitrary = nil, nil
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

// countNodes settles the range of node counts, and the number of tasks where the job implies it.
func (r *request) countNodes() {
	r.minNodes, r.maxNodes = int(r.want.MinNodes), int(max(r.want.MinNodes, r.want.MaxNodes))
	switch named := len(r.required); {
	case r.arbitrary != nil, named > 0 && r.maxNodes == 0:
		r.minNodes, r.maxNodes = named, named
	case r.spec.OwnJob:
		r.minNodes, r.maxNodes = len(r.candidates), len(r.candidates)
		if r.tasks == 0 && !r.fills() {
			for _, share := range r.candidates {
				r.tasks += int(max(1, share.Tasks))
			}
		}
	case r.maxNodes == 0:
		r.maxNodes = len(r.candidates)
		if per := int(r.want.TasksPerNode); per > 0 && r.tasks > 0 {
			r.maxNodes = min(r.maxNodes, ceilDiv(r.tasks, per))
		}
	}
	for _, need := range r.gres {
		if need.Basis == api.GresBasis_GRES_PER_JOB && !need.all {
			r.maxNodes = int(min(uint64(r.maxNodes), need.Count))
		}
	}
	if r.tasks > 0 {
		r.maxNodes = min(r.maxNodes, r.tasks)
	}
	r.minNodes = max(1, min(r.minNodes, r.maxNodes))
}

// fills reports whether the step has as many tasks as its job's CPUs hold, since it says only how large each is.
func (r *request) fills() bool {
	return r.want.CpusPerTask > 0 && !StatesTasks(r.want) && r.spec.Kind == hostpb.StepKind_STEP_ORDINARY
}

// filling is how many tasks such a step has on a node, whatever other steps hold there now.
func (r *request) filling(share *api.Share) int {
	cpus := r.taskThreads(share.Layout, share.Cpus).Count()
	asked := int(share.Tasks) * r.cpusPerTask
	sameSize := r.want.CpusPerTask == max(1, r.job.Resources.GetCpusPerTask())
	if sameSize && !share.Whole && cpus-asked < int(share.Layout.ThreadsPerCore) {
		// The spare threads of a core are no reason to run `srun -c1 program` twice, as Slurm does.
		cpus = min(cpus, asked)
	}
	tasks := min(cpus/r.cpusPerTask, MaxTasksPerNode)
	if r.tasksPerSocket > 0 {
		tasks = min(tasks, r.tasksPerSocket*int(share.Layout.Sockets))
	}
	for _, need := range r.gres {
		if need.Basis == api.GresBasis_GRES_PER_TASK {
			tasks = int(min(uint64(tasks), countGres(newFreeGres(share.Gres), need)/need.Count))
		}
	}
	return max(1, tasks)
}

// gpuNeed returns the step's first need of GPUs, if it has one.
func (r *request) gpuNeed() (gresNeed, bool) {
	i := slices.IndexFunc(r.gres, func(need gresNeed) bool { return need.Name == job.GPU })
	if i < 0 {
		return gresNeed{}, false
	}
	return r.gres[i], true
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
