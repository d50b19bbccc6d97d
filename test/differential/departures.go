package main

import (
	"regexp"
	"slices"
	"strings"
)

// A departure is a difference that Sluice makes on purpose.
type departure struct {
	// row is how its row begins under "What differs on purpose" in docs/compatibility.md.
	row string
	// when lists what must all be true of a trial.
	when []condition
	// lines matches the differences that it explains: Slurm's lines after "- ", and Sluice's after "+ ".
	lines *regexp.Regexp
}

type condition func(trial) bool

func (d departure) applies(t trial) bool {
	return !slices.ContainsFunc(d.when, func(holds condition) bool { return !holds(t) })
}

func matching(pattern string, part func(trial) string) condition {
	compiled := regexp.MustCompile(pattern)
	return func(t trial) bool { return compiled.MatchString(part(t)) }
}

// asks looks at the job's own options, and script at the whole of the script.
func asks(pattern string) condition {
	return matching(pattern, func(t trial) string { before, _, _ := strings.Cut(t.script, `"true`); return before })
}
func script(pattern string) condition {
	return matching(pattern, func(t trial) string { return t.script })
}
func slurmSays(pattern string) condition {
	return matching(pattern, func(t trial) string { return t.slurm })
}
func sluiceSays(pattern string) condition {
	return matching(pattern, func(t trial) string { return t.sluice })
}

// configured looks at the configuration, without the nodes and partitions that the script does not use.
func configured(pattern string) condition {
	return matching(pattern, func(t trial) string { return t.config.seenBy(t.script) })
}

func not(c condition) condition { return func(t trial) bool { return !c(t) } }

func both(a, b condition) condition { return func(t trial) bool { return a(t) && b(t) } }

func either(choices ...condition) condition {
	return func(t trial) bool {
		return slices.ContainsFunc(choices, func(holds condition) bool { return holds(t) })
	}
}

// facts matches both systems' lines for the facts whose names match one of some patterns.
func facts(names ...string) *regexp.Regexp {
	return regexp.MustCompile(`^[-+] [a-z]+\d? (` + strings.Join(names, "|") + `)(_HET_GROUP_\d)?=`)
}

// stepFacts is facts for the steps inside a job.
func stepFacts(names string) *regexp.Regexp {
	return regexp.MustCompile(`^[-+] step\d (` + names + `)=`)
}

// Facts that differ together.
const (
	requestedCounts = `ReqTRES|NumCPUs|NumNodes|cpus|nodes`
	heldCPUs        = `Shares|Shares.sockets|NumCPUs|cpus|AllocTRES|SLURM_(JOB_CPUS_PER|CPUS_ON|TASKS_PER|STEP_TASKS_PER)_NODE`
	taskPlaces      = `SLURM_(STEP_)?TASKS_PER_NODE|SLURM_(GTIDS|LOCALID|NODEID|TOPOLOGY_ADDR|CPUS_ON_NODE)|SLURMD_NODENAME`
	taskCount       = `SLURM_(NTASKS|NPROCS|PROCID|STEP_NUM_TASKS|DISTRIBUTION)|` + taskPlaces
	heldGPUs        = `Shares|SLURM_(GPUS_ON_NODE|JOB_GPUS|STEP_GPUS)|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK`
)

var (
	everything = regexp.MustCompile(``)
	// onlySluiceRuns is true if Slurm refused the job, or left it waiting, and Sluice did neither.
	onlySluiceRuns = func(t trial) bool { return refused(t.slurm) && !refused(t.sluice) }
	refused        = regexp.MustCompile(`Unable to allocate|submit/allocate failed|submission failed|(?m)^PENDING|` +
		`Too few processes|Failed to validate|^gave up`).MatchString
	waiting   = script(`\$\(held`)
	updated   = script(`update job \$job (Num|CPUs|Min|Tasks|TimeMin|Partition|Gres|ReqNode)`)
	threaded  = configured(`ThreadsPerCore=2`)
	spared    = asks(` -S\d|--thread-spec`)
	exclusive = either(asks(`--exclusive`), configured(`EXCLUSIVE`))
)

