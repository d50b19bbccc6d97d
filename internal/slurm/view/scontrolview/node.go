package scontrolview

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/slurm"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// Node describes a node. details adds the generic resources in use.
func Node(c *view.Cluster, n *view.Node, times units.TimeFormat, details bool) (r Record) {
	spec := n.Spec
	machine := n.HostRecord.GetMachine()
	vitals := n.HostRecord.GetVitals()
	r.add("NodeName=%s%s%s CoresPerSocket=%d ", spec.Name, pair("Arch", machine.GetArchitecture()),
		pair("CpuBind", step.BindingName(spec.CpuBind)), spec.Layout.CoresPerSocket)
	r.add("CPUAlloc=%d CPUEfctv=%d CPUTot=%d CPULoad=%.2f", n.Use.Cpus, n.CPUs(), node.CPUs(spec.Layout), vitals.GetLoad())
	r.add("AvailableFeatures=%s", format.Null(n.Features()))
	r.add("ActiveFeatures=%s", format.Null(n.Features()))
	r.add("Gres=%s", format.Null(n.Gres()))
	if details {
		r.add("GresDrain=N/A")
		r.add("GresUsed=%s", format.Null(n.GresUsed()))
		for _, reading := range vitals.GetGpus() {
			r.add("%s", view.GPUReading(reading))
		}
	}
	r.add("NodeAddr=%s NodeHostName=%s Version=%s", n.Address(), n.Hostname(), slurm.Version)
	r.addIf("OS", machine.GetOs())
	r.add("RealMemory=%d AllocMem=%d FreeMem=%s Sockets=%d Boards=%d",
		spec.MemoryMib, n.Use.MemoryMib, format.IntOr(vitals.GetFreeMemoryMib(), "N/A"), spec.Layout.Sockets, max(1, spec.Boards))
	kept := pair("CoreSpecCount", format.IntOr(len(node.SpareCores(spec)), "")) + pair("CPUSpecList", n.SpareCPUs()) +
		pair("MemSpecLimit", format.IntOr(spec.ReservedMemoryMib, ""))
	if kept != "" {
		r.add("%s", kept[1:])
	}
	r.add("State=%s ThreadsPerCore=%d TmpDisk=%d Weight=%d Owner=N/A MCS_label=N/A",
		strings.Join(n.State().Names(), "+"), spec.Layout.ThreadsPerCore, spec.TmpDiskMib, spec.Weight)
	r.addIf("NextState", node.NextState(n.Reboot))
	if len(n.Partitions) > 0 {
		r.add("Partitions=%s ", strings.Join(n.Partitions, ","))
	}
	started := n.HostRecord.GetKeeperStart()
	r.add("BootTime=%s SlurmdStartTime=%s",
		format.Either(started == 0, "None", times.Format(machine.GetBootTime())),
		format.Either(started == 0, "None", times.Format(started)))
	r.add("LastBusyTime=%s ResumeAfterTime=None SuspendTime=%s", times.Format(cmp.Or(n.LastBusy, started)), suspendTime(c, n))
	if pilot := n.Dynamic.GetPilot(); pilot != nil {
		r.add("Pilot=%s PilotEndTime=%s", pilot.Id, format.Either(pilot.Until == 0, "None", times.Format(pilot.Until)))
	}
	r.add("CfgTRES=%s", c.Tres([]*view.Node{n}, nil))
	r.add("AllocTRES=%s", c.TresUsed(n))
	r.add("CurrentWatts=0 AveWatts=0")
	if n.Reason != "" {
		r.add("Reason=%s [%s@%s]", n.Reason, cmp.Or(n.ReasonUser, "root"), times.Format(n.ReasonTime))
	}
	r.addIf("Comment", n.Comment)
	r.addIf("InstanceId", n.Instance.GetId())
	r.addIf("InstanceType", n.Instance.GetType())
	r.addIf("ReservationName", n.Use.Reservation)
	return r
}

func suspendTime(c *view.Cluster, n *view.Node) string {
	partitions := slices.DeleteFunc(slices.Clone(c.Config.Partitions), func(p *api.Partition) bool {
		return p.Power == nil || !slices.Contains(n.Partitions, p.Name)
	})
	seconds := node.PowerTimes(c.Config, n.Spec, partitions).SuspendTime
	return format.Either(seconds < 0, "INFINITE", format.Int(seconds))
}

