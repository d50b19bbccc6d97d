package history

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// taskLists keeps a listing from showing a task twice. Tasks that were cancelled together while they waited have one record. If
// they are queued again, each gets a record of its own as it starts, which is listed before that list, and seldom has its id.
type taskLists struct {
	family uint32
	// lists are the family's records of many tasks, which wait for its end.
	lists []*api.Job
	// reruns has the latest run of each task that has had more than one.
	reruns map[uint32]uint32
}

// pass takes a listing's next record, or nil at its end, and calls show for those that can now be shown.
func (t *taskLists) pass(j *api.Job, show func(*api.Job) error) error {
	if j == nil || job.Family(j) != t.family {
		if err := t.flush(show); err != nil || j == nil {
			return err
		}
		t.family = job.Family(j)
	}
	if len(j.Array.GetWaiting()) > 0 {
		t.lists = append(t.lists, j)
		return nil
	}
	t.note(j)
	return show(j)
}

func (t *taskLists) note(j *api.Job) {
	if j.Run == 0 || j.Array == nil {
		return
	}
	if t.reruns == nil {
		t.reruns = map[uint32]uint32{}
	}
	for task := range job.TasksOf(j.Array).All() {
		t.reruns[task] = max(t.reruns[task], j.Run)
	}
}

func (t *taskLists) flush(show func(*api.Job) error) error {
	defer func() { t.lists, t.reruns = nil, nil }()
	if len(t.lists) > 1 {
		for _, j := range t.lists {
			t.note(j)
		}
	}
	for _, j := range t.lists {
		if len(t.reruns) > 0 {
			current, stale := job.TasksOf(j.Array).Divide(func(task uint32) bool { return t.reruns[task] <= j.Run })
			if len(current) == 0 {
				continue
			}
			if len(stale) > 0 {
				j = job.Copy(j)
				j.Array = job.WithTasks(j.Array, current)
			}
		}
		if err := show(j); err != nil {
			return err
		}
	}
	return nil
}
