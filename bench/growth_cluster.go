package main

import (
	"fmt"
	"os"

	"github.com/sluice-hpc/sluice/api"
)

var clusterSeries = []series{nodes, reservations}

func (t *trial) listNodes(count int) {
	t.want("nodes", len(call(t, t.api().GetCluster, &api.GetClusterRequest{Nodes: true}).GetNodes()), count)
}

func (t *trial) updateNodes(action api.NodeAction) {
	call(t, t.api().UpdateNodes, &api.UpdateNodesRequest{Nodes: "ALL", Action: action, Reason: "repair"})
}

func (t *trial) reserve(verb api.ChangeVerb, name, words string) {
	call(t, t.api().ChangeReservation, change(verb, name, words))
}

func (t *trial) wantReservations(count int) {
	t.want("reservations", len(call(t, t.api().GetCluster, &api.GetClusterRequest{}).GetReservations()), count)
}

var nodes = series{"nodes", 500, func(t *trial) { t.emulate(t.n, "") }, []row{
	reads("GetCluster", func(t *trial) { t.listNodes(t.n) }),
	reads("GetCluster, 64 at once", func(t *trial) { t.atOnce(func(t *trial) { t.listNodes(t.n) }) }),
	changes("UpdateNodes, drain, with WatchCluster", func(t *trial) {
		stream := call(t, t.api().WatchCluster, &api.WatchClusterRequest{})
		one := func(*api.ClusterChanged) int { return 1 }
		receive(t, stream, 1, one)
		t.updateNodes(api.NodeAction_NODE_DRAIN)
		t.want("changes", receive(t, stream, 1, one), 1)
		if stream != nil {
			t.check(stream.Close())
		}
	}),
	reads("ListOutages", func(t *trial) {
		list(t, t.history().ListOutages, &api.ListOutagesRequest{}, t.n, func(page *api.ListOutagesResponse) (drained int) {
			for _, event := range page.Events {
				if event.Outage.GetDrain() {
					drained++
				}
			}
			return drained
		})
	}),
	changes("UpdateNodes, resume", func(t *trial) { t.updateNodes(api.NodeAction_NODE_RESUME) }),
	changes("ChangeNode, create as many, and delete them", func(t *trial) {
		names := fmt.Sprintf("more[1-%d]", t.n)
		call(t, t.api().ChangeNode, change(api.ChangeVerb_CREATE, names, "State=FUTURE"))
		call(t, t.api().ChangeNode, change(api.ChangeVerb_DELETE, names, ""))
	}),
	changes("ChangePartition, create", func(t *trial) {
		call(t, t.api().ChangePartition, change(api.ChangeVerb_CREATE, "more", "Nodes=ALL"))
	}),
	changes("ChangePartition, delete", func(t *trial) {
		call(t, t.api().ChangePartition, change(api.ChangeVerb_DELETE, "more", ""))
	}),
	changes("ChangeReservation, half by count", func(t *trial) {
		t.reserve(api.ChangeVerb_CREATE, "r", fmt.Sprint("StartTime=now+7days Duration=60 Users=root NodeCnt=", t.n/2))
		t.wantReservations(1)
	}),
	changes("Allocate them all, and Release", func(t *trial) {
		req := jobs(1, "x", detached, onNodes(t.n))
		req.Jobs[0].Kind = api.JobKind_INTERACTIVE
		stream := call(t, t.api().Allocate, &api.AllocateRequest{Submit: req})
		var id uint32
		shares := receive(t, stream, 1, func(news *api.AllocateResponse) int {
			id = news.Jobs[0].Id
			return len(news.Jobs[0].Allocation.GetShares())
		})
		t.want("nodes", shares, t.n)
		call(t, t.api().Release, &api.ReleaseRequest{JobId: id, Exit: &api.Exit{}})
		call(t, t.api().Wait, &api.WaitRequest{JobId: id})
	}),
	setUp(func(t *trial) { t.occupy(t.n) }),
	changes("Submit 1,000 jobs for half of them", func(t *trial) { t.queue(jobs(1000, "y", onNodes(t.n/2))) }),
	reads("Why", (*trial).why),
	reads("Submit with `test_only`", func(t *trial) { t.forecast(jobs(1, "z", onNodes(t.n))) }),
	changes("Reconfigure, with as many more", func(t *trial) {
		t.check(os.WriteFile(t.path("slurm.conf"), []byte(emulated(2*t.n)+growthSettings), 0o644))
		t.control("y", api.JobAction_HOLD, 1000)
		call(t, t.api().Reconfigure, &api.ReconfigureRequest{})
		t.listNodes(2 * t.n)
	}),
}}

var reservations = series{"reservations", 200, smallCluster, []row{
	changes("ChangeReservation, create each", func(t *trial) {
		for i := range t.n {
			words := fmt.Sprintf("StartTime=now+%dhours Duration=30 Users=root Nodes=n%05d", 30+i, 1+i%100)
			t.reserve(api.ChangeVerb_CREATE, fmt.Sprint("r", i), words)
		}
	}),
	reads("GetCluster", func(t *trial) { t.wantReservations(t.n) }),
	changes("ChangeReservation, a daily one by count", func(t *trial) {
		t.reserve(api.ChangeVerb_CREATE, "daily", "StartTime=now+2925minutes Duration=1 Users=root NodeCnt=1 Flags=DAILY")
	}),
	changes("ChangeReservation, update", func(t *trial) { t.reserve(api.ChangeVerb_UPDATE, "r1", "Duration=20") }),
	changes("ChangeReservation, delete", func(t *trial) {
		t.reserve(api.ChangeVerb_DELETE, "daily", "")
		t.wantReservations(t.n)
	}),
	setUp(func(t *trial) { t.occupy(100) }),
	changes("Submit 60 wide jobs, until the last has a forecast", func(t *trial) {
		t.queue(jobs(60, "x", exclusive, onNodes(95), forHours(10)))
		t.why()
	}),
	reads("ListJobs, with forecasts", func(t *trial) { t.listJobs(named("x"), 60) }),
	reads("Submit with `test_only`", func(t *trial) { t.forecast(jobs(1, "y", onNodes(100))) }),
}}