const (
	rowTwice    = "`srun -c1` on cores with two threads"
	rowTooMuch  = "`srun` for more than the allocation holds"
	rowMeets    = "A request that the nodes can meet"
	rowCounts   = "What a job is shown to ask for"
	rowUpdate   = "`scontrol update` of a waiting job"
	rowEven     = "`-N2 --gpus=4`"
	rowSockets  = "The CPUs of one task"
	rowThreads  = "`CR_CPU` on cores with two threads"
	rowOwnGPUs  = "`--gpus-per-task` |"
	rowCutToFit = "A `DefaultTime` above `MaxWall`"
	rowOutlasts = "A job that would outlast its reservation"
	rowRefusal  = "A request that cannot be met"
	rowNever    = "A job that no added nodes would hold"
	rowParts    = "A heterogeneous job"
	rowStepID   = "`SLURM_STEP_ID` in a batch script"
	rowEchoes   = "Variables that repeat an option"
	rowFaults   = "A command with several faults"
	rowBackfill = "A job that fits behind one that waits"
	rowChoice   = "Which of several equal nodes"
	rowSpared   = "`--core-spec` and `--thread-spec`"
	rowBound    = "`--gres-flags=enforce-binding`"
	rowIdle     = "A reservation's setting that can have no effect"
)

