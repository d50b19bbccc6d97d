package state_test

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// epoch0 is when every test begins.
const epoch0 = 1_800_000_000

// testConfig has nodes n0, n1... of four cores, each its own host.
func testConfig(nodes int) *api.Config {
	cfg := &api.Config{
		ClusterName: "test", Mode: api.Mode_SITE,
		Jobs:       &api.JobPolicy{FirstId: 1, MaxArraySize: 1_000_001, MinAge: 100, Requeue: true},
		Scheduling: &api.SchedulingPolicy{Backfill: true, Reservations: 4, CountMemory: true},
		Launch:     &api.LaunchPolicy{KillWait: 2},
		NodePolicy: &api.NodePolicy{Timeout: 30, ReturnToService: 1},
	}
	for i := range nodes {
		cfg.Nodes = append(cfg.Nodes, &api.NodeSpec{
			Name: fmt.Sprint("n", i), MemoryMib: 4000, Weight: 1,
			Layout: &api.Layout{Sockets: 1, CoresPerSocket: 4, ThreadsPerCore: 1},
		})
	}
	cfg.Partitions = []*api.Partition{{
		Name: "all", Nodes: fmt.Sprintf("n[0-%d]", nodes-1), Default: true, MaxTime: -1, PriorityTier: 1, PriorityJobFactor: 1,
	}}
	return cfg
}

func batch(edits ...func(*api.JobSpec)) *api.JobSpec {
	spec := &api.JobSpec{
		Name: "job", Script: []byte("#!/bin/sh\n"), Environment: []string{"A=1"},
		Resources: &api.Resources{}, Queueing: &api.Queueing{}, Program: &api.Program{WorkDir: "/"},
	}
	for _, edit := range edits {
		edit(spec)
	}
	return spec
}

func owner(uid uint32) *api.Owner { return &api.Owner{Uid: uid, Gid: uid, User: fmt.Sprint("u", uid)} }

func filterOf(refs string) *api.JobFilter {
	parsed, err := job.ParseRefs(refs)
	if err != nil {
		panic(err)
	}
	return &api.JobFilter{Jobs: parsed}
}

// A command is something that can be asked of a leader, also more than once.
type command struct {
	by      admit.Actor
	request func(c *cluster, by admit.Actor) (*admit.Request, error)
}

func (cmd *command) as(uid uint32, role storepb.Role) *command {
	cmd.by.Owner, cmd.by.Role = owner(uid), role
	return cmd
}

var root = admit.Actor{Owner: &api.Owner{User: "root"}, Role: storepb.Role_ROLE_ADMIN}

// simple is a command that cannot be refused before it is decided.
func simple(by admit.Actor, request func(admit.Actor) *admit.Request) *command {
	return &command{by, func(_ *cluster, by admit.Actor) (*admit.Request, error) { return request(by), nil }}
}

func submitCommand(uid uint32, specs ...*api.JobSpec) *command {
	return requestCommand(uid, &api.SubmitRequest{Jobs: specs}, nil)
}

func requestCommand(uid uint32, req *api.SubmitRequest, outcomes admit.Outcomes) *command {
	cmd := &command{request: func(_ *cluster, by admit.Actor) (*admit.Request, error) {
		return admit.Submit(admit.NewCall(by, "submit", req), req, outcomes), jobspec.CheckRequest(req)
	}}
	return cmd.as(uid, storepb.Role_ROLE_USER)
}

func cancelCommand(refs string) *command { return cancelFiltered(filterOf(refs)) }

func cancelFiltered(filter *api.JobFilter) *command {
	req := &api.CancelRequest{Filter: filter}
	return &command{root, func(c *cluster, by admit.Actor) (*admit.Request, error) {
		return admit.Cancel(admit.NewCall(by, "cancel", req), req, c.read)
	}}
}

func controlCommand(action api.JobAction, refs string) *command {
	req := &api.ControlJobsRequest{Filter: filterOf(refs), Action: action}
	return &command{root, func(c *cluster, by admit.Actor) (*admit.Request, error) {
		return admit.Control(admit.NewCall(by, "control", req), req, c.read)
	}}
}

func updateCommand(req *api.UpdateJobsRequest) *command { return updateKnowing(req, nil) }

func updateKnowing(req *api.UpdateJobsRequest, outcomes admit.Outcomes) *command {
	return &command{root, func(c *cluster, by admit.Actor) (*admit.Request, error) {
		return admit.Update(admit.NewCall(by, "update", req), req, outcomes, c.read)
	}}
}

func nodesCommand(req *api.UpdateNodesRequest) *command {
	return simple(root, func(by admit.Actor) *admit.Request { return admit.UpdateNodes(admit.NewCall(by, "nodes", req), req) })
}

func configureCommand(cfg *api.Config) *command {
	return simple(root, func(by admit.Actor) *admit.Request { return admit.Configure(admit.NewCall(by, "configure", cfg), cfg) })
}

func reservationCommand(verb api.ChangeVerb, r *api.Reservation) *command {
	return simple(root, func(by admit.Actor) *admit.Request {
		change := admit.ReservationChange{Verb: verb, Reservation: proto.CloneOf(r)}
		return admit.ChangeReservations(admit.NewCall(by, "reservation", r), change)
	})
}

// fromCluster is a command that nobody gives.
func fromCluster(request func() *admit.Request) *command {
	return simple(admit.Actor{}, func(admit.Actor) *admit.Request { return request() })
}

func helloCommand(host, incarnation string, runs ...*hostpb.RunId) *command {
	return helloOf(&hostpb.Hello{Host: &api.Host{Name: host, Incarnation: incarnation}, Runs: runs})
}

func helloOf(hello *hostpb.Hello) *command {
	return fromCluster(func() *admit.Request { return admit.Hello(hello) })
}

func reportCommand(host string, ends ...*hostpb.RunEnd) *command {
	return fromCluster(func() *admit.Request { return admit.Report(host, &hostpb.Report{Ends: ends}) })
}

func silenceCommand(host string) *command {
	return fromCluster(func() *admit.Request { return admit.Silence(host) })
}

func restoreCommand() *command { return fromCluster(func() *admit.Request { return admit.Restore(0) }) }

func setAsideCommand(aside *storepb.SetAside) *command {
	return logCommand(&storepb.Action{Kind: &storepb.Action_SetAside{SetAside: aside}})
}

func logCommand(action *storepb.Action) *command {
	return fromCluster(func() *admit.Request { return admit.Log(action) })
}

func importCommand(imported *storepb.Import) *command {
	return fromCluster(func() *admit.Request { return admit.Import(admit.Actor{}, imported) })
}

func siteCommand(change *storepb.SiteChange) *command {
	return fromCluster(func() *admit.Request { return admit.ChangeSite(admit.Call{}, change) })
}
