package state_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// These test requests that take several entries, and what may come between those.

func sweep(jobs int, edits ...func(*api.JobSpec)) *command {
	specs := make([]*api.JobSpec, jobs)
	for i := range specs {
		specs[i] = batch(edits...)
	}
	cmd := submitCommand(1000, specs...)
	cmd.by.Key = "sweep"
	return cmd
}

func (c *cluster) liveTasks() (tasks int) {
	for j := range c.Live {
		tasks += job.Count(j)
	}
	return tasks
}

func TestLargeSubmissionIsWholeOrNothingWhereverItsLeaderFails(t *testing.T) {
	for steps := range 12 {
		for _, repeated := range []bool{false, true} {
			c := newCluster(t, testConfig(1))
			c.setWork(4)
			cmd := sweep(20)
			c.send(cmd)
			for range steps {
				c.step()
			}
			c.restart()
			if repeated {
				if result := c.must(cmd); result.FirstId != 1 || result.JobCount != 20 {
					t.Fatalf("after %d entries, the repeat got %v", steps, result)
				}
			}
			c.settle()
			if live := c.liveTasks(); live != 20 && (repeated || live != 0) || len(c.Stages()) > 0 {
				t.Fatalf("after %d entries, %d jobs are queued and %v staged", steps, live, c.Stages())
			}
		}
	}
}

func TestLargeSubmissionWithABadLastJobLeavesNothing(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.setWork(2)
	specs := []*api.JobSpec{batch(), batch(), batch(), batch(), batch(after("afterok:99"))}
	if _, err := c.apply(submitCommand(1000, specs...)); !fault.Is(err, fault.Dependency) {
		t.Errorf("got %v", err)
	}
	if err := c.CheckEmpty(); err != nil || c.submit() != 1 {
		t.Errorf("it left a trace: %v", err)
	}
}

func TestJobsThatAreNotCommittedYetCountAgainstTheLimit(t *testing.T) {
	cfg := testConfig(1)
	cfg.Jobs.MaxCount = 10
	c := newCluster(t, cfg)
	c.setWork(4)
	requests := []*admit.Request{c.send(sweep(8))}
	for uid := range uint32(12) {
		requests = append(requests, c.send(submitCommand(2000+uid, batch())))
	}
	c.settle()
	accepted := 0
	for _, request := range requests {
		if request.Err == nil {
			accepted += int(request.Result.JobCount)
		}
	}
	if live := c.liveTasks(); live != accepted || live > 10 || live == 0 {
		t.Errorf("%d jobs were accepted, and %d are queued", accepted, live)
	}
}

func TestSmallRequestDoesNotWaitForLargeOnes(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.must(sweep(5000))
	for range 3 {
		c.send(cancelFiltered(&api.JobFilter{Uids: []uint32{1000}}).as(1000, storepb.Role_ROLE_USER))
	}
	c.step()
	small := c.send(submitCommand(1001, batch()))
	c.step()
	if !c.finished[small] || small.Err != nil || c.liveTasks() < 2000 {
		t.Errorf("finished: %v, %v, with %d jobs left", c.finished[small], small.Err, c.liveTasks())
	}
}

// A change that is not idempotent shows a task that was missed, or met twice.
func TestEachTaskIsEditedOnceThoughTasksStartAndTheLeaderFails(t *testing.T) {
	for failAfter := range 10 {
		c := newCluster(t, testConfig(3))
		c.setWork(2)
		for range 3 {
			c.submit(limit(600), func(s *api.JobSpec) { s.Array = "1-6" })
		}
		c.must(controlCommand(api.JobAction_HOLD, "1_2,2_4,2_5"))
		cmd := updateCommand(&api.UpdateJobsRequest{Filter: &api.JobFilter{Uids: []uint32{1000}}, TimeLimitChange: 60})
		cmd.by.Key = "longer"
		request := c.send(cmd)
		for steps := 0; !c.finished[request]; steps++ {
			if steps == failAfter {
				c.restart()
				request = c.send(cmd)
			}
			plan := c.plan()
			plan.Starts = plan.Starts[max(0, len(plan.Starts)-1):]
			c.send(planCommand(plan))
			c.step()
		}
		for j := range c.Live {
			if j.TimeLimit != 660 {
				t.Errorf("with a new leader after %d entries, job %s has a limit of %d", failAfter, job.Label(j), j.TimeLimit)
			}
		}
	}
}

func TestDependentsAreFreedOverSeveralEntriesAndARestart(t *testing.T) {
	cfg := testConfig(1)
	cfg.Jobs.MinAge = 1
	c := newCluster(t, cfg)
	c.submit()
	c.schedule()
	c.must(sweep(20, after("afterok:1")))
	c.setWork(3)
	_, _ = c.await(c.send(reportCommand("n0", &hostpb.RunEnd{Id: &hostpb.RunId{JobId: 1}, State: api.JobState_COMPLETED})))
	if c.Settled() {
		t.Fatal("one entry freed them all")
	}
	c.restart()
	c.clock += 10 // job 1 is old enough to be forgotten
	c.settle()
	for j := range c.Live {
		if j.Dependency != nil {
			t.Errorf("job %d still waits", j.Id)
		}
	}
	if c.Job(1) != nil {
		t.Error("job 1 was never forgotten")
	}
}

