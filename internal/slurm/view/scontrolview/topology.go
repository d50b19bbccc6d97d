package scontrolview

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// TopologyPart is a switch, a block or a torus.
type TopologyPart struct {
	Kind  string `json:"type"`
	Name  string `json:"name"`
	Nodes string `json:"nodes"`
	hosts []string
	line  string
}

// TopologyParts lists the parts of a topology. Its switches must come children first, as package conf orders them.
func TopologyParts(t *api.Topology) (parts []TopologyPart) {
	add := func(kind, name, before string, hosts []string, after string) {
		nodes := hostlist.Fold(hosts)
		line := kind + "Name=" + name + " " + before + " Nodes=" + nodes + after
		parts = append(parts, TopologyPart{Kind: strings.ToLower(kind), Name: name, Nodes: nodes, hosts: hosts, line: line})
	}
	expand := func(list string) []string {
		names, _ := hostlist.Expand(list) // checked when the configuration was read
		return names
	}
	levels, below := map[string]int{}, map[string][]string{}
	for _, sw := range t.GetSwitches() {
		hosts := expand(sw.Nodes)
		for _, child := range sw.Children {
			levels[sw.Name] = max(levels[sw.Name], levels[child]+1)
			hosts = append(hosts, below[child]...)
		}
		hostlist.Sort(hosts)
		below[sw.Name] = slices.Compact(hosts)
		add("Switch", sw.Name, "Level="+format.Int(levels[sw.Name])+" LinkSpeed=1", below[sw.Name],
			pair("Switches", hostlist.Fold(sw.Children)))
	}
	for i, block := range t.GetBlocks() {
		add("Block", block.Name, "BlockIndex="+format.Int(i), expand(block.Nodes),
			pair("BlockSize", format.Join(t.BlockSizes[:min(1, len(t.BlockSizes))], format.Int)))
	}
	for _, torus := range t.GetToruses() {
		dims := strings.ReplaceAll(format.Join(torus.Dims, format.Int), ",", "x")
		add("Torus", torus.Name, "Dims="+dims, expand(torus.Nodes), " Isolate="+format.YesNo(torus.Isolate))
	}
	return parts
}

// Has reports whether the part has that name, or holds the node with it.
func (p TopologyPart) Has(name string) bool { return p.Name == name || slices.Contains(p.hosts, name) }

// String returns the part's line.
func (p TopologyPart) String() string { return p.line }
