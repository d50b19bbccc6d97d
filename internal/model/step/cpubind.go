package step

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// The types of CPU binding. A NUMA domain (ldom) is taken to be a socket.
const (
	BindNone    = "none"
	bindThreads = "threads"
	bindCores   = "cores"
	bindSockets = "sockets"
	bindDomains = "ldoms"
	bindRank    = "rank"
	rankDomain  = "rank_ldom"
	mapCPU      = "map_cpu"
	maskCPU     = "mask_cpu"
	mapDomain   = "map_ldom"
	maskDomain  = "mask_ldom"
)

// BindingName is the type of --cpu-bind that a setting of CpuBind stands for, or empty.
func BindingName(b api.CpuBinding) string {
	names := [...]string{
		api.CpuBinding_BIND_NONE: BindNone, api.CpuBinding_BIND_THREADS: bindThreads, api.CpuBinding_BIND_CORES: bindCores,
		api.CpuBinding_BIND_SOCKETS: bindSockets, api.CpuBinding_BIND_DOMAINS: bindDomains,
	}
	if b < 0 || int(b) >= len(names) {
		return ""
	}
	return names[b]
}

// CPUBind is a value of --cpu-bind.
type CPUBind struct {
	Verbose bool
	// Type is empty if the choice is left to the step's shape.
	Type string
	// List is what follows a map's or mask's colon.
	List string
	sets []bitset.Set
}

// ParseCPUBind reads --cpu-bind. Empty text is the default.
func ParseCPUBind(text string) (b CPUBind, err error) {
	for _, word := range bindWords(text) {
		name, list, _ := strings.Cut(strings.ToLower(word), ":")
		switch name {
		case "q", "quiet":
			b.Verbose = false
		case "v", "verbose":
			b.Verbose = true
		case "no", BindNone:
			b.Type = BindNone
		case "thread", "core", "socket", "ldom":
			b.Type = name + "s"
		case bindThreads, bindCores, bindSockets, bindDomains, bindRank, rankDomain:
			b.Type = name
		case mapCPU, maskCPU, mapDomain, maskDomain:
			_, b.List, _ = strings.Cut(word, ":")
			b.Type = name
			if b.sets, err = parseSets(list, strings.HasPrefix(name, "mask")); err != nil {
				return b, fmt.Errorf("--cpu-bind=%s: %w", name, err)
			}
		default:
			return b, fmt.Errorf("unrecognized --cpu-bind argument %q", word)
		}
	}
	return b, nil
}

// bindWords splits at commas, except those inside the list of a map or mask.
func bindWords(text string) (words []string) {
	start, list := 0, false
	for i := 0; i <= len(text); i++ {
		if i < len(text) && text[i] == ':' {
			list = true
		}
		if i < len(text) && (text[i] != ',' || list && continuesList(text[i+1:])) {
			continue
		}
		if i > start {
			words = append(words, text[start:i])
		}
		start, list = i+1, false
	}
	return words
}

func continuesList(rest string) bool {
	item, _, _ := strings.Cut(rest, ",")
	return item != "" && strings.Trim(strings.ToLower(item), "0123456789abcdefx*") == ""
}

// parseSets reads numbers or hexadecimal masks, each with an optional *REPEATS.
func parseSets(list string, masks bool) (sets []bitset.Set, err error) {
	for item := range strings.SplitSeq(list, ",") {
		value, times, repeated := strings.Cut(item, "*")
		repeats := 1
		if repeated {
			if repeats, err = strconv.Atoi(times); err != nil || repeats < 1 {
				return nil, fmt.Errorf("%q is not a number of repeats", times)
			}
		}
		set, err := parseSet(value, masks)
		if err != nil {
			return nil, err
		}
		// No node has the tasks to reach any further.
		sets = append(sets, slices.Repeat([]bitset.Set{set}, min(repeats, MaxTasksPerNode-len(sets)))...)
	}
	return sets, nil
}

func parseSet(value string, mask bool) (bitset.Set, error) {
	if mask {
		set, err := bitset.ParseHex(value)
		if err != nil || set.Empty() {
			return nil, fmt.Errorf("%q is not a hexadecimal mask with a bit set", value)
		}
		return set, nil
	}
	digits, hex := strings.CutPrefix(value, "0x")
	base := 10
	if hex {
		base = 16
	}
	n, err := strconv.ParseUint(digits, base, 16)
	if err != nil {
		return nil, fmt.Errorf("%q is not a number below %d", value, bitset.Limit)
	}
	return bitset.Of(int(n)), nil
}

// Binder binds a step's tasks on one node to CPUs and GPUs.
type Binder struct {
	Job    *api.Job
	Spec   *hostpb.StepSpec
	Share  *hostpb.StepShare
	Layout *api.Layout
	// KernelCPUs gives the kernel's number for each CPU of the layout. If nil, they are the same.
	KernelCPUs []int
	// BlockSockets is the cluster's default for the second part of --distribution.
	BlockSockets bool
	// Default is for a step that names no type of binding.
	Default api.CpuBinding
}

