package sinfoview

import (
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// Selection says which nodes are listed, and how they are gathered into lines.
type Selection struct {
	// Partitions, Nodes and States select everything while they are empty or nil.
	Partitions []string
	Nodes      map[string]bool
	States     func(node.State) bool
	// Dead keeps only the nodes that do not respond, and Responding only those that do.
	Dead, Responding bool
	// All includes the partitions that are hidden from the user with this UID.
	All bool
	UID uint32
	// Exact keeps nodes of different sizes apart, and EachNode all nodes.
	Exact, EachNode bool
}

// Groups returns the lines to print. Nodes share a line if the layout would print the same for each of them, leaving
// aside the columns that sum up a line's nodes.
func (s *Selection) Groups(c *view.Cluster, layout *format.Layout[*Group], times units.TimeFormat) (groups []*Group) {
	keyColumns := slices.DeleteFunc(slices.Clone(layout.Columns), func(column format.Column[*Group]) bool {
		return slices.Contains(totals, column.Name) || !s.Exact && slices.Contains(ranges, column.Name)
	})
	showsEmptyPartitions := !s.EachNode && (layout.Shows("Partition") || layout.Shows("PartitionName"))
	byKey := map[string]*Group{}
	var key []byte
	for place, p := range c.Partitions {
		if !s.hasPartition(p) {
			continue
		}
		members := slices.DeleteFunc(slices.Clone(p.Members), func(n *view.Node) bool { return !s.hasNode(n) })
		if len(members) == 0 && showsEmptyPartitions {
			groups = append(groups, &Group{cluster: c, times: times, partition: p, place: place})
		}
		for i, n := range members {
			alone := &Group{cluster: c, times: times, partition: p, place: place, nodes: members[i : i+1 : i+1]}
			key = key[:0]
			for _, column := range keyColumns {
				key = append(append(key, column.Text(alone)...), 0)
			}
			if g := byKey[string(key)]; g != nil && !s.EachNode {
				g.nodes = append(g.nodes, n)
			} else {
				byKey[string(key)] = alone
				groups = append(groups, alone)
			}
		}
	}
	for _, g := range groups { // partitions that share a line may share nodes
		slices.SortFunc(g.nodes, compareNodes)
		g.nodes = slices.Compact(g.nodes)
	}
	return groups
}

func (s *Selection) hasPartition(p *view.Partition) bool {
	if len(s.Partitions) > 0 {
		return slices.Contains(s.Partitions, p.Name)
	}
	return s.All || !p.HiddenFrom(s.UID)
}

func (s *Selection) hasNode(n *view.Node) bool {
	state := n.State()
	responds := !state.Has(node.NotResponding)
	if s.Dead && responds || s.Responding && !responds {
		return false
	}
	return (s.Nodes == nil || s.Nodes[n.Spec.Name]) && (s.States == nil || s.States(state))
}
