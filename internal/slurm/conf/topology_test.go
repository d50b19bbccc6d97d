package conf

import (
	"fmt"
	"strings"
	"testing"
)

const everyTopology = `- topology: rings
  ring:
    rings:
      - {ring: r0, nodes: "n[1-4]"}
- topology: own
  cluster_default: true
  torus: {dims: [2, 2], nodes: "n[1-4]", isolate: false}
- topology: cube
  torus3d:
    toruses:
      - name: pod
        dims: {x: 3, y: 2, z: 1}
        regions:
          - anchor: {x: 1, y: 0, z: 0}
            dims: {x: 2, y: 2, z: 1}
            nodes: n[1-4]
        placements:
          - dims: {x: 2, y: 2, z: 1}
- topology: racks
  block:
    block_sizes: [2, 4]
    blocks:
      - {block: b1, nodes: "n[1-2]"}
      - {block: b2, nodes: "n[3-4]"}
- topology: fat
  tree:
    switches:
      - {switch: root, children: "s[1-2]"}
      - {switch: s1, nodes: "n[1-2]"}
      - {switch: s2, nodes: "n[3-4]"}
- topology: plain
  flat: true
`

func TestTopologyYAML(t *testing.T) {
	c := mustLoad(t, "PartitionName=q Topology=fat", "topology.yaml", everyTopology)
	var got []string
	for _, topology := range c.Topologies {
		text := topology.Name
		for _, torus := range topology.Toruses {
			text += fmt.Sprint(torus.Dims, torus.Nodes, torus.Isolate)
		}
		for _, s := range topology.Switches {
			text += " " + s.Name
		}
		got = append(got, fmt.Sprint(text, " ", len(topology.Blocks), topology.BlockSizes))
	}
	const want = `own[2 2]n[1-4]false 0 []
rings[4]n[1-4]true 0 []
cube[3 2 1]pod-gap0,n[1-2],pod-gap3,n[3-4]true 0 []
racks 2 [2 4]
fat s1 s2 root 0 []
plain 0 []`
	if strings.Join(got, "\n") != want || c.Partitions[1].Topology != "fat" {
		t.Error(strings.Join(got, "\n"))
	}
}

func TestTopologyConf(t *testing.T) {
	blocks := mustLoad(t, "TopologyPlugin=topology/block", "topology.conf",
		"BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n[3-4]\nBlockSizes=2,4").Topologies[0]
	ring := mustLoad(t, "TopologyPlugin=topology/ring", "topology.conf", "RingName=r Nodes=n[1-4]").Topologies[0]
	if len(blocks.Blocks) != 2 || len(blocks.BlockSizes) != 2 || ring.Toruses[0].Dims[0] != 4 {
		t.Error(blocks, ring)
	}
	_, warnings, _ := loadWith(t, "TopologyPlugin=topology/tree", "topology.conf", "SwitchName=s Nodes=n[2-6]")
	if !strings.Contains(warnings, "leaves out n1") ||
		!strings.Contains(warnings, "topology.conf:1: s names nodes that slurm.conf does not define: n[5-6]") {
		t.Error(warnings)
	}
}

func TestTopologyFaults(t *testing.T) {
	for _, c := range [][2]string{
		{"SwitchName=a Switches=b\nSwitchName=b Switches=a", "topology.conf:1: switch a is below itself"},
		{"SwitchName=a Switches=b", "topology.conf:1: switch a has a child, b,"},
		{"SwitchName=a", "topology.conf:1: switch a needs nodes or switches"},
		{"BlockName=a Nodes=n1\nBlockName=b Nodes=n1", "topology.conf:2: node n1 is already in a"},
		{"BlockSizes=2,6", "topology.conf:1: BlockSizes: sizes must rise"},
		{"- topology: t\n  torus: {dims: [2, 3], nodes: n1}", "topology.yaml:1: t has 6 positions and 1 nodes"},
		{"- topology: t\n  torus: {dims: [1000, 1000], nodes: n1}", "topology.yaml:1: t: a torus has from"},
		{"- topology: t\n  torus:\n    isolated: true", "topology.yaml:3: unknown field isolated"},
		{"- topology: t", "topology.yaml:1: topology t needs exactly one"},
	} {
		name, _, _ := strings.Cut(c[1], ":")
		if _, _, fault := loadWith(t, "TopologyPlugin=topology/tree", name, c[0]); !strings.HasPrefix(fault, c[1]) {
			t.Errorf("%q: got %q, want %q", c[0], fault, c[1])
		}
	}
}
