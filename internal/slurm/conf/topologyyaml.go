package conf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// The form of topology.yaml. All but torus is Slurm's.
type (
	topologyEntry struct {
		Topology       label
		ClusterDefault bool `yaml:"cluster_default"`
		Flat           bool
		Tree           struct{ Switches []switchEntry }
		Block          struct {
			BlockSizes []uint32 `yaml:"block_sizes"`
			Blocks     []blockEntry
		}
		Ring    struct{ Rings []ringEntry }
		Torus   *torusEntry
		Torus3D struct{ Toruses []torus3DEntry } `yaml:"torus3d"`
	}
	switchEntry struct {
		Switch          label
		Nodes, Children string
	}
	blockEntry struct {
		Block label
		Nodes string
	}
	ringEntry struct {
		Ring  label
		Nodes string
	}
	torusEntry struct {
		Dims    []uint32
		Nodes   string
		Isolate *bool
	}
	torus3DEntry struct {
		Name       label
		Dims       xyz
		Nodes      string
		Regions    []regionEntry
		Placements []placementEntry
	}
	placementEntry struct {
		Dims    xyz
		Seed    xyz `yaml:"anchor_seed"`
		Spacing xyz `yaml:"anchor_spacing"`
	}
	regionEntry struct {
		Anchor, Dims xyz
		Nodes        string
	}
	xyz struct{ X, Y, Z uint32 }
)

// label is a name with the line that it is on.
type label struct {
	text string
	line int
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (n *label) UnmarshalYAML(node *yaml.Node) error {
	n.line = node.Line
	return node.Decode(&n.text)
}

func (l *loader) loadTopologyYAML(path string) {
	text, err := l.text(path)
	if err != nil {
		l.fail(Position{}, "%v", err)
		return
	}
	var entries []topologyEntry
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&entries); err != nil && !errors.Is(err, io.EOF) {
		l.failYAML(path, err)
		return
	}
	all := []*api.Topology{{}} // flat, unless one is the default
	for _, e := range entries {
		at := Position{path, e.Topology.line}
		if e.Topology.text == "" || slices.ContainsFunc(all, func(t *api.Topology) bool { return t.Name == e.Topology.text }) {
			l.fail(at, "each entry needs a name of its own, as in \"topology: main\"")
		}
		if t := l.buildTopology(e, at); e.ClusterDefault && all[0].Name == "" {
			all[0] = t
		} else {
			all = append(all, t)
		}
	}
	if all[0].Name == "" {
		l.warn(Position{File: path}, "no topology has cluster_default: true, so each applies only to the partitions that name it")
	}
	l.config.Topologies = all
}

// failYAML rewords the decoder's "line 3: field x not found in type T" as our own errors are.
func (l *loader) failYAML(path string, err error) {
	messages := []string{strings.TrimPrefix(err.Error(), "yaml: ")}
	if many, ok := errors.AsType[*yaml.TypeError](err); ok {
		messages = many.Errors
	}
	for _, message := range messages {
		at := Position{File: path}
		if _, err := fmt.Sscanf(message, "line %d:", &at.Line); err == nil {
			_, message, _ = strings.Cut(message, ": ")
		}
		if field, _, unknown := strings.Cut(message, " not found in type "); unknown {
			message = "unknown " + field
		}
		l.fail(at, "%s", message)
	}
}

func (l *loader) buildTopology(e topologyEntry, at Position) *api.Topology {
	b := l.newTopology(e.Topology.text, at)
	on := func(n label) Position { return Position{at.File, cmp.Or(n.line, at.Line)} }
	for _, s := range e.Tree.Switches {
		b.addSwitch(on(s.Switch), s.Switch.text, s.Nodes, s.Children)
	}
	for _, block := range e.Block.Blocks {
		b.addBlock(on(block.Block), block.Block.text, block.Nodes)
	}
	b.BlockSizes = e.Block.BlockSizes
	l.record(pair{key: "block_sizes", at: at}, checkBlockSizes(b.BlockSizes))
	for _, ring := range e.Ring.Rings {
		b.addRing(on(ring.Ring), ring.Ring.text, ring.Nodes)
	}
	if t := e.Torus; t != nil {
		b.addTorus(at, &api.Torus{Name: b.Name, Dims: t.Dims, Nodes: t.Nodes, Isolate: t.Isolate == nil || *t.Isolate})
	}
	for _, t := range e.Torus3D.Toruses {
		dims := t.Dims.list()
		nodes, err := t.nodeList(dims)
		placements, misplaced := t.placements()
		if err = cmp.Or(err, misplaced); err != nil {
			l.fail(on(t.Name), "%s: %v", t.Name.text, err)
		} else {
			b.addTorus(on(t.Name), &api.Torus{Name: t.Name.text, Dims: dims, Nodes: nodes, Isolate: true, Placements: placements})
		}
	}
	if e.Flat != (len(b.defined) == 0) {
		l.fail(at, "topology %s needs exactly one of flat, tree, block, ring, torus and torus3d", b.Name)
	}
	return b.finish()
}

func (v xyz) list() []uint32 { return []uint32{v.X, v.Y, v.Z} }

// maxPlacements bounds the shapes of one torus, as the scheduler lists where each may be.
const maxPlacements = 256

// placements fills in their spacing, which is their own size unless it is given.
func (t torus3DEntry) placements() (all []*api.TorusPlacement, _ error) {
	if len(t.Placements) > maxPlacements {
		return nil, fmt.Errorf("a torus has at most %d placements", maxPlacements)
	}
	for _, e := range t.Placements {
		p := &api.TorusPlacement{Dims: e.Dims.list(), Seed: e.Seed.list(), Spacing: e.Spacing.list()}
		for d, length := range t.Dims.list() {
			if p.Dims[d] == 0 || p.Dims[d] > length {
				return nil, fmt.Errorf("a placement of %dx%dx%d does not fit in the torus", e.Dims.X, e.Dims.Y, e.Dims.Z)
			}
			p.Spacing[d] = cmp.Or(p.Spacing[d], p.Dims[d])
		}
		all = append(all, p)
	}
	return all, nil
}

// nodeList lays a torus's regions out as one list, with made-up names in the gaps.
func (t torus3DEntry) nodeList(dims []uint32) (string, error) {
	size, err := torusSize(dims)
	if err != nil || len(t.Regions) == 0 {
		return t.Nodes, err
	}
	if t.Nodes != "" {
		return "", errors.New("give nodes or regions, not both")
	}
	grid := make([]string, size)
	for _, r := range t.Regions {
		nodes, err := hostlist.Expand(r.Nodes)
		if err != nil {
			return "", err
		}
		if size, err := torusSize(r.Dims.list()); err != nil || size != len(nodes) {
			return "", fmt.Errorf("the region of %.80s needs one node for each position", r.Nodes)
		}
		for i, node := range nodes {
			n := uint32(i)
			x := r.Anchor.X + n%r.Dims.X
			y := r.Anchor.Y + n/r.Dims.X%r.Dims.Y
			z := r.Anchor.Z + n/r.Dims.X/r.Dims.Y
			if x >= t.Dims.X || y >= t.Dims.Y || z >= t.Dims.Z || grid[x+t.Dims.X*(y+t.Dims.Y*z)] != "" {
				return "", fmt.Errorf("the region of %.80s overlaps another or leaves the torus", r.Nodes)
			}
			grid[x+t.Dims.X*(y+t.Dims.Y*z)] = node
		}
	}
	for i, node := range grid {
		grid[i] = cmp.Or(node, fmt.Sprintf("%s-gap%d", t.Name.text, i))
	}
	return hostlist.Fold(grid), nil
}
