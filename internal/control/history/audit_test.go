package history

import (
	"fmt"
	"maps"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func actions(t *testing.T, s *Store, start, end int64) string {
	t.Helper()
	var words []string
	must(t, s.Transactions(t.Context(), start, end, func(page []*api.Transaction) error {
		for _, x := range page {
			words = append(words, x.Action)
		}
		return nil
	}))
	return strings.Join(words, " ")
}

func amended(t *testing.T, s *Store, f *api.JobFilter) (text string) {
	t.Helper()
	must(t, s.Runs(t.Context(), &api.ListRunsRequest{Filter: f}, Live{}, func(r *api.JobRun) error {
		q := r.Job.Queueing
		text += fmt.Sprintf("%d:%s,%s,%s ", r.Job.Id, q.Comment, q.Wckey, job.ExitText(r.Job.DerivedExit))
		return nil
	}))
	return text
}

func TestAPeerThatHasTheRunsStillGetsTheirAmendments(t *testing.T) {
	s, peer := open(t), open(t)
	for _, store := range []*Store{s, peer} {
		store.Add(1, runs(ran(1, 7, 100, 200), ran(2, 7, 100, 300)), nil)
	}
	amend := func(index uint64, a *api.Amendment) {
		large := strings.Repeat("x", exportBytes/2) // so that listings and exports take several pages
		s.AddAudit(index, []*api.Transaction{
			{Index: index, Time: int64(index), Action: fmt.Sprint("a", index), Info: large},
			{Index: index, Time: int64(index), Action: fmt.Sprint("b", index), Info: large, Position: 1},
		}, []*storepb.AmendRuns{{Runs: []*api.AmendedRun{{JobId: 1}}, Amendment: a}})
	}
	amend(2, &api.Amendment{Comment: new("one"), Wckey: new("key"), DerivedExit: &api.Exit{Code: 3}})
	for range 2 { // as after a replay
		amend(3, &api.Amendment{Comment: new(""), DerivedExit: &api.Exit{Signal: 9}})
	}
	must(t, s.Export(t.Context(), 1, 3, peer.Import))
	for _, store := range []*Store{s, peer} {
		want(t, amended(t, store, nil), "1:,key,0:9 2:,,0:0 ")
		want(t, amended(t, store, &api.JobFilter{Wckeys: []string{"key"}}), "1:,key,0:9 ")
		want(t, actions(t, store, 3, 3), "a3 b3")
		must(t, store.Purge(250))
		want(t, fmt.Sprint(count(t, store, "SELECT count(*) FROM amendments")), "0")
		want(t, actions(t, store, 0, math.MaxInt64), "a2 b2 a3 b3")
	}
}

func TestHourlyTotalsAreThoseOfEachHour(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h, expected, moment := hourly{}, map[int64]int64{}, rapid.Int64Range(0, 24)
		for range rapid.IntRange(0, 6).Draw(t, "spans") {
			from, to, amount := moment.Draw(t, "from")*Hour/3, moment.Draw(t, "to")*Hour/3, rapid.Int64Range(1, 9).Draw(t, "n")
			h.add(from, to, amount)
			for at := from; at < to; at += Hour / 3 {
				expected[at-at%Hour] += amount * Hour / 3
			}
		}
		if got := maps.Collect(h.totals()); !maps.Equal(got, expected) {
			t.Fatalf("got %v, want %v", got, expected)
		}
	})
}

// The node has 4 CPUs. In the second hour a job waits for 8 while 2 are held; in the third, one waits for 1 for half of it.
func TestPlannedIsBoundedByEachHoursIdleTime(t *testing.T) {
	s := open(t)
	waiter := func(id, cpus uint32, eligible int64) *api.Job {
		return &api.Job{Id: id, EligibleTime: eligible, Resources: &api.Resources{Tasks: cpus}}
	}
	cancelled := changed(waiter(2, 8, Hour), func(j *api.Job) { j.State, j.EndTime = api.JobState_CANCELLED, 2*Hour })
	node := &api.NodeEvent{Node: "n1", Tres: []*api.Count{{Name: "cpu", Count: 4}}}
	s.Add(1, runs(ran(1, 7, Hour, 2*Hour), cancelled), nil, node)
	live := Live{Jobs: []*api.Job{waiter(3, 1, 5*Hour/2), waiter(4, 9, 0)}, Now: 3 * Hour}
	waited, planned, err := s.Planned(t.Context(), 0, 3*Hour, live)
	must(t, err)
	want(t, fmt.Sprint(waited, planned), fmt.Sprint(8*Hour+Hour/2, 2*Hour+Hour/2))
}
