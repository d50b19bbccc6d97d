package smap

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
)

// layout is a way to divide the nodes into sections.
type layout string

const (
	byTorus     layout = "torus"
	bySwitch    layout = "switch"
	byPartition layout = "partition"
)

// layouts has the most telling first.
var layouts = []layout{byTorus, bySwitch, byPartition}

// Section is nodes that are drawn together, under a title. A nil node is an empty place in a torus.
type Section struct {
	Title string
	Nodes []*listing.Node
	// Columns is the length of a row, if that has a meaning.
	Columns int
	// Of a torus with four dimensions or more, a section is Followed by another in its row, or is the last.
	Followed, last bool
}

// divide returns none if the cluster lacks what the layout shows.
func divide(c *listing.Cluster, l layout) (all []Section) {
	if l == byPartition {
		for _, p := range c.Partitions {
			if len(p.Members) > 0 && !p.Concealed() {
				all = append(all, Section{Title: p.Name, Nodes: p.Members})
			}
		}
		return all
	}
	for _, t := range c.Config.Topologies {
		if l == byTorus {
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
func planes(c *listing.Cluster, torus *api.Torus) (all []Section) {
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
			slice.last = len(rest) > 1 && (place+1)%int(rest[0]) == 0
			slice.Followed = len(rest) > 1 && !slice.last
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
func Sections(c *listing.Cluster, wanted string) (sections []Section, chosen string, offered []string) {
	for _, l := range layouts {
		if found := divide(c, l); len(found) > 0 {
			if offered = append(offered, string(l)); chosen == "" || string(l) == wanted {
				sections, chosen = found, string(l)
			}
		}
	}
	return sections, chosen, offered
}
