package view

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// CountsText writes each name with its count, even a count of 1: matlab:1,ansys:3.
func CountsText(counts []*api.Count) string {
	return format.Join(counts, func(c *api.Count) string { return c.Name + ":" + format.Int(c.Count) })
}

// GresName writes a resource with its type, if it has one.
func GresName(name, typ string) string { return name + format.Either(typ == "", "", ":"+typ) }

// GresShare writes an allocation of a generic resource, with the devices' indexes if it has any: gpu:a100:2(IDX:0-1).
func GresShare(g *api.GresShare) string {
	text := GresName(g.Name, g.Type) + ":" + job.AmountOf("", g).Text()
	if len(g.Indexes) == 0 {
		return text
	}
	var indexes []int
	for _, index := range g.Indexes {
		indexes = append(indexes, int(index))
	}
	return text + "(IDX:" + bitset.Of(indexes...).String() + ")"
}

// HeldGres writes what a job holds of a resource on a node: as GresShare does or, if it is only counted, as in nic(CNT:2).
func HeldGres(g *api.GresShare) string {
	if len(g.Indexes) > 0 || g.Name == job.GPU || g.Name == job.Shard || g.Name == job.MPS {
		return GresShare(g)
	}
	return GresName(g.Name, g.Type) + "(CNT:" + format.Int(g.Count) + ")"
}

// TresPer writes the generic resources that j asks for on one basis (per job, node, socket or task),
// such as gres/gpu:a100:2.
func (j Job) TresPer(basis api.GresBasis) string {
	var items []string
	separator := ":"
	if basis == api.GresBasis_GRES_PER_TASK {
		separator = "="
		if cpus := j.Resources.CpusPerTask; cpus > 0 {
			items = append(items, "cpu="+format.Int(cpus))
		}
	}
	for _, g := range j.Resources.Gres {
		if g.Basis == basis {
			items = append(items, "gres/"+GresName(g.Name, g.Type)+format.Either(g.Uncounted, "", separator+job.CountText(g)))
		}
	}
	return strings.Join(items, ",")
}

// GPUMemory writes --gpu-mem, or nothing.
func (j Job) GPUMemory() string {
	for _, g := range j.Resources.Gres {
		if mib := g.Fraction.GetMemoryMib(); mib > 0 {
			return units.Memory(mib)
		}
	}
	return ""
}

// CPUsPerTres writes --cpus-per-gpu, or nothing.
func (j Job) CPUsPerTres() string { return perGPU(int64(j.Resources.CpusPerGpu)) }

// MemoryPerTres writes --mem-per-gpu, or nothing.
func (j Job) MemoryPerTres() string {
	return format.Either(j.Resources.MemoryBasis == api.MemoryBasis_MEMORY_PER_GPU, perGPU(j.Resources.MemoryMib), "")
}

// NodeRange writes how many nodes j has or, while it waits, the range that it accepts.
func (j Job) NodeRange() string {
	r, least := j.Resources, j.NodeCount()
	switch most := int(r.MaxNodes); {
	case j.Allocation != nil, most == 0 && r.Tasks == 0 && r.TasksPerNode == 0 && (r.CpusPerTask > 0 || r.TasksPerCore > 0):
		return format.Int(least)
	case len(r.NodeCounts) > 0:
		return strings.Join(j.nodeCounts(), ",")
	case most > 0:
		return format.Int(least) + "-" + format.Int(max(least, most))
	case r.TasksPerNode > 0:
		return format.Int(least) + "-" + format.Int(least)
	}
	return format.Int(least) + "-" + format.Int(max(least, job.MinTasks(r)))
}

// nodeCounts lists the ranges of a --nodes that names several sizes, such as 1-2 and 4.
func (j Job) nodeCounts() []string {
	var counts bitset.Set
	for _, n := range j.Resources.NodeCounts {
		counts.Add(int(n))
	}
	return slurmjson.List(format.SplitList(counts.String()))
}

// FoldList writes a host list as briefly as it can be.
func FoldList(list string) string {
	names, err := hostlist.Expand(list)
	if err != nil {
		return list
	}
	hostlist.Sort(names)
	return hostlist.Fold(slices.Compact(names))
}

func perGPU(amount int64) string {
	return format.Either(amount == 0, "", "gres/"+job.GPU+":"+format.Int(amount))
}

// MailEvents lists the events that j's owner gets mail about, in Slurm's order.
func (j Job) MailEvents() []string {
	names := []string{}
	for _, event := range slices.Compact(slices.Sorted(slices.Values(j.Queueing.MailEvents))) {
		if event != api.MailEvent_MAIL_NONE {
			names = append(names, strings.TrimPrefix(event.String(), "MAIL_"))
		}
	}
	return names
}

// ReservationFlags lists a reservation's flags in Slurm's order.
func ReservationFlags(r *api.Reservation) []string {
	return slurmjson.Flags(
		format.Either(r.Maintenance, "MAINT", ""), format.Either(r.Flex, "FLEX", ""),
		format.Either(r.Overlap, "OVERLAP", ""), format.Either(r.IgnoreJobs, "IGNORE_JOBS", ""),
		format.Either(r.Recurrence != api.Recurrence_ONCE, r.Recurrence.String(), ""),
		format.Either(r.SpecificNodes, "SPEC_NODES", ""),
		format.Either(r.AllNodes, "ALL_NODES", ""), format.Either(r.AnyNodes, "ANY_NODES", ""),
		format.Either(r.Static, "STATIC", ""), format.Either(r.PartitionNodes, "PART_NODES", ""),
		format.Either(r.Floating != nil, "TIME_FLOAT", ""), format.Either(r.Replace, "REPLACE", ""),
		format.Either(r.ReplaceDown, "REPLACE_DOWN", ""), format.Either(r.PurgeAfter > 0, "PURGE_COMP", ""),
		format.Either(r.FreesJobs, "NO_HOLD_JOBS_AFTER_END", ""), format.Either(r.Magnetic, "MAGNETIC", ""),
		format.Either(r.UserDelete, "USER_DELETE", ""), format.Either(r.ForceStart, "FORCE_START", ""),
	)
}

// ReservationState is ACTIVE or INACTIVE.
func ReservationState(r *api.Reservation, now int64) string {
	return format.Either(r.Start <= now && now < r.End, "ACTIVE", "INACTIVE")
}
