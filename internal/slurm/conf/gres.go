package conf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

const maxDevices = 1024

// gresList reads a node's "name[:type][:no_consume][:count],...".
func gresList(field *[]*api.Gres) value {
	return value{set: func(text string) error {
		var all []*api.Gres
		var errs []error
		for _, item := range splitList(text) {
			g, err := parseGres(item)
			errs = append(errs, aboutItem(item, err))
			if g.GetCount() > 0 {
				all = append(all, g)
			}
		}
		*field = all
		return errors.Join(errs...)
	}, show: func() string { return format.Null(format.Join(*field, formatGres)) }}
}

func formatGres(g *api.Gres) string {
	parts := []string{g.Name, g.Type, format.Either(g.NoConsume, "no_consume", ""), formatWhole(g.Count)}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ":")
}

func parseGres(item string) (g *api.Gres, err error) {
	parts := strings.Split(item, ":")
	g, parts = &api.Gres{Name: parts[0], Count: 1}, parts[1:]
	if len(parts) > 0 {
		if count, err := parseCount(parts[len(parts)-1]); err == nil {
			g.Count, parts = count, parts[:len(parts)-1]
		}
	}
	if i := slices.Index(parts, "no_consume"); i >= 0 {
		parts = slices.Delete(parts, i, i+1)
		if g.NoConsume = !slices.Contains([]string{node.GPU, "mps", "shard"}, g.Name); !g.NoConsume {
			err = &noEffect{why: "no_consume does not apply to GPUs; jobs share one by asking for a part, as in --gpus=0.25"}
		}
	}
	if len(parts) > 0 {
		g.Type = parts[0]
	}
	switch {
	case len(parts) > 1 || node.CheckName(g.Name) != nil || (len(parts) == 1 && node.CheckName(g.Type) != nil):
		return nil, errors.New("write name[:type][:count]")
	case g.Name == "gpu" && g.Count > maxDevices:
		return nil, fmt.Errorf("a node has at most %d GPUs", maxDevices)
	}
	return g, err
}

func withGresTypes(types []string, gres []*api.Gres) []string {
	for _, g := range gres {
		if !slices.Contains(types, g.Name) {
			types = append(types, g.Name)
		}
	}
	return types
}

// gresLine is a line of gres.conf.
type gresLine struct {
	at         Position
	name, kind string
	files      []string
	// more go with the one of files, for MultipleFiles.
	more             []string
	memoryMib        int64
	cores, cpus      bitset.Set
	explicit, byUUID bool
}

func (g *gresLine) keys(nodes *string) []key {
	return []key{
		{"NodeName", verbatim(nodes)},
		{"Name", verbatim(&g.name)},
		{"Type", verbatim(&g.kind)},
		{"File", parsed(&g.files, deviceFiles, nil)},
		{"Cores", parsed(&g.cores, bitset.Parse, nil)},
		{"CPUs", parsed(&g.cpus, bitset.Parse, nil)},
		{"Count", needless("counts come from Gres in slurm.conf")},
		{"AutoDetect", needless("GPUs are detected wherever no File names them")},
		{"MultipleFiles", value{set: g.setMultipleFiles}},
		{"Memory", parsed(&g.memoryMib, units.ParseMemory, nil)},
		{"Flags", flags([]key{
			{"explicit", flag(&g.explicit)},
			{"env_uuid", flag(&g.byUUID)},
			{"nvidia_gpu_env amd_gpu_env CountOnly", needless("it follows from the devices that are found")},
		}, unsupported(lacking))},
		{"Links", unsupported(lacking)},
	}
}

func deviceFiles(list string) ([]string, error) {
	if n, _ := hostlist.Count(list); n > maxDevices {
		return nil, fmt.Errorf("a line names at most %d files", maxDevices)
	}
	return hostlist.Expand(list)
}

// setMultipleFiles reads the files of one device. A MIG instance shares all but the last, which therefore stands for it.
func (g *gresLine) setMultipleFiles(list string) error {
	files, err := deviceFiles(list)
	if last := len(files) - 1; last >= 0 {
		g.files, g.more = files[last:], files[:last]
	}
	return err
}

// loadGres gives the nodes' resources the types, files and cores in gres.conf.
func (l *loader) loadGres() {
	byNode := map[*api.NodeSpec][]*gresLine{}
	for _, ln := range l.readBeside("gres.conf") {
		g, list := &gresLine{at: ln[0].at}, ""
		l.apply(g.keys(&list), ln)
		if _, detects := ln.find("AutoDetect"); g.name == "" && (!detects || len(g.files) > 0) {
			l.fail(g.at, "the line needs a Name, such as Name=gpu")
		}
		if g.explicit && !slices.Contains(l.config.ExplicitGres, g.name) {
			l.config.ExplicitGres = append(l.config.ExplicitGres, g.name)
		}
		if g.byUUID {
			l.config.Launch.GpusByUuid = true
		}
		for _, n := range l.gresNodes(g, list) {
			typed := slices.ContainsFunc(n.Gres, func(have *api.Gres) bool { return strings.EqualFold(have.Type, g.kind) })
			if len(g.files) == 0 && ((g.kind != "" && !typed) || !g.cores.Empty() || !g.cpus.Empty()) {
				l.warn(g.at, "Type and Cores have no effect without File: give the type in Gres in slurm.conf")
			}
			byNode[n] = append(byNode[n], g)
		}
	}
	for _, n := range l.config.Nodes {
		if lines := byNode[n]; len(lines) > 0 {
			n.Gres = l.describeGres(n, lines)
		}
		for _, line := range byNode[n] {
			for _, g := range n.Gres {
				ofType := line.kind == "" || strings.EqualFold(line.kind, g.Type)
				if line.memoryMib > 0 && len(line.files) == 0 && g.Name == line.name && ofType {
					g.MemoryMib = line.memoryMib
				}
			}
		}
	}
}

