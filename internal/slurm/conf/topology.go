package conf

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// These bound a torus, because the memory needed to place jobs on one grows with the square of its size.
const (
	maxTorusNodes  = 1 << 15
	maxTorusExtent = 1 << 10
	maxTorusDims   = 15
)

func topologyPlugin(all []*api.Topology) string {
	switch {
	case len(all) == 0:
	case len(all[0].Switches) > 0:
		return "topology/tree"
	case len(all[0].Blocks) > 0:
		return "topology/block"
	case len(all[0].Toruses) > 0:
		return "topology/torus"
	}
	return "topology/flat"
}

// loadTopology reads topology.yaml or, failing that, the topology.conf that TopologyPlugin calls for.
func (l *loader) loadTopology() {
	yamlPath, hasYAML := l.beside("topology.yaml")
	confPath, hasConf := l.beside("topology.conf")
	plugin := strings.TrimPrefix(strings.ToLower(l.topologyPlugin.value), "topology/")
	wanted := slices.Contains([]string{"tree", "block", "ring"}, plugin)
	switch {
	case hasYAML:
		l.loadTopologyYAML(yamlPath)
		if hasConf {
			l.warn(Position{File: confPath}, "this file has no effect: topology.yaml replaces it")
		}
	case wanted && hasConf:
		l.loadTopologyConf(confPath)
	case !slices.Contains([]string{"", "none", "default", "flat"}, plugin):
		l.warn(l.topologyPlugin.at, "TopologyPlugin has no effect: no topology.conf or topology.yaml describes a %s", plugin)
	case hasConf:
		l.warn(Position{File: confPath}, "this file has no effect: slurm.conf names no TopologyPlugin")
	}
}

func (l *loader) loadTopologyConf(path string) {
	b := l.newTopology("default", Position{File: path})
	for _, ln := range l.read(path) {
		var nodes, children string
		name, at := ln[0].value, ln[0].at
		keys := []key{{"Nodes", verbatim(&nodes)}}
		switch strings.ToLower(ln[0].key) {
		case "switchname":
			l.apply(append(keys, key{"Switches", verbatim(&children)},
				key{"LinkSpeed", needless("only the tree's shape counts")}), ln[1:])
			b.addSwitch(at, name, nodes, children)
		case "blockname":
			l.apply(keys, ln[1:])
			b.addBlock(at, name, nodes)
		case "ringname":
			l.apply(keys, ln[1:])
			b.addRing(at, name, nodes)
		default:
			l.apply([]key{
				{"BlockSizes", parsed(&b.BlockSizes, parseBlockSizes, nil)},
				{"SwitchName BlockName RingName", ignored(errors.New("it must come first on its line"), nil)},
			}, ln)
		}
	}
	l.config.Topologies = append(l.config.Topologies, b.finish())
}

func parseBlockSizes(text string) (sizes []uint32, err error) {
	for _, item := range splitList(text) {
		size, err := parseWhole(item)
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, size)
	}
	return sizes, checkBlockSizes(sizes)
}

func checkBlockSizes(sizes []uint32) error {
	for i, size := range sizes {
		if size == 0 || i > 0 && (size <= sizes[i-1] || !isDoubling(sizes[0], size)) {
			return errors.New("sizes must rise, and each be the first times a power of two")
		}
	}
	return nil
}

// topologyBuilder checks a topology's parts, from either kind of file.
type topologyBuilder struct {
	*loader
	*api.Topology
	at      Position
	defined map[string]Position // its switches, blocks or toruses
	partOf  map[string]string   // the part that holds each name in a host list
}

func (l *loader) newTopology(name string, at Position) *topologyBuilder {
	return &topologyBuilder{l, &api.Topology{Name: name}, at, map[string]Position{}, map[string]string{}}
}

// define records a switch, block or torus, checks its name and nodes, and returns the nodes.
// shared lets a node be in several parts, as it may be under several switches.
func (b *topologyBuilder) define(at Position, name, list string, shared bool) []string {
	if first, repeated := b.defined[name]; repeated {
		b.fail(at, "%s is already defined at %s", name, first)
	}
	b.defined[name] = at
	nodes, err := hostlist.Expand(list)
	if err == nil && len(b.partOf)+len(nodes) > hostlist.MaxHosts {
		err = hostlist.ErrTooMany
	}
	if err = errors.Join(err, node.CheckName(name)); err != nil {
		b.fail(at, "%v", err)
		return nil
	}
	var missing []string
	for _, node := range nodes {
		if other, taken := b.partOf[node]; taken && !shared {
			b.fail(at, "node %s is already in %s", node, other)
		}
		b.partOf[node] = name
		if findNode(b.config.Nodes, node) == nil {
			missing = append(missing, node)
		}
	}
	if len(missing) > 0 {
		b.warn(at, "%s names nodes that slurm.conf does not define: %.200s", name, hostlist.Fold(missing))
	}
	return nodes
}

