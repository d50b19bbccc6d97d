package state_test

import (
	"math"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// These test changes that come at an awkward moment, and odd requests and reports.

// acceptSweep stops at the entry that accepts a large submission, when none of its jobs is queued.
func (c *cluster) acceptSweep(cmd *command) {
	c.setWork(2)
	c.send(cmd)
	for len(c.Stages()) == 0 || c.Stages()[0].NextID == 0 {
		c.step()
	}
}

func TestRecoveryHoldsJobsThatWereAcceptedAndNotYetQueued(t *testing.T) {
	for _, recovery := range []*command{restoreCommand(), setAsideCommand(&storepb.SetAside{HoldAll: true})} {
		c := newCluster(t, testConfig(1))
		c.acceptSweep(sweep(8))
		c.restart()
		c.must(recovery)
		c.schedule()
		if c.liveTasks() != 8 || len(c.Allocated()) > 0 {
			t.Errorf("%d jobs are queued, and %d of them run", c.liveTasks(), len(c.Allocated()))
		}
	}
}

func TestReservationFreesJobsThatWereNotYetQueuedWhenItEnded(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.reserve(&api.Reservation{Name: "frees", Nodes: "n0", FreesJobs: true})
	c.acceptSweep(sweep(3, func(s *api.JobSpec) { s.Queueing.Reservation = "frees" }))
	c.clock += 100
	c.tick()
	c.schedule()
	c.expect(t, "1 R", "2 R", "3 R")
}

func TestTurningOnKillInvalidDependCancelsJobsThatAlreadyWait(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.submit()
	c.submit(after("afterok:1"))
	c.must(cancelCommand("1"))
	c.expect(t, "2 PD DependencyNeverSatisfied")
	cfg := testConfig(1)
	cfg.Jobs.KillInvalidDependents = true
	c.must(configureCommand(cfg))
	c.expect(t)
}

func heterogeneous(parts ...*api.JobSpec) *command {
	return requestCommand(1000, &api.SubmitRequest{Jobs: parts, Heterogeneous: true}, nil)
}

func TestPartsThatFitOnlyOneAtATimeDoNotStart(t *testing.T) {
	c := newCluster(t, testConfig(1))
	part := batch(func(s *api.JobSpec) {
		s.Resources.MemoryBasis, s.Resources.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, 1500
	})
	c.must(heterogeneous(part, part))
	plan, smaller := c.plan(), testConfig(1)
	smaller.Nodes[0].MemoryMib = 2000
	c.must(configureCommand(smaller))
	c.must(planCommand(plan))
	if len(plan.Starts) != 2 || c.Ledger().Jobs() > 0 {
		t.Errorf("of %d parts that were planned, %d hold memory", len(plan.Starts), c.Ledger().Jobs())
	}
}

func TestReportWithAnUnknownStateAndAnAbsurdRunTimeFailsTheJobNow(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.submit()
	c.schedule()
	c.must(reportCommand("n0", &hostpb.RunEnd{Id: &hostpb.RunId{JobId: 1}, State: 999, Elapsed: math.MaxInt64}))
	if j := c.Job(1); j.EndTime != c.clock || j.State != api.JobState_FAILED {
		t.Errorf("it ended at %d as %v", j.EndTime, j.State)
	}
}
