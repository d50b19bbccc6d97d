package conf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

const maxCPUs = bitset.Limit - 1

// cpuCounts are a node's numbers as written; zero is not given.
type cpuCounts struct {
	cpus, boards, sockets, socketsPerBoard, cores, threads uint32
}

func nodeKeys(n *api.NodeSpec, c *cpuCounts) []key {
	return []key{
		{"NodeAddr", verbatim(&n.Address)},
		{"NodeHostname", verbatim(&n.Hostname)},
		{"Features Feature AvailableFeatures", list(&n.Features)},
		{"Gres", gresList(&n.Gres)},
		{"Weight", whole(&n.Weight)},
		{"CPUs Procs", between(&c.cpus, 1, maxCPUs)},
		{"Boards", between(&c.boards, 1, maxCPUs)},
		{"Sockets", between(&c.sockets, 1, maxCPUs).then(func() { c.socketsPerBoard = 0 })},
		{"SocketsPerBoard", between(&c.socketsPerBoard, 1, maxCPUs).then(func() { c.sockets = 0 })},
		{"CoresPerSocket", between(&c.cores, 1, maxCPUs)},
		{"ThreadsPerCore", between(&c.threads, 1, maxCPUs)},
		{"RealMemory", memory(&n.MemoryMib)},
		{"MemSpecLimit", memory(&n.ReservedMemoryMib)},
		{"TmpDisk", memory(&n.TmpDiskMib)},
		{"Port BcastAddr", needless("agents connect to the controller")},
		{"CoreSpecCount", whole(&n.ReservedCores)},
		{"CpuSpecList", parsed((*bitset.Set)(&n.ReservedCpus), bitset.Parse, bitset.Set.String)},
		{"RestrictedCoresPerGPU", unsupported("use a partition's MaxCPUsPerSocket to keep cores for the jobs of GPUs", "0")},
		{"CpuBind", cpuBinding(&n.CpuBind)},
		{"SuspendTime", suspendTime(&n.SuspendTime, "NONE")},
		{"Parameters Topology Comment Extra", unsupported(lacking, "none")},
	}
}

func stateKeys(n *api.NodeSpec) []key {
	return []key{
		{"Reason", verbatim(&n.Reason)},
		{"State", value{set: func(text string) error {
			var state string
			err := oneOf(&state, []option[string]{
				{"UNKNOWN IDLE UP", ""}, {"DOWN FUTURE", "down"}, {"DRAIN DRAINED FAIL FAILING", "drain"}, {"CLOUD", "cloud"},
			}).set(text)
			n.Down, n.Drain, n.Cloud = state == "down", state == "drain", state == "cloud"
			return err
		}}},
	}
}

// layout works out the numbers that a NodeName line leaves out. As in Slurm, CPUs= may count threads, cores or sockets.
// If it counts cores or sockets, the levels below are dropped from the layout.
func (c cpuCounts) layout() (*api.Layout, error) {
	cores, threads := uint64(max(c.cores, 1)), uint64(max(c.threads, 1))
	cpus := uint64(c.cpus)
	boards := uint64(max(c.boards, 1))
	sockets := cmp.Or(uint64(c.sockets), uint64(c.socketsPerBoard)*boards, cpus/(cores*threads), boards)
	if c.cores == 0 && cpus > sockets && cpus%(sockets*threads) == 0 {
		cores = cpus / (sockets * threads)
	}
	var err error
	switch cpus {
	case 0, sockets * cores * threads:
	case sockets * cores:
		threads = 1
	case sockets:
		cores, threads = 1, 1
	default:
		why := fmt.Sprintf("%d sockets of %d cores of %d threads make %d CPUs", sockets, cores, threads, sockets*cores*threads)
		err = &noEffect{part: formatWhole(cpus), why: why}
	}
	if sockets*cores*threads > maxCPUs {
		return nil, fmt.Errorf("a node has at most %d", maxCPUs)
	}
	return &api.Layout{Sockets: uint32(sockets), CoresPerSocket: uint32(cores), ThreadsPerCore: uint32(threads)}, err
}

func (l *loader) loadNodes(lines []line) {
	var inherited line
	defined := map[string]Position{}
	for _, ln := range lines {
		if strings.EqualFold(ln[0].value, "DEFAULT") {
			inherited = inherit(inherited, ln[1:])
			l.apply(append(nodeKeys(&api.NodeSpec{}, &cpuCounts{}), stateKeys(&api.NodeSpec{})...), ln[1:])
			continue
		}
		nodes, err := l.nodesOf(ln, inherited)
		l.record(ln[0], err)
		for _, n := range nodes {
			if first, repeated := defined[n.Name]; repeated {
				l.fail(ln[0].at, "node %s is already defined at %s", n.Name, first)
				break
			}
			defined[n.Name] = ln[0].at
			l.config.Nodes = append(l.config.Nodes, n)
		}
	}
	slices.SortFunc(l.config.Nodes, func(a, b *api.NodeSpec) int { return hostlist.Compare(a.Name, b.Name) })
}

