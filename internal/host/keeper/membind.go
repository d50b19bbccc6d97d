package keeper

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// numaNodes returns the CPUs of each of the machine's NUMA nodes that has memory. A kernel without NUMA has none.
func numaNodes() map[int]bitset.Set {
	read := func(name string) bitset.Set {
		set, _ := bitset.Parse(strings.TrimSpace(proc.ReadText("/sys/devices/system/node/" + name))) // a missing file is empty
		return set
	}
	nodes := map[int]bitset.Set{}
	for number := range read("has_memory").All() {
		nodes[number] = read(fmt.Sprintf("node%d/cpulist", number))
	}
	return nodes
}

// bindMemory answers --mem-bind for tasks that have their CPUs. On an emulated node, only the variables are set.
func (ls *localStep) bindMemory(to *hostpb.HelperOrder) error {
	if ls.launch.Spec.MemBind == "" || ls.kind() != hostpb.StepKind_STEP_ORDINARY {
		return nil
	}
	b, err := step.ParseMemBind(ls.launch.Spec.MemBind)
	if err != nil {
		return err
	}
	to.Binding = append(to.Binding, jobenv.MemoryBinding(b, true)...)
	machine := numaNodes()
	if ls.config.emulated || len(machine) == 0 {
		return nil
	}
	for i, task := range to.Tasks {
		var cpus bitset.Set
		for _, cpu := range task.Cpus {
			cpus.Add(int(cpu))
		}
		domains, err := b.Domains(i, cpus, machine)
		if err != nil {
			return err
		}
		task.MemoryMode = proc.BindMemory
		if b.Prefer {
			task.MemoryMode, domains = proc.PreferMemory, domains.First(1)
		}
		task.MemoryNodes = unsigned(slices.Collect(domains.All()))
		if b.Verbose {
			task.Preface += fmt.Sprintf("mem-bind=%s - %s, task %2d %2d: mask %s\n",
				strings.ToUpper(cmp.Or(b.Type, step.BindNone)), ls.launch.Share.Node, ls.tasks[i].rank, i, shortMask(domains))
		}
	}
	return nil
}
