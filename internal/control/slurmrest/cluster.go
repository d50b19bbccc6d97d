package slurmrest

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
	"github.com/sluice-hpc/sluice/internal/slurm/nodeedit"
	"github.com/sluice-hpc/sluice/internal/slurm/resedit"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/scontrolview"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sdiagview"
)

func (c *call) cluster(request *api.GetClusterRequest) (*view.Cluster, error) {
	answer, err := c.sluice().GetCluster(c.ctx, request)
	if err != nil {
		return nil, err
	}
	return view.NewCluster(answer), nil
}

// ping asks the leader, since a controller that has none is of no use to the caller.
func (c *call) ping() (document, error) {
	_, err := c.sluice().GetCluster(c.ctx, &api.GetClusterRequest{})
	return scontrolview.PingJSON(c.Host, err == nil, time.Since(c.now)), nil
}

func databasePing(host string, err error, latency time.Duration) document {
	return slurmjson.ListOf("pings", slices.Values([]object{{
		"hostname": host, "primary": true, "responding": err == nil, "latency": latency.Microseconds(),
		"status": format.Either(err == nil, "No error", string(fault.Unreachable)),
	}}))
}

// pingDatabase is ping in slurmdbd's shape, as the controller keeps the accounts too.
func (c *call) pingDatabase() (document, error) {
	_, err := c.sluice().GetCluster(c.ctx, &api.GetClusterRequest{})
	return databasePing(c.Host, err, time.Since(c.now)), nil
}

func (c *call) getDiagnostics() (document, error) {
	d, err := apiconnect.NewSchedulingClient(c, rpc.URL, codec()).GetDiagnostics(c.ctx, &api.GetDiagnosticsRequest{})
	if err != nil {
		return document{}, err
	}
	return sdiagview.JSON(d, c.now.Unix()), nil
}

func (c *call) reconfigure() (document, error) {
	answer, err := c.sluice().Reconfigure(c.ctx, &api.ReconfigureRequest{})
	c.note(answer.GetNotes())
	return document{}, err
}

func licensesOf(all *view.Cluster, now int64) document {
	return slurmjson.ListOf("licenses", slices.Values(scontrolview.Licenses(all.Cluster, now)), "last_update")
}

func (c *call) getLicenses() (document, error) {
	all, err := c.cluster(&api.GetClusterRequest{})
	if err != nil {
		return document{}, err
	}
	return licensesOf(all, c.now.Unix()), nil
}

func nodesOf(all *view.Cluster) document {
	return slurmjson.ListOf("nodes", format.Each(all.Members, all.NodeJSON), "last_update")
}

func (c *call) getNodes() (document, error) {
	all, err := c.cluster(&api.GetClusterRequest{Nodes: true, NodeNames: c.operand})
	if err != nil && rpc.DecodeError(err).Kind != fault.InvalidNode {
		return document{}, err
	} else if err != nil || c.operand != "" && len(all.Members) == 0 {
		c.missing(fault.InvalidNode, "Failure to query node "+c.operand)
		return c.route.blank(), nil //nolint:nilerr // as in slurmrestd, the reply lists the error
	}
	return nodesOf(all), nil
}

func partitionsOf(all *view.Cluster) document {
	return slurmjson.ListOf("partitions", format.Each(all.Partitions, all.PartitionJSON), "last_update")
}

func (c *call) getPartitions() (document, error) {
	all, err := c.cluster(&api.GetClusterRequest{Nodes: true})
	if err != nil {
		return document{}, err
	}
	all.Partitions = slices.DeleteFunc(all.Partitions, func(p *view.Partition) bool {
		return c.operand != "" && p.Name != c.operand || !c.showsHidden() && p.HiddenFrom(c.token.Uid)
	})
	if c.operand != "" && len(all.Partitions) == 0 {
		c.warnf("", "Unable to find partition %s", c.operand)
	}
	return partitionsOf(all), nil
}

func reservationsOf(all *view.Cluster) document {
	return slurmjson.ListOf("reservations", format.Each(all.Reservations, all.ReservationJSON), "last_update")
}

func (c *call) getReservations() (document, error) {
	all, err := c.cluster(&api.GetClusterRequest{Nodes: true})
	if err != nil {
		return document{}, err
	}
	if c.operand != "" {
		all.Reservations = slices.DeleteFunc(all.Reservations, func(r *api.Reservation) bool { return r.Name != c.operand })
		if len(all.Reservations) == 0 {
			c.missing(fault.InvalidReservation, "Unable to find reservation "+c.operand)
		}
	}
	return reservationsOf(all), nil
}

func nodeFields() []field {
	return []field{
		{path: "name", kind: list},
		{path: "state", kind: list, key: "State"},
		{path: "reason", key: "Reason"},
		{path: "comment", key: "Comment"},
		{path: "extra", key: "Extra"},
		{path: "features", kind: list, key: "AvailableFeatures"},
		{path: "features_act", kind: list, key: "ActiveFeatures"},
		{path: "gres", key: "Gres"},
		{path: "resume_after", kind: number, key: "ResumeAfter"},
		{path: "weight", kind: number, key: "Weight"},
	}
}