func (l *loader) nodesOf(ln, inherited line) ([]*api.NodeSpec, error) {
	model, counts := &api.NodeSpec{Weight: 1}, cpuCounts{}
	keys := append(nodeKeys(model, &counts), stateKeys(model)...)
	l.noteRepeats(keys, ln[1:])
	l.apply(keys, inherit(inherited, ln[1:]))
	layout, err := counts.layout()
	l.record(pair{key: "CPUs", at: ln[0].at}, err)
	model.Layout, model.Boards = layout, max(counts.boards, 1)
	model.DetectCpus = counts == cpuCounts{}
	model.DetectMemory = model.MemoryMib == 0
	model.Unchecked = l.configOverrides
	model.DetectGpus = model.DetectCpus && !slices.Contains(withGresTypes(nil, model.Gres), "gpu")
	if model.DetectMemory {
		model.MemoryMib = model.ReservedMemoryMib + 1
	} else if model.ReservedMemoryMib >= model.MemoryMib {
		return nil, fmt.Errorf("RealMemory=%d leaves nothing for jobs after MemSpecLimit=%d",
			model.MemoryMib, model.ReservedMemoryMib)
	}
	if err := checkSpareCores(model); err != nil {
		return nil, err
	}
	l.config.GresTypes = withGresTypes(l.config.GresTypes, model.Gres)

	names, err := hostlist.Expand(ln[0].value)
	switch {
	case err != nil:
		return nil, err
	case len(names) == 0:
		return nil, errors.New("no name is given")
	case len(l.config.Nodes)+len(names) > node.MaxNodes:
		return nil, fmt.Errorf("a cluster has at most %d nodes", node.MaxNodes)
	}
	hostnames, err := oneEach("NodeHostname", model.Hostname, names)
	if err != nil {
		return nil, err
	}
	addresses, err := oneEach("NodeAddr", model.Address, hostnames)
	if err != nil {
		return nil, err
	}
	nodes := make([]*api.NodeSpec, len(names))
	for i, name := range names {
		if err := node.CheckName(name); err != nil {
			return nil, err
		}
		nodes[i] = proto.CloneOf(model)
		nodes[i].Name = name
		nodes[i].Hostname = hostnames[i]
		nodes[i].Address = addresses[i]
	}
	return nodes, nil
}

// checkSpareCores refuses a CoreSpecCount or a CpuSpecList that the node cannot meet.
func checkSpareCores(n *api.NodeSpec) error {
	listed, cores := bitset.Set(n.ReservedCpus), node.Cores(n.Layout)
	switch {
	case n.ReservedCores > 0 && !listed.Empty():
		return errors.New("give CoreSpecCount or CpuSpecList, not both")
	case n.DetectCpus || cores == 0:
	case int(n.ReservedCores) >= cores:
		return fmt.Errorf("CoreSpecCount=%d leaves none of %d cores for jobs", n.ReservedCores, cores)
	case listed.Max() >= node.CPUs(n.Layout):
		return fmt.Errorf("CpuSpecList names CPU %d, and the node has %d, counted from 0", listed.Max(), node.CPUs(n.Layout))
	case listed.Overlaps(node.JobCPUSet(n)):
		return fmt.Errorf("CpuSpecList=%s leaves none of %d cores for jobs", listed, cores)
	}
	return nil
}

// oneEach expands a list that has an entry for each node, or one for all.
func oneEach(key, list string, fallback []string) ([]string, error) {
	entries, err := hostlist.Expand(list)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", key, err)
	case len(entries) == 0:
		return fallback, nil
	case len(entries) == 1:
		return slices.Repeat(entries, len(fallback)), nil
	case len(entries) < len(fallback):
		return nil, fmt.Errorf("%s has %d entries for %d nodes", key, len(entries), len(fallback))
	}
	return entries[:len(fallback)], nil
}

// findNode relies on the nodes being in host list order.
func findNode(nodes []*api.NodeSpec, name string) *api.NodeSpec {
	i, found := slices.BinarySearchFunc(nodes, name, func(n *api.NodeSpec, name string) int {
		return hostlist.Compare(n.Name, name)
	})
	if !found {
		return nil
	}
	return nodes[i]
}

