package state

import (
	"bytes"
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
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

func submitCommand(uid uint32, specs ...*api.JobSpec) *storepb.Command {
	return &storepb.Command{Actor: owner(uid), Role: storepb.Role_ROLE_USER, Action: &storepb.Command_Submit{Submit: &api.SubmitRequest{Jobs: specs}}}
}

func byAdmin(cmd *storepb.Command) *storepb.Command {
	cmd.Actor, cmd.Role = &api.Owner{User: "root"}, storepb.Role_ROLE_ADMIN
	return cmd
}

func filterOf(refs string) *api.JobFilter {
	parsed, err := job.ParseRefs(refs)
	if err != nil {
		panic(err)
	}
	return &api.JobFilter{Jobs: parsed}
}

func cancelCommand(refs string) *storepb.Command {
	return byAdmin(&storepb.Command{Action: &storepb.Command_Cancel{Cancel: &api.CancelRequest{Filter: filterOf(refs)}}})
}

func controlCommand(action api.JobAction, refs string) *storepb.Command {
	return byAdmin(&storepb.Command{Action: &storepb.Command_Control{Control: &api.ControlJobsRequest{Filter: filterOf(refs), Action: action}}})
}

func helloCommand(host, incarnation string, runs ...*hostpb.RunId) *storepb.Command {
	return &storepb.Command{Action: &storepb.Command_Hello{Hello: &hostpb.Hello{Host: &api.Host{Name: host, Incarnation: incarnation}, Runs: runs}}}
}

func reportCommand(host string, ends ...*hostpb.RunEnd) *storepb.Command {
	return &storepb.Command{Action: &storepb.Command_Report{Report: &storepb.HostReport{Host: host, Report: &hostpb.Report{Ends: ends}}}}
}

type fataler interface {
	Fatalf(format string, args ...any)
}

// cluster drives a state as a leader would.
type cluster struct {
	*State
	t     fataler
	clock int64
}

func newCluster(t fataler, cfg *api.Config) *cluster {
	c := &cluster{State: New(), t: t, clock: epoch0}
	c.must(&storepb.Command{Action: &storepb.Command_Configure{Configure: cfg}})
	for _, spec := range cfg.Nodes {
		c.must(helloCommand(spec.Name, "first"))
		c.sched.SetReachable(spec.Name, true)
	}
	return c
}

// apply gives the state a copy, as the log would.
func (c *cluster) apply(cmd *storepb.Command) (*storepb.Result, *Effects) {
	cmd.Version, cmd.Now = Version, c.clock
	return c.Apply(c.index+1, proto.CloneOf(cmd))
}

func (c *cluster) must(cmd *storepb.Command) *storepb.Result {
	result, _ := c.apply(cmd)
	if result.Fault != nil || len(result.Jobs.GetFaults()) > 0 {
		c.t.Fatalf("%v was refused: %v", cmd, result)
	}
	return result
}

func (c *cluster) submit(edits ...func(*api.JobSpec)) uint32 {
	return c.must(submitCommand(1000, batch(edits...))).Ids[0]
}

func (c *cluster) planCommand() *storepb.Command {
	plan, _ := c.sched.Plan(c.clock)
	return &storepb.Command{Action: &storepb.Command_Plan{Plan: plan}}
}

func (c *cluster) schedule() { c.must(c.planCommand()) }

// end has the hosts of the named runs report them ended.
func (c *cluster) end(refs string, state api.JobState) {
	for _, ref := range filterOf(refs).Jobs {
		for _, r := range c.named(ref) {
			for _, host := range r.run.GetAwaited() {
				c.must(reportCommand(host, &hostpb.RunEnd{Id: &hostpb.RunId{JobId: r.job.Id, Run: r.job.Run}, State: state, Elapsed: c.clock}))
			}
		}
	}
}

func snapshotBytes(t fataler, s *State) []byte {
	var data bytes.Buffer
	if err := s.Snapshot().Write(&data); err != nil {
		t.Fatalf("%v", err)
	}
	return data.Bytes()
}

func reload(t fataler, s *State) *State {
	loaded, err := Load(bytes.NewReader(snapshotBytes(t, s)))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return loaded
}

// expect compares the live jobs, as "label state reason", with what they should be.
func (c *cluster) expect(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for r := range c.live {
		line := job.Label(r.job) + " " + job.StateCode(job.Shown(r.job))
		if r.pending() && r.job.Reason != "" {
			line += " " + r.job.Reason
		}
		got = append(got, line)
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		t.Fatalf("the queue is %q, want %q", got, want)
	}
}
