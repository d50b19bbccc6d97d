package jobspec

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
)

// Slurm's words.
const (
	NotSupported fault.Kind = "Requested operation not supported on this system"
	badNodeCount fault.Kind = "Node count specification invalid"
)

// maxMemoryReductions is for one run. Its record keeps what each took from each node.
const maxMemoryReductions = 20

// A Reduction is what an update takes from a running job: nodes, or else memory. With neither, the job only stops waiting for
// replacements.
type Reduction struct {
	Nodes []string
	// MemoryMiB is the most that it keeps on each node.
	MemoryMiB int64
}

// reducers work out what a running job gives up for an update of each of the fields that can make it smaller.
var reducers = map[string]func(*api.Job, *api.Resources) (*Reduction, error){
	minNodesField: toNodeCount, "resources.nodes": toNodeList, "resources.memory_mib": toMemory,
}

// reducingFields are set together with those.
var reducingFields = []string{maxNodesField, "resources.node_counts", "resources.memory_basis"}

// SplitReduction parts an update of a job into what makes the running job smaller, and the rest, which is for Update.
// The reduction is nil if nothing is given up.
func SplitReduction(j *api.Job, req *api.UpdateJobsRequest) (less *Reduction, rest *api.UpdateJobsRequest, err error) {
	if !job.Active(j) {
		return nil, req, nil
	}
	rest = clone(req)
	rest.Fields = nil
	var asked []string
	for _, path := range req.Fields {
		if reducers[path] != nil {
			asked = append(asked, path)
		} else if !slices.Contains(reducingFields, path) {
			rest.Fields = append(rest.Fields, path)
		}
	}
	switch len(asked) {
	case 0:
		return nil, req, nil
	case 1:
		less, err = reducers[asked[0]](j, clone(req.Spec.GetResources()))
		return less, rest, err
	}
	return nil, nil, fault.Hintf(NotSupported,
		"one update changes a running job's count of nodes, its list of them, or its memory")
}

// toNodeCount gives up the last nodes, which are the spares if there are any.
func toNodeCount(j *api.Job, want *api.Resources) (*Reduction, error) {
	shares, script := j.Allocation.Shares, job.BatchShare(j)
	switch {
	case want.MaxNodes > want.MinNodes:
		return nil, fault.Hintf(fault.NotPending, "a running job has one count of nodes, not a range")
	case want.MinNodes == 0:
		return nil, fault.Hintf(badNodeCount, "a job keeps at least one node")
	case int(want.MinNodes) > len(shares):
		return nil, fault.Hintf(NotSupported, "a running job can only shrink, and this one has %d nodes", len(shares))
	}
	others := slices.DeleteFunc(slices.Clone(shares), func(share *api.Share) bool { return share == script })
	return without(j, others[want.MinNodes-1:])
}

