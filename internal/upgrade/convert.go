package upgrade

import (
	"io"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/state"
)

// What a conversion writes. Each controller converts by itself, perhaps under a later release than the others did,
// so nothing in this file may follow today's rules or constants.
const (
	newFormat = 2
	newLevel  = 1
)

// convert writes a snapshot of format 1 in format 2.
func convert(snapshot *state.Snapshot, out io.Writer) error {
	var config *api.Config
	return snapshot.Walk(func(m proto.Message) (err error) {
		var converted proto.Message
		switch m := m.(type) {
		case *logpb.SnapshotHead:
			config = m.Config
			converted, err = convertHead(m)
		case *logpb.SnapshotPart:
			converted, err = convertPart(m, config)
		}
		if err != nil {
			return err
		}
		_, err = protodelim.MarshalTo(out, converted)
		return err
	})
}

// recast copies a message into one of format 2 that has the same fields under the same numbers.
func recast(from, to proto.Message) error {
	data, err := proto.Marshal(from)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, to)
}

func convertHead(old *logpb.SnapshotHead) (*storepb.Head, error) {
	head := &storepb.Head{
		Version: newFormat, Level: newLevel, Index: old.Index, Epoch: old.Epoch, Now: old.Now, NextId: old.NextId,
		Config: old.Config, ConfigDigest: old.ConfigDigest, Hosts: old.Hosts, Reservations: old.Reservations,
		Nodes: convertNodes(old.Nodes, old.Config), LastNodeId: uint32(len(old.Nodes)),
		Accounts: old.Accounts, ReceiptClock: old.ResultClock,
		Scheduler: &storepb.SchedulerMemory{}, Site: &storepb.SiteRecord{},
	}
	for _, o := range old.Arrays {
		head.Arrays = append(head.Arrays, &storepb.Outcome{
			JobId: o.JobId, State: o.State, Exit: o.Exit, StartTime: o.StartTime, Array: o.Array,
			FirstTask: o.FirstTask, LastTask: o.LastTask, FailedTasks: o.FailedTasks, Uid: o.Uid,
		})
	}
	if err := recast(old.Scheduler, head.Scheduler); err != nil {
		return nil, err
	}
	return head, recast(old.Site, head.Site)
}

// convertNodes numbers the nodes from 1.
func convertNodes(old []*api.Node, config *api.Config) []*storepb.Node {
	configured := map[string]*api.NodeSpec{}
	for _, spec := range config.Nodes {
		configured[spec.Name] = spec
	}
	nodes := make([]*storepb.Node, len(old))
	for i, n := range old {
		nodes[i] = &storepb.Node{
			Id: uint32(i + 1), Name: n.Spec.Name, Host: n.Host, Down: n.Down, Drain: n.Drain, Silent: n.Silent,
			Reason: n.Reason, ReasonUser: n.ReasonUser, ReasonUid: n.ReasonUid, ReasonTime: n.ReasonTime,
			Comment: n.Comment, LastBusy: n.LastBusy,
		}
		if !proto.Equal(n.Spec, configured[n.Spec.Name]) {
			nodes[i].Spec = n.Spec
		}
	}
	return nodes
}

func convertPart(old *logpb.SnapshotPart, config *api.Config) (*storepb.Section, error) {
	receipts, err := convertResults(old.Results)
	section := &storepb.Section{Receipts: receipts, Last: old.Last}
	if len(old.Details) > 0 {
		section.Jobs = convertJobs(old, config)
	}
	return section, err
}

