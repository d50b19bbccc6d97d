package hardware

import (
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

func (f files) cpuList(name string) bitset.Set {
	list, _ := bitset.Parse(f.text(name))
	return list
}

// cpus orders the usable CPUs by socket, core and thread. A layout is regular
// and machines need not be: where cores have unequal numbers of threads, each
// thread counts as a core, and unequal sockets count as one. No CPU is lost.
func (f files) cpus() (*api.Layout, []uint32) {
	usable, _ := bitset.Parse(proc.Field(f.text("proc/self/status"), "Cpus_allowed_list:"))
	if online := f.cpuList("sys/devices/system/cpu/online"); usable.Empty() {
		usable = online
	} else if !online.Empty() {
		usable = usable.Intersect(online)
	}
	if usable.Empty() {
		return nil, nil
	}
	var ids []uint32
	var socketSizes, coreSizes []int
	for _, socket := range f.group(usable, "core_siblings_list", usable) {
		socketSizes = append(socketSizes, socket.Count())
		for _, core := range f.group(socket, "thread_siblings_list", nil) {
			coreSizes = append(coreSizes, core.Count())
			for id := range core.All() {
				ids = append(ids, uint32(id))
			}
		}
	}
	sockets, threads := 1, 1
	if len(slices.Compact(socketSizes)) == 1 {
		sockets = len(ids) / socketSizes[0]
	}
	if len(slices.Compact(coreSizes)) == 1 {
		threads = coreSizes[0]
	}
	return &api.Layout{
		Sockets:        uint32(sockets),
		CoresPerSocket: uint32(len(ids) / sockets / threads),
		ThreadsPerCore: uint32(threads),
	}, ids
}

// group splits cpus by a list of siblings, reading it once for each group.
// Where the kernel has no such list, the siblings are taken to be unknown.
func (f files) group(cpus bitset.Set, list string, unknown bitset.Set) (groups []bitset.Set) {
	for !cpus.Empty() {
		first := cpus.Min()
		siblings := f.cpuList(fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/%s", first, list))
		if siblings.Empty() {
			siblings = unknown
		}
		siblings = siblings.Intersect(cpus)
		siblings.Add(first)
		groups, cpus = append(groups, siblings), cpus.Minus(siblings)
	}
	return groups
}
