package web

import (
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// row is what lists show of a job. It does not change once it is made.
type row struct {
	// Ref names the job in links. Array is the id of its array if the row stands for that, and not for one task.
	Ref   string `json:"ref"`
	Array uint32 `json:"array,omitempty"`
	// Run counts from 0. Rerun marks a run that another has followed.
	Run       uint32 `json:"run"`
	Rerun     bool   `json:"rerun,omitempty"`
	Label     string `json:"label"`
	Name      string `json:"name"`
	User      string `json:"user"`
	Account   string `json:"account"`
	Partition string `json:"partition"`
	State     string `json:"state"`
	Reason    string `json:"reason"`
	// Where holds its nodes, or those that are planned for it.
	Where     string  `json:"where"`
	Nodes     int64   `json:"nodes"`
	CPUs      int64   `json:"cpus"`
	GPUs      float64 `json:"gpus"`
	Tasks     int     `json:"tasks"`
	Priority  uint32  `json:"priority"`
	Submitted int64   `json:"submitted"`
	// Start and End are forecasts while they lie ahead, and 0 if unknown.
	Start   int64  `json:"start"`
	End     int64  `json:"end"`
	Limit   int64  `json:"limit"`
	Elapsed int64  `json:"elapsed"`
	Exit    string `json:"exit,omitempty"`

	key   runKey
	place int64
	state api.JobState
	// running is the record, kept only while the job holds nodes.
	running *api.Job
}

type runKey struct{ id, run uint32 }

func newRow(record *api.Job, q *view.Queue) *row {
	j := view.Job{Job: record, Queue: q}
	r := &row{
		Ref:       job.RefText(job.RefTo(record)),
		Run:       j.Run,
		Label:     job.Label(record),
		Name:      j.Name,
		User:      j.Owner.GetUser(),
		Account:   j.Queueing.GetAccount(),
		Partition: j.Partition(),
		State:     job.StateName(job.Shown(record)),
		Reason:    j.Reason,
		Where:     j.PlannedNodes,
		Nodes:     int64(j.NodeCount()),
		CPUs:      int64(j.CPUCount()),
		GPUs:      job.Requested(j.Resources).Find(job.TresGPU).Exact(),
		Tasks:     job.Count(record),
		Priority:  j.Priority,
		Submitted: j.SubmitTime,
		Start:     j.Start(),
		End:       j.End(),
		Limit:     j.TimeLimit,
		Elapsed:   j.Elapsed(),
		key:       runKey{j.Id, j.Run},
		place:     j.SortKey(),
		state:     job.Shown(record),
	}
	if j.Allocation != nil {
		r.Where, r.GPUs = j.Allocation.Nodes, job.Held(record).Find(job.TresGPU).Exact()
	}
	if job.Allocated(record) {
		r.running = record
	} else if job.Ended(record) {
		r.Exit = job.ExitText(j.Exit)
	}
	if job.Ended(record) && j.Allocation == nil {
		r.Start, r.Exit = 0, "" // it never ran
	}
	if r.Tasks > 1 {
		r.Ref, r.Array = fmt.Sprint(j.Array.JobId), j.Array.JobId
	}
	return r
}

// at returns the row as it reads at a later time.
func (r *row) at(now int64) row {
	shown := *r
	shown.Elapsed = r.elapsed(now)
	return shown
}

func (r *row) elapsed(now int64) int64 {
	if r.running == nil {
		return r.Elapsed
	}
	return job.Elapsed(r.running, now)
}

func (r *row) waits() bool {
	return r.state == api.JobState_PENDING || r.state == api.JobState_SPECIAL_EXIT
}

// listed reports whether a list of partitions has one.
func listed(list, name string) bool {
	for partition := range strings.SplitSeq(list, ",") {
		if partition == name {
			return true
		}
	}
	return false
}
