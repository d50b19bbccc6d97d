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
		i := slices.IndexFunc(c.Reservations(), func(r *api.Reservation) bool { return r.Name == name })
		if got := c.Reservations()[i].Nodes; got != want {
			t.Errorf("%s has %s, want %s", name, got, want)
		}
	}
}
