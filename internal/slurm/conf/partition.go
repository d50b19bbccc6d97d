package conf

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// ErrNoNode is wrapped by the error for a name that is neither a node nor a set of them.
var ErrNoNode = errors.New("no NodeName or NodeSet line defines")

// NewPartition returns a partition of c with no nodes and every default.
func NewPartition(c *api.Config, name string) (*api.Partition, error) {
	err := node.CheckName(name)
	if strings.EqualFold(name, "DEFAULT") {
		err = errors.New("a partition cannot be named DEFAULT")
	}
	return &api.Partition{
		Name: name, MaxTime: units.Unlimited, PriorityTier: 1, PriorityJobFactor: 1,
		Defaults: &api.ResourceDefaults{}, DisableRootJobs: c.GetJobs().GetDisableRootJobs(),
	}, err
}

// SetPartition applies Key=Value settings, as on a PartitionName line, to p. A
// key that ends in + or - edits a list. Names are looked up in c's nodes, node
// sets and topologies; c is not changed, so the caller sees to it that only one
// partition is the default. On an error p is as it was.
func SetPartition(c *api.Config, p *api.Partition, settings []*api.Setting) (notes []string, err error) {
	return applyEdits(p, settings, func(draft *api.Partition) []key { return partitionKeys(c, draft) })
}

func partitionKeys(c *api.Config, p *api.Partition) []key {
	if p.Defaults == nil {
		p.Defaults = &api.ResourceDefaults{}
	}
	return append(resourceKeys(p.Defaults), []key{
		{"Nodes", partitionNodes(c, p)},
		{"Default", yesNo(&p.Default)},
		{"Alternate", verbatim(&p.Alternate)},
		{"JobDefaults", value{set: func(text string) error { return setJobDefaults(p.Defaults, text) }}},
		{"Hidden", yesNo(&p.Hidden)},
		{"State", oneOf(&p.State, []option[api.PartitionState]{
			{"UP", api.PartitionState_PARTITION_UP},
			{"DOWN", api.PartitionState_PARTITION_DOWN},
			{"DRAIN", api.PartitionState_PARTITION_DRAIN},
			{"INACTIVE", api.PartitionState_PARTITION_INACTIVE},
		})},
		{"MaxTime", parsed(&p.MaxTime, units.ParseLimit, units.Clock)},
		{"DefaultTime", parsed(&p.DefaultTime, parseDefaultTime, units.Clock)},
		{"MinNodes", whole(&p.MinNodes)},
		{"MaxNodes", maximum(&p.MaxNodes)},
		{"MaxCPUsPerNode", maximum(&p.MaxCpusPerNode)},
		{"Priority", between(&p.PriorityTier, 0, math.MaxUint16).then(func() { p.PriorityJobFactor = p.PriorityTier })},
		{"PriorityTier", between(&p.PriorityTier, 0, math.MaxUint16)},
		{"PriorityJobFactor", between(&p.PriorityJobFactor, 0, math.MaxUint16)},
		{"OverSubscribe Shared", overSubscribe(p)},
		{"Exclusive", exclusive(p)},
		{"ExclusiveUser", yesNo(&p.ExclusiveUser)},
		{"AllowGroups", allowList(&p.AllowGroups)},
		{"AllowAccounts", allowList(&p.AllowAccounts).then(func() { lower(p.AllowAccounts) })},
		{"DenyAccounts", list(&p.DenyAccounts).then(func() { lower(p.DenyAccounts) })},
		{"AllowQos", allowList(&p.AllowQos).then(func() { lower(p.AllowQos) })},
		{"DenyQos", list(&p.DenyQos).then(func() { lower(p.DenyQos) })},
		{"AllocNodes", parsed(&p.AllocNodes, parseAllocNodes, format.Null)},
		{"QOS", verbatim(&p.Qos).then(func() { p.Qos = strings.ToLower(p.Qos) })},
		{"RootOnly", yesNo(&p.RootOnly)},
		{"DisableRootJobs", yesNo(&p.DisableRootJobs)},
		{"ReqResv", yesNo(&p.RequiresReservation)},
		{"LLN", yesNo(&p.LeastLoaded)},
		{"PreemptMode", preemptMode(&p.PreemptMode)},
		{"GraceTime", seconds(&p.GraceTime)},
		{"OverTimeLimit", partitionOverTime(&p.OverTimeLimit)},
		{"TRESBillingWeights", weights(&p.BillingWeights)},
		{"Topology", parsed(&p.Topology, func(name string) (string, error) {
			if name != "" && !slices.ContainsFunc(c.Topologies, func(t *api.Topology) bool { return t.Name == name }) {
				return "", fmt.Errorf("topology.yaml does not define %+.40q", name)
			}
			return name, nil
		}, format.Null)},
		{"MaxCPUsPerSocket", maximum(&p.MaxCpusPerSocket)},
		{"ExclusiveTopo", yesNo(&p.ExclusiveTopo)},
		{"SuspendTime", powerTime(&p.Power, func(t *api.PowerTimes) value { return suspendTime(&t.SuspendTime, "GLOBAL") })},
		{"SuspendTimeout", powerTime(&p.Power, func(t *api.PowerTimes) value { return timeout(&t.SuspendTimeout, false) })},
		{"ResumeTimeout", powerTime(&p.Power, func(t *api.PowerTimes) value { return timeout(&t.ResumeTimeout, true) })},
		{"PowerDownOnIdle", yesNo(&p.PowerDownOnIdle)},
		{"CpuBind", cpuBinding(&p.CpuBind)},
		{"SelectTypeParameters", unsupported(lacking, "none")},
	}...)
}

