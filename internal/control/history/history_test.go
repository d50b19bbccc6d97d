package history

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

type failer interface {
	Helper()
	Fatal(...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openAt(t testing.TB, path string) *Store {
	t.Helper()
	s, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func open(t testing.TB) *Store { return openAt(t, filepath.Join(t.TempDir(), "a b?&%.db")) }

// ran is a job of user uid that held two CPUs.
func ran(id, uid uint32, start, end int64) *api.Job {
	return &api.Job{
		Id: id, State: api.JobState_COMPLETED, SubmitTime: start - 10, StartTime: start, EndTime: end,
		Owner: &api.Owner{Uid: uid, User: fmt.Sprint("u", uid)}, Queueing: &api.Queueing{Account: "a"},
		Allocation: &api.Allocation{Shares: []*api.Share{{Node: "n1", Cpus: []uint64{3}}}},
	}
}

func changed(j *api.Job, change func(*api.Job)) *api.Job {
	change(j)
	return j
}

func runs(jobs ...*api.Job) (list []Run) {
	for _, j := range jobs {
		list = append(list, Run{Job: j})
	}
	return list
}

func list(t *testing.T, s *Store, q *api.ListRunsRequest, live Live) string {
	t.Helper()
	var words []string
	must(t, s.Runs(t.Context(), q, live, func(r *api.JobRun) error {
		words = append(words, job.Label(r.Job)+":"+job.StateCode(r.Job.State)+string(r.Script))
		for _, step := range r.Steps {
			words = append(words, "."+job.StepLabel(step.Id)+":"+job.StateCode(step.State))
		}
		return nil
	}))
	return strings.Join(words, " ")
}

func want(t *testing.T, got, expected string) {
	t.Helper()
	if got != expected {
		t.Errorf("got  %s\nwant %s", got, expected)
	}
}

func TestQueries(t *testing.T) {
	s := open(t)
	task := func(id, index uint32) *api.Job {
		return changed(ran(id, 2, 300, 400), func(j *api.Job) { j.Array = &api.ArrayPart{JobId: 3, TaskId: index} })
	}
	rest := &api.Job{Id: 3, State: api.JobState_CANCELLED, SubmitTime: 290, EndTime: 400}
	rest.Array = &api.ArrayPart{JobId: 3, Waiting: []*api.TaskRange{{First: 2, Last: 9, Step: 1}}}
	s.Add(1, runs(task(5, 1), rest, task(4, 0), ran(1, 1, 100, 200), ran(7, 1, 500, 600),
		changed(ran(2, 1, 150, 250), func(j *api.Job) { j.State = api.JobState_REQUEUED })),
		[]*api.Step{{JobId: 2, Run: 1, Id: 0, State: api.JobState_FAILED}, {JobId: 2, Id: job.BatchStep}})
	running := func(j *api.Job) { j.State, j.EndTime = api.JobState_RUNNING, 0 }
	live := Live{
		Jobs: []*api.Job{
			{Id: 8, SubmitTime: 550}, changed(ran(7, 1, 500, 0), running), ran(1, 1, 100, 200),
			changed(ran(2, 1, 260, 0), func(j *api.Job) { running(j); j.Run = 1 }),
		},
		Steps: []*api.Step{
			{JobId: 2, Run: 1, Id: 0, State: api.JobState_RUNNING},
			{JobId: 2, Run: 1, Id: job.BatchStep, State: api.JobState_RUNNING},
		},
	}
	named := func(text string) *api.JobFilter {
		refs, err := job.ParseRefs(text)
		must(t, err)
		return &api.JobFilter{Jobs: refs}
	}
	in := func(state api.JobState) *api.JobFilter { return &api.JobFilter{States: []api.JobState{state}} }
	for expected, q := range map[string]*api.ListRunsRequest{
		"1:CD 2:R 3_0:CD 3_1:CD 3_[2-9]:CA 7:CD 8:PD": {},
		"2:RQ 2:R":           {Filter: named("2"), Duplicates: true},
		"2:R .batch:R .0:F":  {Filter: named("2"), Steps: true},
		"3_1:CD 3_[2-3]:CA":  {Filter: named("3_[1-3]")},
		"3_0:CD":             {Filter: named("4,4")},
		"1:CD 2:R 7:CD":      {Filter: &api.JobFilter{Uids: []uint32{1}}},
		"2:R 7:CD":           {Start: 401, End: 549},
		"1:CD 2:RQ":          {Filter: in(api.JobState_RUNNING), Start: 160, End: 170},
		"8:PD":               {Filter: in(api.JobState_PENDING), Start: 700, End: 700},
		"1:CD 3_0:CD 3_1:CD": {Filter: in(api.JobState_COMPLETED), End: 550},
	} {
		want(t, list(t, s, q, live), expected)
	}
	if family, err := s.Family(3); err != nil || len(family) != 3 {
		t.Errorf("Family(3) = %v, %v", family, err)
	}
}

func TestReplayAddsNothingTwice(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history.db")
	for range 2 {
		s := openAt(t, path)
		s.Add(4, []Run{{Job: ran(1, 1, 100, 200), Script: []byte("#a")}}, nil)
		s.Add(5, runs(ran(2, 1, 100, 200)), nil)
		must(t, s.Sync())
		want(t, list(t, s, &api.ListRunsRequest{Scripts: true}, Live{}), "1:CD#a 2:CD")
		want(t, fmt.Sprint(cpuSeconds(t, s, 0, Hour, Live{}), s.Applied()), "400 5")
		files := []string{path, path + "-wal"}
		for _, name := range files {
			if info, err := os.Stat(name); err != nil || info.Mode().Perm() != 0o600 {
				t.Errorf("%s: %v, %v", name, info.Mode(), err)
			}
		}
		must(t, s.Close())
	}
}

func TestFailedWriteIsKept(t *testing.T) {
	s := open(t)
	limit := func(pages int) {
		must(t, s.write(func(db *database) error { return db.Exec(fmt.Sprint("PRAGMA max_page_count=", pages)) }))
	}
	limit(1)
	s.Add(1, []Run{{Job: ran(1, 1, 100, 200), Script: make([]byte, 1<<20)}}, nil)
	if err := s.Sync(); err == nil || !strings.Contains(err.Error(), "full") {
		t.Fatalf("Sync on a full disk: %v", err)
	}
	s.Add(2, runs(ran(2, 1, 100, 200)), nil)
	limit(1 << 20)
	want(t, list(t, s, &api.ListRunsRequest{}, Live{}), "1:CD 2:CD")
}

func TestRefusesOtherFiles(t *testing.T) {
	newer, junk := open(t), filepath.Join(t.TempDir(), "junk.db")
	must(t, newer.writer.Exec("PRAGMA user_version=99"))
	must(t, newer.Close())
	must(t, os.WriteFile(junk, []byte(strings.Repeat("junk", 999)), 0o600))
	for path, cause := range map[string]string{newer.path: "format 99", junk: "not a database"} {
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), cause) {
			t.Errorf("Open(%s): %v", path, err)
		}
	}
}

func cpuSeconds(t *testing.T, s *Store, from, to int64, live Live) (sum int64) {
	totals, err := s.Usage(t.Context(), &api.GetUsageRequest{Start: from, End: to, Tres: []string{"cpu"}}, live)
	must(t, err)
	for _, total := range totals {
		sum += total.Seconds
	}
	return sum
}

func TestUsageEqualsOverlap(t *testing.T) {
	s := open(t)
	var jobs []*api.Job
	rapid.Check(t, func(r *rapid.T) {
		start := rapid.Int64Range(11, 5*day).Draw(r, "start")
		j := ran(uint32(len(jobs)+1), 1, start, start+rapid.Int64Range(0, 3*day).Draw(r, "length"))
		live := Live{Jobs: []*api.Job{changed(job.Copy(j), func(j *api.Job) { j.State = api.JobState_RUNNING })}, Now: j.EndTime}
		jobs = append(jobs, j)
		from, to := rapid.Int64Range(0, 200).Draw(r, "from")*Hour, rapid.Int64Range(0, 200).Draw(r, "to")*Hour
		var expected int64
		for _, j := range jobs {
			expected += 2 * max(0, min(to, j.EndTime)-max(from, j.StartTime))
		}
		before := cpuSeconds(t, s, from, to, live)
		s.Add(uint64(j.Id), runs(j), nil)
		if after := cpuSeconds(t, s, from, to, live); before != expected || after != expected {
			r.Fatalf("%d while live and %d once ended, want %d", before, after, expected)
		}
	})
}

func TestEventsLastUntilTheNext(t *testing.T) {
	s, peer := open(t), open(t)
	for i, at := range []int64{100, 200, 200, 300} {
		s.Add(uint64(i+1), nil, nil, &api.NodeEvent{Node: "a", Start: at}, &api.NodeEvent{Node: "b", Start: at / 100})
	}
	must(t, s.Export(t.Context(), 0, 4, peer.Import))
	for _, store := range []*Store{s, peer} {
		var spans []string
		must(t, store.Events(t.Context(), 150, 250, func(e *api.NodeEvent) {
			spans = append(spans, fmt.Sprint(e.Node, e.Start, "-", e.End))
		}))
		want(t, strings.Join(spans, " "), "a100-200 a200-200 a200-300 b3-0")
	}
}

func TestCopiesAndPurge(t *testing.T) {
	const n = 2*purgeRows + 500
	s, peer, all := open(t), open(t), &api.ListRunsRequest{Steps: true, Scripts: true}
	for id := uint32(1); id <= n; id++ {
		j := changed(ran(id, 1, 100, 100+int64(id)), func(j *api.Job) { j.Name = strings.Repeat("x", 500) })
		for _, store := range []*Store{s, peer}[:1+min(1, 10/id)] {
			store.Add(uint64(id), []Run{{Job: j, Script: fmt.Append(nil, "#", id%3)}}, []*api.Step{{JobId: id, Name: j.Name}})
		}
	}
	expected := list(t, s, all, Live{})
	want(t, fmt.Sprint(len(strings.Fields(expected))), fmt.Sprint(2*n))
	must(t, peer.Sync())
	must(t, s.Export(t.Context(), 5, n, peer.Import))
	backup := filepath.Join(t.TempDir(), "backup.db")
	must(t, s.Backup(t.Context(), backup))
	for _, other := range []*Store{peer, openAt(t, backup)} {
		if list(t, other, all, Live{}) != expected || cpuSeconds(t, other, 0, day, Live{}) != cpuSeconds(t, s, 0, day, Live{}) {
			t.Errorf("%s differs from the original", other.path)
		}
	}
	must(t, s.Purge(100+n))
	want(t, list(t, s, all, Live{}), strings.Join(slices.Clone(strings.Fields(expected)[2*n-2:]), " "))
	left, err := s.writer.integer("SELECT (SELECT count(*) FROM steps) + (SELECT count(*) FROM scripts)")
	want(t, fmt.Sprint(left, err), "2 <nil>")
}

func BenchmarkAdd(b *testing.B) {
	s, script := open(b), []byte("#!/bin/sh\ntrue\n")
	for id := uint32(1); b.Loop(); id++ {
		j := ran(id, id%50, int64(id/1000+100), int64(id/1000+101))
		s.Add(uint64(id), []Run{{Job: j, Script: script}}, []*api.Step{{JobId: id, Id: job.BatchStep}})
		if id%250 == 0 {
			must(b, s.flush(false))
		}
	}
}
