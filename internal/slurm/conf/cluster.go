package conf

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

const week = 7 * 24 * 3600

// defaults is the configuration of an empty slurm.conf.
func defaults() *api.Config {
	return &api.Config{
		ClusterName: "sluice",
		Jobs: &api.JobPolicy{
			FirstId: 1, MaxCount: 5_000_000, MaxArraySize: 1_000_001, MinAge: 300, Requeue: true,
			MailProgram: "/bin/mail", Defaults: &api.ResourceDefaults{}, Private: &api.PrivateData{},
		},
		Scheduling: &api.SchedulingPolicy{
			Backfill: true, Reservations: 16, CountMemory: true, PreemptMode: api.PreemptMode_PREEMPT_OFF,
		},
		Priority:   &api.PriorityPolicy{Type: api.PriorityType_PRIORITY_MULTIFACTOR, MaxAge: week, DecayHalfLife: week},
		Accounting: &api.AccountingPolicy{},
		Launch:     &api.LaunchPolicy{KillWait: 30, HookTimeout: 300, UnkillableTimeout: 60, TmpDir: "/tmp"},
		NodePolicy: &api.NodePolicy{Timeout: 300, ReturnToService: 1},
	}
}

func (l *loader) loadGlobals(pairs []pair) {
	l.config.Hooks, l.config.Power = &api.ControllerHooks{}, &api.PowerPolicy{}
	l.globals = slices.Clone(pairs)
	keys := append(clusterKeys(l.config), key{"TopologyPlugin", verbatim(new(string))},
		key{"SlurmdParameters", flags([]key{{"config_overrides", flag(&l.configOverrides)}}, unsupported(lacking))})
	l.topologyPlugin, _ = line(pairs).find("TopologyPlugin")
	keys = append(keys, ignoredKeys()...)
	l.noteRepeats(keys, slices.DeleteFunc(slices.Clone(pairs), addsProgram))
	// SelectType sets defaults that SelectTypeParameters refines, so it is applied first wherever it stands in the file.
	if p, ok := line(pairs).find("SelectType"); ok {
		l.apply(keys, []pair{p})
		pairs = slices.DeleteFunc(pairs, func(other pair) bool { return strings.EqualFold(other.key, p.key) })
	}
	l.apply(keys, pairs)
	l.finishHooks(pairs)

	s := l.config.Scheduling
	p, _ := line(pairs).find("PreemptType")
	if s.PreemptType != api.PreemptType_PREEMPT_NEVER && s.PreemptMode == api.PreemptMode_PREEMPT_OFF {
		l.warn(p.at, "PreemptMode is OFF, so only a partition or QOS with a PreemptMode of its own is preempted")
	}
}

// clusterKeys are the keys of slurm.conf that Sluice honours, bound to c.
func clusterKeys(c *api.Config) []key {
	power := cmp.Or(c.Power, &api.PowerPolicy{}) // it is nil only for listing
	return slices.Concat([]key{
		{"ClusterName", parsed(&c.ClusterName, func(text string) (string, error) {
			return strings.ToLower(text), node.CheckName(text)
		}, format.Null)},
		{"GresTypes", list(&c.GresTypes)},
		{"Licenses", parsed(&c.Licenses, parseLicenses, formatLicenses)},
		{"SlurmdTimeout", seconds(&c.NodePolicy.Timeout)},
		{"RebootProgram", verbatim(&c.NodePolicy.RebootProgram)},
		{"ResumeTimeout", patience(&c.NodePolicy.ResumeTimeout, node.DefaultResumeTimeout)},
		{"ReturnToService", between(&c.NodePolicy.ReturnToService, 0, 2)},
		{"MaxNodeCount", value{
			set:  whole(&c.MaxNodes).set,
			show: func() string { return formatWhole(cmp.Or(c.MaxNodes, node.MaxNodes)) },
		}},
		{"SlurmctldParameters SlurmstepdParameters", controllerParameters(c.Jobs, c.Scheduling, power)},
	}, powerKeys(power),
		jobKeys(c.Jobs), resourceKeys(c.Jobs.Defaults), schedulingKeys(c.Scheduling, c.Jobs),
		priorityKeys(c.Priority), accountingKeys(c.Accounting), launchKeys(c.Launch), taskKeys(c.Launch), hookKeys(c.Hooks))
}