// convertResults drops refusals, which format 2 does not keep: they changed nothing, so a repeat is judged afresh.
// It drops notes and hints too. The frozen copy words some of them otherwise than release 0.1.0, so a controller that
// had them in its snapshot would disagree with one that replayed their entries.
func convertResults(old []*logpb.StoredResult) (receipts []*storepb.Receipt, err error) {
	for _, kept := range old {
		was := &logpb.Result{}
		if err := proto.Unmarshal(kept.Result, was); err != nil {
			return nil, err
		}
		if was.Fault != nil {
			continue
		}
		for _, refused := range was.Jobs.GetFaults() {
			refused.Fault.Preface, refused.Fault.Hints = nil, nil
		}
		result := &storepb.Result{Jobs: was.Jobs, Accounts: was.Accounts, Name: was.Name}
		if len(was.Ids) > 0 {
			result.FirstId, result.JobCount = was.Ids[0], uint32(len(was.Ids))
		}
		receipts = append(receipts, &storepb.Receipt{Key: kept.Key, Time: kept.Time, Result: result})
	}
	return receipts, nil
}

func convertJobs(old *logpb.SnapshotPart, config *api.Config) *storepb.Jobs {
	list := old.Jobs
	parts := &storepb.Parts{Owners: list.Owners, Resources: list.Resources, Queueings: list.Queueings, Programs: list.Programs}
	jobs := &storepb.Jobs{Parts: parts, Scripts: old.Scripts}
	for _, e := range old.Environments {
		jobs.Environments = append(jobs.Environments, &storepb.Environment{Variables: e.Variables, Limits: e.Limits})
	}
	for i, j := range list.Jobs {
		refs, details := list.Refs[4*i:], old.Details[i]
		stored := &storepb.Job{
			Id: j.Id, Run: j.Run, Name: j.Name, Kind: j.Kind,
			Parts: &storepb.PartRefs{Owner: refs[0], Resources: refs[1], Queueing: refs[2], Program: refs[3]},
			State: j.State, Completing: j.Completing, Hold: j.Hold, Reason: j.Reason, Cause: j.Cause,
			SubmitTime: j.SubmitTime, EligibleTime: j.EligibleTime, StartTime: j.StartTime, EndTime: j.EndTime,
			SuspendTime: j.SuspendTime, SuspendedFor: j.SuspendedFor, TimeLimit: j.TimeLimit, Priority: j.Priority,
			Array: j.Array, Dependency: j.Dependency, Component: j.Component, Allocation: j.Allocation,
			Exit: j.Exit, DerivedExit: j.DerivedExit, CancelledBy: j.CancelledBy,
			PreemptTime: j.PreemptTime, Revision: j.Revision,
			Script: details.Script, Environment: details.Environment, RunState: convertRun(details.Run),
			Variation: details.Particulars, // the two are encoded alike
		}
		if r := parts.Resources[stored.Parts.Resources]; lacksMemory(r) {
			stored.Parts.Resources = uint32(len(parts.Resources))
			parts.Resources = append(parts.Resources, withDefaultMemory(r, parts.Queueings[stored.Parts.Queueing], config))
		}
		jobs.Jobs = append(jobs.Jobs, stored)
	}
	return jobs
}

func convertRun(old *logpb.RunState) *storepb.RunState {
	if old == nil {
		return nil
	}
	return &storepb.RunState{
		Run: old.Run, Awaited: old.Awaited, Unconfirmed: old.Unconfirmed, SurelyOver: old.SurelyOver, Steps: old.Steps,
		After: storepb.AfterRun(old.Sequel), Epoch: old.Epoch,
	}
}

// lacksMemory reports whether a job has memory for each of its GPUs, and no GPU. Release 0.1.0 admitted
// such a job, and ran it with no memory limit and none counted.
func lacksMemory(r *api.Resources) bool {
	return r.GetMemoryBasis() == api.MemoryBasis_MEMORY_PER_GPU && r.MemoryMib > 0 && job.GPUs(r) == 0
}

// withDefaultMemory gives a job the memory that it would have had if it had asked for none.
func withDefaultMemory(old *api.Resources, q *api.Queueing, config *api.Config) *api.Resources {
	r := proto.CloneOf(old)
	r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_UNSTATED, 0
	for _, p := range config.Partitions {
		if len(q.Partitions) > 0 && p.Name == q.Partitions[0] {
			state.FillResources(r, p.Defaults)
		}
	}
	state.FillResources(r, config.Jobs.GetDefaults())
	return r
}