// resolveNodes returns, in order and once each, the nodes of a host list that
// may also hold ALL and the names of node sets.
func resolveNodes(c *api.Config, list string) ([]string, error) {
	words, err := hostlist.Expand(list)
	if err != nil {
		return nil, err
	}
	var names, missing []string
	hostlist.Sort(words)
	for _, word := range slices.Compact(words) {
		if findNode(c.Nodes, word) != nil {
			names = append(names, word)
		} else if i := slices.IndexFunc(c.NodeSets, func(s *api.NodeSet) bool { return s.Name == word }); i >= 0 {
			members, _ := hostlist.Expand(c.NodeSets[i].Nodes) // it was folded from names
			names = append(names, members...)
		} else if strings.EqualFold(word, "ALL") {
			names = append(names, nodeNames(c.Nodes, func(*api.NodeSpec) bool { return true })...)
		} else {
			missing = append(missing, word)
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("%w %.200s", ErrNoNode, hostlist.Fold(missing))
	}
	hostlist.Sort(names)
	return slices.Compact(names), nil
}

func nodeNames(nodes []*api.NodeSpec, keep func(*api.NodeSpec) bool) (names []string) {
	for _, n := range nodes {
		if keep(n) {
			names = append(names, n.Name)
		}
	}
	return names
}

// nodeList is a key whose field is the folded result of resolveNodes.
func nodeList(c *api.Config, field *string) value {
	return parsed(field, func(text string) (string, error) {
		names, err := resolveNodes(c, text)
		return hostlist.Fold(names), err
	}, format.Null)
}

// partitionNodes is nodeList for a partition, which by ALL or a set's feature also takes the dynamic nodes that are to come.
func partitionNodes(c *api.Config, p *api.Partition) value {
	list := nodeList(c, &p.Nodes)
	return value{show: list.show, set: func(text string) error {
		words, _ := hostlist.Expand(text) // list refuses a bad one
		p.AllDynamicNodes, p.DynamicFeatures = hasFold(words, "ALL") && findNode(c.Nodes, "ALL") == nil, nil
		for _, set := range c.NodeSets {
			if set.Feature != "" && slices.Contains(words, set.Name) {
				p.DynamicFeatures = append(p.DynamicFeatures, set.Feature)
			}
		}
		return list.set(text)
	}}
}

// NewNodes reads the settings of `scontrol create NodeName=`, which are those of a line of slurm.conf.
func NewNodes(c *api.Config, names string, settings []*api.Setting) (nodes []*api.NodeSpec, notes []string, err error) {
	l, ln := &loader{config: &api.Config{}}, line{{key: "NodeName", value: names}}
	for _, s := range settings {
		ln = append(ln, pair{key: s.Key, value: s.Value})
	}
	if strings.EqualFold(names, "DEFAULT") {
		return nil, nil, errors.New("a node cannot be named DEFAULT")
	}
	l.configOverrides = slices.ContainsFunc(c.Nodes, (*api.NodeSpec).GetUnchecked)
	l.loadNodes([]line{ln})
	for _, n := range l.config.Nodes {
		if slices.ContainsFunc(c.NodeSets, func(set *api.NodeSet) bool { return set.Name == n.Name }) {
			l.fail(Position{}, "%s already names a set of nodes", n.Name)
		}
		if n.PrivateFolders = node.FoldersFor(n, c.DynamicNodeFolders); c.Mode == api.Mode_EMULATED {
			emulateNode(n)
		}
	}
	notes, err = l.outcome()
	return l.config.Nodes, notes, err
}

func (l *loader) loadDownNodes(lines []line) {
	for _, ln := range lines {
		state := &api.NodeSpec{Down: true, Reason: "Set in slurm.conf"}
		l.apply(stateKeys(state), ln[1:])
		names, err := resolveNodes(l.config, ln[0].value)
		l.record(ln[0], err)
		for _, name := range names {
			n := findNode(l.config.Nodes, name)
			n.Down, n.Drain, n.Reason = state.Down, state.Drain, state.Reason
		}
	}
}

func (l *loader) loadNodeSets(lines []line) {
	for _, ln := range lines {
		set, feature := &api.NodeSet{Name: ln[0].value}, ""
		l.record(ln[0], node.CheckName(set.Name))
		if _, err := resolveNodes(l.config, set.Name); err == nil {
			l.fail(ln[0].at, "NodeSet: %s already names a node or a set", set.Name)
		}
		l.apply([]key{{"Nodes", nodeList(l.config, &set.Nodes)}, {"Feature Features", verbatim(&feature)}}, ln[1:])
		featured := nodeNames(l.config.Nodes, func(n *api.NodeSpec) bool { return slices.Contains(n.Features, feature) })
		if feature != "" && len(featured) == 0 && l.config.MaxNodes == 0 { // MaxNodeCount shows that some are to come
			l.warn(ln[0].at, "NodeSet %s: no node has the feature %s", set.Name, feature)
		}
		set.Feature = feature
		l.record(ln[0], nodeList(l.config, &set.Nodes).set(set.Nodes+","+hostlist.Fold(featured)))
		l.config.NodeSets = append(l.config.NodeSets, set)
	}
}