func controllerParameters(j *api.JobPolicy, s *api.SchedulingPolicy, power *api.PowerPolicy) value {
	return flags([]key{
		{"enable_expedited_requeue", flag(&j.ExpeditedRequeue)},
		{"idle_on_node_suspend", flag(&power.IdleOnSuspend)},
		{"preempt_send_user_signal", flag(&s.SendUserSignal).unlisted()}, // the older place of PreemptParameters=send_user_signal
		{"enable_configless", needless("agents get their configuration from the controller")},
		{"enable_stepmgr", needless("steps are always managed on the job's first node")},
		{"cloud_dns cloud_reg_addrs", needless("a host is called at the address from which it joined")},
		{"power_save_interval power_save_min_interval", needless("Sluice acts on events, not at intervals")},
		{"max_powered_nodes", refused("Sluice has no such setting")},
	}, unsupported(lacking))
}

func jobKeys(j *api.JobPolicy) []key {
	private := j.Private
	return []key{
		{"FirstJobId", between(&j.FirstId, 1, 1<<31)},
		{"MaxJobCount", between(&j.MaxCount, 1, 1<<31)},
		{"MaxArraySize", between(&j.MaxArraySize, 0, 4_000_001)},
		{"MinJobAge", seconds(&j.MinAge)},
		{"JobRequeue", boolean(&j.Requeue, "0", "1")},
		{"RequeueExit", exitCodes(&j.RequeueExits)},
		{"RequeueExitHold", exitCodes(&j.RequeueHoldExits)},
		{"MaxBatchRequeue", whole(&j.MaxRequeues)},
		{"DisableRootJobs", yesNo(&j.DisableRootJobs)},
		{"MailProg", verbatim(&j.MailProgram)},
		{"MailDomain", verbatim(&j.MailDomain)},
		{"DependencyParameters", flags([]key{{"kill_invalid_depend", flag(&j.KillInvalidDependents)}}, unsupported(lacking))},
		{"EnforcePartLimits", oneOf(&j.EnforcePartitionLimits, []option[api.LimitEnforcement]{
			{"NO 0 false down", api.LimitEnforcement_ENFORCE_NO},
			{"ANY yes 1 true up", api.LimitEnforcement_ENFORCE_ANY},
			{"ALL", api.LimitEnforcement_ENFORCE_ALL},
		})},
		{"PrivateData", flags([]key{
			{"accounts account", flag(&private.Accounts)},
			{"jobs job", flag(&private.Jobs)},
			{"nodes node", flag(&private.Nodes)},
			{"partitions partition", flag(&private.Partitions)},
			{"reservations reservation", flag(&private.Reservations)},
			{"usage", flag(&private.Usage)},
			{"users user", flag(&private.Users)},
			{"events", flag(&private.Events)},
			{"cloud", needless("Sluice keeps no such records")},
		}, invalid()).orNone()},
	}
}

// exitCodes reads a list such as 1-9,18.
func exitCodes(field *[]uint32) value {
	return parsed(field, func(text string) (codes []uint32, _ error) {
		set, err := bitset.Parse(text)
		if err != nil || set.Has(0) || !set.Empty() && set.Max() > math.MaxUint8 {
			return nil, fmt.Errorf("%+.40q is not a list of exit codes from 1 to 255, such as 1-9,18", text)
		}
		for code := range set.All() {
			codes = append(codes, uint32(code))
		}
		return codes, nil
	}, func(codes []uint32) string {
		var set bitset.Set
		for _, code := range codes {
			set.Add(int(code))
		}
		return format.Null(set.String())
	})
}

// resourceKeys are the defaults and limits that both the cluster and a partition have. DefMemPerCPU and DefMemPerNode
// exclude each other, so setting one clears the other.
func resourceKeys(d *api.ResourceDefaults) []key {
	either := func(this, other *int64) value {
		return memory(this).then(func() {
			if *this != 0 {
				*other = 0
			}
		})
	}
	return []key{
		{"DefMemPerCPU", either(&d.MemoryPerCpuMib, &d.MemoryPerNodeMib)},
		{"DefMemPerNode", either(&d.MemoryPerNodeMib, &d.MemoryPerCpuMib)},
		{"DefMemPerGPU", memory(&d.MemoryPerGpuMib)},
		{"DefCpuPerGPU", whole(&d.CpusPerGpu)},
		{"MaxMemPerCPU", memory(&d.MaxMemoryPerCpuMib)},
		{"MaxMemPerNode", memory(&d.MaxMemoryPerNodeMib)},
	}
}

