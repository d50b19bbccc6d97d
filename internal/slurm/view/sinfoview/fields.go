// Package sinfoview holds what sinfo shows: its fields, and the grouping of nodes into lines.
//
// To add a field, add a line to partitionFields, nodeFields or sizeFields. Nodes that differ in a field that is shown get
// separate lines, unless the field is named in totals or ranges.
package sinfoview

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// Group is one line: nodes that agree in all that is shown, under the first partition that has them.
type Group struct {
	cluster   *view.Cluster
	times     units.TimeFormat
	partition *view.Partition
	// place is the partition's index in the configuration.
	place int
	nodes []*view.Node
}

type (
	field   = format.Field[*Group]
	measure = func(*view.Node) int64
)

// Nodes that differ in a field get separate lines, except for these fields.
var (
	// totals sum up a line's nodes.
	totals = []string{"NodeList", "Nodes", "NodeAI", "NodeAIOT", "CPUsState"}
	// ranges can show that nodes differ, as in "8+". They keep nodes apart only under --exact.
	ranges = []string{
		"CPUs", "Sockets", "Cores", "Threads", "SocketCoreThread", "Memory", "Disk", "Weight", "FreeMem", "CPUsLoad",
	}
)

// ConfiguredOrder is the name of the sort key that sinfo's #P stands for: the order of the partitions in slurm.conf.
const ConfiguredOrder = "PartitionOrder"

// JSONGrouping is a format for -O that names what the nodes of one JSON record have in common.
const JSONGrouping = "Partition,StateComplete,SocketCoreThread,Memory,Disk,Weight,Features,Gres,GresUsed,Reason,Comment," +
	"Reservation"

// Fields returns every field of a line.
func Fields() format.Fields[*Group] {
	return slices.Concat(partitionFields(), nodeFields(), sizeFields())
}

func compareNodes(a, b *view.Node) int { return hostlist.Compare(a.Spec.Name, b.Spec.Name) }

func timeLimit(name string, letter byte, header string, seconds func(*view.Partition) int64) field {
	return format.Text(name, letter, header, func(g *Group) string {
		switch s := seconds(g.partition); s {
		case units.Unlimited:
			return "infinite"
		case 0:
			return "n/a"
		default:
			return units.Compact(s)
		}
	}).By(func(g *Group) int64 {
		if s := seconds(g.partition); s != units.Unlimited {
			return s
		}
		return math.MaxInt64
	})
}

func partitionFields() format.Fields[*Group] {
	name := func(g *Group) string { return g.partition.Name }
	starred := format.Text("Partition", 'P', "PARTITION", func(g *Group) string {
		return name(g) + format.Either(g.partition.Default, "*", "")
	})
	starred.Compare = func(a, b *Group) int { return strings.Compare(name(a), name(b)) }
	return format.Fields[*Group]{
		starred,
		format.Text("PartitionName", 'R', "PARTITION", name),
		format.Count(ConfiguredOrder, 0, "ORDER", func(g *Group) int { return g.place }),
		format.Text("Available", 'a', "AVAIL", func(g *Group) string {
			return strings.Replace(strings.ToLower(g.partition.Status()), "inactive", "inact", 1)
		}),
		timeLimit("Time", 'l', "TIMELIMIT", func(p *view.Partition) int64 { return p.MaxTime }),
		timeLimit("DefaultTime", 'L', "DEFAULTTIME", func(p *view.Partition) int64 { return p.DefaultTime }),
		format.Text("Size", 's', "JOB_SIZE", func(g *Group) string {
			least, most := max(1, g.partition.MinNodes), g.partition.MaxNodes
			return format.Int(least) + format.Either(least == most, "", "-"+format.IntOr(most, "infinite"))
		}),
		format.Text("Root", 'r', "ROOT", func(g *Group) string { return format.Either(g.partition.RootOnly, "yes", "no") }),
		format.Text("OverSubscribe", 'h', "OVERSUBSCRIBE", func(g *Group) string { return g.partition.OverSubscribe() }),
		format.Text("Groups", 'g', "GROUPS", func(g *Group) string {
			return cmp.Or(strings.Join(g.partition.AllowGroups, ","), "all")
		}),
		format.Text("AllocNodes", 'S', "ALLOCNODES", func(g *Group) string { return cmp.Or(g.partition.AllocNodes, "all") }),
		format.Text("MaxCPUsPerNode", 'B', "MAX_CPUS_PER_NODE", func(g *Group) string {
			return format.IntOr(g.partition.MaxCpusPerNode, "UNLIMITED")
		}),
		format.Text("PreemptMode", 'M', "PREEMPT_MODE", func(g *Group) string { return g.cluster.Preemption(g.partition) }),
		format.Count("PriorityTier", 'p', "PRIO_TIER", func(g *Group) uint32 { return g.partition.PriorityTier }).
			Also("Priority"),
		format.Count("PriorityJobFactor", 'I', "PRIO_JOB_FACTOR", func(g *Group) uint32 { return g.partition.PriorityJobFactor }),
		format.Fixed[*Group]("Cluster", 'V', "CLUSTER", "N/A"),
	}
}