func (b *topologyBuilder) addSwitch(at Position, name, nodes, children string) {
	b.define(at, name, nodes, true)
	below, err := hostlist.Expand(children)
	if err != nil {
		b.fail(at, "%v", err)
	} else if (nodes == "") == (len(below) == 0) {
		b.fail(at, "switch %s needs nodes or switches below it, and not both", name)
	}
	b.Switches = append(b.Switches, &api.Switch{Name: name, Nodes: nodes, Children: below})
}

func (b *topologyBuilder) addBlock(at Position, name, nodes string) {
	b.define(at, name, nodes, false)
	b.Blocks = append(b.Blocks, &api.Block{Name: name, Nodes: nodes})
}

func (b *topologyBuilder) addRing(at Position, name, nodes string) {
	count, _ := hostlist.Count(nodes) // addTorus reports a bad list
	b.addTorus(at, &api.Torus{Name: name, Nodes: nodes, Dims: []uint32{uint32(count)}, Isolate: true})
}

func (b *topologyBuilder) addTorus(at Position, t *api.Torus) {
	nodes := b.define(at, t.Name, t.Nodes, false)
	if size, err := torusSize(t.Dims); err != nil {
		b.fail(at, "%s: %v", t.Name, err)
	} else if size != len(nodes) {
		b.fail(at, "%s has %d positions and %d nodes: name one for each, with made-up names for the gaps",
			t.Name, size, len(nodes))
	}
	b.Toruses = append(b.Toruses, t)
}

func torusSize(dims []uint32) (int, error) {
	if len(dims) == 0 || len(dims) > maxTorusDims {
		return 0, fmt.Errorf("a torus has from 1 to %d dimensions", maxTorusDims)
	}
	size := 1
	for _, extent := range dims {
		size *= int(extent)
		if extent == 0 || extent > maxTorusExtent || size > maxTorusNodes {
			return 0, fmt.Errorf("a torus has from 1 to %d nodes in each dimension, and at most %d in all",
				maxTorusExtent, maxTorusNodes)
		}
	}
	return size, nil
}

func (b *topologyBuilder) finish() *api.Topology {
	kinds := min(len(b.Switches), 1) + min(len(b.Blocks), 1) + min(len(b.Toruses), 1)
	if kinds > 1 {
		b.fail(b.at, "a topology is of one kind: switches, blocks or toruses")
	}
	b.orderSwitches()
	outside := nodeNames(b.config.Nodes, func(n *api.NodeSpec) bool { return b.partOf[n.Name] == "" })
	if len(b.defined) > 0 && len(outside) > 0 {
		b.warn(b.at, "topology %s leaves out %.200s: under it they run only one-node jobs", b.Name, hostlist.Fold(outside))
	}
	return b.Topology
}

// orderSwitches puts children before parents, and so finds loops and unknown children.
func (b *topologyBuilder) orderSwitches() {
	byName, placed := map[string]*api.Switch{}, map[string]bool{}
	for _, s := range b.Switches {
		byName[s.Name] = s
	}
	var ordered []*api.Switch
	var visit func(s *api.Switch)
	visit = func(s *api.Switch) {
		if done, entered := placed[s.Name]; entered {
			if !done {
				b.fail(b.defined[s.Name], "switch %s is below itself", s.Name)
			}
			return
		}
		placed[s.Name] = false
		for _, name := range s.Children {
			if child := byName[name]; child != nil {
				visit(child)
			} else {
				b.fail(b.defined[s.Name], "switch %s has a child, %s, that is not defined", s.Name, name)
			}
		}
		placed[s.Name] = true
		ordered = append(ordered, s)
	}
	for _, s := range b.Switches {
		visit(s)
	}
	b.Switches = ordered
}

// isDoubling reports whether size is base times a power of two.
func isDoubling(base, size uint32) bool { return size%base == 0 && bits.OnesCount32(size/base) == 1 }