func schedulingKeys(s *api.SchedulingPolicy, j *api.JobPolicy) []key {
	return []key{
		{"SchedulerType", oneOf(&s.Backfill, []option[bool]{{"sched/backfill", true}, {"sched/builtin", false}})},
		{"SchedulerParameters", schedulerParameters(s, j)},
		{"SelectType", selectType(s)},
		{"SelectTypeParameters", flags([]key{
			{"CR_CPU", consumable(s, api.AllocationUnit_BY_CPU, false)},
			{"CR_CPU_MEMORY", consumable(s, api.AllocationUnit_BY_CPU, true)},
			{"CR_CORE", consumable(s, api.AllocationUnit_BY_CORE, false)},
			{"CR_CORE_MEMORY", consumable(s, api.AllocationUnit_BY_CORE, true)},
			{"CR_SOCKET", consumable(s, api.AllocationUnit_BY_SOCKET, false)},
			{"CR_SOCKET_MEMORY", consumable(s, api.AllocationUnit_BY_SOCKET, true)},
			{"CR_MEMORY", consumable(s, api.AllocationUnit_BY_NODE, true)},
			{"CR_ONE_TASK_PER_CORE", flag(&s.OneTaskPerCore)},
			{"CR_CORE_DEFAULT_DIST_BLOCK", flag(&s.BlockSockets)},
			{"CR_LLN", flag(&s.LeastLoaded)},
			{"CR_PACK_NODES", flag(&s.PackNodes)},
			{"ENFORCE_BINDING_GRES", flag(&s.EnforceBinding)},
			{
				"ONE_TASK_PER_SHARING_GRES MULTIPLE_SHARING_GRES_PJ LL_SHARED_GRES CR_NO_DIST_TOPO_BLOCK " +
					"OTHER_CONS_RES OTHER_CONS_TRES", unsupported(lacking),
			},
		}, invalid())},
		{"AllowSpecResourcesUsage", yesNo(&s.AllowCoreSpec)},
		{"PreemptType", oneOf(&s.PreemptType, []option[api.PreemptType]{
			{"preempt/none", api.PreemptType_PREEMPT_NEVER},
			{"preempt/partition_prio", api.PreemptType_PREEMPT_BY_PARTITION},
			{"preempt/qos", api.PreemptType_PREEMPT_BY_QOS},
		})},
		{"PreemptMode", preemptMode(&s.PreemptMode)},
		{"PreemptParameters", flags([]key{{"send_user_signal", flag(&s.SendUserSignal)}}, unsupported(lacking))},
		{"PreemptExemptTime", period(&s.PreemptExemptTime)},
	}
}

func schedulerParameters(s *api.SchedulingPolicy, j *api.JobPolicy) value {
	tuning := needless("the scheduler sees the whole queue at every change")
	return flags([]key{
		{"bf_reservations", between(&s.Reservations, 1, 10_000)},
		{"kill_invalid_depend", flag(&j.KillInvalidDependents).unlisted()},
		{"requeue_delay", requeueDelay(&j.RequeueDelay)},
		{"requeue_on_resume_failure", needless("a job whose node fails to power up always waits again")},
		{"nohold_on_prolog_fail", needless("a job whose Prolog fails tries another node")},
		{"enable_user_top", needless("every user may run `scontrol top`")},
		{"max_array_tasks max_script_size max_submit_line_size", refused("Sluice has no such setting")},
	}, value{set: func(item string) error {
		for _, prefix := range []string{
			"bf_", "sched_", "defer", "max_rpc_cnt", "max_sched_time", "batch_sched_delay", "default_queue_depth",
			"partition_job_depth", "build_queue_timeout",
		} {
			if strings.HasPrefix(strings.ToLower(item), prefix) {
				return tuning.set(item)
			}
		}
		return &noEffect{why: lacking}
	}})
}

func requeueDelay(field *int64) value {
	return value{set: seconds(field).set, show: func() string {
		if *field == 0 {
			return flagAbsent
		}
		return formatWhole(*field)
	}}
}

// parseEnvironmentRetention reads a time as PurgeJobAfter does, or 0.
func parseEnvironmentRetention(text string) (int64, error) {
	if text == "0" {
		return -1, nil
	}
	retention, err := parseRetention(text)
	if err == nil && retention == 0 {
		return 0, errors.New("environments are not kept for ever; write a time such as 7days, or 0 to keep none")
	}
	return retention, err
}

