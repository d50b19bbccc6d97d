package history

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
)

// work counts the steps of SQLite's virtual machine in a query, which unlike time does not depend on the host.
func work(s *Store, query func()) (steps int) {
	query()
	for _, db := range s.readers {
		for _, statement := range db.statements {
			steps += statement.Status(sqlite3.STMTSTATUS_VM_STEP, true)
		}
	}
	return steps
}

// array holds n tasks of job 1 with a command line of n words, and n events for each of two nodes.
func array(t testing.TB, n int) *Store {
	s, program := open(t), &api.Program{Arguments: strings.Fields(strings.Repeat("file ", n))}
	for task := range uint32(n) {
		j := ran(task+1, 1, 100, 200)
		j.Array, j.Program = &api.ArrayPart{JobId: 1, TaskId: task}, program
		s.Add(uint64(j.Id), runs(j), nil,
			&api.NodeEvent{Node: "a", Start: int64(task)}, &api.NodeEvent{Node: "b", Start: int64(task)})
	}
	must(t, s.Sync())
	return s
}

func TestQueriesGrowNoFasterThanTheirAnswers(t *testing.T) {
	filtered := func(add func(f *api.JobFilter, i, n uint32)) func(*Store, int) {
		return func(s *Store, n int) {
			filter := &api.JobFilter{}
			for i := range uint32(n / 10) {
				add(filter, i, uint32(n))
			}
			all(t, s, &api.ListRunsRequest{Filter: filter})
		}
	}
	const n = 200
	small, large := array(t, n), array(t, 10*n)
	for name, c := range map[string]struct {
		query  func(s *Store, n int)
		growth int
	}{
		"one job many times": {filtered(func(f *api.JobFilter, _, _ uint32) {
			f.Jobs = append(f.Jobs, &api.JobRef{Id: 1})
		}), 12},
		"one user many times": {filtered(func(f *api.JobFilter, _, _ uint32) { f.Uids = append(f.Uids, 1) }), 12},
		"wide sparse ranges": {filtered(func(f *api.JobFilter, i, n uint32) {
			f.Jobs = append(f.Jobs, &api.JobRef{Id: 1, Tasks: []*api.TaskRange{{First: i, Last: i + n, Step: n}}})
		}), 12},
		"family": {func(s *Store, n int) {
			jobs, err := s.Family(1)
			want(t, fmt.Sprint(len(jobs), err), fmt.Sprint(n, nil))
		}, 12},
		"a moment's events": {func(s *Store, _ int) { must(t, s.Events(t.Context(), 50, 51, func(*api.NodeEvent) {})) }, 1},
	} {
		few, many := work(small, func() { c.query(small, n) }), work(large, func() { c.query(large, 10*n) })
		if few == 0 || many > c.growth*few {
			t.Errorf("%s: %d steps, and %d at ten times the size", name, few, many)
		}
	}
}

func BenchmarkWordyArray(b *testing.B) {
	for _, n := range []int{3000, 30000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				_, err := array(b, n).Family(1)
				must(b, err)
			}
		})
	}
}
