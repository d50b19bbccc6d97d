package scontrol

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// family is a kind of thing that the cluster has by name.
type family[T any] struct {
	// noun is capitalised, and failed begins the line about a call that failed.
	noun, failed string
	all          func(*listing.Cluster) []T
	name         func(T) string
	json         func(*listing.Cluster, T) listing.Object
	describe     func(*listing.Cluster, T, units.TimeFormat) record
}

// show prints the things that have the names, or all of them.
func (f family[T]) show(ctx context.Context, s *session, names []string) error {
	c, err := listing.Nodes(ctx, s.cluster)
	if err != nil {
		return listing.Report(s.Call, f.failed, err)
	}
	all, plural := f.all(c), strings.ToLower(f.noun)+"s"
	things, absent := all, ""
	if len(names) > 0 {
		things, absent = f.pick(all, names)
	}
	if s.json {
		err = format.JSON(s.Call, c.Config.ClusterName, plural, format.Each(things, func(t T) listing.Object { return f.json(c, t) }), "last_update")
		s.quiet = s.quiet || absent != "" // the line about it would spoil the JSON
	} else {
		times := format.Times(s.Call, time.Now())
		for _, thing := range things {
			s.print(f.describe(c, thing, times))
		}
		if len(all) == 0 && len(names) == 0 {
			s.say("No %s in the system", plural)
		}
	}
	if absent != "" {
		return s.missing(f.noun, absent, slices.Collect(format.Each(all, f.name)))
	}
	return err
}

func (f family[T]) pick(all []T, names []string) (things []T, absent string) {
	byName := make(map[string]T, len(all))
	for _, thing := range all {
		byName[f.name(thing)] = thing
	}
	for _, name := range names {
		if thing, ok := byName[name]; ok {
			things = append(things, thing)
		} else {
			absent = cmp.Or(absent, name, `""`)
		}
	}
	return things, absent
}

func (s *session) showNodes(ctx context.Context, args []string) error {
	names, err := hostlist.Expand(strings.Join(args, ","))
	if err != nil {
		return err
	}
	return family[*listing.Node]{
		noun: "Node", failed: "slurm_load_node error: ",
		all:      func(c *listing.Cluster) []*listing.Node { return c.Members },
		name:     func(n *listing.Node) string { return n.Spec.Name },
		json:     (*listing.Cluster).NodeJSON,
		describe: s.describeNode,
	}.show(ctx, s, names)
}

func (s *session) describeNode(c *listing.Cluster, n *listing.Node, times units.TimeFormat) (r record) {
	spec, machine, vitals := n.Spec, n.Machine.GetMachine(), n.Machine.GetVitals()
	r.add("NodeName=%s%s CoresPerSocket=%d ", spec.Name, pair("Arch", machine.GetArchitecture()), spec.Layout.CoresPerSocket)
	r.add("CPUAlloc=%d CPUEfctv=%d CPUTot=%d CPULoad=%.2f", n.Use.Cpus, n.CPUs(), node.CPUs(spec.Layout), vitals.GetLoad())
	r.add("AvailableFeatures=%s", format.Null(n.Features()))
	r.add("ActiveFeatures=%s", format.Null(n.Features()))
	r.add("Gres=%s", format.Null(n.Gres()))
	if s.details {
		r.add("GresDrain=N/A")
		r.add("GresUsed=%s", format.Null(n.GresUsed()))
	}
	r.add("NodeAddr=%s NodeHostName=%s Version=%s", n.Address(), n.Hostname(), cli.SlurmVersion)
	r.addIf("OS", machine.GetOs())
	r.add("RealMemory=%d AllocMem=%d FreeMem=%s Sockets=%d Boards=%d",
		spec.MemoryMib, n.Use.MemoryMib, format.IntOr(vitals.GetFreeMemoryMib(), "N/A"), spec.Layout.Sockets, max(1, spec.Boards))
	if kept := pair("CoreSpecCount", format.IntOr(spec.ReservedCores, "")) + pair("MemSpecLimit", format.IntOr(spec.ReservedMemoryMib, "")); kept != "" {
		r.add("%s", kept[1:])
	}
	r.add("State=%s ThreadsPerCore=%d TmpDisk=%d Weight=%d Owner=N/A MCS_label=N/A",
		strings.Join(n.State().Names(), "+"), spec.Layout.ThreadsPerCore, spec.TmpDiskMib, spec.Weight)
	if len(n.Partitions) > 0 {
		r.add("Partitions=%s ", strings.Join(n.Partitions, ","))
	}
	started := n.Machine.GetKeeperStart()
	r.add("BootTime=%s SlurmdStartTime=%s",
		format.Either(started == 0, "None", times.Format(machine.GetBootTime())), format.Either(started == 0, "None", times.Format(started)))
	r.add("LastBusyTime=%s ResumeAfterTime=None SuspendTime=INFINITE", times.Format(cmp.Or(n.LastBusy, started)))
	r.add("CfgTRES=%s", c.Tres([]*listing.Node{n}, nil))
	r.add("AllocTRES=%s", c.TresUsed(n))
	r.add("CurrentWatts=0 AveWatts=0")
	if n.Reason != "" {
		r.add("Reason=%s [%s@%s]", n.Reason, cmp.Or(n.ReasonUser, "root"), times.Format(n.ReasonTime))
	}
	r.addIf("Comment", n.Comment)
	r.addIf("ReservationName", n.Use.Reservation)
	return r
}