func (c *call) updateNodes() (none document, _ error) {
	nodes := c.body.get("name")
	if c.operand != "" && nodes.text() != "" && nodes.text() != c.operand {
		return none, nodes.refusef(badQuery, "the path names another node")
	}
	fields := slices.DeleteFunc(c.body, func(v value) bool { return v.path == "state" && v.text() == "" })
	words, err := fields.words("-1")
	if err != nil {
		return none, err
	}
	// scontrol insists on a reason, and slurmrestd does not.
	if state := strings.ToUpper(fields.get("state").text()); fields.get("reason").text() == "" &&
		slices.Contains([]string{"DOWN", "DRAIN", "FAIL"}, state) {
		words = append(words, "Reason=set through the REST API")
	}
	request, err := nodeedit.Parse(format.Either(c.operand == "", nodes.text(), c.operand), words)
	if err == nil {
		_, err = c.sluice().UpdateNodes(c.ctx, request)
	}
	return none, err
}

func partitionFields() []field {
	const modes = "CLUSTER_GLOBAL= DISABLED=OFF SUSPEND REQUEUE CANCEL"
	return []field{
		{path: "name"},
		{path: "flags", kind: list},
		{path: "nodes.configured", key: "Nodes"},
		{path: "nodes.allowed_allocation", key: "AllocNodes"},
		{path: "accounts.allowed", key: "AllowAccounts"},
		{path: "accounts.deny", key: "DenyAccounts"},
		{path: "groups.allowed", key: "AllowGroups"},
		{path: "qos.allowed", key: "AllowQos"},
		{path: "qos.deny", key: "DenyQos"},
		{path: "qos.assigned", key: "QOS"},
		{path: "alternate", key: "Alternate"},
		{path: "tres.billing_weights", key: "TRESBillingWeights"},
		{path: "defaults.job", key: "JobDefaults"},
		{path: "defaults.time", kind: number, key: "DefaultTime"},
		{path: "defaults.partition_memory_per_cpu", kind: number, key: "DefMemPerCPU"},
		{path: "defaults.partition_memory_per_node", kind: number, key: "DefMemPerNode"},
		{path: "partition.state", kind: list, key: "State"},
		{path: "partition.exclusive", key: "Exclusive"},
		{path: "partition.oversubscribe", key: "OverSubscribe"},
		{path: "grace_time", kind: whole, key: "GraceTime"},
		{path: "maximums.cpus_per_node", kind: number, key: "MaxCPUsPerNode"},
		{path: "maximums.cpus_per_socket", kind: number, key: "MaxCPUsPerSocket"},
		{path: "maximums.partition_memory_per_cpu", kind: number, key: "MaxMemPerCPU"},
		{path: "maximums.partition_memory_per_node", kind: number, key: "MaxMemPerNode"},
		{path: "maximums.nodes", kind: number, key: "MaxNodes"},
		{path: "maximums.time", kind: number, key: "MaxTime"},
		{path: "maximums.over_time_limit", kind: number, key: "OverTimeLimit"},
		{path: "minimums.nodes", kind: whole, key: "MinNodes"},
		{path: "preempt_mode", kind: list, key: "PreemptMode", spell: renamed(modes)},
		{path: "priority.job_factor", kind: whole, key: "PriorityJobFactor"},
		{path: "priority.tier", kind: whole, key: "PriorityTier"},
		{path: "topology", key: "Topology"},
		{path: "cluster", kind: derived}, {path: "nodes.total", kind: derived}, {path: "cpus.total", kind: derived},
		{path: "tres.configured", kind: derived},
	}
}

func partitionWords(fields values) ([]string, error) {
	words, err := fields.words("UNLIMITED")
	if err != nil {
		return nil, err
	}
	words = slices.DeleteFunc(words, func(word string) bool { return word == "PreemptMode=" })
	const keys = "DEFAULT=Default HIDDEN=Hidden NO_ROOT=DisableRootJobs ROOT_ONLY=RootOnly REQ_RESV=ReqResv LLN"
	flags := fields.get("flags")
	for _, flag := range flags.split() {
		flag, off := strings.CutSuffix(flag, "_CLEAR")
		key, err := rename(flags, keys, flag)
		if err != nil {
			return nil, err
		}
		words = append(words, key+format.Either(off, "=NO", "=YES"))
	}
	return words, nil
}

func (c *call) changePartitions() (document, error) {
	all, err := c.cluster(&api.GetClusterRequest{})
	if err != nil {
		return document{}, err
	}
	exists := func(name string) bool {
		return slices.ContainsFunc(all.Partitions, func(p *view.Partition) bool { return p.Name == name })
	}
	_, err = c.changeAll(c.body.get("partitions").records, exists, c.sluice().ChangePartition,
		func(fields values, _ bool) ([]string, error) { return partitionWords(fields) })
	return document{}, err
}

