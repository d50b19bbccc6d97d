package job

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
)

func drawRef(t *rapid.T) *api.JobRef {
	ref := &api.JobRef{Id: rapid.Uint32Range(1, 3).Draw(t, "id"), Step: rapid.Ptr(rapid.Int32Range(0, 2), true).Draw(t, "step")}
	switch rapid.IntRange(0, 20).Draw(t, "form") {
	case 0:
	case 1:
		ref.Component = rapid.Ptr(rapid.Uint32Range(0, 1), false).Draw(t, "component")
	default:
		ref.Tasks, _ = drawTasks(t, "tasks")
	}
	return ref
}

func TestMatcherAgreesWithTestingEachReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var refs []*api.JobRef
		for range rapid.SampledFrom([]int{1, 3, 40}).Draw(t, "references") { // with and without the index of tasks
			refs = append(refs, drawRef(t))
		}
		m, err := NewMatcher(&api.JobFilter{Jobs: refs})
		if err != nil {
			t.Fatal(err)
		}
		waiting, _ := drawTasks(t, "waiting")
		if rapid.Bool().Draw(t, "stepped") {
			waiting = Tasks{{First: 3, Last: 59, Step: 7}}
		}
		for _, j := range []*api.Job{
			{Id: 1},
			{Id: 1, Array: &api.ArrayPart{JobId: 1, Waiting: waiting}},
			{Id: 3, Array: &api.ArrayPart{JobId: 1, TaskId: waiting[0].Last}},
			{Id: 3, Component: &api.Component{LeaderId: 2, Offset: 1}},
		} {
			checkMatch(t, m, j, slices.DeleteFunc(slices.Clone(refs), func(ref *api.JobRef) bool { return !Names(ref, j) }))
		}
	})
}

// checkMatch compares a matcher's answers with the references that name j.
func checkMatch(t *rapid.T, m *Matcher, j *api.Job, want []*api.JobRef) {
	got := m.Refs(j)
	for _, ref := range want {
		if !slices.ContainsFunc(got, func(other *api.JobRef) bool { return proto.Equal(ref, other) }) {
			t.Fatalf("%v names %v, and is not among %v", ref, j, got)
		}
	}
	if slices.ContainsFunc(got, func(ref *api.JobRef) bool { return !Names(ref, j) }) || m.Matches(j) != (len(want) > 0) {
		t.Fatalf("%v: got %v and %v, want %v", j, m.Matches(j), got, want)
	}
	namesStep := slices.ContainsFunc(want, func(ref *api.JobRef) bool { return ref.Step == nil || *ref.Step == 1 })
	if m.MatchesStep(j, 1) != namesStep {
		t.Fatalf("step 1 of %v: want %v", j, namesStep)
	}
	if len(j.Array.GetWaiting()) == 0 || len(want) == 0 {
		return
	}
	named := slices.DeleteFunc(slices.Collect(TasksOf(j.Array).All()), func(task uint32) bool {
		return !slices.ContainsFunc(want, func(ref *api.JobRef) bool { return len(ref.Tasks) == 0 || Tasks(ref.Tasks).Has(task) })
	})
	if narrow := TasksOf(m.Narrow(j).Array); !narrow.Valid() || !slices.Equal(slices.Collect(narrow.All()), named) {
		t.Fatalf("%v is narrowed to %v, want %v", j, narrow, named)
	}
}

// BenchmarkMatcher tests n started tasks of an array against n references to two tasks each.
func BenchmarkMatcher(b *testing.B) {
	for _, n := range []uint32{10_000, 100_000} {
		filter := &api.JobFilter{}
		for i := range n {
			filter.Jobs = append(filter.Jobs, &api.JobRef{Id: 1, Tasks: Tasks{{First: i, Last: i + 1, Step: 1}}})
		}
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				m, _ := NewMatcher(filter)
				for i := range n {
					m.Matches(&api.Job{Id: 2 + i, Array: &api.ArrayPart{JobId: 1, TaskId: i}})
				}
			}
		})
	}
}
