package sinfoview

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// JSON describes lines that were grouped by JSONGrouping.
func JSON(c *view.Cluster, groups []*Group) slurmjson.Document {
	partitions := slices.Collect(format.Each(c.Partitions, c.PartitionJSON))
	return slurmjson.ListOf("sinfo", format.Each(groups, func(g *Group) slurmjson.Object { return g.json(partitions) }))
}

// json describes the line. partitions holds the JSON of every partition, by index, so that each is made only once.
func (g *Group) json(partitions []slurmjson.Object) slurmjson.Object {
	span := func(of measure) slurmjson.Object {
		least, most := g.bounds(of)
		return slurmjson.Object{"minimum": least, "maximum": most}
	}
	counted := func(o slurmjson.Object, t view.Tally) slurmjson.Object {
		o["allocated"] = t.Allocated
		o["idle"] = t.Idle
		o["other"] = t.Other
		o["total"] = t.Total
		return o
	}
	n := &view.Node{Node: &api.Node{Spec: &api.NodeSpec{}, Use: &api.NodeUse{}}}
	states := []string{}
	if len(g.nodes) > 0 {
		n, states = g.nodes[0], g.nodes[0].State().Names()
	}
	nodeTally, cpuTally := view.CountNodes(g.nodes)
	cpuInfo, memoryInfo := counted(span(cpus), cpuTally), span(memory)
	least, most := g.bounds(free)
	cpuInfo["load"] = span(load)
	memoryInfo["allocated"] = n.Use.MemoryMib
	memoryInfo["free"] = slurmjson.Object{"minimum": slurmjson.Optional(least), "maximum": slurmjson.Optional(most)}
	return slurmjson.Object{
		"partition":   partitions[g.place],
		"cluster":     g.cluster.Config.ClusterName,
		"node":        slurmjson.Object{"state": states},
		"nodes":       counted(slurmjson.Object{"nodes": view.NodeNames(g.nodes)}, nodeTally),
		"cpus":        cpuInfo,
		"memory":      memoryInfo,
		"sockets":     span(sockets),
		"cores":       span(cores),
		"threads":     span(threads),
		"disk":        span(disk),
		"weight":      span(weight),
		"features":    slurmjson.Object{"total": n.Features(), "active": n.Features()},
		"gres":        slurmjson.Object{"total": n.Gres(), "used": n.GresUsed()},
		"reason":      slurmjson.Object{"description": n.Reason, "time": n.ReasonTime, "user": n.ReasonUser},
		"extra":       "",
		"port":        0,
		"comment":     n.Comment,
		"reservation": n.Use.Reservation,
	}
}
