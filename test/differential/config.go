package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// dice makes every random choice.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// percent is true so many times in a hundred.
func (d dice) percent(n int) bool { return d.IntN(100) < n }

// hardware is one kind of node.
type hardware struct{ sockets, cores, threads, memory, gpus int }

func (h hardware) cpus() int { return h.sockets * h.cores * h.threads }

func (h hardware) String() string {
	return fmt.Sprintf("Sockets=%d CoresPerSocket=%d ThreadsPerCore=%d RealMemory=%d", h.sockets, h.cores, h.threads, h.memory)
}

// A partition is what the generator must know to ask for sensible amounts.
type partition struct {
	name  string
	nodes []string
	hardware
}

// A config is a portable slurm.conf. Its partitions have the names that the conformance runner keeps between cases.
type config struct {
	seed            uint64
	text            string
	cpu, gpu, short partition
}

func newHardware(d dice) hardware {
	h := hardware{sockets: oneOf(d, 1, 2, 2), cores: oneOf(d, 2, 3, 4), threads: oneOf(d, 1, 1, 2)}
	h.memory = h.cpus() * oneOf(d, 1000, 2000, 4000)
	return h
}

func newConfig(seed uint64) config {
	d := newDice(seed, 0)
	plain, accelerated := newHardware(d), newHardware(d)
	accelerated.gpus = oneOf(d, 2, 4)
	c := config{
		seed:  seed,
		cpu:   partition{"cpu", []string{"n1", "n2", "n3", "n4"}, plain},
		gpu:   partition{"gpu", []string{"g1", "g2", "g3"}, accelerated},
		short: partition{"short", []string{"n2", "n3", "n4"}, plain},
	}
	lines := []string{
		fmt.Sprintf("# Made by test/differential from the seed %d.", seed),
		"ClusterName=demo", "FirstJobId=700001", "KillWait=2", "GresTypes=gpu", "Licenses=matlab:2,ansys:10",
		"PriorityType=priority/multifactor", "PriorityWeightPartition=10000", "AllowSpecResourcesUsage=YES",
		"AccountingStorageType=accounting_storage/slurmdbd", "AccountingStorageTRES=gres/gpu",
		"AccountingStorageEnforce=associations,limits,qos" + oneOf(d, "", "", ",safe"),
		"SelectType=select/cons_tres",
		"SelectTypeParameters=" + oneOf(d, "CR_Core_Memory", "CR_Core_Memory", "CR_Core_Memory", "CR_CPU_Memory"),
		oneOf(d, "DefMemPerCPU=500", "DefMemPerCPU=1000", "DefMemPerNode=1000"),
		"EnforcePartLimits=" + oneOf(d, "NO", "NO", "ALL", "ANY"),
		fmt.Sprintf("NodeName=n[1-2] %v Features=old,ib", plain),
		fmt.Sprintf("NodeName=n[3-4] %v Features=new,ib", plain),
		fmt.Sprintf("NodeName=g[1-3] %v Features=new Gres=gpu:a100:%d", accelerated, accelerated.gpus),
		"PartitionName=cpu Nodes=n[1-4] Default=YES MaxTime=1-0",
		"PartitionName=gpu Nodes=g[1-3] DefaultTime=60 MaxTime=1-0" + oneOf(d, "", "", " DefCpuPerGPU=2", " DefMemPerGPU=500"),
		"PartitionName=short Nodes=n[2-4] MaxTime=30" + oneOf(d, " MaxNodes=2", " MinNodes=2", " MaxMemPerCPU=1000",
			" MaxMemPerNode=3000", " MaxCPUsPerNode=2", " MaxCPUsPerSocket=2",
			" OverSubscribe=EXCLUSIVE", " OverSubscribe=YES:2", " OverSubscribe=FORCE:2"),
	}
	c.text = strings.Join(lines, "\n") + "\n"
	return c
}

func (c config) hardwareOf(node string) hardware {
	if slices.Contains(c.gpu.nodes, node) {
		return c.gpu.hardware
	}
	return c.cpu.hardware
}

// seenBy is the text without the nodes and partitions that a script's jobs do not go to.
func (c config) seenBy(script string) string {
	nodes := "NodeName=n"
	if strings.Contains(script, " -pgpu") {
		nodes = "NodeName=g"
	}
	return strings.Join(slices.DeleteFunc(strings.Split(c.text, "\n"), func(line string) bool {
		name, isPartition := strings.CutPrefix(strings.Split(line, " ")[0], "PartitionName=")
		return isPartition && !strings.Contains(script, " -p"+name) && !strings.Contains(script, "Partition="+name) ||
			strings.HasPrefix(line, "NodeName=") && !strings.HasPrefix(line, nodes)
	}), "\n")
}
