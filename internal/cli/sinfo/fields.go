package sinfo

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
)

type view struct {
	*listing.Cluster
	times units.TimeFormat
}

// group is a line: nodes that agree in what is shown, in the first partition that has them.
type group struct {
	*view
	partition *listing.Partition
	// place is the partition's in the configuration.
	place int
	nodes []*listing.Node
}

type (
	field   = format.Field[*group]
	measure = func(*listing.Node) int64
)

// Any other field keeps apart the nodes that differ in it.
var (
	// totals describe a line's nodes together.
	totals = []string{"NodeList", "Nodes", "NodeAI", "NodeAIOT", "CPUsState"}
	// ranges keep nodes apart only under --exact.
	ranges = []string{"CPUs", "Sockets", "Cores", "Threads", "SocketCoreThread", "Memory", "Disk", "Weight", "FreeMem", "CPUsLoad"}
)

const (
	// configuredOrder is the sort key that #P stands for.
	configuredOrder = "PartitionOrder"
	// jsonGrouping holds what the nodes of one JSON record have in common.
	jsonGrouping = "Partition,StateComplete,SocketCoreThread,Memory,Disk,Weight,Features,Gres,GresUsed,Reason,Comment,Reservation"
)

func fields() format.Fields[*group] {
	return slices.Concat(partitionFields(), nodeFields(), sizeFields())
}

func compareNodes(a, b *listing.Node) int { return hostlist.Compare(a.Spec.Name, b.Spec.Name) }

func limit(name string, letter byte, header string, seconds func(*listing.Partition) int64) field {
	return format.Text(name, letter, header, func(g *group) string {
		switch s := seconds(g.partition); s {
		case units.Unlimited:
			return "infinite"
		case 0:
			return "n/a"
		default:
			return units.Compact(s)
		}
	}).By(func(g *group) int64 { return seconds(g.partition) & (1<<63 - 1) }) // Unlimited comes last
}

func partitionFields() format.Fields[*group] {
	name := func(g *group) string { return g.partition.Name }
	starred := format.Text("Partition", 'P', "PARTITION", func(g *group) string { return name(g) + format.Either(g.partition.Default, "*", "") })
	starred.Compare = func(a, b *group) int { return strings.Compare(name(a), name(b)) }
	return format.Fields[*group]{
		starred,
		format.Text("PartitionName", 'R', "PARTITION", name),
		format.Count(configuredOrder, 0, "ORDER", func(g *group) int { return g.place }),
		format.Text("Available", 'a', "AVAIL", func(g *group) string {
			return strings.TrimSuffix(strings.ToLower(g.partition.Status()), "ive")
		}),
		limit("Time", 'l', "TIMELIMIT", func(p *listing.Partition) int64 { return p.MaxTime }),
		limit("DefaultTime", 'L', "DEFAULTTIME", func(p *listing.Partition) int64 { return p.DefaultTime }),
		format.Text("Size", 's', "JOB_SIZE", func(g *group) string {
			least, most := max(1, g.partition.MinNodes), g.partition.MaxNodes
			return format.Int(least) + format.Either(least == most, "", "-"+format.IntOr(most, "infinite"))
		}),
		format.Text("Root", 'r', "ROOT", func(g *group) string { return format.Either(g.partition.RootOnly, "yes", "no") }),
		format.Text("OverSubscribe", 'h', "OVERSUBSCRIBE", func(g *group) string { return g.partition.OverSubscribe() }),
		format.Text("Groups", 'g', "GROUPS", func(g *group) string { return cmp.Or(strings.Join(g.partition.AllowGroups, ","), "all") }),
		format.Text("AllocNodes", 'S', "ALLOCNODES", func(g *group) string { return cmp.Or(g.partition.AllocNodes, "all") }),
		format.Text("MaxCPUsPerNode", 'B', "MAX_CPUS_PER_NODE", func(g *group) string { return format.IntOr(g.partition.MaxCpusPerNode, "UNLIMITED") }),
		format.Text("PreemptMode", 'M', "PREEMPT_MODE", func(g *group) string { return g.Preemption(g.partition) }),
		format.Count("PriorityTier", 'p', "PRIO_TIER", func(g *group) uint32 { return g.partition.PriorityTier }).Also("Priority"),
		format.Count("PriorityJobFactor", 'I', "PRIO_JOB_FACTOR", func(g *group) uint32 { return g.partition.PriorityJobFactor }),
		format.Fixed[*group]("Cluster", 'V', "CLUSTER", "N/A"),
	}
}

