package pmi

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// levels are the parts of a machine that a PMIx locality names: NUMA node, socket, caches, core and hardware thread.
var levels = []string{"NM", "SK", "L3", "L2", "L1", "CR", "HT"}

// places says which part of each level a CPU is in. It reads each CPU's once.
type places map[int]map[string]int

// locality describes where a rank runs, as in "SK0:L30:CR0-1:HT0-1". Libraries compare two of these to learn what the ranks
// share. A rank that is not bound may run wherever this process may.
func (p places) locality(bound []uint32) []datum {
	var cpus bitset.Set
	for _, cpu := range bound {
		cpus.Add(int(cpu))
	}
	var allowed unix.CPUSet
	if cpus.Empty() && unix.SchedGetaffinity(0, &allowed) == nil {
		for cpu := 0; cpus.Count() < allowed.Count(); cpu++ {
			if allowed.IsSet(cpu) {
				cpus.Add(cpu)
			}
		}
	}
	var parts []string
	for _, level := range levels {
		var used bitset.Set
		for cpu := range cpus.All() {
			if p[cpu] == nil {
				p[cpu] = readPlace(cpu)
			}
			if part, ok := p[cpu][level]; ok {
				used.Add(part)
			}
		}
		if !used.Empty() {
			parts = append(parts, level+used.String())
		}
	}
	if parts == nil {
		return nil
	}
	return []datum{textDatum("pmix.locstr", strings.Join(parts, ":"))}
}

// readPlace numbers a cache or a core by its first CPU, as the kernel's own numbers for them repeat in each socket.
func readPlace(cpu int) map[string]int {
	dir := fmt.Sprintf("/sys/devices/system/cpu/cpu%d/", cpu)
	place := map[string]int{"HT": cpu}
	note := func(level, file string) {
		text, _ := os.ReadFile(file)
		if set, err := bitset.Parse(strings.TrimSpace(string(text))); err == nil && !set.Empty() {
			place[level] = set.Min()
		}
	}
	note("SK", dir+"topology/physical_package_id")
	note("CR", dir+"topology/thread_siblings_list")
	caches, _ := filepath.Glob(dir + "cache/index*")
	for _, cache := range caches {
		level, _ := os.ReadFile(cache + "/level")
		note("L"+strings.TrimSpace(string(level)), cache+"/shared_cpu_list")
	}
	nodes, _ := filepath.Glob(dir + "node*")
	for _, node := range nodes {
		if n, err := strconv.Atoi(strings.TrimPrefix(node, dir+"node")); err == nil {
			place["NM"] = n
		}
	}
	return place
}