func selectType(s *api.SchedulingPolicy) value {
	linear := s.Unit == api.AllocationUnit_BY_NODE
	return oneOf(&linear, []option[bool]{
		{"select/cons_tres select/cons_res", false}, {"select/linear", true},
	}).then(func() {
		if linear {
			s.Unit, s.CountMemory = api.AllocationUnit_BY_NODE, false
		}
	})
}

// consumable is the value of a CR_ item of SelectTypeParameters, which says in what unit CPUs are allocated and whether
// memory is counted. The unit stays whole nodes under select/linear, and CR_Memory alone does not change it.
func consumable(s *api.SchedulingPolicy, unit api.AllocationUnit, countMemory bool) value {
	on := s.Unit == unit && s.CountMemory == countMemory
	return flag(&on).then(func() {
		if !on {
			return
		}
		s.CountMemory = countMemory
		if s.Unit != api.AllocationUnit_BY_NODE && unit != api.AllocationUnit_BY_NODE {
			s.Unit = unit
		}
	})
}

func preemptMode(field *api.PreemptMode) value {
	mode := oneOf(field, []option[api.PreemptMode]{
		{"OFF", api.PreemptMode_PREEMPT_OFF},
		{"REQUEUE", api.PreemptMode_PREEMPT_REQUEUE},
		{"CANCEL", api.PreemptMode_PREEMPT_CANCEL},
		{"SUSPEND", api.PreemptMode_PREEMPT_SUSPEND},
		{"CLUSTER", api.PreemptMode_PREEMPT_DEFAULT},
	})
	return value{show: mode.show, set: flags([]key{
		{"GANG", unsupported("jobs do not take turns on the same CPUs")},
		{"WITHIN PRIORITY", unsupported(lacking)},
	}, mode).set}
}

func priorityKeys(p *api.PriorityPolicy) []key {
	// NO_NORMAL_ALL stands for these four, and is shown in their place.
	allRaw := func() bool { return p.RawAssociation && p.RawPartition && p.RawQos && p.RawTres }
	setAllRaw := func(text string) error {
		on := text != flagAbsent
		p.RawAssociation, p.RawPartition, p.RawQos, p.RawTres = on, on, on, on
		return nil
	}
	shownIf := func(on bool) string { return flag(&on).show() }
	raw := func(field *bool) value {
		return value{flag(field).set, func() string { return shownIf(*field && !allRaw()) }}
	}
	return []key{
		{"PriorityType", oneOf(&p.Type, []option[api.PriorityType]{
			{"priority/basic", api.PriorityType_PRIORITY_BASIC},
			{"priority/multifactor", api.PriorityType_PRIORITY_MULTIFACTOR},
			{"priority/adaptive", api.PriorityType_PRIORITY_ADAPTIVE},
		})},
		{"PriorityWeightAge", whole(&p.WeightAge)},
		{"PriorityWeightAssoc", whole(&p.WeightAssociation)},
		{"PriorityWeightFairShare", whole(&p.WeightFairShare)},
		{"PriorityWeightJobSize", whole(&p.WeightJobSize)},
		{"PriorityWeightPartition", whole(&p.WeightPartition)},
		{"PriorityWeightQOS", whole(&p.WeightQos)},
		{"PriorityWeightTRES", weights(&p.WeightTres)},
		{"PriorityMaxAge", period(&p.MaxAge)},
		{"PriorityDecayHalfLife", period(&p.DecayHalfLife)},
		{"PriorityFavorSmall", yesNo(&p.FavorSmall)},
		{"PriorityFlags", flags([]key{
			{"MAX_TRES", flag(&p.MaxTres)},
			{"MAX_TRES_GRES", flag(&p.MaxTresGres)},
			{"ACCRUE_ALWAYS", flag(&p.AccrueAlways)},
			{"SMALL_RELATIVE_TO_TIME", flag(&p.SizeOverTime)},
			{"CALCULATE_RUNNING", flag(&p.CalculateRunning)},
			{"DEPTH_OBLIVIOUS", flag(&p.DepthOblivious)},
			{"NO_FAIR_TREE", flag(&p.NoFairTree)},
			{"INCR_ONLY", flag(&p.IncreaseOnly)},
			{"NO_NORMAL_ALL", value{setAllRaw, func() string { return shownIf(allRaw()) }}},
			{"NO_NORMAL_ASSOC", raw(&p.RawAssociation)},
			{"NO_NORMAL_PART", raw(&p.RawPartition)},
			{"NO_NORMAL_QOS", raw(&p.RawQos)},
			{"NO_NORMAL_TRES", raw(&p.RawTres)},
			{"FAIR_TREE", needless("fair share is by Fair Tree unless NO_FAIR_TREE is set")},
		}, unsupported(lacking)).then(func() { p.NoFairTree = p.NoFairTree || p.DepthOblivious })},
		{"FairShareDampeningFactor", value{
			set:  between(&p.Dampening, 1, math.MaxUint16).set,
			show: func() string { return formatWhole(max(1, p.Dampening)) },
		}},
		{"PriorityUsageResetPeriod", oneOf(&p.UsageReset, []option[api.ResetPeriod]{
			{"NONE", api.ResetPeriod_RESET_NEVER},
			{"DAILY", api.ResetPeriod_RESET_DAILY},
			{"WEEKLY", api.ResetPeriod_RESET_WEEKLY},
			{"MONTHLY", api.ResetPeriod_RESET_MONTHLY},
			{"QUARTERLY", api.ResetPeriod_RESET_QUARTERLY},
			{"YEARLY", api.ResetPeriod_RESET_YEARLY},
		})},
	}
}