func toNodeList(j *api.Job, want *api.Resources) (*Reduction, error) {
	names, err := hostlist.Expand(want.Nodes)
	if err != nil {
		return nil, fault.Hintf(fault.InvalidNode, "%v", err)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	kept := func(share *api.Share) bool {
		_, found := slices.BinarySearch(names, share.Node)
		return found
	}
	given := slices.DeleteFunc(slices.Clone(j.Allocation.Shares), kept)
	switch script := job.BatchShare(j); {
	case len(given)+len(names) != len(j.Allocation.Shares):
		return nil, fault.Hintf(fault.InvalidNode, "a running job can only keep some of its nodes, %s", j.Allocation.Nodes)
	case !kept(script):
		return nil, fault.Hintf(fault.InvalidNode, "the job must keep %s, which runs its script and manages its steps",
			script.Node)
	}
	return without(j, given)
}

func without(j *api.Job, given []*api.Share) (*Reduction, error) {
	switch {
	case len(given)+len(j.Allocation.Vacancies) == 0:
		return nil, nil
	case j.Component != nil:
		return nil, fault.Hintf(NotSupported, "a heterogeneous job cannot give up nodes")
	case j.Resources.Distribution.GetNodes() == api.DistributionMethod_DISTRIBUTE_ARBITRARY:
		return nil, fault.Hintf(NotSupported, "a job with an arbitrary distribution cannot give up nodes")
	}
	less := &Reduction{}
	for _, share := range given {
		less.Nodes = append(less.Nodes, share.Node)
	}
	return less, nil
}

func toMemory(j *api.Job, want *api.Resources) (*Reduction, error) {
	switch most := job.MostMemory(j.Allocation); {
	case j.Resources.MemoryBasis == api.MemoryBasis_MEMORY_UNSTATED:
		return nil, fault.Hintf(NotSupported, "the job has no limit on memory to lower, as it was submitted without --mem")
	case want.MemoryBasis != api.MemoryBasis_MEMORY_PER_NODE, want.MemoryMib <= 0, want.MemoryMib >= most:
		return nil, fault.Hintf(step.TooMuchMemory, "a running job's memory can only be lowered: to a MinMemoryNode below %dM",
			most)
	case job.MemoryReductions(j.Allocation) >= maxMemoryReductions:
		return nil, fault.Hintf(fault.TooLarge, "a run's memory may be lowered %d times", maxMemoryReductions)
	}
	return &Reduction{MemoryMiB: want.MemoryMib}, nil
}

// UpdatedMemory is the MiB on each node that --mem-update leaves a job which uses so many bytes on its fullest, or 0 if that
// would be no less than it has. A run's memory is lowered so only once, and not after its owner has lowered it.
func UpdatedMemory(j *api.Job, bytes int64) int64 {
	update, most := j.Queueing.MemoryUpdate, job.MostMemory(j.Allocation)
	if update == nil || j.Resources.MemoryBasis == api.MemoryBasis_MEMORY_UNSTATED || job.MemoryReductions(j.Allocation) > 0 {
		return 0
	}
	used := min(most, bytes>>20+1)
	if mib := max((most+9)/10, used+used*int64(update.MarginPercent)/100); mib < most {
		return mib
	}
	return 0
}

// checkSpares refuses spare nodes for a job whose nodes are not all alike, or whose size is not known.
func checkSpares(r *api.Resources) error {
	switch {
	case r.SpareNodes == 0:
	case r.SpareNodes > maxCount-r.MinNodes:
		return fault.Hintf(badNodeCount, "a job cannot have %d spare nodes", r.SpareNodes)
	case r.MinNodes == 0 || r.MaxNodes != r.MinNodes:
		return fault.Hintf(badNodeCount, "--spare-nodes needs one count of nodes, such as -N4")
	case r.Distribution.GetNodes() == api.DistributionMethod_DISTRIBUTE_ARBITRARY, strings.Contains(r.Constraint+r.Prefer, "*"):
		return fault.Hintf(fault.BadRequest,
			"a spare must be able to replace any node, so it rules out an arbitrary distribution and counts in --constraint")
	}
	return nil
}

// checkResizeOptions refuses a new job that asks for what it cannot have after a failure, or once it runs.
func checkResizeOptions(j *api.Job, c Cluster) error {
	switch q, update := j.Queueing, j.Queueing.MemoryUpdate; {
	case q.Expedite && !c.Config.GetJobs().GetExpeditedRequeue():
		return fault.Hintf(NotSupported, "--requeue=expedite needs SlurmctldParameters=enable_expedited_requeue")
	case update != nil && (update.MarginPercent == 0 || update.MarginPercent > maxCount || update.Delay <= 0 ||
		update.Delay > maxDuration):
		return fault.Hintf(fault.BadRequest, "--mem-update needs a margin and a delay above 0")
	case update != nil && j.Resources.MemoryBasis == api.MemoryBasis_MEMORY_UNSTATED:
		return fault.Hintf(fault.BadRequest, "--mem-update needs a limit to lower: give --mem or --mem-per-cpu")
	}
	return nil
}
