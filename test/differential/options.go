package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// An option is a word that the generator may add to a command.
type option struct {
	// weight is how likely it is beside the others of its table.
	weight int
	// form is the word, with a placeholder for each value. Alternatives are separated by spaces.
	form string
}

// jobOptions are those of sbatch, salloc and srun that shape an allocation.
var jobOptions = []option{
	{24, "-N{nodes} -N{nodes} -N{nodes} -N{range}"},
	{24, "-n{tasks}"},
	{16, "-c{few}"},
	{10, "--ntasks-per-node={cpus}"},
	{2, "--ntasks-per-socket={few}"},
	{2, "--ntasks-per-core=1 --ntasks-per-core=2"},
	{2, "--threads-per-core=1 --threads-per-core=2"},
	{2, "--hint=nomultithread --hint=multithread --hint=compute_bound --hint=memory_bound"},
	{2, "--mincpus={cpus}"},
	{2, "--sockets-per-node={two} --cores-per-socket={few} -B{two}:{few}"},
	{12, "--mem={memory} --mem={memory} --mem=0 --mem-per-cpu={share} --mem-per-cpu={share}"},
	{6, "--exclusive"},
	{2, "-O"},
	{3, "-mblock -mcyclic -mplane={few} -mblock:block -mcyclic:cyclic -mblock,pack -mblock,nopack"},
	{2, "--spread-job --use-min-nodes --contiguous"},
	{4, "-w{list} -w{list} -x{node}"},
	{2, "-Cnew -Cib -Cold -C'old|new' -C'new&ib' -C'[old|new]' --prefer=new"},
	{3, "-t{minutes} -t{minutes} --time-min={minutes}"},
	{2, "-s -S1 --thread-spec=1"},
	{1, "--oom-kill-step=1 --mem-bind=local"},
	{1, "-Lmatlab -Lmatlab:3 -Lansys:4,matlab:2"},
}

var gpuOptions = []option{
	{24, "--gres=gpu:{gpus} --gres=gpu:{gpus} --gres=gpu:a100:{gpus} --gres=gpu"},
	{16, "-G{gpus} -G{tasks} -Ga100:{gpus}"},
	{14, "--gpus-per-node={gpus}"},
	{14, "--gpus-per-task={two} --gpus-per-task=1"},
	{2, "--gpus-per-socket={two}"},
	{4, "--ntasks-per-gpu={two}"},
	{6, "--cpus-per-gpu={few}"},
	{4, "--mem-per-gpu={share}"},
	{2, "--gpu-bind=none --gpu-bind=single:1 --gpu-bind=per_task:1 --gpu-bind=closest --gres-flags=enforce-binding"},
}

// stepOptions are those of an srun inside a job.
var stepOptions = []option{
	{16, "-N{two}"},
	{24, "-n{few} -n{few} -n{tasks}"},
	{10, "-c{two} -c{few}"},
	{8, "--exact --exact --exclusive --overlap --whole"},
	{6, "--ntasks-per-node={few}"},
	{2, "--threads-per-core=1 --hint=nomultithread --ntasks-per-core=1"},
	{5, "--mem={share} --mem=0 --mem-per-cpu={share}"},
	{2, "-O"},
	{4, "-mblock -mcyclic -mplane=2 -mblock,pack"},
	{3, "-r1 -w{last} -x{last}"},
}

var stepGPUOptions = []option{
	{16, "--gres=gpu:{two} --gres=none -G{two} --gpus-per-node={two} --gpus-per-task=1"},
	{2, "--cpus-per-gpu={two} --ntasks-per-gpu={two}"},
}

// updates are the settings of `scontrol update job`.
var updates = []option{
	{6, "NumNodes={nodes} NumNodes={range}"},
	{4, "NumTasks={tasks}"},
	{3, "NumCPUs={tasks}"},
	{3, "CPUsPerTask={few}"},
	{3, "MinCPUsNode={cpus} TasksPerNode={cpus}"},
	{4, "MinMemoryNode={memory} MinMemoryCPU={share}"},
	{4, "TimeLimit={minutes} TimeMin={minutes}"},
	{3, "Partition=cpu Partition=gpu Partition=short"},
	{3, "ReqNodeList={list} ExcNodeList={node} Features=new Contiguous=yes"},
	{2, "Gres=gpu:{two} Licenses=matlab:{few}"},
	{2, "Name=other Comment=text Nice=10 Requeue=0 OverSubscribe=yes"},
}