// showAliases lists the nodes that a machine hosts.
func (s *session) showAliases(ctx context.Context, args []string) error {
	c, err := listing.Nodes(ctx, s.cluster)
	if err != nil {
		return listing.Report(s.Call, "slurm_load_node error: ", err)
	}
	host, _ := os.Hostname() // without one, no node matches
	host = cmp.Or(strings.Join(args, ""), host)
	hosted := slices.DeleteFunc(c.Members, func(n *listing.Node) bool { return n.Host != host && n.Hostname() != host })
	if len(hosted) > 0 {
		fmt.Fprintln(s.Out, strings.Join(listing.NodeNames(hosted), " "))
	}
	return nil
}

func (s *session) showPartitions(ctx context.Context, names []string) error {
	return family[*listing.Partition]{
		noun: "Partition", failed: "slurm_load_partitions error: ",
		all: func(c *listing.Cluster) []*listing.Partition {
			return slices.DeleteFunc(c.Partitions, func(p *listing.Partition) bool { return !s.all && len(names) == 0 && p.Concealed() })
		},
		name:     func(p *listing.Partition) string { return p.Name },
		json:     (*listing.Cluster).PartitionJSON,
		describe: describePartition,
	}.show(ctx, s, names)
}

// access writes who may use a partition: those allowed or, if there is no such list, those denied.
func access(key string, allowed, denied []string) string {
	if len(allowed) == 0 && len(denied) > 0 {
		return "Deny" + key + "=" + strings.Join(denied, ",")
	}
	return "Allow" + key + "=" + cmp.Or(strings.Join(allowed, ","), "ALL")
}

func memoryLimit(key string, perCPU, perNode int64) string {
	if perCPU > 0 {
		return key + "MemPerCPU=" + format.Int(perCPU)
	}
	return key + "MemPerNode=" + format.IntOr(perNode, "UNLIMITED")
}