// setJobDefaults reads the form in which scontrol shows DefCpuPerGPU and DefMemPerGPU.
func setJobDefaults(d *api.ResourceDefaults, text string) error {
	d.CpusPerGpu, d.MemoryPerGpuMib = 0, 0
	return flags([]key{{"DefCpuPerGPU", whole(&d.CpusPerGpu)}, {"DefMemPerGPU", memory(&d.MemoryPerGpuMib)}}, invalid()).set(text)
}

// lower writes the names of accounts and QOS as the accounting records do.
func lower(names []string) {
	for i, name := range names {
		names[i] = strings.ToLower(name)
	}
}

func parseAllocNodes(list string) (string, error) {
	if strings.EqualFold(list, "ALL") {
		return "", nil
	}
	_, err := hostlist.Count(list)
	return list, err
}

// partitionOverTime is the value of a partition's OverTimeLimit. A field of zero means that the cluster's setting applies,
// so an explicit 0 is stored as one second.
func partitionOverTime(field *int64) value {
	v := minutes(field).then(func() {
		if *field == 0 {
			*field = 1
		}
	})
	show := func() string { return format.Either(*field == 0, "NONE", v.show()) }
	return value{show: show, set: func(text string) error {
		if strings.EqualFold(text, "NONE") {
			*field = 0
			return nil
		}
		return v.set(text)
	}}
}

func (l *loader) loadPartitions(lines []line, file Position) {
	var inherited line
	var chosen *api.Partition
	defined := map[string]Position{}
	for _, ln := range lines {
		at := ln[0].at
		p, err := NewPartition(l.config, ln[0].value)
		keys := partitionKeys(l.config, p)
		l.noteRepeats(keys, ln[1:])
		pairs := inherit(inherited, ln[1:])
		l.apply(keys, pairs)
		if strings.EqualFold(p.Name, "DEFAULT") {
			inherited = pairs
			continue
		}
		l.record(ln[0], err)
		if first, repeated := defined[p.Name]; repeated {
			l.fail(at, "partition %s is already defined at %s", p.Name, first)
		}
		defined[p.Name] = at
		l.checkPartition(p, at)
		if p.Default && chosen != nil {
			chosen.Default = false
			l.warn(defined[chosen.Name], "Default=YES has no effect on %s: %s is the default, from %s", chosen.Name, p.Name, at)
		}
		if p.Default {
			chosen = p
		}
		l.config.Partitions = append(l.config.Partitions, p)
	}
	if chosen == nil {
		l.warn(file, "no partition has Default=YES: every job must name one")
	}
}

func (l *loader) checkPartition(p *api.Partition, at Position) {
	if p.MaxTime != units.Unlimited && (p.DefaultTime > p.MaxTime || p.DefaultTime == units.Unlimited) {
		l.warn(at, "DefaultTime is longer than MaxTime in partition %s: using %s", p.Name, units.Clock(p.MaxTime))
		p.DefaultTime = p.MaxTime
	}
	if p.MaxNodes != 0 && p.MinNodes > p.MaxNodes {
		l.warn(at, "MinNodes is more than MaxNodes in partition %s: no job can run there", p.Name)
	}
}

// parseDefaultTime gives zero for NONE.
func parseDefaultTime(text string) (int64, error) {
	if strings.EqualFold(text, "NONE") {
		return 0, nil
	}
	return units.ParseLimit(text)
}
