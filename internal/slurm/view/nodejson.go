package view

import (
	"cmp"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/slurm"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// NodeJSON describes a node.
func (c *Cluster) NodeJSON(n *Node) slurmjson.Object {
	spec := n.Spec
	machine := n.HostRecord.GetMachine()
	vitals := n.HostRecord.GetVitals()
	o := object{
		"gres_drained":            "N/A",
		"next_state_after_reboot": slurmjson.Flags(cmp.Or(node.NextState(n.Reboot), "INVALID")),
		"resume_after":            slurmjson.Set(0),
		"name":                    spec.Name,
		"hostname":                n.Hostname(),
		"address":                 n.Address(),
		"state":                   n.State().Names(),
		"architecture":            machine.GetArchitecture(),
		"operating_system":        machine.GetOs(),
		"version":                 slurm.Version,
		"boards":                  max(1, spec.Boards),
		"sockets":                 spec.Layout.Sockets,
		"cores":                   spec.Layout.CoresPerSocket,
		"threads":                 spec.Layout.ThreadsPerCore,
		"specialized_cores":       len(node.SpareCores(spec)),
		"specialized_cpus":        n.SpareCPUs(),
		"cpus":                    node.CPUs(spec.Layout),
		"effective_cpus":          n.CPUs(),
		"cpu_load":                int(vitals.GetLoad() * 100),
		"real_memory":             spec.MemoryMib,
		"specialized_memory":      spec.ReservedMemoryMib,
		"free_mem":                slurmjson.Optional(vitals.GetFreeMemoryMib()),
		"temporary_disk":          spec.TmpDiskMib,
		"weight":                  spec.Weight,
		"alloc_cpus":              n.Use.Cpus,
		"alloc_idle_cpus":         n.CPUs() - int(n.Use.Cpus),
		"alloc_memory":            n.Use.MemoryMib,
		"features":                slurmjson.List(spec.Features),
		"active_features":         slurmjson.List(spec.Features),
		"partitions":              slurmjson.List(n.Partitions),
		"gres":                    n.Gres(),
		"gres_used":               n.GresUsed(),
		"tres":                    c.Tres([]*Node{n}, nil).String(),
		"tres_used":               c.TresUsed(n).String(),
		"comment":                 n.Comment,
		"reservation":             n.Use.Reservation,
		"reason":                  n.Reason,
		"reason_set_by_user":      n.ReasonUser,
		"reason_changed_at":       slurmjson.Set(n.ReasonTime),
		"boot_time":               slurmjson.Set(machine.GetBootTime()),
		"slurmd_start_time":       slurmjson.Set(n.HostRecord.GetKeeperStart()),
		"instance_id":             n.Instance.GetId(),
		"instance_type":           n.Instance.GetType(),
		"last_busy":               slurmjson.Set(n.LastBusy),
	}
	slurmjson.Fill(o, 0, "cpu_binding port")
	return slurmjson.Fill(o, "", "burstbuffer_network_address cluster_name extra gpu_spec mcs_label owner topology")
}

// PartitionJSON describes a partition.
func (c *Cluster) PartitionJSON(p *Partition) slurmjson.Object {
	list := func(names []string) string { return strings.Join(names, ",") }
	tres := c.Tres(p.Members, p)
	d := p.Defaults
	jobsPerCPU := 1
	if p.Exclusive {
		jobsPerCPU = 0
	}
	return object{
		"alternate":    p.Alternate,
		"node_sets":    "",
		"topology":     p.Topology,
		"name":         p.Name,
		"cluster":      c.Config.ClusterName,
		"grace_time":   p.GraceTime,
		"preempt_mode": slurmjson.Flags(preemptFlag(p.PreemptMode)),
		"partition":    object{"state": []string{p.Status()}, "exclusive": p.Exclusivity(), "oversubscribe": p.OverSubscribe()},
		"flags": slurmjson.Flags(
			format.Either(p.Default, "DEFAULT", ""), format.Either(p.Hidden, "HIDDEN", ""),
			format.Either(p.DisableRootJobs, "NO_ROOT", ""),
			format.Either(p.RootOnly, "ROOT_ONLY", ""), format.Either(p.RequiresReservation, "REQ_RESV", ""),
			format.Either(p.LeastLoaded, "LLN", "")),
		"nodes":    object{"configured": HostList(p.Members), "total": len(p.Members), "allowed_allocation": p.AllocNodes},
		"cpus":     object{"total": tres.Get(job.TresCPU)},
		"tres":     object{"configured": tres.String(), "billing_weights": format.Join(p.BillingWeights, (*api.Weight).GetText)},
		"accounts": object{"allowed": list(p.AllowAccounts), "deny": list(p.DenyAccounts)},
		"groups":   object{"allowed": list(p.AllowGroups)},
		"qos":      object{"allowed": list(p.AllowQos), "deny": list(p.DenyQos), "assigned": p.Qos},
		"priority": object{"job_factor": p.PriorityJobFactor, "tier": p.PriorityTier},
		"minimums": object{"nodes": p.MinNodes},
		"defaults": object{
			"time":                      slurmjson.Minutes(p.DefaultTime),
			"partition_memory_per_cpu":  slurmjson.Optional(d.GetMemoryPerCpuMib()),
			"partition_memory_per_node": slurmjson.Optional(d.GetMemoryPerNodeMib()),
		},
		"maximums": object{
			"time":                      slurmjson.Minutes(p.MaxTime),
			"nodes":                     slurmjson.Bound(p.MaxNodes),
			"cpus_per_node":             slurmjson.Bound(p.MaxCpusPerNode),
			"cpus_per_socket":           slurmjson.Bound(p.MaxCpusPerSocket),
			"over_time_limit":           slurmjson.Minutes(p.OverTimeLimit),
			"oversubscribe":             object{"jobs": jobsPerCPU, "flags": slurmjson.Flags()},
			"partition_memory_per_cpu":  slurmjson.Optional(d.GetMaxMemoryPerCpuMib()),
			"partition_memory_per_node": slurmjson.Optional(d.GetMaxMemoryPerNodeMib()),
		},
	}
}

func preemptFlag(mode api.PreemptMode) string {
	switch mode {
	case api.PreemptMode_PREEMPT_DEFAULT:
		return "CLUSTER_GLOBAL"
	case api.PreemptMode_PREEMPT_OFF:
		return "DISABLED"
	}
	return strings.TrimPrefix(mode.String(), "PREEMPT_")
}

// ReservationJSON describes a reservation.
func (c *Cluster) ReservationJSON(r *api.Reservation) slurmjson.Object {
	cores, tres := c.Reserved(r)
	coresByNode := []object{}
	for _, share := range r.Shares {
		coresByNode = append(coresByNode, object{"node": share.Node, "core": reservation.Cores(share).String()})
	}
	return object{
		"core_specializations": coresByNode,
		"purge_completed":      object{"time": slurmjson.Set(cmp.Or(r.PurgeAfter, reservation.DefaultPurge))},
		"core_count":           cores,
		"tres":                 tres.String(),
		"features":             r.Features,
		"burst_buffer":         "",
		"max_start_delay":      0,
		"name":                 r.Name,
		"start_time":           slurmjson.Set(r.Start),
		"end_time":             slurmjson.Set(r.End),
		"flags":                ReservationFlags(r),
		"node_list":            r.Nodes,
		"node_count":           len(c.NodesIn(r.Nodes)),
		"partition":            r.Partition,
		"licenses":             CountsText(r.Licenses),
		"users":                strings.Join(r.Users, ","),
		"accounts":             strings.Join(r.Accounts, ","),
		"groups":               strings.Join(r.Groups, ","),
	}
}
