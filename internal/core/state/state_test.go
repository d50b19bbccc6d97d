package state_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func asArray(text string) func(*api.JobSpec) { return func(s *api.JobSpec) { s.Array = text } }
func after(text string) func(*api.JobSpec)   { return func(s *api.JobSpec) { s.Dependency = text } }
func limit(seconds int64) func(*api.JobSpec) {
	return func(s *api.JobSpec) { s.Queueing.TimeLimit = seconds }
}

func TestRepeatedRequestActsOnce(t *testing.T) {
	c := newCluster(t, testConfig(1))
	cmd := submitCommand(1000, batch())
	cmd.by.Key = "k"
	first := c.must(cmd)
	c.restart()
	c.clock += 2 * state.ReceiptLife // a new leader's clock is ahead
	c.tick()
	if again := c.must(cmd); !proto.Equal(again, first) {
		t.Errorf("the repeat got %v, the first %v", again, first)
	}
	cmd.by.Owner = owner(1001)
	c.must(cmd)
	c.expect(t, "1 PD", "2 PD")
}

func TestRefusedRequestQueuesNothing(t *testing.T) {
	c := newCluster(t, testConfig(1))
	_, err := c.apply(submitCommand(1000, batch(), batch(after("afterok:99"))))
	if !fault.Is(err, fault.Dependency) {
		t.Errorf("got %v", err)
	}
	c.expect(t)
}

func TestRequeueRevivesAFailedChain(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.submit()
	c.submit(after("afterok:1"))
	c.schedule()
	c.end("1", api.JobState_FAILED)
	c.expect(t, "2 PD DependencyNeverSatisfied")
	c.must(controlCommand(api.JobAction_REQUEUE, "1"))
	c.expect(t, "1 PD", "2 PD Dependency")
	c.schedule()
	c.end("1", api.JobState_COMPLETED)
	c.expect(t, "2 PD")
}

func TestAJobThatNodesKeepFailingIsHeld(t *testing.T) {
	cfg := testConfig(1)
	cfg.Jobs.MaxRequeues = 1
	c := newCluster(t, cfg)
	c.submit()
	for _, want := range []string{"1 PD", "1 PD JobHeldUser"} {
		c.schedule()
		c.end("1", api.JobState_NODE_FAIL)
		c.expect(t, want)
	}
}

func TestAJobThatAHostCouldNotStartWaitsAgain(t *testing.T) {
	cfg := testConfig(1)
	cfg.Jobs.Requeue, cfg.Jobs.MaxRequeues = false, 2
	sick := &hostpb.Trouble{Node: "n0", Reason: "Self-check: no room"}
	for name, test := range map[string]struct {
		unstarted bool
		trouble   *hostpb.Trouble
		want      []string
	}{
		"on sick nodes, however often": {true, sick, []string{"1 PD", "1 PD", "1 PD", "1 PD"}},
		"on sound ones, until held":    {true, nil, []string{"1 PD", "1 PD", "1 PD JobHeldUser"}},
		"not once its script has run":  {false, sick, []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, cfg)
			c.submit()
			for run, want := range test.want {
				c.schedule()
				c.must(reportCommand("n0", &hostpb.RunEnd{
					Id: &hostpb.RunId{JobId: 1, Run: uint32(run)}, State: api.JobState_NODE_FAIL,
					Unstarted: test.unstarted, Trouble: test.trouble,
				}))
				if want == "" {
					c.expect(t)
				} else {
					c.expect(t, want)
				}
			}
		})
	}
}

func TestDependencyOnAForgottenJob(t *testing.T) {
	c := newCluster(t, testConfig(1))
	for _, ended := range []api.JobState{api.JobState_COMPLETED, api.JobState_FAILED} {
		req := &api.SubmitRequest{Jobs: []*api.JobSpec{batch(after("afterok:77"))}}
		c.must(requestCommand(1000, req, admit.Outcomes{77: {JobId: 77, State: ended}}))
	}
	c.expect(t, "1 PD", "2 PD DependencyNeverSatisfied")
}

func TestCorrespondingTasks(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.submit(asArray("1-4"))
	c.schedule()
	c.end("1_1", api.JobState_COMPLETED)
	c.end("1_2", api.JobState_FAILED)
	c.submit(asArray("1-4"), after("aftercorr:1"))
	c.expect(t, "1_4 R", "1_3 R", "5_[3-4] PD Dependency", "5_[1] PD", "5_[2] PD DependencyNeverSatisfied")
	c.end("1_4", api.JobState_COMPLETED)
	c.expect(t, "1_3 R", "5_[3] PD Dependency", "5_[1] PD", "5_[2] PD DependencyNeverSatisfied", "5_4 PD")
}