// gresNodes returns the nodes that a line describes: those listed, or all, that have its resource.
func (l *loader) gresNodes(g *gresLine, list string) (nodes []*api.NodeSpec) {
	names, err := hostlist.Expand(list)
	l.record(pair{key: "NodeName", at: g.at}, err)
	if list == "" {
		nodes = slices.Clone(l.config.Nodes)
	}
	for _, name := range names {
		nodes = append(nodes, findNode(l.config.Nodes, name))
	}
	nodes = slices.DeleteFunc(nodes, func(n *api.NodeSpec) bool {
		return !slices.ContainsFunc(n.GetGres(), func(have *api.Gres) bool { return have.Name == g.name })
	})
	if g.name != "" && len(nodes) == 0 {
		l.warn(g.at, "this line has no effect: slurm.conf gives none of its nodes Gres=%s", g.name)
	}
	return nodes
}

// unit is one device file of a line of gres.conf.
type unit struct {
	*gresLine
	file string
}

// describeGres matches a node's Gres= in slurm.conf with the device files in gres.conf. Resources that name a type choose
// their files first. One with no type then takes what is left, and gets its types from those files.
func (l *loader) describeGres(n *api.NodeSpec, lines []*gresLine) []*api.Gres {
	var free []unit
	for _, g := range lines {
		for _, file := range g.files {
			if g.name == "mps" || g.name == "shard" {
				l.warn(g.at, "File has no effect on %s: a node's count is divided evenly among its GPUs of that type", g.name)
				break
			}
			if slices.ContainsFunc(free, func(u unit) bool { return u.file == file }) {
				l.fail(g.at, "%s is named twice for one node", file)
			}
			free = append(free, unit{g, file})
		}
	}
	described := make([][]*api.Gres, len(n.Gres))
	for _, typed := range []bool{true, false} {
		for i, g := range n.Gres {
			if (g.Type != "") == typed {
				described[i], free = l.takeUnits(n, g, free)
			}
		}
	}
	for _, u := range free {
		l.warn(u.at, "a file on this line has no effect: slurm.conf gives a node fewer %s, or another type", u.name)
	}
	return slices.Concat(described...)
}

func (l *loader) takeUnits(n *api.NodeSpec, g *api.Gres, free []unit) (described []*api.Gres, left []unit) {
	var taken []unit
	for _, u := range free {
		if u.name == g.Name && uint64(len(taken)) < g.Count &&
			(g.Type == "" || u.kind == "" || strings.EqualFold(u.kind, g.Type)) {
			taken = append(taken, u)
		} else {
			left = append(left, u)
		}
	}
	if uint64(len(taken)) < g.Count {
		if len(taken) > 0 {
			l.warn(taken[0].at, "File has no effect: it names %d of the %d %s that slurm.conf gives a node",
				len(taken), g.Count, g.Name)
		}
		return []*api.Gres{g}, left
	}
	for _, u := range taken {
		kind := g.Type
		if kind == "" {
			kind = u.kind
		}
		described = node.AppendDevice(described, g.Name, kind,
			&api.Device{File: u.file, MoreFiles: u.more, MemoryMib: u.memoryMib, Cpus: l.nearestCPUs(n.Layout, u.gresLine)})
	}
	for _, part := range described {
		part.NoConsume = g.NoConsume
	}
	return described, left
}

func (l *loader) nearestCPUs(layout *api.Layout, g *gresLine) bitset.Set {
	cores, all := node.Cores(layout), node.CPUs(layout)
	if g.cores.Max() >= cores || g.cpus.Max() >= all {
		l.warn(g.at, "Cores or CPUs has no effect: a node has only %d cores and %d CPUs, counted from 0", cores, all)
		return nil
	}
	cpus := g.cpus.Clone()
	for core := range g.cores.All() {
		cpus = cpus.Union(node.CoreCPUs(layout, core))
	}
	return cpus
}

// gpuIdleWarning reads seconds, where 0 is never. In the configuration, 0 is the default.
func gpuIdleWarning(field *int64) value {
	return value{set: func(text string) error {
		n, err := parseWhole(text)
		*field = cmp.Or(int64(n), -1)
		return err
	}, show: func() string { return formatWhole(max(0, cmp.Or(*field, node.DefaultGPUIdleWarning))) + " sec" }}
}

func gpuSampleInterval(field *int64) value {
	return value{seconds(field).set, func() string { return formatWhole(cmp.Or(*field, node.DefaultGPUSampleInterval)) + " sec" }}
}