func accountingKeys(a *api.AccountingPolicy) []key {
	all := false
	return []key{
		{"AccountingStorageEnforce", flags([]key{
			{"associations 1", flag(&a.EnforceAssociations)},
			{"limits 2", flag(&a.EnforceLimits)},
			{"qos", flag(&a.EnforceQos)},
			{"safe", flag(&a.Safe)},
			{"all", flag(&all).unlisted()},
			{"wckeys", flag(&a.EnforceWckeys)},
			{"nojobs nosteps", unsupported("every job and step is recorded")},
		}, invalid()).then(func() {
			a.EnforceQos = a.EnforceQos || all
			a.Safe = a.Safe || all
			a.EnforceLimits = a.EnforceLimits || a.Safe
			a.EnforceWckeys = a.EnforceWckeys || all
			a.EnforceAssociations = a.EnforceAssociations || a.EnforceLimits || a.EnforceQos || a.EnforceWckeys
			a.TrackWckeys = a.TrackWckeys || a.EnforceWckeys
		})},
		{"TrackWCKey", yesNo(&a.TrackWckeys).then(func() { a.TrackWckeys = a.TrackWckeys || a.EnforceWckeys })},
		{"AccountingStorageTRES", list(&a.Tres)},
		{"AccountingStoreFlags", flags([]key{
			{"job_comment", value{set: func(string) error { return nil }}.showing(flagPresent)}, // always kept
			{"job_script", flag(&a.StoreScripts)},
		}, unsupported(lacking))},
		{"PurgeJobEnvAfter", parsed(&a.EnvironmentRetention, parseEnvironmentRetention, func(n int64) string {
			if n < 0 {
				return "0"
			}
			return formatWhole(cmp.Or(n, week)/3600) + "hours"
		})},
		{"PurgeJobAfter", parsed(&a.Retention, parseRetention, func(n int64) string {
			if n == 0 {
				return "NONE"
			}
			return formatWhole(n/3600) + "hours"
		})},
	}
}

// parseRetention reads slurmdbd's form: a number of hours, days or, by default, months.
func parseRetention(text string) (int64, error) {
	if strings.EqualFold(text, "NONE") {
		return 0, nil
	}
	unit := strings.TrimLeft(text, "0123456789")
	n, err := parseWhole(text[:len(text)-len(unit)])
	hours := map[string]int64{"hour": 1, "day": 24, "month": 31 * 24, "": 31 * 24}[strings.TrimSuffix(strings.ToLower(unit), "s")]
	if err != nil || hours == 0 {
		return 0, fmt.Errorf("%+.40q is not a period such as 36hours, 90days or 12months", text)
	}
	return int64(n) * hours * 3600, nil
}

func treeWidth(field *uint32) value {
	const widest = 65533 // as in Slurm
	return value{between(field, 1, widest).set, func() string { return formatWhole(cmp.Or(*field, step.DefaultTreeWidth)) }}
}