// One report can end many tasks, in any order, and each has its own consequence.
func TestCorrespondingTasksThatEndTogether(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		c := newCluster(t, testConfig(1))
		c.submit(asArray("0-3"))
		waiter := c.submit(asArray("0-3"), after("aftercorr:1"))
		c.schedule()
		want := slices.Repeat([]string{job.ReasonDependency}, 4)
		var ends []*hostpb.RunEnd
		for _, task := range random.Perm(4)[random.IntN(3):] {
			end := &hostpb.RunEnd{Id: &hostpb.RunId{JobId: c.TaskRecord(1, uint32(task)).Id}, State: api.JobState_COMPLETED}
			if want[task] = ""; random.IntN(3) == 0 {
				end.State, want[task] = api.JobState_FAILED, job.ReasonDependencyFailed
			}
			ends = append(ends, end)
		}
		c.must(reportCommand("n0", ends...))
		for task, reason := range want {
			if got := c.TaskRecord(waiter, uint32(task)).Reason; got != reason {
				t.Fatalf("after %v, task %d waits for %q, want %q", ends, task, got, reason)
			}
		}
	}
}

// An array's tasks are told apart in the very second that their deadline passes.
func TestSplitTasksKeepTheirDeadline(t *testing.T) {
	c := newCluster(t, testConfig(1))
	deadline := func(spec *api.JobSpec) { spec.Queueing.Deadline = c.clock + 100 }
	c.submit(asArray("0-3"), deadline)
	c.submit(asArray("0-3"), after("aftercorr:1"), deadline)
	c.must(controlCommand(api.JobAction_HOLD, "1_1"))
	c.clock += 200
	c.tick()
	for j := range c.Live {
		t.Errorf("job %s still waits", job.Label(j))
	}
}

func TestSilenceNeverStartsASecondRun(t *testing.T) {
	for name, clear := range map[string]func(*cluster){
		"the host confirms": func(c *cluster) { c.must(reportCommand("n0", &hostpb.RunEnd{Id: &hostpb.RunId{JobId: 1}})) },
		"the host reboots":  func(c *cluster) { c.must(helloCommand("n0", "second")) },
		"the owner says so": func(c *cluster) { c.must(controlCommand(api.JobAction_RELEASE, "1")) },
		"the limit passes":  func(c *cluster) { c.clock += 600 + 2 + admit.OverMargin; c.tick() },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, testConfig(2))
			c.submit(limit(600))
			c.schedule()
			c.must(silenceCommand("n0"))
			c.schedule()
			c.expect(t, "1 PD NodeDown")
			clear(c)
			c.schedule()
			c.expect(t, "1 R")
		})
	}
}

func TestLateReportKeepsTheTrueEnd(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.submit()
	c.schedule()
	c.clock += 50
	c.must(reportCommand("n0", &hostpb.RunEnd{Id: &hostpb.RunId{JobId: 1}, State: api.JobState_COMPLETED, Elapsed: 7}))
	if got := job.Elapsed(c.Job(1), c.clock); got != 7 {
		t.Errorf("it ran for %d s, want 7", got)
	}
}

func TestHostSpeaksOnlyForItsOwnRuns(t *testing.T) {
	c := newCluster(t, testConfig(2))
	c.submit(func(s *api.JobSpec) { s.Resources.Nodes = "n0" })
	c.schedule()
	c.must(reportCommand("n1", &hostpb.RunEnd{Id: &hostpb.RunId{JobId: 1}, State: api.JobState_FAILED}))
	c.expect(t, "1 R")
}

func TestRestoreRunsNothingAgain(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.submit()
	c.schedule()
	c.submit()
	c.must(restoreCommand())
	c.must(helloCommand("n0", "first"))
	c.expect(t, "2 PD JobHeldAdmin")
	if id := c.submit(); id <= admit.RestoreMargin {
		t.Errorf("the next id is %d", id)
	}
}

