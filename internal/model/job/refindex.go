package job

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
)

// refIndex finds the references that name a job. A filter may hold 200,000 of them, all to one array with as many
// records, so testing each reference against each record would not do.
type refIndex struct {
	// whole has the references that list no tasks, and steps says which steps they name. Repeats are left out.
	whole map[refKey][]*api.JobRef
	steps map[stepKey]bool
	// tasks has the other references, by array.
	tasks map[uint32]*taskRefs
}

// refKey is a job's id, or its family's, and the component of a heterogeneous job or the stamp of a SLUID if one is named.
type refKey struct {
	id, component uint32
	isComponent   bool
	stamp         uint32
}

type stepKey struct {
	refKey
	step   int32
	isStep bool
}

// taskRefs are the references to some tasks of one array.
type taskRefs struct {
	refs []*api.JobRef
	// byTask lists every task that they name, in order. It is nil if their ranges are few enough to test one by one,
	// so that 7_[1-1000000] costs no memory.
	byTask []namedTask
}

// namedTask is a task, and the position of a reference that names it.
type namedTask struct{ task, ref uint32 }

const maxUnindexedRanges = 64

func newRefIndex(refs []*api.JobRef) refIndex {
	x := refIndex{whole: map[refKey][]*api.JobRef{}, steps: map[stepKey]bool{}, tasks: map[uint32]*taskRefs{}}
	for _, ref := range refs {
		if len(ref.Tasks) > 0 {
			if x.tasks[ref.Id] == nil {
				x.tasks[ref.Id] = &taskRefs{}
			}
			x.tasks[ref.Id].refs = append(x.tasks[ref.Id].refs, ref)
			continue
		}
		key := stepKey{refKey{ref.Id, ref.GetComponent(), ref.Component != nil, ref.Stamp}, ref.GetStep(), ref.Step != nil}
		if !x.steps[key] {
			x.steps[key] = true
			x.whole[key.refKey] = append(x.whole[key.refKey], ref)
		}
	}
	for _, t := range x.tasks {
		t.index()
	}
	return x
}

func (t *taskRefs) index() {
	ranges, tasks := 0, 0
	for _, ref := range t.refs {
		ranges += len(ref.Tasks)
		tasks += Tasks(ref.Tasks).Count()
	}
	if ranges <= maxUnindexedRanges {
		return
	}
	t.byTask = make([]namedTask, 0, tasks)
	for i, ref := range t.refs {
		for task := range Tasks(ref.Tasks).All() {
			t.byTask = append(t.byTask, namedTask{task, uint32(i)})
		}
	}
	slices.SortFunc(t.byTask, func(a, b namedTask) int { return cmp.Compare(a.task, b.task) })
}

// keysOf appends the keys under which a reference that lists no tasks would name j. There are at most four.
func keysOf(keys []refKey, j *api.Job) []refKey {
	keys = append(keys, refKey{id: Family(j)}, refKey{id: j.Id, stamp: Stamp(j)})
	if j.Id != Family(j) {
		keys = append(keys, refKey{id: j.Id})
	}
	if c := j.Component; c != nil {
		keys = append(keys, refKey{id: c.LeaderId, component: c.Offset, isComponent: true})
	}
	return keys
}

// namesWhole reports whether a reference that lists no tasks names j.
func (x refIndex) namesWhole(j *api.Job) bool {
	return slices.ContainsFunc(keysOf(make([]refKey, 0, 4), j), func(key refKey) bool { return len(x.whole[key]) > 0 })
}

// namesStep reports whether a reference names that step of j, or j with all its steps.
func (x refIndex) namesStep(j *api.Job, step int32) bool {
	for _, key := range keysOf(make([]refKey, 0, 4), j) {
		if x.steps[stepKey{refKey: key}] || x.steps[stepKey{key, step, true}] {
			return true
		}
	}
	return slices.ContainsFunc(x.taskRefs(j), func(ref *api.JobRef) bool { return ref.Step == nil || *ref.Step == step })
}

// refs returns all the references that name j.
func (x refIndex) refs(j *api.Job) (refs []*api.JobRef) {
	for _, key := range keysOf(make([]refKey, 0, 4), j) {
		refs = append(refs, x.whole[key]...)
	}
	return append(refs, x.taskRefs(j)...)
}

// taskRefs returns the references that list some of j's tasks, in the filter's order.
func (x refIndex) taskRefs(j *api.Job) (refs []*api.JobRef) {
	if j.Array == nil || x.tasks[j.Array.JobId] == nil {
		return nil
	}
	t, own := x.tasks[j.Array.JobId], TasksOf(j.Array)
	if t.byTask == nil {
		return slices.DeleteFunc(slices.Clone(t.refs), func(ref *api.JobRef) bool { return !own.Overlaps(ref.Tasks) })
	}
	var positions []uint32
	t.among(own, func(named namedTask) { positions = append(positions, named.ref) })
	slices.Sort(positions)
	for _, i := range slices.Compact(positions) {
		refs = append(refs, t.refs[i])
	}
	return refs
}

// listedTasks returns those of an array record's tasks that a reference lists.
func (x refIndex) listedTasks(a *api.ArrayPart) (listed Tasks) {
	t, own := x.tasks[a.JobId], TasksOf(a)
	switch {
	case t == nil:
	case t.byTask != nil:
		t.among(own, func(named namedTask) {
			if len(listed) == 0 || listed[len(listed)-1].Last != named.task {
				listed = listed.extend(named.task)
			}
		})
	default:
		for _, ref := range t.refs {
			in, _ := own.Split(ref.Tasks)
			listed = append(listed, in...)
		}
		if len(t.refs) > 1 {
			listed = listed.merged()
		}
	}
	return listed
}

// among visits the entries of byTask whose task is in a set, in order. It leaps over whatever only one of them has.
func (t *taskRefs) among(set Tasks, visit func(namedTask)) {
	entries := t.byTask
	compare := func(e namedTask, task uint32) int { return cmp.Compare(e.task, task) }
	for _, r := range set {
		for next := r.First; next <= r.Last; {
			i, _ := slices.BinarySearchFunc(entries, next, compare)
			entries = entries[i:]
			for len(entries) > 0 && entries[0].task == next {
				visit(entries[0])
				entries = entries[1:]
			}
			if len(entries) == 0 {
				return
			}
			next = r.First + uint32(ceilDiv(uint64(entries[0].task-r.First), uint64(r.Step)))*r.Step
		}
	}
}