func launchKeys(p *api.LaunchPolicy) []key {
	return []key{
		{"KillWait", seconds(&p.KillWait)},
		{"WaitTime", seconds(&p.WaitTime)},
		{"KillOnBadExit", boolean(&p.KillOnBadExit, "0", "1")},
		{"OverTimeLimit", minutes(&p.OverTimeLimit)},
		{"LaunchParameters", flags([]key{{"use_interactive_step", flag(&p.InteractiveStep)}}, unsupported(lacking))},
		{"Prolog", verbatim(&p.Prolog)},
		{"Epilog", verbatim(&p.Epilog)},
		{"TaskProlog", verbatim(&p.TaskProlog)},
		{"TaskEpilog", verbatim(&p.TaskEpilog)},
		{"PrologEpilogTimeout", seconds(&p.HookTimeout)},
		{"HealthCheckProgram", verbatim(&p.HealthCheck)},
		{"HealthCheckInterval", seconds(&p.HealthCheckInterval)},
		{"GpuSampleInterval", gpuSampleInterval(&p.GpuSampleInterval)},
		{"GpuIdleWarning", gpuIdleWarning(&p.GpuIdleWarning)},
		{"UnkillableStepTimeout", seconds(&p.UnkillableTimeout)},
		{"PropagateResourceLimits", resourceLimits(&p.UnpropagatedLimits, false).unlisted()},
		{"PropagateResourceLimitsExcept", resourceLimits(&p.UnpropagatedLimits, true)},
		{"UsePam", yesNo(&p.UsePam)},
		{"VSizeFactor", between(&p.AddressSpacePercent, 0, math.MaxUint16)},
		{"TreeWidth", treeWidth(&p.TreeWidth)},
		{"TmpFS", verbatim(&p.TmpDir)},
		{"NamespaceType JobContainerType", namespaceType(&p.PrivateFolders)},
		{"JobFileAppend", boolean(&p.AppendOutput, "0", "1")},
	}
}

var rlimits = [...]option[int32]{
	{"AS", unix.RLIMIT_AS}, {"CORE", unix.RLIMIT_CORE}, {"CPU", unix.RLIMIT_CPU}, {"DATA", unix.RLIMIT_DATA},
	{"FSIZE", unix.RLIMIT_FSIZE}, {"MEMLOCK", unix.RLIMIT_MEMLOCK}, {"NOFILE", unix.RLIMIT_NOFILE},
	{"NPROC", unix.RLIMIT_NPROC}, {"RSS", unix.RLIMIT_RSS}, {"STACK", unix.RLIMIT_STACK},
}

// resourceLimits is the value of PropagateResourceLimits and PropagateResourceLimitsExcept. The field lists the limits that are
// not propagated: those named if keepNamed is set, and otherwise all the others.
func resourceLimits(field *[]int32, keepNamed bool) value {
	return parsed(field, func(text string) (kept []int32, err error) {
		named := splitList(strings.ReplaceAll(strings.ToUpper(text), "RLIMIT_", ""))
		for _, name := range named {
			if err := oneOf(new(int32), rlimits[:]).set(name); err != nil && name != "ALL" && name != "NONE" {
				return nil, err
			}
		}
		for _, limit := range rlimits {
			if (slices.Contains(named, "ALL") || slices.Contains(named, limit.names)) == keepNamed {
				kept = append(kept, limit.value)
			}
		}
		return kept, nil
	}, func(kept []int32) string {
		names := make([]string, len(kept))
		for i := range kept {
			names[i] = oneOf(&kept[i], rlimits[:]).show()
		}
		return format.Null(strings.Join(names, ","))
	})
}

func parseLicenses(text string) (licenses []*api.Count, err error) {
	for _, item := range splitList(strings.ReplaceAll(text, ";", ",")) {
		name, count := item, uint32(1)
		if i := strings.IndexAny(item, ":*="); i >= 0 {
			if count, err = parseWhole(item[i+1:]); err != nil {
				return nil, err
			}
			name = item[:i]
		}
		if name == "" || slices.ContainsFunc(licenses, func(c *api.Count) bool { return c.Name == name }) {
			return nil, fmt.Errorf("%+.40q has no name, or repeats one", item)
		}
		licenses = append(licenses, &api.Count{Name: name, Count: uint64(count)})
	}
	return licenses, nil
}

func formatLicenses(licenses []*api.Count) string {
	return format.Null(format.Join(licenses, func(c *api.Count) string { return c.Name + ":" + formatWhole(c.Count) }))
}