// nodeText returns a field in which all the nodes of a line agree, so the first one can answer for them.
// It shows unset for an empty value, and on a line with no nodes.
func nodeText(name string, letter byte, header, unset string, text func(*view.Node) string) field {
	return format.Text(name, letter, header, func(g *Group) string {
		if len(g.nodes) == 0 {
			return unset
		}
		return cmp.Or(text(g.nodes[0]), unset)
	})
}

// ofFirstNode applies a measure to a line's first node.
func ofFirstNode(of measure) func(*Group) int64 {
	return func(g *Group) int64 {
		if len(g.nodes) == 0 {
			return 0
		}
		return of(g.nodes[0])
	}
}

func nodeFields() format.Fields[*Group] {
	state := ofFirstNode(func(n *view.Node) int64 { return int64(n.State()) })
	list := format.Text("NodeList", 'N', "NODELIST", func(g *Group) string { return view.HostList(g.nodes) })
	list.Compare = func(a, b *Group) int { return slices.CompareFunc(a.nodes, b.nodes, compareNodes) }
	return format.Fields[*Group]{
		list,
		format.Count("Nodes", 'D', "NODES", func(g *Group) int { return len(g.nodes) }),
		format.Text("NodeAI", 'A', "NODES(A/I)", func(g *Group) string {
			nodes, _ := view.CountNodes(g.nodes)
			return format.Int(nodes.Allocated) + "/" + format.Int(nodes.Idle)
		}),
		format.Text("NodeAIOT", 'F', "NODES(A/I/O/T)", func(g *Group) string {
			nodes, _ := view.CountNodes(g.nodes)
			return nodes.String()
		}),
		format.Text("CPUsState", 'C', "CPUS(A/I/O/T)", func(g *Group) string {
			_, cpus := view.CountNodes(g.nodes)
			return cpus.String()
		}),
		nodeText("StateCompact", 't', "STATE", "n/a", func(n *view.Node) string { short, _ := n.State().Words(); return short }).
			By(state),
		nodeText("StateLong", 'T', "STATE", "n/a", func(n *view.Node) string { _, long := n.State().Words(); return long }).
			By(state),
		nodeText("StateComplete", 0, "STATECOMPLETE", "n/a", func(n *view.Node) string {
			return strings.ToLower(strings.Join(n.State().Names(), "+"))
		}).By(state),
		nodeText("NodeHost", 'n', "HOSTNAMES", "", (*view.Node).Hostname),
		nodeText("NodeAddr", 'o', "NODE_ADDR", "", (*view.Node).Address),
		nodeText("Features", 'f', "AVAIL_FEATURES", "(null)", (*view.Node).Features),
		nodeText("features_act", 'b', "ACTIVE_FEATURES", "(null)", (*view.Node).Features),
		nodeText("Gres", 'G', "GRES", "(null)", (*view.Node).Gres),
		nodeText("GresUsed", 0, "GRES_USED", "(null)", (*view.Node).GresUsed),
		nodeText("AllocMem", 0, "ALLOCMEM", "0", func(n *view.Node) string { return format.Int(n.Use.MemoryMib) }).
			By(ofFirstNode(func(n *view.Node) int64 { return n.Use.MemoryMib })),
		nodeText("Reservation", 'i', "RESERVATION", "", func(n *view.Node) string { return n.Use.Reservation }),
		nodeText("Comment", 0, "COMMENT", "(null)", func(n *view.Node) string { return n.Comment }),
		nodeText("Reason", 'E', "REASON", "none", func(n *view.Node) string { return n.Reason }),
		nodeText("User", 'u', "USER", "Unknown", func(n *view.Node) string { return n.ReasonUser }),
		nodeText("UserLong", 'U', "USER", "Unknown", func(n *view.Node) string {
			return format.Either(n.ReasonUser == "", "", n.ReasonUser+"("+format.Int(n.ReasonUid)+")")
		}),
		format.Quantity("TimeStamp", 'H', "TIMESTAMP", ofFirstNode(func(n *view.Node) int64 { return n.ReasonTime }),
			func(g *Group, at int64) string { return g.times.Format(at) }),
		format.Fixed[*Group]("Version", 'v', "VERSION", slurm.Version),
		format.Fixed[*Group]("Extra", 0, "EXTRA", "(null)"),
		format.Fixed[*Group]("Port", 0, "PORT", "0"),
	}
}

