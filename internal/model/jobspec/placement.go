package jobspec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Slurm's words, and its spelling, for options of placement that disagree.
const (
	SparedTwice      fault.Kind = "-S/--core-spec and --thred-spec options are mutually exclusive"
	badBatchFeatures fault.Kind = "Job --batch option is invalid or not a subset of --constraint"
)

// CheckSegment refuses a number of nodes that does not come to whole segments.
func CheckSegment(r *api.Resources) error {
	if r.Segment > 0 && r.MinNodes > r.Segment && r.MinNodes%r.Segment != 0 {
		return fault.New(fault.Kind(fmt.Sprintf(
			"--segment=%d does not fit the job size (%d): node count must be evenly divisible by segment size",
			r.Segment, r.MinNodes)))
	}
	return nil
}

// completePlacement checks the options that say which nodes and cores a job has, and drops those that the cluster forbids.
func completePlacement(r *api.Resources, c Cluster) (notes []string, err error) {
	if r.CoreSpec != nil && r.ThreadSpec > 0 {
		return nil, fault.New(SparedTwice)
	}
	if job.SparesCPUs(r) {
		r.Sharing = api.Sharing_SHARING_EXCLUSIVE
		if !c.Config.GetScheduling().GetAllowCoreSpec() {
			r.CoreSpec, r.ThreadSpec = nil, 0
			notes = append(notes, "--core-spec and --thread-spec only ask for whole nodes, as AllowSpecResourcesUsage is off")
		}
	}
	if r.Segment == 0 && (r.SpreadSegments || r.ConsolidateSegments) {
		notes = append(notes, "--spread-segments and --consolidate-segments have no effect without --segment")
	}
	divided := func(t *api.Topology) bool { return len(t.Blocks)+len(t.Toruses) > 0 }
	if r.Segment > 0 && !slices.ContainsFunc(c.Config.GetTopologies(), divided) {
		notes = append(notes, "--segment has no effect: this cluster has no blocks and no torus")
	}
	if err := checkBatchFeatures(r); err != nil {
		return nil, err
	}
	return notes, CheckSegment(r)
}

func checkBatchFeatures(r *api.Resources) error {
	if r.BatchFeatures == "" {
		return nil
	}
	among := func(symbols string) func(rune) bool {
		return func(c rune) bool { return strings.ContainsRune(symbols, c) }
	}
	asked := strings.FieldsFunc(r.Constraint, among("&,|()[]*"))
	slices.Sort(asked)
	for name := range strings.FieldsFuncSeq(r.BatchFeatures, among("&|")) {
		if _, found := slices.BinarySearch(asked, name); !found {
			return fault.Hintf(badBatchFeatures, "--batch names %.40q, and --constraint does not", name)
		}
	}
	return nil
}
