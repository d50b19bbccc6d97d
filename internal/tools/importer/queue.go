package importer

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// number is how Slurm's JSON writes most: as an object that can also say "unset" or "infinite".
type number struct {
	Set, Infinite bool
	Number        int64
}

// queued is a record of `squeue --json`. JSON is the one listing in which a user's text cannot pass for another field.
type queued struct {
	ID         uint32   `json:"job_id"`
	State      []string `json:"job_state"`
	Reason     string   `json:"state_reason"`
	Held       bool     `json:"hold"`
	Batch      bool     `json:"batch_flag"`
	Cron       string   `json:"cron"`
	Flags      []string `json:"flags"`
	UID        uint32   `json:"user_id"`
	GID        uint32   `json:"group_id"`
	Restarts   uint32   `json:"restart_cnt"`
	Submitted  number   `json:"submit_time"`
	Eligible   number   `json:"eligible_time"`
	Accruing   number   `json:"accrue_time"`
	Array      number   `json:"array_job_id"`
	Task       number   `json:"array_task_id"`
	Tasks      string   `json:"array_task_string"`
	MaxRunning number   `json:"array_max_tasks"`
	Leader     number   `json:"het_job_id"`
	// AdminComment ends in a mark once an import has touched the job.
	AdminComment string `json:"admin_comment"`
	request
}

// request is what the tasks of an array must have in common to be brought as one.
type request struct {
	Name          string `json:"name"`
	Command       string `json:"command"`
	SubmitLine    string `json:"submit_line"`
	SubmitHost    string `json:"allocating_node"`
	Account       string `json:"account"`
	Partition     string `json:"partition"`
	QOS           string `json:"qos"`
	Reservation   string `json:"resv_name"`
	WCKey         string `json:"wckey"`
	Comment       string `json:"comment"`
	Extra         string `json:"extra"`
	Dependency    string `json:"dependency"`
	Features      string `json:"features"`
	Prefer        string `json:"prefer"`
	Licenses      string `json:"licenses"`
	RequiredNodes string `json:"required_nodes"`
	ExcludedNodes string `json:"excluded_nodes"`
	WorkDir       string `json:"current_working_directory"`
	Stdin         string `json:"standard_input"`
	Stdout        string `json:"standard_output"`
	Stderr        string `json:"standard_error"`
	MailUser      string `json:"mail_user"`
	MailType      words  `json:"mail_type"`
	Nice          int64  `json:"nice"`
	Requeue       bool   `json:"requeue"`
	TimeLimit     number `json:"time_limit"`
	TimeMin       number `json:"time_minimum"`
	Deadline      number `json:"deadline"`
	MaxNodes      number `json:"max_nodes"`
	TaskCount     number `json:"tasks"`
	TasksPerNode  number `json:"tasks_per_node"`
	CPUsPerTask   number `json:"cpus_per_task"`
	MemoryPerCPU  number `json:"memory_per_cpu"`
	MemoryPerNode number `json:"memory_per_node"`
	TresPerJob    string `json:"tres_per_job"`
	TresPerNode   string `json:"tres_per_node"`
	TresPerSocket string `json:"tres_per_socket"`
	TresPerTask   string `json:"tres_per_task"`
	Tres          string `json:"tres_req_str"`
}

// words is a list of flags, joined by commas so that it can be compared.
type words string

func (w *words) UnmarshalJSON(data []byte) error {
	var list []string
	err := json.Unmarshal(data, &list)
	*w = words(strings.Join(list, ","))
	return err
}

// waits is false for a requeued job while its last run is still ending.
func (q *queued) waits() bool {
	return slices.Contains(q.State, "PENDING") && !slices.Contains(q.State, "COMPLETING")
}

func (q *queued) over() bool {
	state, _ := job.ParseState(strings.Join(q.State, ""))
	return job.Final(state)
}

// tasks are the indexes that an array's record stands for.
func (q *queued) tasks() string {
	list, _, _ := strings.Cut(q.Tasks, "%")
	return cmp.Or(list, format.Int(q.Task.Number))
}

// ref names this record alone for scontrol, to which an array's id means all its tasks.
func (q *queued) ref() string {
	if q.Array.Number == 0 {
		return format.Int(q.ID)
	}
	return format.Int(q.Array.Number) + "_[" + q.tasks() + "]"
}

// A family is the records of a job, an array or a heterogeneous job, in order of id.
type family struct {
	id      uint32
	records []*queued
}

func (f family) waiting() []*queued {
	return slices.DeleteFunc(slices.Clone(f.records), func(q *queued) bool { return !q.waits() })
}

// queue lists the families that have not ended, in order of id. It holds one record's JSON at a time.
func (s Slurm) queue(ctx context.Context) (families []family, _ error) {
	byID := map[uint32][]*queued{}
	read := func(out io.Reader) error {
		decoder := json.NewDecoder(out)
		_, err := decoder.Token()
		for err == nil && decoder.More() {
			var key json.Token
			if key, err = decoder.Token(); key != "jobs" {
				err = cmp.Or(err, decoder.Decode(new(json.RawMessage)))
				continue
			}
			for _, err = decoder.Token(); err == nil && decoder.More(); {
				q := &queued{}
				if err = decoder.Decode(q); !q.over() {
					id := uint32(cmp.Or(q.Array.Number, q.Leader.Number, int64(q.ID)))
					byID[id] = append(byID[id], q)
				}
			}
			break
		}
		if err != nil {
			return fault.Hintf(unreadable, "squeue --json: %v", err).Hintf("--waiting needs Slurm 23.11 or later")
		}
		return nil
	}
	err := s.stream(ctx, read, "squeue", "--all", "--json")
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		slices.SortFunc(byID[id], func(a, b *queued) int { return cmp.Compare(a.ID, b.ID) })
		families = append(families, family{id, byID[id]})
	}
	return families, err
}
