package history

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// limitPages makes writes that grow the file fail as on a full disk.
func limitPages(t *testing.T, s *Store, pages int) {
	must(t, s.write(func(db *database) error { return db.Exec(fmt.Sprint("PRAGMA max_page_count=", pages)) }))
}

// jam leaves job 1 in the queue of a store that cannot be written.
func jam(t *testing.T, s *Store) {
	limitPages(t, s, 1)
	j := changed(ran(1, 1, 100, 200), func(j *api.Job) { j.Name = strings.Repeat("n", 1<<20) })
	s.Add(1, []Run{{Job: j, Script: []byte("#a")}}, []*api.Step{{JobId: 1, State: api.JobState_FAILED}})
	if err := s.Sync(); !fault.Is(err, fault.DiskFull) || !strings.Contains(err.Error(), s.path) {
		t.Fatalf("Sync on a full disk: %v", err)
	}
}

func TestQueriesSeeWhatCannotBeWritten(t *testing.T) {
	s := open(t)
	s.Add(1, runs(ran(2, 1, 100, 200)), nil)
	must(t, s.Sync())
	jam(t, s)
	stale := Live{
		Jobs:  []*api.Job{changed(ran(1, 1, 100, 0), func(j *api.Job) { j.State = api.JobState_RUNNING })},
		Steps: []*api.Step{{JobId: 1, State: api.JobState_RUNNING}},
	}
	want(t, list(t, s, &api.ListRunsRequest{Steps: true, Scripts: true}, stale), "1:CD#a .0:F 2:CD")
	if s.Trouble() == nil {
		t.Error("no trouble is reported")
	}
	limitPages(t, s, 1<<20)
	must(t, s.Trouble())
	want(t, fmt.Sprint(s.Unwritten()), "0")
}

func TestALongFailureDropsRowsThatAReplayBringsBack(t *testing.T) {
	const jobs = 1000
	path := filepath.Join(t.TempDir(), "history.db")
	s, err := Open(path)
	must(t, err)
	s.backlogLimit = 10 * rowOverhead
	replay := func(s *Store) {
		for id := uint32(2); id <= jobs; id++ {
			s.Add(uint64(id), runs(ran(id, 1, 100, 200)), nil)
		}
	}
	jam(t, s)
	replay(s)
	if _, err := s.Family(jobs); s.Unwritten() > 12 || err == nil {
		t.Errorf("%d rows are queued, and a query for a dropped one gave %v", s.Unwritten(), err)
	}
	limitPages(t, s, 1<<20)
	if err := s.Sync(); !errors.Is(err, ErrReplayNeeded) {
		t.Fatalf("a snapshot could be taken though rows were dropped: %v", err)
	}
	<-s.ReplayNeeded()
	if err := s.Close(); !errors.Is(err, ErrReplayNeeded) {
		t.Error(err)
	}
	s = openAt(t, path)
	replay(s)
	want(t, fmt.Sprint(len(all(t, s, &api.ListRunsRequest{})), cpuSeconds(t, s, 0, Hour, Live{})), fmt.Sprint(jobs, 200*jobs))
}

func TestAnEntryThatIsWrittenInPartIsFinishedByAReplay(t *testing.T) {
	s := open(t)
	entries := []entry{{index: 7, Run: Run{Job: ran(1, 1, 100, 200)}}, {index: 7, Run: Run{Job: ran(2, 1, 100, 200)}}}
	written, err := s.writer.commitSome(entries, 9, 1)
	must(t, err)
	must(t, s.Close())
	s = openAt(t, s.path)
	want(t, fmt.Sprint(written, s.Applied()), "1 7")
	s.Add(7, runs(entries[0].Job, entries[1].Job), nil)
	want(t, list(t, s, &api.ListRunsRequest{}, Live{}), "1:CD 2:CD")
}