func TestTheLogHoldsOnlyHowASweepsEnvironmentsDiffer(t *testing.T) {
	c := newCluster(t, testConfig(2))
	cases := []struct{ given, want string }{
		{"A=1 B=1 C=1", "A=1 B=1 C=1"}, {"A=1 B=2 C=1", "A=1 B=2 C=1"}, {"A=1 B=1 C=1", "A=1 B=1 C=1"},
		{"A=3 B=1 C=3", "A=3 B=1 C=3"}, {"A=1 B=1 A=4", "A=4 B=1"}, {"B=5 A=4", "A=4 B=5"}, {"B=5 D=4", "B=5 D=4"},
	}
	var specs []*api.JobSpec
	for _, each := range cases {
		specs = append(specs, batch(func(s *api.JobSpec) { s.Environment = strings.Fields(each.given) }))
	}
	queue := admit.NewQueue(admit.DefaultWork)
	queue.Add(admit.Submit(admit.Call{Actor: root}, &api.SubmitRequest{Jobs: specs}, nil))
	entry := queue.Next(c.State, epoch0, func() bool { return false }).Entry
	if stored := entry.Decisions[0].Actions[0].GetSubmit().Jobs.Environments; len(stored) != 3 {
		t.Errorf("the entry has these environments whole: %v", stored)
	}
	c.commit(entry)
	c.schedule()
	for i, each := range cases {
		got := slices.Sorted(slices.Values(c.Run(uint32(i+1), c.Job(uint32(i + 1)).Allocation.Shares[0].Host, true).Environment))
		if strings.Join(got, " ") != each.want {
			t.Errorf("job %d has %q, want %q", i+1, got, each.want)
		}
	}
}

func TestAKeyIsTiedToAllOfASubmission(t *testing.T) {
	c, by := newCluster(t, testConfig(1)), admit.Actor{Owner: owner(1), Key: "key"}
	req := &api.SubmitRequest{Jobs: []*api.JobSpec{batch(), batch()}}
	c.must(simple(by, func(by admit.Actor) *admit.Request { return admit.Submit(admit.NewCall(by, "submit", req), req, nil) }))
	if answer, err := admit.NewCall(by, "submit", req).Answer(c.State); answer.GetJobCount() != 2 {
		t.Errorf("a repeat is told %v, %v", answer, err)
	}
	for _, other := range []*api.SubmitRequest{
		{Jobs: req.Jobs, Heterogeneous: true}, {Jobs: req.Jobs[:1]},
		{Jobs: []*api.JobSpec{batch(), batch(func(s *api.JobSpec) { s.Name = "other" })}},
	} {
		if _, err := admit.NewCall(by, "submit", other).Answer(c.State); err == nil {
			t.Errorf("taken for a repeat: %v", other)
		}
	}
}

func TestEnvironmentsSurviveSharing(t *testing.T) {
	c := newCluster(t, testConfig(1))
	environments := [][]string{{"A=1", "B=2", "C=3"}, {"A=1", "C=4"}, {"X=\xff"}, nil}
	for i, environment := range environments {
		c.submit(func(s *api.JobSpec) {
			s.Environment, s.Program.Limits = environment, []*api.ResourceLimit{{Soft: uint64(i / 3)}}
		})
	}
	c.schedule()
	c.restart()
	for i, want := range environments {
		if got := c.Run(uint32(i+1), "n0", true).Environment; !slices.Equal(slices.Sorted(slices.Values(got)), want) {
			t.Errorf("job %d has %q, want %q", i+1, got, want)
		}
		if got := c.Run(uint32(i+1), "n0", true).Limits; len(got) != 1 || got[0].Soft != uint64(i/3) {
			t.Errorf("job %d has the limits %v", i+1, got)
		}
	}
}

func TestDamagedSnapshotIsRefused(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.submit()
	data := snapshotBytes(t, c.State)
	for size := range data {
		if _, err := state.Load(bytes.NewReader(data[:size])); err == nil {
			t.Fatalf("the first %d of %d bytes loaded", size, len(data))
		}
	}
	snapshot := c.Snapshot()
	snapshot.SetVersion(state.Version+1, storepb.FeatureLevel)
	var newer bytes.Buffer
	if err := snapshot.Write(&newer); err != nil {
		t.Fatal(err)
	}
	if _, err := state.Load(&newer); err == nil || !strings.Contains(err.Error(), "format 3") {
		t.Errorf("a newer snapshot gave %v", err)
	}
}