func cpus(n *view.Node) int64    { return int64(n.CPUs()) }
func sockets(n *view.Node) int64 { return int64(n.Spec.Layout.Sockets) }
func cores(n *view.Node) int64   { return int64(n.Spec.Layout.CoresPerSocket) }
func threads(n *view.Node) int64 { return int64(n.Spec.Layout.ThreadsPerCore) }
func memory(n *view.Node) int64  { return n.Spec.MemoryMib }
func disk(n *view.Node) int64    { return n.Spec.TmpDiskMib }
func weight(n *view.Node) int64  { return int64(n.Spec.Weight) }
func free(n *view.Node) int64    { return vitals(n).GetFreeMemoryMib() }

// load is in hundredths.
func load(n *view.Node) int64 { return int64(vitals(n).GetLoad() * 100) }

func vitals(n *view.Node) *api.Vitals { return n.HostRecord.GetVitals() }

func (g *Group) bounds(of measure) (least, most int64) {
	for i, n := range g.nodes {
		if i == 0 {
			least = of(n)
		}
		least, most = min(least, of(n)), max(most, of(n))
	}
	return least, most
}

// atLeast writes the least of the nodes' values, with a + if some have more.
func (g *Group) atLeast(of measure) string {
	least, most := g.bounds(of)
	return format.Int(least) + format.Either(least == most, "", "+")
}

// sizeFields are the fields in which a line's nodes may differ. They show the least value with a +, or a range.
func sizeFields() format.Fields[*Group] {
	ranged := func(name string, letter byte, header string, of measure, text func(*Group, measure) string) field {
		return format.Text(name, letter, header, func(g *Group) string { return text(g, of) }).
			By(func(g *Group) int64 { least, _ := g.bounds(of); return least })
	}
	between := func(word func(int64) string) func(*Group, measure) string {
		return func(g *Group, of measure) string {
			if !slices.ContainsFunc(g.nodes, func(n *view.Node) bool { return vitals(n) != nil }) {
				return "N/A"
			}
			least, most := g.bounds(of)
			return word(least) + format.Either(least == most, "", "-"+word(most))
		}
	}
	return format.Fields[*Group]{
		ranged("CPUs", 'c', "CPUS", cpus, (*Group).atLeast),
		ranged("Sockets", 'X', "SOCKETS", sockets, (*Group).atLeast),
		ranged("Cores", 'Y', "CORES", cores, (*Group).atLeast),
		ranged("Threads", 'Z', "THREADS", threads, (*Group).atLeast),
		ranged("SocketCoreThread", 'z', "S:C:T", cpus, func(g *Group, _ measure) string {
			return g.atLeast(sockets) + ":" + g.atLeast(cores) + ":" + g.atLeast(threads)
		}),
		ranged("Memory", 'm', "MEMORY", memory, (*Group).atLeast),
		ranged("Disk", 'd', "TMP_DISK", disk, (*Group).atLeast),
		ranged("Weight", 'w', "WEIGHT", weight, (*Group).atLeast),
		ranged("FreeMem", 'e', "FREE_MEM", free, between(format.Int[int64])),
		ranged("CPUsLoad", 'O', "CPU_LOAD", load,
			between(func(n int64) string { return strconv.FormatFloat(float64(n)/100, 'f', 2, 64) })),
	}
}