var departures = []departure{
	{rowBound, []condition{asks(`enforce-binding`)}, facts(heldCPUs)},
	{rowTwice, []condition{threaded, script(` -c1\b`), not(asks(` -n\d|--ntasks-per-node`))}, facts(taskCount)},
	{rowTooMuch, []condition{slurmSays(`create step.*nodes are busy`), sluiceSays(`create step`)},
		regexp.MustCompile(`^- .*create step.*nodes are busy|^\+ .*create step`)},

	{rowMeets, []condition{onlySluiceRuns, trial.meetsRequest, either(
		both(asks(` -O`), either(asks(` -c\d|--ntasks-per-node`), exclusive)),
		both(asks(` -n1\b`), asks(`--ntasks-per-node`)),
		both(either(exclusive, spared), asks(`--mem-per-cpu`)),
		both(asks(`--gpus-per-task`), not(asks(` -n\d`))),
		both(configured(`DefCpuPerGPU`), asks(`gpu[s:=-]|=gpu| -G`)),
		asks(`-mplane|--mincpus|--ntasks-per-socket|--cpus-per-gpu`),
		script(`--ntasks-per-socket`),
	)}, everything},
	{rowMeets, []condition{asks(` -n1\b`), asks(`--ntasks-per-node`), script(`srun -I2`)}, stepFacts(taskCount)},
	{rowMeets, []condition{trial.meetsRequest, asks(`--ntasks-per-gpu`), asks(` -n\d`), asks(`gpu[s:=]|=gpu| -G`)}, everything},
	{rowFaults, []condition{trial.sameVerdicts}, regexp.MustCompile(`^[-+] (s[a-z]+: | |$)`)},
	{rowFaults, []condition{slurmSays(`PENDING (Assoc|QOS)`), sluiceSays(`PENDING (Assoc|QOS)`)},
		regexp.MustCompile(`^[-+] PENDING (Assoc|QOS)`)},
	{rowBackfill, []condition{slurmSays(`(?m)^PENDING.*\n(job.*\n)*PENDING (Priority|Resources)\n`)},
		regexp.MustCompile(`^[-+] PENDING (Priority|Resources)$|^\+ job[12] `)},
	{rowBackfill, []condition{script(` : -p`), script(`--time-min`)}, facts(`TimeLimit`)},
	{rowChoice, []condition{trial.reordered, trial.meetsRequest}, facts(heldCPUs, heldGPUs, taskPlaces)},
	{rowChoice, []condition{script(`srun -I2.*srun -I2`)},
		regexp.MustCompile(`^[-+] step1 SLURM(D_NODENAME|_STEP_NODELIST|_TOPOLOGY_ADDR)=`)},
	{rowSpared, []condition{spared, trial.meetsRequest}, facts(heldCPUs, taskPlaces)},
	{rowSpared, []condition{spared, configured(`FORCE`)}, facts(`Exclusive|OverSubscribe|SLURM_JOB_(EXCLUSIVE|OVERSUBSCRIBE)`)},
	{rowSpared, []condition{spared, waiting}, facts(`OverSubscribe`)},
	{rowIdle, []condition{script(` Nodes=.*(Features=|ANY_NODES)`), sluiceSays(`reservation is invalid`)}, everything},
	{rowNever, []condition{slurmSays(`PENDING Reservation`), sluiceSays(`node configuration is not`)}, everything},
	{rowMeets, []condition{asks(`--mincpus`), asks(` -[nc]\d| -O|--ntasks-per-node`)}, facts(heldCPUs, taskPlaces)},

	{rowCounts, []condition{asks(` -N\d-\d|--mincpus| -O`)}, facts(`ReqTRES`)},
	{rowCounts, []condition{asks(`--mem=0`), asks(`--ntasks-per-node`)}, facts(`ReqTRES`)},
	{rowCounts, []condition{waiting, asks(` -N\d-\d|--mincpus| -O|--ntasks-per-|--gpus-per-task`)},
		facts(requestedCounts, `NumTasks`)},
	{rowCounts, []condition{waiting, asks(` -[nc]\d`)}, facts(`NumNodes|nodes`)},
	{rowCounts, []condition{asks(`--cpus-per-gpu`), asks(`--gpus-per-task`)}, facts(`CPUs/Task|MinCPUsNode|per-node`)},
	{rowCounts, []condition{configured(`Def\w+PerGPU`), asks(`gpu[s:=]|=gpu| -G`)},
		facts(`ReqTRES|CpusPerTres|MemPerTres|MinMemory\w+|CPUs/Task|memory`)},
	{rowCounts, []condition{waiting, configured(`DefCpuPerGPU`), asks(`gpu[s:=]|=gpu| -G`)}, facts(requestedCounts)},
	{rowCounts, []condition{waiting, script(`--mem=0`)}, facts(`ReqTRES`)},
	{rowUpdate, []condition{updated},
		facts(requestedCounts, `NumTasks|CPUs/Task|MinCPUsNode|per-node|TresPerTask|TimeLimit|TimeMin|limit`,
			`ReqNodeList|Partition|NtasksPerN:B:S:C|MemPerTres|MinMemory\w+|memory`)},

	{rowUpdate, []condition{script(`update job \$job (Num|CPUs|Min|Tasks|Time|Partition|Gres|ReqNode)`)},
		regexp.MustCompile(`^[-+] (\[line [23]: exit 1\]|.* for job JOB001)$`)},

	{rowEven, []condition{asks(` -G`), sluiceSays(`NODELIST=g\[|NodeList=g\[`)}, facts(heldGPUs, heldCPUs, taskPlaces)},
	{rowSockets, []condition{either(asks(` -c[2-9]|--mincpus|--cpus-per-gpu`), configured(`DefCpuPerGPU`))},
		facts(`Shares.sockets`)},
	{rowThreads, []condition{configured(`CR_CPU`), threaded}, facts(heldCPUs, taskPlaces)},

	{rowOwnGPUs, []condition{script(`--gpus-per-task|--ntasks-per-gpu|--gpu-bind`)},
		regexp.MustCompile(`^[-+] step\d? SLURM_(STEP_GPUS|GPUS_ON_NODE)=`)},
	{rowCutToFit, []condition{slurmSays(`Max(WallDurationPerJobLimit|\w+PerNode)`), script(`MaxWall|MaxTRESPerNode`)},
		everything},
	{rowOutlasts, []condition{script(`create reservation`)}, facts(`limit`)},
	{rowNever, []condition{slurmSays(`PartitionConfig|partition configuration not available`),
		sluiceSays(`node configuration is not`), asks(` -N\d| -c\d`)}, everything},
	{rowParts, []condition{script(` : -p`)}, facts(`Command|AllocTRES|SLURM_JOB_QOS|SLURM_DISTRIBUTION`,
		`SLURM_(GPUS|GPUS_PER_NODE|OVERCOMMIT)|SLURM_HINT(_PACK_GROUP_\d)?`,
		`SLURM_(CPUS|TRES)_PER_TASK`, `SLURM_(NTASKS_PER_(CORE|SOCKET|NODE)|MEM_PER_(CPU|NODE))(_PACK_GROUP_\d)?`)},
	{rowParts, []condition{script(`--het-group=1`)}, facts(`SLURM_JOB_?ID`)},
	{rowParts, []condition{script(` : -p`)}, regexp.MustCompile(`^- shell SLURM_(NTASKS|NPROCS)=`)},
	{rowRefusal, []condition{slurmSays(`^--- stdout\n\[line 1: exit 1\]\n(--- stderr\n.*has been revoked\n)?$`)},
		regexp.MustCompile(`^[-+] s\w+: error: `)},

	{rowStepID, nil, regexp.MustCompile(`^- shell SLURM_STEP_?ID=-5$`)},
	{rowEchoes, nil, regexp.MustCompile(`^\+ \w+ SLURM_(GPUS_PER_TASK|NTASKS_PER_GPU)(_(HET|PACK)_GROUP_\d)?=`)},
	{rowEchoes, []condition{script(`srun -I2[^|]* --mem`)}, regexp.MustCompile(`^[-+] step\d SLURM_MEM_PER_`)},
	{rowEchoes, []condition{script(`--mem=0`)}, regexp.MustCompile(`^\+ step\d SLURM_DISTRIBUTION=(block|cyclic)$`)},
	{rowEchoes, []condition{script(`--mem`), not(script(` -m[bcp]`))}, regexp.MustCompile(`^- step SLURM_DISTRIBUTION=`)},
	{rowEchoes, []condition{script(`--hint=multithread`)}, regexp.MustCompile(`^- \w+ SLURM_NTASKS_PER_CORE\w*=65535$`)},
}
