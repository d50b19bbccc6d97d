package state_test

import (
	"slices"
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func (c *cluster) reserve(r *api.Reservation) {
	r.Users, r.Start, r.End = []string{"u1000"}, c.clock, c.clock+100
	c.must(reservationCommand(api.ChangeVerb_CREATE, r))
}

func TestJobsOutliveTheirReservationOnlyIfItSaysSo(t *testing.T) {
	c := newCluster(t, testConfig(2))
	c.reserve(&api.Reservation{Name: "keeps", Nodes: "n0"})
	c.reserve(&api.Reservation{Name: "frees", Nodes: "n1", FreesJobs: true})
	for _, name := range []string{"keeps", "frees"} {
		c.submit(func(s *api.JobSpec) { s.Queueing = &api.Queueing{Reservation: name} })
	}
	c.clock += 100
	c.tick()
	c.schedule()
	c.expect(t, "1 PD", "2 R")
}

func TestReservationsFollowNodesAndPartitions(t *testing.T) {
	c := newCluster(t, testConfig(4))
	c.reserve(&api.Reservation{Name: "counted", Nodes: "n0", Partition: "all"})
	c.reserve(&api.Reservation{Name: "static", Nodes: "n1", Partition: "all", Static: true})
	c.must(nodesCommand(&api.UpdateNodesRequest{Nodes: "n[0-1]", Action: api.NodeAction_NODE_DRAIN, Reason: "fan"}))
	c.reserve(&api.Reservation{Name: "whole", Nodes: "n[0-3]", Partition: "all", PartitionNodes: true, Overlap: true})
	c.must(configureCommand(testConfig(5)))
	for name, want := range map[string]string{"counted": "n2", "static": "n1", "whole": "n[0-4]"} {
		c.wantReserved(t, name, want)
	}
}

func (c *cluster) reservedNodes(name string) string {
	if i := slices.IndexFunc(c.Reservations(), func(r *api.Reservation) bool { return r.Name == name }); i >= 0 {
		return c.Reservations()[i].Nodes
	}
	return "gone"
}

func (c *cluster) wantReserved(t *testing.T, name, want string) {
	t.Helper()
	if got := c.reservedNodes(name); got != want {
		t.Errorf("%s has %s, want %s", name, got, want)
	}
}

func (c *cluster) after(seconds int64) {
	c.clock += seconds
	c.tick()
}

func TestANodeIsReplacedOnceAnotherReservationLetsOneGo(t *testing.T) {
	c := newCluster(t, testConfig(2))
	c.reserve(&api.Reservation{Name: "a", Nodes: "n0", Partition: "all"})
	c.reserve(&api.Reservation{Name: "b", Nodes: "n1", Partition: "all"})
	c.must(nodesCommand(&api.UpdateNodesRequest{Nodes: "n0", Action: api.NodeAction_NODE_DRAIN, Reason: "fan"}))
	c.wantReserved(t, "a", "n0")
	c.must(reservationCommand(api.ChangeVerb_DELETE, &api.Reservation{Name: "b"}))
	c.tick()
	c.wantReserved(t, "a", "n1")
}

func TestReplaceSwapsABusyNodeForAnIdleOne(t *testing.T) {
	c := newCluster(t, testConfig(2))
	c.reserve(&api.Reservation{Name: "r", Nodes: "n0", Partition: "all", Replace: true})
	for _, want := range []string{"n1", "n1"} {
		c.submit(func(s *api.JobSpec) { s.Queueing = &api.Queueing{Reservation: "r"} })
		c.schedule()
		c.after(1)
		c.wantReserved(t, "r", want)
	}
	c.end("1", api.JobState_COMPLETED)
	c.after(1)
	c.wantReserved(t, "r", "n0")
}

func TestPurgeCountsFromTheEndOfTheLastJob(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.reserve(&api.Reservation{Name: "r", Nodes: "n0", PurgeAfter: 10})
	c.submit(func(s *api.JobSpec) { s.Queueing = &api.Queueing{Reservation: "r"} })
	c.schedule()
	c.after(25)
	c.after(5)
	c.end("1", api.JobState_COMPLETED)
	c.after(9)
	c.wantReserved(t, "r", "n0")
	c.after(1)
	c.wantReserved(t, "r", "gone")
}
