package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

var jobSeries = []series{waitingJobs, runningJobs, arrayTasks, conditions, preemption, requestBytes, pastLimits}

func smallCluster(t *trial) { t.emulate(100, "") }

var waitingJobs = series{"waiting jobs", 10_000, smallCluster, []row{
	setUp(func(t *trial) { t.occupy(100) }),
	reads("Submit with `test_only`, of a tenth as many", func(t *trial) { t.forecast(jobs(t.n/10, "x")) }),
	changes("Submit them", func(t *trial) { t.queue(jobs(t.n, "x")) }),
	reads("ListJobs", func(t *trial) { t.listJobs(named("x"), t.n) }),
	reads("ListJobs, naming each", func(t *trial) {
		filter := &api.JobFilter{}
		for _, id := range t.ids {
			filter.Jobs = append(filter.Jobs, &api.JobRef{Id: id})
		}
		t.listJobs(filter, t.n)
	}),
	reads("GetJobCounts", func(t *trial) { t.want("jobs", t.countJobs(named("x")), t.n) }),
	reads("GetJobCounts, 64 at once", func(t *trial) {
		t.atOnce(func(t *trial) { t.want("jobs", t.countJobs(named("x")), t.n) })
	}),
	reads("ListPriorities", func(t *trial) { t.listPriorities(named("x"), t.n) }),
	reads("GetDiagnostics", func(t *trial) { t.wantSome("waiting jobs", int(t.diagnostics().GetPending())) }),
	reads("Why", (*trial).why),
	reads("Why, 64 at once", func(t *trial) { t.atOnce((*trial).why) }),
	reads("Submit one with `test_only`", func(t *trial) { t.forecast(jobs(1, "y")) }),
	reads("ListRuns", func(t *trial) { t.listRuns(named("x"), t.n) }),
	reads("Reconfigure", func(t *trial) { call(t, t.api().Reconfigure, &api.ReconfigureRequest{}) }),
	reads("ChangePartition", func(t *trial) {
		call(t, t.api().ChangePartition, change(api.ChangeVerb_UPDATE, "all", "MaxTime=9-0"))
	}),
	changes("ChangeAccounts, a limit on them", func(t *trial) {
		t.editAccounts(edit(api.EditVerb_EDIT_MODIFY, api.Entity_USER, "root", "MaxJobs=5000"))
	}),
	changes("UpdateJobs", func(t *trial) { t.update(commentUpdate("x", "new"), t.n) }),
	changes("ControlJobs, hold", func(t *trial) { t.control("x", api.JobAction_HOLD, t.n) }),
	changes("ControlJobs, release, with WatchJobs", func(t *trial) {
		stream := call(t, t.api().WatchJobs, &api.WatchJobsRequest{Filter: named("x")})
		receive(t, stream, 1, func(*api.JobList) int { return 1 }) // the first message says that the watch has begun
		t.control("x", api.JobAction_RELEASE, t.n)
		t.want("changes", receive(t, stream, t.n, func(list *api.JobList) int { return len(list.Jobs) }), t.n)
		if stream != nil {
			t.check(stream.Close())
		}
	}),
	changes("Cancel", func(t *trial) { t.cancel("x", t.n) }),
	reads("ListRuns, once they have ended", func(t *trial) { t.listRuns(named("x"), t.n) }),
}}

