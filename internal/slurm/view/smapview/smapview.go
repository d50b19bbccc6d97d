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

const (
	ByTorus     Layout = "torus"
	BySwitch    Layout = "switch"
	ByPartition Layout = "partition"
)

// Layouts has the most telling first.
var Layouts = []Layout{ByTorus, BySwitch, ByPartition}

// Section is nodes that are drawn together, under a title. A nil node is an empty place in a torus.
type Section struct {
	Title string
	Nodes []*view.Node
	// Columns is the length of a row, if that has a meaning.
	Columns int
	// Of a torus with four dimensions or more, a section is Followed by another in its row, or is the last.
	Followed, Last bool
}

// Divide returns none if the cluster lacks what the layout shows.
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
			if nodes := c.Among(leaf.Nodes); len(leaf.Children) == 0 && len(nodes) > 0 {
				all = append(all, Section{Title: leaf.Name, Nodes: nodes})
			}
		}
		for _, block := range t.Blocks {
			all = append(all, Section{Title: block.Name, Nodes: c.Among(block.Nodes)})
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
		slice, place := Section{Title: torus.Name, Columns: int(torus.Dims[0])}, len(all)
		for _, name := range part {
			slice.Nodes = append(slice.Nodes, c.Node(name))
		}
		if len(rest) > 0 {
			slice.Last = len(rest) > 1 && (place+1)%int(rest[0]) == 0
			slice.Followed = len(rest) > 1 && !slice.Last
			coordinates := []string{"*", "*"}
			for _, size := range rest {
				coordinates, place = append(coordinates, fmt.Sprint(place%int(size))), place/int(size)
			}
			slice.Title = strings.Join(coordinates, ",")
		}
		all = append(all, slice)
	}
	return all
}

// Sections divides the nodes by the wanted layout, or else by the most telling. It also names that layout, and all that the cluster has.
func Sections(c *view.Cluster, wanted string, uid uint32) (sections []Section, chosen string, offered []string) {
	for _, l := range Layouts {
		if found := Divide(c, l, uid); len(found) > 0 {
			if offered = append(offered, string(l)); chosen == "" || string(l) == wanted {
				sections, chosen = found, string(l)
			}
		}
	}
	return sections, chosen, offered
}
