package controller_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/sitetest"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

func post(t *testing.T, url, contentType, body string) (status int, answer string) {
	t.Helper()
	response, err := http.Post(url, contentType, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func TestMillionsOfEmptyJobsAreRefusedUndecoded(t *testing.T) {
	user := sitetest.New(t, twoNodes).As(alice)
	before := user.Submit(held())
	for contentType, body := range map[string]string{
		"application/json":  `{"jobs":[` + strings.Repeat("{},", 4<<20) + "{}]}",
		"application/proto": strings.Repeat("\x0a\x00", 6<<20),
	} {
		var start, end runtime.MemStats
		runtime.ReadMemStats(&start)
		status, answer := post(t, user.URL+apiconnect.SluiceSubmitProcedure, contentType, body)
		runtime.ReadMemStats(&end)
		if spent := end.TotalAlloc - start.TotalAlloc; status != http.StatusTooManyRequests || spent > 4*uint64(len(body)) {
			t.Errorf("%s: %d %s, after allocating %d bytes", contentType, status, answer, spent)
		}
	}
	if after := user.Submit(held()); after != before+1 {
		t.Errorf("job %d follows job %d", after, before)
	}
}

func TestEachJobOfAJSONRequestGetsItsOwnScript(t *testing.T) {
	t.Parallel()
	user := sitetest.New(t, twoNodes).As(alice)
	const rest = `"hold": true, "environment": ["script=script"], "name": "script", "program": {"workDir": "/"}`
	status, answer := post(t, user.URL+apiconnect.SluiceSubmitProcedure, "application/json", `{"jobs": [
		{"script": "#!/bin/sh\necho \"}\"", `+rest+`},
		{"script": "IyEvYmluL3No", `+rest+`},
		{`+rest+`, "scr\u0069pt" : "#!/bin/bash"}]}`)
	if status != http.StatusOK {
		t.Fatal(answer)
	}
	for i, want := range []string{"#!/bin/sh\necho \"}\"", "#!/bin/sh", "#!/bin/bash"} {
		got, err := user.Sluice.GetScript(t.Context(), &api.GetScriptRequest{Job: &api.JobRef{Id: uint32(i + 1)}})
		if string(got.GetScript()) != want {
			t.Errorf("job %d has %q, %v", i+1, got.GetScript(), err)
		}
	}
}

func TestLongListsSelectAsShortOnesDo(t *testing.T) {
	t.Parallel()
	site := sitetest.New(t, twoNodes)
	keeper, user := site.AddCompute("n1").Keeper, site.As(alice)
	running, waiting := user.Submit(sitetest.Job()), user.Submit(held())
	others, unnamed := site.As(bob).Submit(held()), user.Submit(held())
	keeper.AwaitRun(running)
	for round, unknown := range []uint32{1, 5000} {
		filter := named(running, waiting, others)
		for i := range unknown {
			filter.Jobs = append(filter.Jobs, &api.JobRef{Id: unnamed + 1 + i})
		}
		if got := idsOf(user.Jobs(filter)); !slices.Equal(got, []uint32{running, waiting, others}) {
			t.Errorf("with %d unknown ids, the list is %v", unknown, got)
		}
		results, err := user.Sluice.SignalJobs(t.Context(), &api.SignalJobsRequest{Filter: filter, Signal: 10})
		if err != nil || results.Changed != 1 || len(results.Faults) != 2+int(unknown) {
			t.Fatalf("with %d unknown ids, %d were signalled and %d refused: %v",
				unknown, results.GetChanged(), len(results.GetFaults()), err)
		}
		for i, want := range []fault.Kind{fault.JobPending, fault.AccessDenied, fault.InvalidJob} {
			if got := fault.FromProto(results.Faults[i].Fault); got.Kind != want {
				t.Errorf("job %s got %v, want %s", results.Faults[i].Job, got, want)
			}
		}
		site.Await("the signal arrives", func() bool { return len(keeper.Signals()) == round+1 })
	}

	list := strings.Repeat("n2,", 5000)
	cluster, err := user.Sluice.GetCluster(t.Context(), &api.GetClusterRequest{Nodes: true, NodeNames: list + "n2"})
	if err != nil || len(cluster.Nodes) != 1 || cluster.Nodes[0].Spec.Name != "n2" {
		t.Errorf("a long list of one node gives %v, %v", cluster.GetNodes(), err)
	}
	_, err = user.Sluice.GetCluster(t.Context(), &api.GetClusterRequest{Nodes: true, NodeNames: list + "n3"})
	if err == nil || rpc.DecodeError(err).Kind != fault.InvalidNode {
		t.Errorf("a long list with an unknown node gives %v", err)
	}
}

func TestEveryTaskOfAnArrayGetsALargeScript(t *testing.T) {
	t.Parallel()
	site := sitetest.New(t, "NodeName=n1 CPUs=8 RealMemory=100\nPartitionName=main Nodes=ALL Default=YES")
	keeper, user := site.AddCompute("n1").Keeper, site.As(alice)
	spec := sitetest.Job()
	spec.Array, spec.Script = "1-8", append(spec.Script, bytes.Repeat([]byte("#\n"), 200<<10)...)
	id := user.Submit(spec)
	running := &api.JobFilter{States: []api.JobState{api.JobState_RUNNING}}
	site.Await("every task starts", func() bool { return len(user.Jobs(running)) == 8 })
	for _, task := range user.Jobs(named(id)) {
		keeper.AwaitRun(task.Id)
		if launches := keeper.Launches(task.Id); len(launches) != 1 || !bytes.Equal(launches[0].Script, spec.Script) {
			t.Errorf("job %d had %d launches, the first with %d bytes", task.Id, len(launches), len(launches[0].Script))
		}
	}
}

func TestEachWatcherHearsEveryChangeInOrder(t *testing.T) {
	t.Parallel()
	user := sitetest.New(t, twoNodes).As(alice)
	user.Submit(held()) // so that there is a leader
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var watchers []*connect.ServerStreamForClient[api.JobList]
	for range 2 {
		stream, err := user.Sluice.WatchJobs(ctx, &api.WatchJobsRequest{})
		if err != nil || !stream.Receive() {
			t.Fatal(err, stream.Err())
		}
		watchers = append(watchers, stream)
	}
	var want []uint32
	for range 3 {
		response, err := user.Sluice.Submit(ctx, &api.SubmitRequest{Jobs: slices.Repeat([]*api.JobSpec{held()}, 1000)})
		if err != nil {
			t.Fatal(err)
		}
		want = append(want, response.Ids...)
	}
	for i, stream := range watchers {
		var got []uint32
		for len(slices.Compact(slices.Clone(got))) < len(want) && stream.Receive() {
			got = append(got, idsOf(stream.Msg().Jobs)...)
		}
		if !slices.Equal(slices.Compact(got), want) {
			t.Errorf("watcher %d heard of %d changes, for %d jobs: %v", i, len(got), len(want), stream.Err())
		}
	}
}

// largeJobs submits held jobs that each have 400 kB of arguments.
func largeJobs(user *sitetest.Client, count int) {
	for range count {
		spec := held()
		spec.Program.Arguments = slices.Repeat([]string{strings.Repeat("x", 1000)}, 400)
		user.Submit(spec)
	}
}

func TestPagesOfLargeJobsAreShort(t *testing.T) {
	t.Parallel()
	const count, most = 12, 2 << 20
	user := sitetest.New(t, twoNodes).As(alice)
	largeJobs(user, count)
	listing, err := user.Sluice.ListJobs(t.Context(), &api.ListJobsRequest{})
	if err != nil {
		t.Fatal(err)
	}
	listed := 0
	for listing.Receive() {
		listed += len(listing.Msg().Jobs.Jobs)
		if size := listing.Msg().SizeVT(); size > most {
			t.Errorf("a page of the listing has %d bytes", size)
		}
	}
	if listed != count {
		t.Errorf("%d jobs were listed: %v", listed, listing.Err())
	}

	watch, err := user.Sluice.WatchJobs(t.Context(), &api.WatchJobsRequest{})
	if err != nil || !watch.Receive() {
		t.Fatal("the watch did not begin:", err)
	}
	defer watch.Close()
	if _, err := user.Sluice.Cancel(t.Context(), &api.CancelRequest{Filter: &api.JobFilter{Uids: []uint32{alice}}}); err != nil {
		t.Fatal(err)
	}
	for changes := 0; changes < count; changes += len(watch.Msg().Jobs) {
		if !watch.Receive() {
			t.Fatal(watch.Err())
		}
		if size := watch.Msg().SizeVT(); size > most {
			t.Errorf("a page of changes has %d bytes", size)
		}
	}
}

func TestAnUnreadListingDoesNotStopItsUser(t *testing.T) {
	t.Parallel()
	const count = 40 // more than the sockets hold
	user := sitetest.New(t, twoNodes).As(alice)
	largeJobs(user, count)
	unread, err := user.Sluice.ListJobs(t.Context(), &api.ListJobsRequest{})
	if err != nil || !unread.Receive() {
		t.Fatal("the listing did not begin:", err)
	}
	defer unread.Close()
	if listed := len(user.Jobs(nil)); listed != count {
		t.Errorf("%d jobs were listed", listed)
	}
}