func TestOperatorCannotRedirectAnotherUsersOutput(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.submit()
	update := &api.UpdateJobsRequest{
		Filter: filterOf("1"), Fields: []string{"program.stdout"}, Spec: &api.JobSpec{Program: &api.Program{Stdout: ".bashrc"}},
	}
	_, _ = c.apply(updateCommand(update).as(7, storepb.Role_ROLE_OPERATOR))
	if got := c.Job(1).Program.Stdout; got != "" {
		t.Errorf("an operator set the output to %q", got)
	}
	c.must(updateCommand(update).as(1000, storepb.Role_ROLE_USER))
	if got := c.Job(1).Program.Stdout; got != ".bashrc" {
		t.Errorf("the owner set the output to %q", got)
	}
}

func TestSingletonIsNotBlockedByItsOwnParts(t *testing.T) {
	c := newCluster(t, testConfig(1))
	parts := []*api.JobSpec{batch(after("singleton")), batch(after("singleton"))}
	c.must(requestCommand(1000, &api.SubmitRequest{Jobs: parts, Heterogeneous: true}, nil))
	c.schedule()
	c.expect(t, "1+0 R", "1+1 R")
}

func TestOwnerCannotUndoAnOperatorsHold(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.submit()
	c.schedule()
	c.must(controlCommand(api.JobAction_HOLD, "1"))
	c.must(controlCommand(api.JobAction_REQUEUE_HOLD, "1").as(1000, storepb.Role_ROLE_USER))
	c.end("1", api.JobState_CANCELLED)
	c.expect(t, "1 PD JobHeldAdmin")
}

func TestClockThatWasWrongIsSetRight(t *testing.T) {
	c := newCluster(t, testConfig(1))
	c.clock += 365 * 24 * 3600
	c.tick()
	c.clock = epoch0
	c.submit(func(s *api.JobSpec) { s.Queueing.Begin = epoch0 + 3600 })
	c.expect(t, "1 PD BeginTime")
}

func TestCommandLinesSurviveSharing(t *testing.T) {
	c := newCluster(t, testConfig(1))
	for _, word := range []string{"started", "cancelled", "held"} {
		c.submit(func(s *api.JobSpec) {
			s.Program.Arguments, s.Program.SubmitLine, s.Hold = []string{word}, "sbatch x "+word, word != "started"
		})
	}
	if c.Job(1).Program != c.Job(3).Program {
		t.Error("the waiting jobs do not share a program")
	}
	check := func(j *api.Job, word string) {
		t.Helper()
		if !slices.Equal(j.Program.Arguments, []string{word}) || j.Program.SubmitLine != "sbatch x "+word {
			t.Errorf("the job that was %s has %v", word, j.Program)
		}
	}
	c.must(updateCommand(&api.UpdateJobsRequest{
		Filter: filterOf("1,2,3"), Fields: []string{"program.stdout"}, Spec: &api.JobSpec{Program: &api.Program{Stdout: "out"}},
	}))
	c.restart()
	c.schedule()
	check(c.Run(1, "n0", true).Job, "started")
	c.must(cancelCommand("2"))
	check(c.ended[0].WithCommandLine(c.ended[0].Job), "cancelled")
	check(c.WithCommandLine(c.ended[0].Job), "cancelled")
	for _, filter := range []*api.JobFilter{nil, filterOf("1,3")} {
		selection, _ := c.Select(filter, false)
		check(selection.WithCommandLine(c.Job(3)), "held")
	}
}

func TestNodeKeepsItsUpdatesWhenItsHostReturns(t *testing.T) {
	c := newCluster(t, testConfig(1))
	machine := &api.Machine{CpuIds: []uint32{0, 1, 2, 3}, MemoryMib: 4000}
	hello := helloOf(&hostpb.Hello{Host: &api.Host{Name: "n0", Incarnation: "first", Machine: machine}})
	c.must(nodesCommand(&api.UpdateNodesRequest{Nodes: "n0", Weight: new(uint32(7)), Features: new("fast")}))
	c.must(hello)
	if spec := c.NodesOf("n0")[0]; spec.Weight != 7 || !slices.Equal(spec.Features, []string{"fast"}) {
		t.Errorf("the node is %v", spec)
	}
}

func TestRequeuedTaskKeepsItsArraysPlace(t *testing.T) {
	c := newCluster(t, testConfig(1))
	wholeNode := func(s *api.JobSpec) { s.Resources.Tasks = 4 }
	c.submit(wholeNode, func(s *api.JobSpec) { s.Array = "1-3" })
	c.submit(wholeNode)
	c.schedule()
	c.must(controlCommand(api.JobAction_REQUEUE, "1_1"))
	c.end("1_1", api.JobState_CANCELLED)
	c.schedule()
	c.expect(t, "1_[2-3] PD", "2 PD", "1_1 R")
}