// Kernel translates CPUs of the layout to the kernel's numbers.
func (on Binder) Kernel(cpus bitset.Set) (kernel bitset.Set) {
	if on.KernelCPUs == nil {
		return cpus
	}
	for cpu := range cpus.All() {
		kernel.Add(on.KernelCPUs[cpu])
	}
	return kernel
}

// BindCPUs returns the CPUs of each of the node's tasks, in the layout's numbering, and the binding that was used.
func (on Binder) BindCPUs() ([]bitset.Set, CPUBind, error) {
	b, err := ParseCPUBind(on.Spec.CpuBind)
	if err != nil {
		return nil, b, err
	}
	shape := shapeOf(on.Job, on.Spec.Resources)
	if on.BlockSockets && shape.sockets == api.DistributionMethod_DISTRIBUTE_DEFAULT {
		shape.sockets = block
	}
	usable := bitset.Set(on.Share.Usable)
	sockets := on.sockets(usable)
	if on.Spec.Kind != hostpb.StepKind_STEP_ORDINARY {
		b.Type = BindNone
	} else if b.Type == "" {
		b.Type = cmp.Or(BindingName(on.Default), on.automatic(shape, usable, len(sockets)))
	}
	masks := make([]bitset.Set, len(on.Share.Tasks))
	switch b.Type {
	case BindNone:
		for i := range masks {
			masks[i] = usable
		}
	case bindSockets, bindDomains, rankDomain:
		each := min(len(sockets), ceilDiv(shape.cpusPerTask, sockets[0].Count()))
		for i := range masks {
			first := i * each
			if shape.sockets == block && b.Type != rankDomain && len(masks)*each > len(sockets) {
				first = i * len(sockets) / len(masks)
			}
			for k := range each {
				masks[i] = masks[i].Union(sockets[(first+k)%len(sockets)])
			}
		}
	case bindRank:
		shape.sockets, shape.cores = block, block
		on.dealCPUs(masks, shape, false)
	case bindThreads, bindCores:
		on.dealCPUs(masks, shape, b.Type == bindCores)
	default:
		err = on.listed(masks, b)
	}
	return masks, b, err
}

func (on Binder) sockets(cpus bitset.Set) (sockets []bitset.Set) {
	for i := range int(on.Layout.Sockets) {
		if some := cpus.Intersect(node.SocketCPUs(on.Layout, i)); !some.Empty() {
			sockets = append(sockets, some)
		}
	}
	return sockets
}

// automatic binds to whichever unit the tasks fill exactly.
func (on Binder) automatic(shape shape, usable bitset.Set, sockets int) string {
	switch need := len(on.Share.Tasks) * shape.cpusPerTask; {
	case need > usable.Count(), on.Spec.Resources.GetCpusPerGpu() > 0 && on.Spec.Resources.CpusPerTask == 0:
		return BindNone
	case need == usable.Count(), on.Spec.Resources.GetThreadsPerCore() > 0:
		return bindThreads
	case need == firstThreads(on.Layout, usable, 1).Count(), shape.tasksPerCore == 1:
		return bindCores
	case need == sockets, shape.tasksPerSocket > 0:
		return bindSockets
	}
	return BindNone
}

func (on Binder) dealCPUs(masks []bitset.Set, shape shape, byCore bool) {
	threads := shape.taskThreads(on.Layout, on.Share.Usable)
	p := &cpuPool{}
	for i := range masks {
		if p.left < shape.cpusPerTask {
			p = newCPUPool(shape, on.Layout, threads)
		}
		masks[i] = p.deal(shape.cpusPerTask, byCore)
		if byCore {
			masks[i] = wholeCores(on.Layout, masks[i], on.Share.Usable)
		}
	}
}

// listed applies a map or mask, which names the kernel's CPUs or the node's sockets.
func (on Binder) listed(masks []bitset.Set, b CPUBind) error {
	// Threads that were set aside may still be named outright.
	allowed := wholeCores(on.Layout, on.Share.Cpus, on.jobCPUs())
	for i := range masks {
		named := b.sets[i%len(b.sets)]
		for cpu := range allowed.All() {
			if b.Type == mapDomain || b.Type == maskDomain {
				if named.Has(node.SocketOf(on.Layout, cpu)) && bitset.Set(on.Share.Usable).Has(cpu) {
					masks[i].Add(cpu)
				}
			} else if named.Overlaps(on.Kernel(bitset.Of(cpu))) {
				masks[i].Add(cpu)
			}
		}
		if masks[i].Empty() {
			return fmt.Errorf("CPU binding outside of job step allocation, allocated CPUs are: %s",
				on.Kernel(allowed).Hex(node.CPUs(on.Layout)))
		}
	}
	return nil
}

func (on Binder) jobCPUs() bitset.Set {
	for _, share := range on.Job.Allocation.GetShares() {
		if share.Node == on.Share.Node {
			return share.Cpus
		}
	}
	return on.Share.Cpus
}