var runningJobs = series{"running jobs", 1600, func(t *trial) { t.found(t.n / 16) }, []row{
	changes("Submit, until all run", func(t *trial) {
		t.queue(jobs(t.n, lasting))
		t.awaitJobs(lasting, api.JobState_RUNNING, t.n)
	}),
	reads("ListJobs", func(t *trial) { t.listJobs(named(lasting), t.n) }),
	reads("GetCluster", func(t *trial) { t.listNodes(t.n / 16) }),
	reads("GetSite", func(t *trial) { t.want("members", len(t.site.status().GetMembers()), t.n/16+1) }),
	reads("GetGrant", func(t *trial) {
		t.wantSome("grant", len(call(t, t.siteAPI().GetGrant, &api.GetGrantRequest{JobId: t.lastID()}).GetGrant()))
	}),
	reads("GetToken", func(t *trial) { t.wantSome("token", len(t.output("sluice", "token", "--roles", "compute"))) }),
	reads("GetBackup", func(t *trial) { t.wantSome("backup", t.backUp()) }),
	reads("SignalJobs", func(t *trial) {
		req := &api.SignalJobsRequest{
			Filter: named(lasting), Signal: int32(syscall.SIGUSR1), Target: api.SignalTarget_TO_EVERYTHING,
		}
		t.changed(call(t, t.api().SignalJobs, req), t.n)
	}),
	changes("UpdateJobs, the time limit", func(t *trial) {
		t.update(&api.UpdateJobsRequest{Filter: named(lasting), TimeLimitChange: 60}, t.n)
	}),
	changes("ControlJobs, suspend", func(t *trial) { t.control(lasting, api.JobAction_SUSPEND, t.n) }),
	changes("ControlJobs, resume", func(t *trial) { t.control(lasting, api.JobAction_RESUME, t.n) }),
	changes("UpdateNodes, down under them all", func(t *trial) {
		t.updateNodes(api.NodeAction_NODE_DOWN)
		t.awaitJobs(lasting, api.JobState_RUNNING, 0)
	}),
	setUp(func(t *trial) {
		call(t, t.api().Cancel, &api.CancelRequest{Filter: named(lasting)})
		t.awaitEnd(lasting)
		t.updateNodes(api.NodeAction_NODE_RESUME)
	}),
	changes("Hosts' reports of jobs that end as they start", func(t *trial) {
		t.queue(jobs(t.n, "x"))
		t.awaitEnd("x")
	}),
	reads("ListRuns, with steps", func(t *trial) { t.listRuns(named("x"), t.n) }),
	reads("GetUsage", func(t *trial) {
		now := time.Now().Unix()
		usage := call(t, t.history().GetUsage, &api.GetUsageRequest{Start: now - 3600, End: now + 3600, Tres: []string{"cpu"}})
		t.want("supplies", len(usage.GetSupplies()), 1)
	}),
	reads("GetLoad", func(t *trial) {
		load := call(t, t.history().GetLoad, &api.GetLoadRequest{Periods: 60, PeriodSeconds: 60})
		t.want("periods", len(load.GetCpuSeconds()), 60)
	}),
	changes("Submit an array, until all run", func(t *trial) {
		t.queue(jobs(1, lasting, tasks(t.n)))
		t.awaitJobs(lasting, api.JobState_RUNNING, t.n)
	}),
	changes("UpdateJobs, the array's throttle", func(t *trial) {
		t.update(&api.UpdateJobsRequest{Filter: named(lasting), MaxRunning: proto.Uint32(uint32(t.n))}, t.n)
	}),
	changes("ControlJobs, requeue the array, until all run again", func(t *trial) {
		t.control(lasting, api.JobAction_REQUEUE_HOLD, t.n)
		t.awaitJobs(lasting, api.JobState_COMPLETING, 0)
		t.control(lasting, api.JobAction_RELEASE, t.n)
		t.awaitJobs(lasting, api.JobState_RUNNING, t.n)
	}),
	changes("Cancel the array, and Wait for the hosts' reports", func(t *trial) {
		t.cancel(lasting, t.n)
		state := call(t, t.api().Wait, &api.WaitRequest{JobId: t.lastID()}).GetState()
		t.want("the array's state", int(state), int(api.JobState_CANCELLED))
	}),
	changes("Revoke a host", func(t *trial) { call(t, t.siteAPI().Revoke, &api.RevokeRequest{Host: "n00001"}) }),
}}

var arrayTasks = series{"array tasks", 100_000, smallCluster, []row{
	setUp(func(t *trial) { t.occupy(100) }),
	changes("Submit", func(t *trial) { t.queue(jobs(1, "x", tasks(t.n))) }),
	reads("ListJobs", func(t *trial) { t.listJobs(named("x"), 1) }),
	reads("Why", (*trial).why),
	changes("Submit another, with `aftercorr`", func(t *trial) {
		t.queue(jobs(1, "y", tasks(t.n), after(fmt.Sprint("aftercorr:", t.lastID()))))
	}),
	changes("Cancel every other task", func(t *trial) {
		ref := &api.JobRef{Id: t.lastID(), Tasks: []*api.TaskRange{{First: 1, Last: uint32(t.n - 1), Step: 2}}}
		call(t, t.api().Cancel, &api.CancelRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{ref}}})
		t.want("tasks left", t.countJobs(named("y")), t.n/2)
	}),
	changes("Cancel the array that they wait for", func(t *trial) { t.cancel("x", 1) }),
}}

// afterEach is a dependency on each job of the latest submission.
func (t *trial) afterEach(kind string) string {
	var text strings.Builder
	text.WriteString(kind)
	for _, id := range t.ids {
		fmt.Fprint(&text, ":", id)
	}
	return text.String()
}

var conditions = series{"conditions", 10_000, smallCluster, []row{
	setUp(func(t *trial) {
		t.queue(jobs(80, "many", held))
		t.queue(jobs(1, "one", held))
		t.queue(jobs(1, "array", held, tasks(t.n)))
	}),
	changes("UpdateJobs of one, on an array's tasks", func(t *trial) {
		t.update(dependencyUpdate("one", fmt.Sprintf("afterok:%d_[1-%d]", t.lastID(), t.n)), 1)
	}),
	reads("UpdateJobs of 80, with 100,000 each, refused", func(t *trial) {
		req := dependencyUpdate("many", fmt.Sprintf("afterok:%d_[1-100000]", t.lastID()))
		refused(t, t.api().UpdateJobs, req, "conditions in all")
	}),
	changes("Cancel the array", func(t *trial) { t.cancel("array", 1) }),
	setUp(func(t *trial) { t.queue(jobs(t.n, "x", held)) }),
	changes("UpdateJobs of one, on separate jobs", func(t *trial) {
		t.update(dependencyUpdate("one", t.afterEach("afterany")), 1)
	}),
	changes("Submit, on separate jobs", func(t *trial) { t.queue(jobs(1, "y", held, after(t.afterEach("afterany")))) }),
	reads("ListJobs", func(t *trial) { t.listJobs(named("y"), 1) }),
	reads("Why", (*trial).why),
	changes("Cancel the jobs, which meets them", func(t *trial) { t.cancel("x", t.n) }),
	changes("Submit as many with `singleton`", func(t *trial) { t.queue(jobs(t.n, "single", held, after("singleton"))) }),
	changes("Submit one after each of those", func(t *trial) {
		req := jobs(t.n, "follower", held)
		for i, id := range t.ids {
			req.Jobs[i].Dependency = fmt.Sprint("afterok:", id)
		}
		t.queue(req)
	}),
	changes("Cancel the singletons", func(t *trial) { t.cancel("single", t.n) }),
}}