// sharedLimits can be set on an account and on a QOS.
var sharedLimits = []option{
	{6, "GrpTRES=cpu={tasks} GrpTRES=node={two} GrpTRES=mem={memory} GrpTRES=gres/gpu={two}"},
	{6, "MaxTRESPerJob=cpu={tasks} MaxTRESPerJob=node={two} MaxTRESPerJob=mem={memory} MaxTRESPerJob=gres/gpu={two}"},
	{2, "MaxTRESPerNode=cpu={few} MaxTRESPerNode=mem={memory}"},
	{4, "GrpJobs={two} GrpSubmitJobs={two} MaxJobs={two} MaxSubmitJobs={two}"},
	{3, "MaxWall={minutes}"},
	{2, "MaxTRESMinsPerJob=cpu={minutes} GrpTRESRunMins=cpu={minutes}"},
}

var qosLimits = []option{
	{5, "MaxTRESPerUser=cpu={tasks} MaxTRESPerUser=node={two} MaxTRESPerAccount=cpu={tasks}"},
	{2, "MinTRESPerJob=cpu={few}"},
	{2, "MaxJobsPerAccount={two} MaxSubmitJobsPerAccount={two}"},
	{6, "Flags=DenyOnLimit Flags=DenyOnLimit Flags=PartitionTimeLimit Flags=PartitionMaxNodes"},
}

// accountSettings are set on an account or a user, besides limits.
var accountSettings = []option{
	{8, "Fairshare={few} Fairshare=parent Priority={few} MaxJobsAccrue={few}"},
	{8, "QOS=q1 QOS+=q1 QOS-=normal QOS=normal,q1 DefaultQOS=q1"},
	{4, "MaxJobs=-1 GrpTRES=cpu=-1 MaxWall=-1"},
}

var reservationOptions = []option{
	{4, "Flags=MAINT Flags=OVERLAP Flags=IGNORE_JOBS Flags=FLEX Flags=DAILY Flags=MAGNETIC Flags=ANY_NODES Flags=STATIC_ALLOC"},
	{2, "Flags=REPLACE Flags=REPLACE_DOWN Flags=USER_DELETE Flags=PURGE_COMP"},
	{2, "Licenses=matlab:{few}"},
	{2, "PartitionName=cpu PartitionName=short"},
	{1, "Features=new Features=ib"},
	{1, "Accounts=root"},
}

// pick draws up to n different options of some tables, each as an optional piece.
func (g generator) pick(n int, tables ...[]option) piece {
	left := slices.Concat(tables...)
	var words []piece
	for range min(n, len(left)) {
		total := 0
		for _, o := range left {
			total += o.weight
		}
		i := 0
		for at := g.IntN(total); at >= left[i].weight; i++ {
			at -= left[i].weight
		}
		words = append(words, optional(text(" "+g.fill(oneOf(g.dice, strings.Fields(left[i].form)...)))))
		left = slices.Delete(left, i, i+1)
	}
	return join(words...)
}

// fill replaces each placeholder with a value.
func (g generator) fill(form string) string {
	before, rest, found := strings.Cut(form, "{")
	if !found {
		return form
	}
	name, after, _ := strings.Cut(rest, "}")
	return before + g.value(name) + g.fill(after)
}

// value mostly fits the partition, and is sometimes too much for it.
func (g generator) value(placeholder string) string {
	upTo := func(most int) int {
		if g.percent(4) {
			return most + 1
		}
		return 1 + min(g.IntN(most), g.IntN(most+most/2))
	}
	nodes := g.partition.nodes
	switch placeholder {
	case "two":
		return strconv.Itoa(1 + g.IntN(2))
	case "few":
		return strconv.Itoa(oneOf(g.dice, 1, 2, 2, 3, 4))
	case "nodes":
		return strconv.Itoa(upTo(len(nodes)))
	case "range":
		least := 1 + g.IntN(2)
		return fmt.Sprintf("%d-%d", least, least+1+g.IntN(2))
	case "cpus":
		return strconv.Itoa(upTo(g.partition.cpus()))
	case "tasks":
		return strconv.Itoa(upTo(min(12, 2*g.partition.cpus())))
	case "gpus":
		return strconv.Itoa(upTo(max(1, g.partition.gpus)))
	case "memory":
		return strconv.Itoa(upTo(8) * g.partition.memory / 8)
	case "share":
		return strconv.Itoa(oneOf(g.dice, 100, 500, 1000, 1500, 3000))
	case "minutes":
		return strconv.Itoa(oneOf(g.dice, 5, 10, 20, 60))
	case "node":
		return oneOf(g.dice, nodes...)
	case "last": // of the job's nodes, whichever those are
		return `\$(scontrol show hostnames | tail -n1)`
	case "list":
		first := g.IntN(len(nodes))
		return strings.Join(nodes[first:first+1+g.IntN(len(nodes)-first)], ",")
	}
	panic("unknown placeholder " + placeholder)
}