// Partition describes a partition.
func Partition(c *view.Cluster, p *view.Partition) (r Record) {
	tres, d := c.Tres(p.Members, p), p.Defaults
	overTime := format.Either(p.OverTimeLimit == units.Unlimited, "UNLIMITED", format.IntOr(p.OverTimeLimit/60, "NONE"))
	cpusPerGPU := pair("DefCpuPerGPU", format.IntOr(d.GetCpusPerGpu(), ""))
	memoryPerGPU := pair("DefMemPerGPU", format.IntOr(d.GetMemoryPerGpuMib(), ""))
	gpus := strings.Fields(cpusPerGPU + memoryPerGPU)
	r.add("PartitionName=%s", p.Name)
	r.add("%s %s %s", access("Groups", p.AllowGroups, nil), access("Accounts", p.AllowAccounts, p.DenyAccounts),
		access("Qos", p.AllowQos, p.DenyQos))
	r.add("AllocNodes=%s%s Default=%s%s QoS=%s",
		cmp.Or(p.AllocNodes, "ALL"), pair("Alternate", p.Alternate), format.YesNo(p.Default),
		pair("CpuBind", step.BindingName(p.CpuBind)), cmp.Or(p.Qos, "N/A"))
	r.add("DefaultTime=%s DisableRootJobs=%s Exclusive=%s GraceTime=%d Hidden=%s",
		format.Either(p.DefaultTime == 0, "NONE", units.Clock(p.DefaultTime)), format.YesNo(p.DisableRootJobs), p.Exclusivity(),
		p.GraceTime, format.YesNo(p.Hidden))
	r.add("MaxNodes=%s MaxTime=%s MinNodes=%d LLN=%s MaxCPUsPerNode=%s MaxCPUsPerSocket=%s",
		format.IntOr(p.MaxNodes, "UNLIMITED"), units.Clock(p.MaxTime), p.MinNodes, format.YesNo(p.LeastLoaded),
		format.IntOr(p.MaxCpusPerNode, "UNLIMITED"), format.IntOr(p.MaxCpusPerSocket, "UNLIMITED"))
	r.add("Nodes=%s", format.Null(view.HostList(p.Members)))
	r.add("PriorityJobFactor=%d PriorityTier=%d RootOnly=%s ReqResv=%s OverSubscribe=%s",
		p.PriorityJobFactor, p.PriorityTier, format.YesNo(p.RootOnly), format.YesNo(p.RequiresReservation), p.OverSubscribe())
	r.add("OverTimeLimit=%s PreemptMode=%s", overTime, c.Preemption(p))
	r.add("State=%s TotalCPUs=%d TotalNodes=%d SelectTypeParameters=NONE", p.Status(), tres.Get(job.TresCPU), len(p.Members))
	r.add("JobDefaults=%s", format.Null(strings.Join(gpus, ",")))
	r.add("%s %s", memoryLimit("Def", d.GetMemoryPerCpuMib(), d.GetMemoryPerNodeMib()),
		memoryLimit("Max", d.GetMaxMemoryPerCpuMib(), d.GetMaxMemoryPerNodeMib()))
	r.add("TRES=%s", format.Null(tres.String()))
	r.addIf("TRESBillingWeights", format.Join(p.BillingWeights, (*api.Weight).GetText))
	if node.SavesPower(c.Config) {
		own := func(seconds int64) string {
			return format.Either(seconds < 0, "INFINITE", format.IntOr(seconds, "GLOBAL"))
		}
		r.add("ResumeTimeout=%s SuspendTimeout=%s SuspendTime=%s PowerDownOnIdle=%s", own(p.Power.GetResumeTimeout()),
			own(p.Power.GetSuspendTimeout()), own(p.Power.GetSuspendTime()), format.YesNo(p.PowerDownOnIdle))
	}
	return r
}

// access writes who may use a partition: "AllowKEY=..." or, if there is only a list of those denied, "DenyKEY=...".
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

// Reservation describes a reservation.
func Reservation(c *view.Cluster, v *api.Reservation, times units.TimeFormat) (r Record) {
	cores, tres := c.Reserved(v)
	list := func(names []string) string { return format.Null(strings.Join(names, ",")) }
	flags := strings.Join(view.ReservationFlags(v), ",")
	r.add("ReservationName=%s StartTime=%s EndTime=%s Duration=%s",
		v.Name, times.Format(v.Start), times.Format(v.End), units.Clock(v.End-v.Start))
	r.add("Nodes=%s NodeCnt=%d CoreCnt=%d Features=%s PartitionName=%s Flags=%s",
		format.Null(v.Nodes), len(c.NodesIn(v.Nodes)), cores, format.Null(v.Features), format.Null(v.Partition),
		strings.Replace(flags, "PURGE_COMP", "PURGE_COMP="+units.Clock(v.PurgeAfter), 1))
	for _, share := range v.Shares {
		r.add("  NodeName=%s CoreIDs=%s", share.Node, reservation.Cores(share))
	}
	r.add("TRES=%s", format.Null(tres.String()))
	r.add("AllowedPartitions=%s QOS=%s", list(v.AllowedPartitions), list(v.Qos))
	r.add("Users=%s Groups=%s Accounts=%s Licenses=%s State=%s BurstBuffer=(null)",
		list(v.Users), list(v.Groups), list(v.Accounts), format.Null(view.CountsText(v.Licenses)),
		view.ReservationState(v, time.Now().Unix()))
	r.add("MaxStartDelay=(null)")
	r.addIf("Comment", v.Comment)
	return r
}
