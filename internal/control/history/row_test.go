package history

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

func count(t testing.TB, s *Store, sql string) (n int64) {
	t.Helper()
	must(t, s.read(t.Context(), func(db *database) (err error) {
		n, err = db.integer(sql)
		return err
	}))
	return n
}

func all(t testing.TB, s *Store, q *api.ListRunsRequest) (list []*api.JobRun) {
	t.Helper()
	must(t, s.Runs(t.Context(), q, Live{}, func(run *api.JobRun) error {
		list = append(list, run)
		return nil
	}))
	return list
}

// wordyTask is a task of array 1 in which everything that can be large is. Each differs from the others in small things.
func wordyTask(task uint32) (*api.Job, *api.Step) {
	large := func(word string) string { return strings.Repeat(word, 5000) }
	j := ran(task+1, 1, 100, 200+int64(task))
	j.Array = &api.ArrayPart{JobId: 1, TaskId: task}
	j.Name, j.Cause = large("n"), large("c")
	j.Program = &api.Program{Arguments: strings.Fields(large("file ")), SubmitLine: large("line"), SessionId: task}
	j.Queueing = &api.Queueing{Comment: large("comment"), Begin: int64(task)}
	j.Resources = &api.Resources{ExcludedNodes: large("x,")}
	j.Allocation.Nodes, j.Allocation.Billing = large("n,"), uint64(task)
	j.Dependency = &api.Dependency{}
	for id := range uint32(500) {
		j.Dependency.Conditions = append(j.Dependency.Conditions, &api.Condition{JobId: id})
	}
	return j, &api.Step{JobId: j.Id, SubmitLine: large("srun"), Nodes: large("s,"), EndTime: 150}
}

func TestLargeFieldsAreStoredOnceAndPurgedWithTheirLastRow(t *testing.T) {
	const tasks = 300
	s, peer := open(t), open(t)
	for task := range uint32(tasks) {
		j, step := wordyTask(task)
		for range 2 { // as in a replay
			s.Add(uint64(task+1), runs(j), []*api.Step{step})
		}
	}
	must(t, s.Export(t.Context(), 0, tasks, peer.Import))
	for _, store := range []*Store{s, peer} {
		j, step := wordyTask(0)
		size := count(t, store, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
		if limit := int64(2*(j.SizeVT()+step.SizeVT()) + tasks*2000); size > limit {
			t.Errorf("the file has %d bytes, want at most %d", size, limit)
		}
		must(t, store.Purge(200+tasks-2))
		left := all(t, store, &api.ListRunsRequest{Steps: true})
		want(t, fmt.Sprint(len(left)), "2")
		for _, run := range left {
			j, step := wordyTask(run.Job.Array.TaskId)
			if !proto.Equal(run, &api.JobRun{Job: j, Steps: []*api.Step{step}}) {
				t.Errorf("task %d came back changed", run.Job.Array.TaskId)
			}
		}
		if left[0].Job.Dependency != left[1].Job.Dependency {
			t.Error("a shared field was decoded twice")
		}
		must(t, store.Purge(200+tasks))
		want(t, fmt.Sprint(count(t, store, "SELECT count(*) FROM parts")), "0")
	}
}

func TestAnyRunComesBackAsItWas(t *testing.T) {
	s, id := open(t), uint32(0)
	words := rapid.Custom(func(r *rapid.T) string {
		return strings.Repeat("w", rapid.SampledFrom([]int{0, 9, 300, largeBytes - 3, largeBytes, 2000}).Draw(r, "size"))
	})
	rapid.Check(t, func(r *rapid.T) {
		id++
		j := ran(id, 1, 100, 200)
		j.Name, j.Cause, j.Queueing.Comment = words.Draw(r, "name"), words.Draw(r, "cause"), words.Draw(r, "comment")
		j.Program = &api.Program{
			WorkDir: words.Draw(r, "dir"), Arguments: rapid.SliceOfN(words, 0, 3).Draw(r, "arguments"),
			SubmitLine: words.Draw(r, "line"),
		}
		before := proto.CloneOf(j)
		s.Add(uint64(id), runs(j), nil)
		got := all(t, s, &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: id}}}})
		if len(got) != 1 || !proto.Equal(got[0].Job, before) || !proto.Equal(j, before) {
			r.Fatalf("got %v", got)
		}
	})
}

func TestFormat1IsMigratedByTheFirstWriteAndKeepsItsRows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history.db")
	must(t, createPrivate(path))
	setup := fmt.Sprint("PRAGMA journal_mode=WAL;", schema, "PRAGMA user_version=1; PRAGMA application_id=", applicationID)
	db, err := connect(path, setup)
	must(t, err)
	old, oldStep := wordyTask(0)
	record, _ := old.MarshalVT()
	stepRecord, _ := oldStep.MarshalVT()
	must(t, db.run("INSERT INTO runs VALUES (1, 1, 0, 1, 0, 1, 90, 200, 1, NULL, ?)", blob(record)))
	must(t, db.run("INSERT INTO steps VALUES (1, 0, 0, 1, ?)", blob(stepRecord)))
	must(t, db.close())
	before, _ := os.ReadFile(path)

	check := func(s *Store, rows int) {
		got := all(t, s, &api.ListRunsRequest{Steps: true})
		if len(got) != rows || !proto.Equal(got[0], &api.JobRun{Job: old, Steps: []*api.Step{oldStep}}) {
			t.Fatalf("got %d runs, or the old one changed", len(got))
		}
	}
	s := openAt(t, path)
	check(s, 1)
	must(t, s.Close())
	if after, _ := os.ReadFile(path); string(after) != string(before) {
		t.Error("reading changed the file")
	}

	s = openAt(t, path)
	next, _ := wordyTask(1)
	s.Add(2, runs(next), nil)
	must(t, s.Close())
	s = openAt(t, path)
	check(s, 2)
	want(t, fmt.Sprint(count(t, s, "PRAGMA user_version")), "3")
	want(t, fmt.Sprint(count(t, s, "SELECT length(record) FROM runs WHERE seq = 1")), fmt.Sprint(len(record)))
	must(t, s.Purge(201))
	want(t, job.Label(all(t, s, &api.ListRunsRequest{})[0].Job), "1_1")
}