func TestKeyIsTiedToItsRequest(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.must(sweep(1))
	cancel := cancelCommand("1").as(1000, storepb.Role_ROLE_USER)
	cancel.by.Key = "sweep"
	for _, other := range []*command{cancel, sweep(2), sweep(1, limit(60))} {
		if _, err := c.apply(other); !fault.Is(err, fault.BadRequest) {
			t.Errorf("got %v", err)
		}
	}
	c.expect(t, "1 PD")
}

func TestRepeatThatOvertakesItsOriginalActsOnce(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.setWork(2)
	first, second := c.send(sweep(6)), c.send(sweep(6))
	c.settle()
	if !proto.Equal(first.Result, second.Result) || c.liveTasks() != 6 {
		t.Errorf("they got %v and %v, and %d jobs are queued", first.Result, second.Result, c.liveTasks())
	}
}

func TestLongDependencyOnManyJobsIsRefusedWhole(t *testing.T) {
	c := newCluster(t, testConfig(1))
	array := c.submit(func(s *api.JobSpec) { s.Array, s.Hold = "0-99999", true })
	c.must(sweep(80, func(s *api.JobSpec) { s.Name = "x" }))
	_, err := c.apply(updateCommand(&api.UpdateJobsRequest{
		Filter: &api.JobFilter{Names: []string{"x"}}, Fields: []string{"dependency"},
		Spec: &api.JobSpec{Dependency: fmt.Sprintf("afterok:%d_[0-99999]", array)},
	}))
	if err == nil || !strings.Contains(fmt.Sprint(fault.From(err).Hints), "500000") || len(c.changes) > 0 {
		t.Errorf("got %#v, and %d changes", err, len(c.changes))
	}
}

func TestLongDependenciesOfOneUserAreBoundedAcrossRequests(t *testing.T) {
	c := newCluster(t, testConfig(1))
	array := c.submit(func(s *api.JobSpec) { s.Array, s.Hold = "0-99999", true })
	long := batch(after(fmt.Sprintf("afterok:%d_[0-99999]", array)))
	for range 10 {
		c.must(submitCommand(1000, long))
	}
	if _, err := c.apply(submitCommand(1000, long)); !fault.Is(err, fault.Dependency) {
		t.Errorf("the eleventh got %v", err)
	}
	c.must(submitCommand(1001, long))
}

func TestEntryThatThisReleaseCannotApplyIsRefused(t *testing.T) {
	unknown := &storepb.Action{}
	unknown.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	for want, entry := range map[string]*storepb.Entry{
		"format 3":         {Version: state.Version + 1},
		"feature level":    {Version: state.Version, Level: storepb.FeatureLevel + 1},
		"kind of decision": {Version: state.Version, Decisions: []*storepb.Decision{{Actions: []*storepb.Action{unknown}}}},
	} {
		if _, err := state.New().Apply(1, entry); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEntryOfADeposedLeaderChangesNothing(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.send(submitCommand(1000, batch()))
	late := c.queue.Next(c.State, c.clock, func() bool { return false }).Entry
	c.restart()
	c.submit(limit(60))
	if !c.commit(late).Stale || c.Job(1).TimeLimit != 60 {
		t.Errorf("job 1 is %v", c.Job(1))
	}
}

func TestGPUsOfARunningJobCannotBeRenamed(t *testing.T) {
	withGPUs := func(gres *api.Gres) *api.Config {
		cfg := testConfig(1)
		cfg.GresTypes, cfg.Nodes[0].Gres = []string{"gpu"}, []*api.Gres{gres}
		return cfg
	}
	cards := func(files ...string) (devices []*api.Device) {
		for _, file := range files {
			devices = append(devices, &api.Device{File: file})
		}
		return devices
	}
	c := newCluster(t, withGPUs(&api.Gres{Name: "gpu", Count: 2, Devices: cards("a", "b")}))
	c.submit(func(s *api.JobSpec) { s.Resources.Gres = []*api.GresRequest{{Name: "gpu", Count: 1}} })
	c.schedule()
	changes := []*api.Gres{
		{Name: "gpu", Type: "a100", Count: 2, Devices: cards("a", "b")},
		{Name: "gpu", Count: 2, Devices: cards("b", "a")},
	}
	for _, gres := range changes {
		if _, err := c.apply(configureCommand(withGPUs(gres))); !fault.Is(err, fault.NodesBusy) {
			t.Errorf("a change to %v got %v", gres, err)
		}
	}
	c.end("1", api.JobState_COMPLETED)
	c.must(configureCommand(withGPUs(changes[0])))
}
