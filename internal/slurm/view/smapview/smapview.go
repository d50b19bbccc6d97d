// Package smapview divides the nodes into the sections of a map, by torus, switch or partition. smap and the web pages
// draw them.
package smapview

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// Layout is a way to divide the nodes into sections.
type Layout string

// The layouts.
const (
	ByTorus     Layout = "torus"
	BySwitch    Layout = "switch"
	ByPartition Layout = "partition"
)

// Layouts lists the layouts, with those that show most of the network first.
var Layouts = []Layout{ByTorus, BySwitch, ByPartition}

// Section is nodes that are drawn together, under a title. A nil node is an empty place in a torus.
type Section struct {
	Title string
	Nodes []*view.Node
	// Columns is the length of a row, if that has a meaning.
	Columns int
	// A torus of four dimensions or more is drawn as rows of planes. Followed marks a plane that has another to its
	// right, and Last one that ends its row.
	Followed, Last bool
}

// Divide returns the sections of a layout, or none if the cluster has no such topology. uid is the reader's.
func Divide(c *view.Cluster, l Layout, uid uint32) (all []Section) {
	if l == ByPartition {
		for _, p := range c.Partitions {
			if len(p.Members) > 0 && !p.HiddenFrom(uid) {
				all = append(all, Section{Title: p.Name, Nodes: p.Members})
			}
		}
		return all
	}
	for _, t := range c.Config.Topologies {
		if l == ByTorus {
			for _, torus := range t.Toruses {
				all = append(all, planes(c, torus)...)
			}
			continue
		}
		for _, leaf := range t.Switches {
			if nodes := c.NodesIn(leaf.Nodes); len(leaf.Children) == 0 && len(nodes) > 0 {
				all = append(all, Section{Title: leaf.Name, Nodes: nodes})
			}
		}
		for _, block := range t.Blocks {
			all = append(all, Section{Title: block.Name, Nodes: c.NodesIn(block.Nodes)})
		}
	}
	return all
}

// planes cuts a torus into the planes of its first two dimensions, each titled with its other coordinates.
func planes(c *view.Cluster, torus *api.Torus) (all []Section) {
	names, _ := hostlist.Expand(torus.Nodes) // checked when the configuration was read
	plane, rest := 1, torus.Dims[min(2, len(torus.Dims)):]
	for _, size := range torus.Dims[:len(torus.Dims)-len(rest)] {
		plane *= int(size)
	}
	for part := range slices.Chunk(names, plane) {
		slice := Section{Title: torus.Name, Columns: int(torus.Dims[0])}
		place := len(all)
		for _, name := range part {
			slice.Nodes = append(slice.Nodes, c.Node(name))
		}
		if len(rest) > 0 {
			slice.Last = len(rest) > 1 && (place+1)%int(rest[0]) == 0
			slice.Followed = len(rest) > 1 && !slice.Last
			coordinates := []string{"*", "*"}
			for _, size := range rest {
				coordinates = append(coordinates, fmt.Sprint(place%int(size)))
				place /= int(size)
			}
			slice.Title = strings.Join(coordinates, ",")
		}
		all = append(all, slice)
	}
	return all
}

// Sections divides the nodes by the wanted layout or, if the cluster lacks that, by the first of Layouts that it has.
// It also returns the layout that it chose, and all those that it could have.
func Sections(c *view.Cluster, wanted string, uid uint32) (sections []Section, chosen string, offered []string) {
	for _, l := range Layouts {
		if found := Divide(c, l, uid); len(found) > 0 {
			offered = append(offered, string(l))
			if chosen == "" || string(l) == wanted {
				sections, chosen = found, string(l)
			}
		}
	}
	return sections, chosen, offered
}
