package controller_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/sitetest"
)

const (
	root  = 0
	alice = 1
	bob   = 2
)

// twoNodes has room for one job on each.
const twoNodes = "NodeName=n[1-2] CPUs=1 RealMemory=100\nPartitionName=main Nodes=ALL Default=YES\n"

func threeControllers(t *testing.T) *sitetest.Site {
	site := sitetest.New(t, twoNodes)
	site.AddController("c2")
	site.AddController("c3")
	return site
}

func held() *api.JobSpec {
	spec := sitetest.Job()
	spec.Hold = true
	return spec
}

func idsOf(jobs []*api.Job) (ids []uint32) {
	for _, j := range jobs {
		ids = append(ids, j.Id)
	}
	return ids
}

func TestEveryAcknowledgedJobSurvivesEachFailover(t *testing.T) {
	t.Parallel()
	site := threeControllers(t)
	user := site.As(alice)
	var want []uint32
	for range 2 {
		want = append(want, user.Submit(held()))
		former := site.Leader()
		former.Stop()
		want = append(want, user.Submit(held()))
		former.Start()
	}
	if got := idsOf(user.Jobs(nil)); !slices.Equal(got, want) || !slices.Equal(want, []uint32{1, 2, 3, 4}) {
		t.Errorf("the queue holds %v, after %v were acknowledged", got, want)
	}
}

func TestAJobOutlivesTheLeaderThatStartedIt(t *testing.T) {
	t.Parallel()
	site := threeControllers(t)
	keeper, user := site.AddCompute("n1").Keeper, site.As(alice)
	first := user.Submit(sitetest.Job())
	keeper.AwaitRun(first)
	second := user.Submit(sitetest.Job())

	site.Leader().Stop()
	keeper.Finish(first) // with nobody to tell
	if got := user.Wait(first); got != api.JobState_COMPLETED {
		t.Errorf("the first job is %v", got)
	}
	keeper.AwaitRun(second)
	for _, id := range []uint32{first, second} {
		if launches := keeper.Launches(id); len(launches) != 1 || !bytes.Equal(launches[0].Script, sitetest.Job().Script) {
			t.Errorf("job %d was launched as %v", id, launches)
		}
	}
}

func TestARunningJobIsLeftAloneByANewLeader(t *testing.T) {
	t.Parallel()
	site := threeControllers(t)
	keeper, user := site.AddCompute("n1").Keeper, site.As(alice)
	id := user.Submit(sitetest.Job())
	keeper.AwaitRun(id)

	site.Leader().Stop()
	// A signal gets through only once the new leader has the host's link, and after its first order.
	site.Await("a signal reaches the job", func() bool {
		_, err := user.Sluice.SignalJobs(t.Context(), &api.SignalJobsRequest{Filter: named(id), Signal: 10})
		return err == nil && len(keeper.Signals()) > 0
	})
	if !keeper.Running(id) || len(keeper.Launches(id)) != 1 {
		t.Fatalf("running is %v, after %d launches", keeper.Running(id), len(keeper.Launches(id)))
	}
	keeper.Finish(id)
	if got := user.Wait(id); got != api.JobState_COMPLETED {
		t.Errorf("the job is %v", got)
	}
}

func named(ids ...uint32) *api.JobFilter {
	filter := &api.JobFilter{}
	for _, id := range ids {
		filter.Jobs = append(filter.Jobs, &api.JobRef{Id: id})
	}
	return filter
}

func TestASilentHostLosesItsJobAndIsToldWhenItReturns(t *testing.T) {
	t.Parallel()
	site := sitetest.New(t, twoNodes+"SlurmdTimeout=3\nReturnToService=1\nJobRequeue=0")
	n1, user := site.AddCompute("n1"), site.As(alice)
	lost := user.Submit(sitetest.Job())
	n1.Keeper.AwaitRun(lost)

	n1.Stop()
	if got := user.Wait(lost); got != api.JobState_NODE_FAIL {
		t.Errorf("the job is %v", got)
	}
	if n := user.Node("n1"); !n.Silent || !n.Down {
		t.Errorf("the node is %v", n)
	}

	next := user.Submit(sitetest.Job())
	n1.Start()
	n1.Keeper.AwaitRun(next)
	if n1.Keeper.Running(lost) {
		t.Error("a job started beside the one that the cluster had given up")
	}
}

func TestABackupRestoresTheQueueAndTheHistory(t *testing.T) {
	t.Parallel()
	site := threeControllers(t)
	keeper, user := site.AddCompute("n1").Keeper, site.As(alice)
	ended := user.Submit(sitetest.Job())
	keeper.AwaitRun(ended)
	keeper.Finish(ended)
	user.Wait(ended)
	waiting := user.Submit(held())
	archive := site.As(root).Backup()
	later := user.Submit(sitetest.Job())
	keeper.AwaitRun(later)

	site.Restore(archive)
	if got := idsOf(user.Jobs(nil)); !slices.Equal(got, []uint32{waiting}) {
		t.Errorf("the queue holds %v, want job %d", got, waiting)
	}
	runs := user.Runs(&api.ListRunsRequest{Filter: named(ended)})
	if len(runs) != 1 || runs[0].Job.State != api.JobState_COMPLETED {
		t.Errorf("history holds %v", runs)
	}
	next := user.Submit(sitetest.Job())
	keeper.AwaitRun(next)
	if next <= later || keeper.Running(later) {
		t.Errorf("job %d follows job %d, which the backup lacks, and running is %v", next, later, keeper.Running(later))
	}
}