func describePartition(c *listing.Cluster, p *listing.Partition, _ units.TimeFormat) (r record) {
	tres, d := c.Tres(p.Members, p), p.Defaults
	overTime := format.Either(p.OverTimeLimit == units.Unlimited, "UNLIMITED", format.IntOr(p.OverTimeLimit/60, "NONE"))
	gpus := strings.Fields(pair("DefCpuPerGPU", format.IntOr(d.GetCpusPerGpu(), "")) + pair("DefMemPerGPU", format.IntOr(d.GetMemoryPerGpuMib(), "")))
	r.add("PartitionName=%s", p.Name)
	r.add("%s %s %s", access("Groups", p.AllowGroups, nil), access("Accounts", p.AllowAccounts, p.DenyAccounts), access("Qos", p.AllowQos, p.DenyQos))
	r.add("AllocNodes=%s%s Default=%s QoS=%s", cmp.Or(p.AllocNodes, "ALL"), pair("Alternate", p.Alternate), yes(p.Default), cmp.Or(p.Qos, "N/A"))
	r.add("DefaultTime=%s DisableRootJobs=%s Exclusive=%s GraceTime=%d Hidden=%s",
		format.Either(p.DefaultTime == 0, "NONE", units.Clock(p.DefaultTime)), yes(p.DisableRootJobs), p.Exclusivity(), p.GraceTime, yes(p.Hidden))
	r.add("MaxNodes=%s MaxTime=%s MinNodes=%d LLN=%s MaxCPUsPerNode=%s MaxCPUsPerSocket=UNLIMITED",
		format.IntOr(p.MaxNodes, "UNLIMITED"), units.Clock(p.MaxTime), p.MinNodes, yes(p.LeastLoaded), format.IntOr(p.MaxCpusPerNode, "UNLIMITED"))
	r.add("Nodes=%s", format.Null(listing.Fold(p.Members)))
	r.add("PriorityJobFactor=%d PriorityTier=%d RootOnly=%s ReqResv=%s OverSubscribe=%s",
		p.PriorityJobFactor, p.PriorityTier, yes(p.RootOnly), yes(p.RequiresReservation), p.OverSubscribe())
	r.add("OverTimeLimit=%s PreemptMode=%s", overTime, c.Preemption(p))
	r.add("State=%s TotalCPUs=%d TotalNodes=%d SelectTypeParameters=NONE", p.Status(), tres.Get(job.TresCPU), len(p.Members))
	r.add("JobDefaults=%s", format.Null(strings.Join(gpus, ",")))
	r.add("%s %s", memoryLimit("Def", d.GetMemoryPerCpuMib(), d.GetMemoryPerNodeMib()),
		memoryLimit("Max", d.GetMaxMemoryPerCpuMib(), d.GetMaxMemoryPerNodeMib()))
	r.add("TRES=%s", format.Null(tres.String()))
	r.addIf("TRESBillingWeights", listing.Join(p.BillingWeights, (*api.Weight).GetText))
	return r
}

func (s *session) showReservations(ctx context.Context, names []string) error {
	return family[*api.Reservation]{
		noun: "Reservation", failed: "slurm_load_reservations error: ",
		all:      func(c *listing.Cluster) []*api.Reservation { return c.Reservations },
		name:     (*api.Reservation).GetName,
		json:     (*listing.Cluster).ReservationJSON,
		describe: describeReservation,
	}.show(ctx, s, names)
}

func describeReservation(c *listing.Cluster, v *api.Reservation, times units.TimeFormat) (r record) {
	cores, tres := c.Reserved(v)
	list := func(names []string) string { return format.Null(strings.Join(names, ",")) }
	r.add("ReservationName=%s StartTime=%s EndTime=%s Duration=%s", v.Name, times.Format(v.Start), times.Format(v.End), units.Clock(v.End-v.Start))
	r.add("Nodes=%s NodeCnt=%d CoreCnt=%d Features=%s PartitionName=%s Flags=%s",
		format.Null(v.Nodes), len(c.Among(v.Nodes)), cores, format.Null(v.Features), format.Null(v.Partition), strings.Join(listing.ReservationFlags(v), ","))
	r.add("TRES=%s", format.Null(tres.String()))
	r.add("AllowedPartitions=(null) QOS=%s", list(v.Qos))
	r.add("Users=%s Groups=%s Accounts=%s Licenses=%s State=%s BurstBuffer=(null)",
		list(v.Users), list(v.Groups), list(v.Accounts), format.Null(listing.Counts(v.Licenses)), listing.ReservationState(v, time.Now().Unix()))
	r.add("MaxStartDelay=(null)")
	return r
}