// common is something that a line's nodes agree in. A line with no nodes, or an empty value, shows unset.
func common(name string, letter byte, header, unset string, text func(*listing.Node) string) field {
	return format.Text(name, letter, header, func(g *group) string {
		if len(g.nodes) == 0 {
			return unset
		}
		return cmp.Or(text(g.nodes[0]), unset)
	})
}

// first measures a line's first node.
func first(of measure) func(*group) int64 {
	return func(g *group) int64 {
		if len(g.nodes) == 0 {
			return 0
		}
		return of(g.nodes[0])
	}
}

func nodeFields() format.Fields[*group] {
	state := first(func(n *listing.Node) int64 { return int64(n.State()) })
	list := format.Text("NodeList", 'N', "NODELIST", func(g *group) string { return listing.Fold(g.nodes) })
	list.Compare = func(a, b *group) int { return slices.CompareFunc(a.nodes, b.nodes, compareNodes) }
	return format.Fields[*group]{
		list,
		format.Count("Nodes", 'D', "NODES", func(g *group) int { return len(g.nodes) }),
		format.Text("NodeAI", 'A', "NODES(A/I)", func(g *group) string {
			nodes, _ := listing.Count(g.nodes)
			return format.Int(nodes.Allocated) + "/" + format.Int(nodes.Idle)
		}),
		format.Text("NodeAIOT", 'F', "NODES(A/I/O/T)", func(g *group) string { nodes, _ := listing.Count(g.nodes); return nodes.String() }),
		format.Text("CPUsState", 'C', "CPUS(A/I/O/T)", func(g *group) string { _, cpus := listing.Count(g.nodes); return cpus.String() }),
		common("StateCompact", 't', "STATE", "n/a", func(n *listing.Node) string { short, _ := n.State().Words(); return short }).By(state),
		common("StateLong", 'T', "STATE", "n/a", func(n *listing.Node) string { _, long := n.State().Words(); return long }).By(state),
		common("StateComplete", 0, "STATECOMPLETE", "n/a", func(n *listing.Node) string {
			return strings.ToLower(strings.Join(n.State().Names(), "+"))
		}).By(state),
		common("NodeHost", 'n', "HOSTNAMES", "", (*listing.Node).Hostname),
		common("NodeAddr", 'o', "NODE_ADDR", "", (*listing.Node).Address),
		common("Features", 'f', "AVAIL_FEATURES", "(null)", (*listing.Node).Features),
		common("features_act", 'b', "ACTIVE_FEATURES", "(null)", (*listing.Node).Features),
		common("Gres", 'G', "GRES", "(null)", (*listing.Node).Gres),
		common("GresUsed", 0, "GRES_USED", "(null)", (*listing.Node).GresUsed),
		common("AllocMem", 0, "ALLOCMEM", "0", func(n *listing.Node) string { return format.Int(n.Use.MemoryMib) }).
			By(first(func(n *listing.Node) int64 { return n.Use.MemoryMib })),
		common("Reservation", 'i', "RESERVATION", "", func(n *listing.Node) string { return n.Use.Reservation }),
		common("Comment", 0, "COMMENT", "(null)", func(n *listing.Node) string { return n.Comment }),
		common("Reason", 'E', "REASON", "none", func(n *listing.Node) string { return n.Reason }),
		common("User", 'u', "USER", "Unknown", func(n *listing.Node) string { return n.ReasonUser }),
		common("UserLong", 'U', "USER", "Unknown", func(n *listing.Node) string {
			return format.Either(n.ReasonUser == "", "", n.ReasonUser+"("+format.Int(n.ReasonUid)+")")
		}),
		format.Quantity("TimeStamp", 'H', "TIMESTAMP", first(func(n *listing.Node) int64 { return n.ReasonTime }),
			func(g *group, at int64) string { return g.times.Format(at) }),
		format.Fixed[*group]("Version", 'v', "VERSION", cli.SlurmVersion),
		format.Fixed[*group]("Extra", 0, "EXTRA", "(null)"),
		format.Fixed[*group]("Port", 0, "PORT", "0"),
	}
}

func cpus(n *listing.Node) int64    { return int64(n.CPUs()) }
func sockets(n *listing.Node) int64 { return int64(n.Spec.Layout.Sockets) }
func cores(n *listing.Node) int64   { return int64(n.Spec.Layout.CoresPerSocket) }
func threads(n *listing.Node) int64 { return int64(n.Spec.Layout.ThreadsPerCore) }
func memory(n *listing.Node) int64  { return n.Spec.MemoryMib }
func disk(n *listing.Node) int64    { return n.Spec.TmpDiskMib }
func weight(n *listing.Node) int64  { return int64(n.Spec.Weight) }
func free(n *listing.Node) int64    { return vitals(n).GetFreeMemoryMib() }