const preemptingPartition = `PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2
`

var preemption = series{"preempted jobs", 320, func(t *trial) { t.emulate(t.n/16, preemptingPartition) }, []row{
	setUp(func(t *trial) {
		t.queue(jobs(t.n, "x", detached))
		t.awaitJobs("x", api.JobState_RUNNING, t.n)
	}),
	changes("Submit as many, until all run", func(t *trial) {
		t.queue(jobs(t.n, "y", detached, inPartition("urgent")))
		t.awaitJobs("y", api.JobState_RUNNING, t.n)
	}),
}}

var requestBytes = series{"bytes", 4_000_000, smallCluster, []row{
	changes("Submit, in scripts", func(t *trial) {
		t.queue(jobs(10, "x", held, func(s *api.JobSpec) {
			s.Script = fmt.Appendf(s.Script, "#%s%s", s.Program.Arguments[0], bytes.Repeat([]byte("x"), t.n/10))
		}))
	}),
	reads("GetScript, of a tenth", func(t *trial) {
		script := call(t, t.api().GetScript, &api.GetScriptRequest{Job: &api.JobRef{Id: t.lastID()}}).GetScript()
		t.want("its padding", bytes.Count(script, []byte("x")), t.n/10)
	}),
	changes("Submit, in environments", func(t *trial) {
		t.queue(jobs(40, "y", held, func(s *api.JobSpec) {
			s.Environment = each("V%08d="+s.Program.Arguments[0]+strings.Repeat("x", 88), 0, t.n/40/100)
		}))
	}),
	changes("Submit, in arguments", func(t *trial) {
		t.queue(jobs(40, "z", held, func(s *api.JobSpec) {
			s.Program.Arguments = each("/data/%09d/"+s.Program.Arguments[0]+strings.Repeat("x", 82), 0, t.n/40/100)
		}))
	}),
	changes("UpdateJobs, in comments", func(t *trial) { t.update(commentUpdate("z", strings.Repeat("x", t.n/40)), 40) }),
	reads("ListJobs", func(t *trial) { t.listJobs(named("z"), 40) }),
	changes("Cancel", func(t *trial) { t.cancel("z", 40) }),
	reads("ListRuns", func(t *trial) { t.listRuns(named("z"), 40) }),
	changes("Run 300 tasks that share a hundredth as arguments", func(t *trial) {
		t.queue(jobs(1, "array", tasks(300), func(s *api.JobSpec) {
			s.Program.Arguments = each("/data/%094d", 0, t.n/100/100)
			s.Program.SubmitLine = strings.Join(s.Program.Arguments, " ")
		}))
		state := call(t, t.api().Wait, &api.WaitRequest{JobId: t.lastID()}).GetState()
		t.want("the array's state", int(state), int(api.JobState_COMPLETED))
	}),
}}

var pastLimits = series{"items past a limit", 600_000, smallCluster, []row{
	reads("Submit, empty jobs", func(t *trial) {
		refused(t, t.api().Submit, &api.SubmitRequest{Jobs: slices.Repeat([]*api.JobSpec{{}}, t.n)}, "")
	}),
	reads("Submit, an array's tasks", func(t *trial) { refused(t, t.api().Submit, jobs(1, "x", tasks(10*t.n)), "array") }),
	reads("Submit, conditions", func(t *trial) {
		refused(t, t.api().Submit, jobs(1, "x", after(fmt.Sprintf("afterok:1_[1-%d]", t.n/2))), "conditions")
	}),
	reads("Submit, a script's lines", func(t *trial) {
		script := func(s *api.JobSpec) { s.Script = bytes.Repeat([]byte("#!/bin/sh\n"), t.n) }
		refused(t, t.api().Submit, jobs(1, "x", script), "script")
	}),
	reads("UpdateNodes, names", func(t *trial) {
		req := &api.UpdateNodesRequest{Nodes: fmt.Sprintf("n[1-%d]", 2*t.n), Action: api.NodeAction_NODE_IDLE}
		refused(t, t.api().UpdateNodes, req, "node")
	}),
}}
