package conf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Write returns a slurm.conf for a configuration with these nodes, which Slurm can load too unless it uses a setting that only
// Sluice has. It is for the folder of the original, as gres.conf, cgroup.conf and the topology stay in their own files.
func Write(c *api.Config, nodes []*api.NodeSpec, controllers []string) string {
	var lines []string
	for _, host := range controllers {
		lines = append(lines, "SlurmctldHost="+host)
	}
	lines = append(append(lines, globalWords(c, nodes)...), "")
	lines = append(lines, nodeLines(c, nodes)...)
	for _, set := range c.NodeSets {
		members := format.Either(set.Nodes == "", "", " Nodes="+set.Nodes) +
			format.Either(set.Feature == "", "", " Feature="+set.Feature)
		if members != "" {
			lines = append(lines, "NodeSet="+set.Name+members)
		}
	}
	lines = append(lines, "")
	for _, p := range c.Partitions {
		lines = append(lines, partitionLine(c, nodes, p))
	}
	return strings.Join(lines, "\n") + "\n"
}

// words returns the Key=Value words that take a line from its defaults to some values. It tries each word on that line, since
// a key may change what later ones show. table returns the line's keys, and a value is "" for a key that is to be left out.
func words(table func() []key, valueOf func(name string) string, always ...string) (written []string) {
	keys := table()
	for i := range keys {
		k := keys[i]
		shown := valueOf(k.name())
		if k.show == nil || shown == "" || shown == k.show() && !slices.Contains(always, k.name()) {
			continue
		}
		text := asWritten(shown)
		if _, harmless := errors.AsType[*noEffect](k.set(text)); harmless && k.show() != shown {
			continue
		}
		text = strings.ReplaceAll(text, "#", `\#`)
		if text == "" || strings.ContainsAny(text, " \t") {
			text = `"` + text + `"`
		}
		written, keys = append(written, k.name()+"="+text), table()
	}
	return written
}

// asWritten undoes what a value's show adds for the reader.
func asWritten(shown string) string {
	number, unit, _ := strings.Cut(shown, " ")
	if _, err := parseWhole(number); err == nil && slices.Contains([]string{"sec", "min", "percent", "nodes/min"}, unit) {
		return number
	}
	return format.Either(shown == null, "", shown)
}

func shownBy(keys []key) func(name string) string {
	return func(name string) string {
		if k, _ := lookup(keys, name); k.show != nil {
			return k.show()
		}
		return ""
	}
}

func globalWords(c *api.Config, nodes []*api.NodeSpec) []string {
	setting := func(name string) string {
		if i := slices.IndexFunc(c.Settings, func(s *api.Setting) bool { return s.Key == name }); i >= 0 {
			return c.Settings[i].Value
		}
		return ""
	}
	scratch := defaults()
	scratch.Power = &api.PowerPolicy{}
	// Slurm's defaults for these are not Sluice's.
	written := words(func() []key { return clusterKeys(scratch) }, setting, "ClusterName", "ReturnToService", "MaxJobCount",
		"MaxArraySize", "SelectType", "PrologEpilogTimeout")
	if !slices.ContainsFunc(written, func(word string) bool { return strings.HasPrefix(word, "SelectTypeParameters=") }) &&
		setting("SelectTypeParameters") != null {
		written = append(written, "SelectTypeParameters="+setting("SelectTypeParameters"))
	}
	if slices.ContainsFunc(written, func(word string) bool { return strings.HasPrefix(word, "AccountingStor") }) {
		written = append(written, "AccountingStorageType="+setting("AccountingStorageType")) // which Slurm needs for those
	}
	if len(c.Topologies) > 0 {
		written = append(written, "TopologyPlugin="+topologyPlugin(c.Topologies))
	}
	if c.Mode != api.Mode_EMULATED && slices.ContainsFunc(nodes, (*api.NodeSpec).GetUnchecked) {
		written = append(written, "SlurmdParameters=config_overrides")
	}
	return written
}

// nodeLines has one line for all the nodes that differ only in name.
func nodeLines(c *api.Config, nodes []*api.NodeSpec) (lines []string) {
	var order []string
	names := map[string][]string{}
	for _, n := range nodes {
		text := strings.Join(nodeWords(c, n), " ")
		if names[text] == nil {
			order = append(order, text)
		}
		names[text] = append(names[text], n.Name)
	}
	for _, text := range order {
		lines = append(lines, "NodeName="+hostlist.Fold(names[text])+" "+text)
	}
	return lines
}

func nodeWords(c *api.Config, n *api.NodeSpec) []string {
	l := n.GetLayout()
	counts := cpuCounts{sockets: l.GetSockets(), cores: l.GetCoresPerSocket(), threads: l.GetThreadsPerCore()}
	if n.Boards > 1 && counts.sockets%n.Boards == 0 {
		counts.boards, counts.socketsPerBoard, counts.sockets = n.Boards, counts.sockets/n.Boards, 0
	}
	shown := shownBy(nodeKeys(n, &counts))
	scratch, scratchCounts := &api.NodeSpec{Weight: 1, Hostname: n.Name, Address: n.Hostname}, &cpuCounts{}
	if c.Mode == api.Mode_EMULATED {
		scratch.Address = n.Address
	}
	return words(func() []key { return nodeKeys(scratch, scratchCounts) }, shown)
}

func partitionLine(c *api.Config, nodes []*api.NodeSpec, p *api.Partition) string {
	known := &api.Config{Jobs: c.Jobs, Nodes: nodes, Topologies: c.Topologies}
	scratch, _ := NewPartition(known, p.Name) // its name has been checked
	scratch.Nodes = p.Nodes                   // it comes first, and a long list is slow to read
	shown := shownBy(partitionKeys(known, p))
	rest := words(func() []key { return partitionKeys(known, scratch) }, func(name string) string {
		return format.Either(name == "Priority", "", shown(name)) // that is two other keys in one
	})
	return strings.TrimSpace(fmt.Sprintf("PartitionName=%s Nodes=%s %s",
		p.Name, writtenNodes(c, p), strings.Join(rest, " ")))
}

// writtenNodes names a partition's nodes so that it also takes the same dynamic ones.
func writtenNodes(c *api.Config, p *api.Partition) string {
	if p.AllDynamicNodes {
		return "ALL"
	}
	list := p.Nodes
	for _, feature := range p.DynamicFeatures {
		if i := slices.IndexFunc(c.NodeSets, func(set *api.NodeSet) bool { return set.Feature == feature }); i >= 0 {
			list += "," + c.NodeSets[i].Name
		}
	}
	return cmp.Or(strings.TrimPrefix(list, ","), `""`)
}
