package jobspec

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// choosePartitions leaves q with at least one partition, each of which exists and is named once.
func choosePartitions(q, old *api.Queueing, c Cluster) error {
	q.Partitions = withoutRepeats(q.Partitions)
	if len(q.Partitions) == 0 {
		p := c.defaultPartition(job.FirstChoice(q.Reservation))
		if p == nil {
			return fault.Hintf("No partition specified or system default partition",
				"name one with -p: %s", strings.Join(c.partitionNames(), ", "))
		}
		q.Partitions = []string{p.Name}
	}
	// A job that already waits in a partition stays there.
	if len(q.Partitions) == 1 && !slices.Equal(q.Partitions, old.GetPartitions()) {
		q.Partitions = []string{c.alternate(q.Partitions[0])}
	}
	for _, name := range q.Partitions {
		if c.partition(name) == nil {
			refusal := fault.Unknown(fault.InvalidPartition, "partition", name, c.partitionNames())
			return refusal.After("invalid partition specified: " + name)
		}
	}
	return nil
}

func withoutRepeats(names []string) []string {
	if len(names) < 2 {
		return names
	}
	var kept []string
	seen := map[string]bool{}
	for _, name := range names {
		if !seen[name] {
			kept = append(kept, name)
		}
		seen[name] = true
	}
	return kept
}

// partition returns nil if there is none of that name.
func (c Cluster) partition(name string) *api.Partition {
	for _, p := range c.Config.GetPartitions() {
		if p.Name == name {
			return p
		}
	}
	return nil
}

func (c Cluster) partitionNames() (names []string) {
	for _, p := range c.Config.GetPartitions() {
		names = append(names, p.Name)
	}
	return names
}

// defaultPartition is for a job that names none: its reservation's, or else the cluster's default, or else nil.
func (c Cluster) defaultPartition(reservation string) *api.Partition {
	if reservation != "" {
		i := slices.IndexFunc(c.Reservations, func(r *api.Reservation) bool { return r.Name == reservation })
		if i >= 0 && c.partition(c.Reservations[i].Partition) != nil {
			return c.partition(c.Reservations[i].Partition)
		}
	}
	for _, p := range c.Config.GetPartitions() {
		if p.Default {
			return p
		}
	}
	return nil
}

// alternate follows the chain of Alternate= from a partition to the first that takes jobs. If none does, it returns name.
func (c Cluster) alternate(name string) string {
	p := c.partition(name)
	for range c.Config.GetPartitions() { // the chain may loop
		if p == nil {
			break
		}
		if p.State != api.PartitionState_PARTITION_DRAIN && p.State != api.PartitionState_PARTITION_INACTIVE {
			return p.Name
		}
		p = c.partition(p.Alternate)
	}
	return name
}