// load is in hundredths.
func load(n *listing.Node) int64 { return int64(vitals(n).GetLoad() * 100) }

func vitals(n *listing.Node) *api.Vitals { return n.Machine.GetVitals() }

func (g *group) bounds(of measure) (least, most int64) {
	for i, n := range g.nodes {
		if i == 0 {
			least = of(n)
		}
		least, most = min(least, of(n)), max(most, of(n))
	}
	return least, most
}

// atLeast writes the least of the nodes' values, with a + if some have more.
func (g *group) atLeast(of measure) string {
	least, most := g.bounds(of)
	return format.Int(least) + format.Either(least == most, "", "+")
}

func sizeFields() format.Fields[*group] {
	ranged := func(name string, letter byte, header string, of measure, text func(*group, measure) string) field {
		return format.Text(name, letter, header, func(g *group) string { return text(g, of) }).
			By(func(g *group) int64 { least, _ := g.bounds(of); return least })
	}
	between := func(word func(int64) string) func(*group, measure) string {
		return func(g *group, of measure) string {
			if !slices.ContainsFunc(g.nodes, func(n *listing.Node) bool { return vitals(n) != nil }) {
				return "N/A"
			}
			least, most := g.bounds(of)
			return word(least) + format.Either(least == most, "", "-"+word(most))
		}
	}
	return format.Fields[*group]{
		ranged("CPUs", 'c', "CPUS", cpus, (*group).atLeast),
		ranged("Sockets", 'X', "SOCKETS", sockets, (*group).atLeast),
		ranged("Cores", 'Y', "CORES", cores, (*group).atLeast),
		ranged("Threads", 'Z', "THREADS", threads, (*group).atLeast),
		ranged("SocketCoreThread", 'z', "S:C:T", cpus, func(g *group, _ measure) string {
			return g.atLeast(sockets) + ":" + g.atLeast(cores) + ":" + g.atLeast(threads)
		}),
		ranged("Memory", 'm', "MEMORY", memory, (*group).atLeast),
		ranged("Disk", 'd', "TMP_DISK", disk, (*group).atLeast),
		ranged("Weight", 'w', "WEIGHT", weight, (*group).atLeast),
		ranged("FreeMem", 'e', "FREE_MEM", free, between(format.Int[int64])),
		ranged("CPUsLoad", 'O', "CPU_LOAD", load, between(func(n int64) string { return strconv.FormatFloat(float64(n)/100, 'f', 2, 64) })),
	}
}

// json takes the description of each partition, in the order of the configuration.
func (g *group) json(partitions []listing.Object) listing.Object {
	span := func(of measure) listing.Object {
		least, most := g.bounds(of)
		return listing.Object{"minimum": least, "maximum": most}
	}
	counted := func(o listing.Object, t listing.Tally) listing.Object {
		o["allocated"], o["idle"], o["other"], o["total"] = t.Allocated, t.Idle, t.Other, t.Total
		return o
	}
	n, states := &listing.Node{Node: &api.Node{Spec: &api.NodeSpec{}, Use: &api.NodeUse{}}}, []string{}
	if len(g.nodes) > 0 {
		n, states = g.nodes[0], g.nodes[0].State().Names()
	}
	nodeTally, cpuTally := listing.Count(g.nodes)
	cpuInfo, memoryInfo := counted(span(cpus), cpuTally), span(memory)
	least, most := g.bounds(free)
	cpuInfo["load"] = span(load)
	memoryInfo["allocated"], memoryInfo["free"] = n.Use.MemoryMib, listing.Object{"minimum": format.Optional(least), "maximum": format.Optional(most)}
	return listing.Object{
		"partition": partitions[g.place], "cluster": g.Config.ClusterName, "node": listing.Object{"state": states},
		"nodes": counted(listing.Object{"nodes": listing.NodeNames(g.nodes)}, nodeTally), "cpus": cpuInfo, "memory": memoryInfo,
		"sockets": span(sockets), "cores": span(cores), "threads": span(threads), "disk": span(disk), "weight": span(weight),
		"features": listing.Object{"total": n.Features(), "active": n.Features()},
		"gres":     listing.Object{"total": n.Gres(), "used": n.GresUsed()},
		"reason":   listing.Object{"description": n.Reason, "time": n.ReasonTime, "user": n.ReasonUser},
		"extra":    "", "port": 0, "comment": n.Comment, "reservation": n.Use.Reservation,
	}
}