func (c *call) deletePartition() (document, error) {
	_, err := c.sluice().ChangePartition(c.ctx, &api.ChangeRequest{Verb: api.ChangeVerb_DELETE, Name: c.operand})
	return document{}, err
}

func reservationFields() []field {
	return []field{
		{path: "name"},
		{path: "accounts", kind: list, key: "Accounts"},
		{path: "burst_buffer", key: "BurstBuffer"},
		{path: "comment", key: "Comment"},
		{path: "core_count", kind: number, key: "CoreCnt"},
		{path: "duration", kind: number, key: "Duration"},
		{path: "end_time", kind: moment, key: "EndTime"},
		{path: "features", key: "Features"},
		{path: "flags", kind: list, key: "Flags", spell: reservationFlags},
		{path: "groups", kind: list, key: "Groups"},
		{path: "licenses", kind: list, key: "Licenses"},
		{path: "max_start_delay", kind: number, key: "MaxStartDelay"},
		{path: "node_count", kind: number, key: "NodeCnt"},
		{path: "node_list", kind: list, key: "Nodes"},
		{path: "partition", key: "PartitionName"},
		{path: "purge_completed.time", kind: number, key: "Flags", spell: func(v value) (string, error) {
			return "PURGE_COMP=0:" + v.text(), nil
		}},
		{path: "start_time", kind: moment, key: "StartTime"},
		{path: "tres", kind: tresList, key: "TRES"},
		{path: "users", kind: list, key: "Users"},
	}
}

// reservationFlags spells Slurm's NO_MAINT as scontrol's -MAINT, and leaves out the flags that follow from other fields.
func reservationFlags(v value) (string, error) {
	var flags []string
	for _, flag := range v.split() {
		if cleared, off := strings.CutPrefix(flag, "NO_"); off && !strings.HasPrefix(cleared, "HOLD_") {
			flag = "-" + cleared
		}
		if !slices.Contains([]string{"SPEC_NODES", "ALL_NODES", "REOCCURRING"}, flag) {
			flags = append(flags, flag)
		}
	}
	return strings.Join(flags, ","), nil
}

func reservationWords(fields values, create bool) ([]string, error) {
	words, err := fields.words("UNLIMITED")
	words = slices.DeleteFunc(words, func(word string) bool { return word == "Flags=" || create && strings.HasSuffix(word, "=") })
	if err == nil && create {
		err = resedit.CheckRequired(words)
	}
	return words, err
}

// reserved names the reservations that were made or changed.
func reserved(names []string) document {
	return slurmjson.ListOf("reservations", format.Each(names, func(name string) object { return object{"name": name} }))
}

func (c *call) changeReservation() (document, error) { return c.reserve([]values{c.body}) }

func (c *call) changeReservations() (document, error) {
	return c.reserve(c.body.get("reservations").records)
}

func (c *call) reserve(reservations []values) (document, error) {
	all, err := c.cluster(&api.GetClusterRequest{})
	if err != nil {
		return document{}, err
	}
	exists := func(name string) bool {
		return slices.ContainsFunc(all.Reservations, func(r *api.Reservation) bool { return r.Name == name })
	}
	names, err := c.changeAll(reservations, exists, c.sluice().ChangeReservation, reservationWords)
	return reserved(names), err
}

func (c *call) deleteReservation() (document, error) {
	_, err := c.sluice().ChangeReservation(c.ctx, &api.ChangeRequest{Verb: api.ChangeVerb_DELETE, Name: c.operand})
	return document{}, err
}

// changeAll creates or updates partitions or reservations, all or none, and returns their names.
func (c *call) changeAll(
	all []values, exists func(name string) bool, send func(context.Context, *api.ChangeRequest) (*api.ChangeResponse, error),
	spell func(fields values, create bool) ([]string, error),
) (names []string, _ error) {
	if len(all) == 0 {
		return nil, fault.Hintf(badQuery, "the request has no record")
	}
	changes := make([]*api.FurtherChange, len(all))
	for i, fields := range all {
		name := fields.get("name").text()
		verb := format.Either(exists(name), api.ChangeVerb_UPDATE, api.ChangeVerb_CREATE)
		changes[i] = &api.FurtherChange{Name: name, Verb: verb}
		words, err := spell(fields, !exists(name))
		if err == nil {
			changes[i].Settings, err = keyvalue.Settings(words)
		}
		if err != nil {
			return nil, err
		}
	}
	first := changes[0]
	request := &api.ChangeRequest{Verb: first.Verb, Name: first.Name, Settings: first.Settings, Further: changes[1:]}
	answer, err := send(c.ctx, request)
	if err != nil {
		return nil, err
	}
	c.note(answer.Notes)
	return keyvalue.Names(request, answer.Name), nil
}
