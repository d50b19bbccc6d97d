package conf

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// Share has a Personal configuration put first the jobs of whoever has lately used the least.
func Share(c *api.Config) {
	p := c.Priority
	// Age only orders users whose use is about equal, and a QOS that the administrator makes can outweigh both.
	p.Type, p.WeightFairShare, p.WeightAge, p.WeightQos = api.PriorityType_PRIORITY_MULTIFACTOR, 100_000, 1000, 200_000
	// A job that holds half of the GPUs has used half of the machine, however few CPUs it took.
	var gpus uint64
	for _, g := range c.Nodes[0].Gres {
		gpus += g.Count
	}
	if gpus > 0 {
		weight := float64(node.CPUs(c.Nodes[0].Layout)) / float64(gpus)
		p.MaxTres = true
		c.Partitions[0].BillingWeights = []*api.Weight{
			{Tres: "cpu", Weight: 1, Text: "CPU=1"}, {Tres: "gres/gpu", Weight: weight, Text: fmt.Sprintf("GRES/gpu=%g", weight)},
		}
	}
	listSettings(c)
}

// Override applies a file in the syntax of slurm.conf to a Personal configuration, which it consumes.
// What the file leaves out stays as it was detected.
func Override(c *api.Config, machine *api.Machine, path string) (*api.Config, []Warning, error) {
	l := &loader{folder: filepath.Dir(path), config: c, detected: c.Nodes[0]}
	billing := c.Partitions[0].BillingWeights
	c.Nodes, c.Partitions = nil, nil
	c, warnings, err := l.load(path)
	if err != nil {
		return nil, warnings, err
	}
	if len(c.Nodes) > 1 || !slices.Contains([]string{l.detected.Name, "localhost"}, c.Nodes[0].Hostname) {
		return nil, warnings, fmt.Errorf("%s names a node other than this host, %s", path, l.detected.Name)
	}
	spec := c.Nodes[0]
	// A line that gives only the CPUs is not meant to hide the GPUs.
	spec.DetectGpus = !slices.Contains(withGresTypes(nil, spec.Gres), "gpu")
	actual, shortfall := node.Adopt(spec, machine)
	if shortfall != "" {
		return nil, warnings, fmt.Errorf("%s gives the node more than the machine has: %s", path, shortfall)
	}
	actual.Address, actual.DetectCpus, actual.DetectMemory = loopback, false, false
	c.Nodes[0] = actual
	for _, p := range c.Partitions {
		if len(p.BillingWeights) == 0 {
			p.BillingWeights = billing
		}
	}
	return c, warnings, nil
}

// complete adds the lines that a file of overrides may leave out: the node, a partition, each partition's nodes, and which of
// them is the default.
func (l *loader) complete(lines map[string][]line, file Position) {
	made := func(text string) line {
		ln, _ := splitPairs(text, file) // the text is ours
		return ln
	}
	named := func(ln line) bool { return !strings.EqualFold(ln[0].value, "DEFAULT") }
	if l.detected != nil && !slices.ContainsFunc(lines["nodename"], named) {
		lines["nodename"] = append(lines["nodename"], made("NodeName="+l.detected.Name))
	}
	partitions := append([]line{made("PartitionName=DEFAULT Nodes=ALL")}, lines["partitionname"]...)
	if !slices.ContainsFunc(partitions, named) {
		partitions = append(partitions, made("PartitionName=main"))
	}
	if !slices.ContainsFunc(partitions, func(ln line) bool { _, chosen := ln.find("Default"); return chosen }) {
		first := slices.IndexFunc(partitions, named)
		partitions[first] = append(partitions[first], made("Default=YES")...)
	}
	lines["partitionname"] = partitions
}
