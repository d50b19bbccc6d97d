package view

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Queue is one answer to ListJobs, with the settings by which it is put into words.
type Queue struct {
	Jobs    []Job
	Steps   []Step
	Cluster string
	Now     int64
	Times   units.TimeFormat
	// NoConvert keeps sizes in MiB, and Expand fills in the patterns of file names.
	NoConvert, Expand bool

	// TaskListWidth cuts the list of an array's tasks, unless it is zero.
	TaskListWidth int

	// tracked names the TRES that the cluster accounts for.
	tracked []string
}

// AddPage takes in one message of the answer to a ListJobs call that asked for packed jobs.
func (q *Queue) AddPage(page *api.ListJobsResponse) error {
	jobs, err := job.Unpack(page.Jobs)
	if err != nil {
		return err
	}
	q.Jobs = slices.Grow(q.Jobs, len(jobs))
	for _, j := range jobs {
		if len(j.Allocation.GetResizes()) > 0 {
			j = job.Copy(j)
			j.Resources = job.ResizedRequest(j)
		}
		q.Jobs = append(q.Jobs, Job{Job: j, Queue: q})
	}
	for _, step := range page.Steps {
		q.Steps = append(q.Steps, Step{Step: step})
	}
	q.Cluster = cmp.Or(q.Cluster, page.Cluster)
	if len(page.TrackedTres) > 0 {
		q.tracked = page.TrackedTres
	}
	return nil
}

// Finish follows the last page. It links each step to its job, which may have come in another page.
func (q *Queue) Finish(now int64) {
	linked := q.Steps[:0]
	for _, step := range q.Steps {
		i, found := slices.BinarySearchFunc(q.Jobs, step.JobId, func(j Job, id uint32) int { return cmp.Compare(j.Id, id) })
		if found {
			linked = append(linked, Step{step.Step, q.Jobs[i]})
		}
	}
	q.Steps, q.Now = linked, now
}

// SplitArrays gives each waiting task of an array a line of its own.
func (q *Queue) SplitArrays() {
	lines := make([]Job, 0, len(q.Jobs))
	for _, j := range q.Jobs {
		if len(j.Array.GetWaiting()) == 0 {
			lines = append(lines, j)
		}
		for task := range job.Tasks(j.Array.GetWaiting()).All() {
			j.taskPlusOne = task + 1
			lines = append(lines, j)
		}
	}
	q.Jobs = lines
}

// SplitPartitions gives a waiting job a line for each of its partitions, or for those among wanted.
func (q *Queue) SplitPartitions(wanted []string) {
	lines := make([]Job, 0, len(q.Jobs))
	for _, j := range q.Jobs {
		for i, name := range job.Partitions(j.Job) {
			if len(wanted) == 0 || slices.Contains(wanted, name) {
				j.partitionPlusOne = uint32(i) + 1
				lines = append(lines, j)
			}
		}
	}
	q.Jobs = lines
}

// Time writes a point in time, or unset if there is none.
func (q *Queue) Time(at int64, unset string) string {
	if at <= 0 {
		return unset
	}
	return q.Times.Format(at)
}

// Size writes an amount of memory or disk.
func (q *Queue) Size(mib int64) string {
	if q.NoConvert && mib != 0 {
		return format.Int(mib) + "M"
	}
	return units.Memory(mib)
}

// Tres writes amounts of resources, leaving out those that the cluster does not track.
func (q *Queue) Tres(t job.Tres) string {
	text := t.Tracked(q.tracked).String()
	if memory := t.Get(job.TresMemory); q.NoConvert {
		text = strings.Replace(text, "mem="+units.Memory(memory), "mem="+q.Size(memory), 1)
	}
	return text
}
