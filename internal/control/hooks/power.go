package hooks

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/program"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

// PowerPrograms runs the site's programs that power nodes down and up. They outlive the leader's term, as no other leader will
// run them again. Each logs its own failure.
type PowerPrograms struct {
	*Runner
	Config *api.Config
	// Limit is 0 for none.
	Limit time.Duration
}

// Suspend runs SuspendProgram.
func (p PowerPrograms) Suspend(nodes []string) {
	_ = p.run("SuspendProgram", p.Config.Power.SuspendProgram, nodes)
}

// ResumeFail runs ResumeFailProgram, if there is one.
func (p PowerPrograms) ResumeFail(nodes []string) {
	p.Log.Warn("nodes did not power up within ResumeTimeout", "nodes", hostlist.Fold(nodes))
	if command := p.Config.Power.ResumeFailProgram; command != "" {
		_ = p.run("ResumeFailProgram", command, nodes)
	}
}

// Resume runs ResumeProgram, for the sake of some jobs.
func (p PowerPrograms) Resume(nodes []string, jobs []*api.Job) error {
	var variables []string
	// The nodes matter more than the file.
	if path, err := writeResumeFile(nodes, jobs); err != nil {
		p.Log.Warn("ResumeProgram gets no SLURM_RESUME_FILE", "error", err)
	} else {
		defer os.Remove(path)
		variables = []string{"SLURM_RESUME_FILE=" + path}
	}
	return p.run("ResumeProgram", p.Config.Power.ResumeProgram, nodes, variables...)
}

func (p PowerPrograms) run(key, command string, nodes []string, variables ...string) error {
	list := hostlist.Fold(slices.SortedFunc(slices.Values(nodes), hostlist.Compare))
	p.Log.Info("running "+key, "nodes", list)
	err := program.Shell{
		Name: command, Command: command + ` "$1"`, Arguments: []string{list}, Limit: p.Limit,
		Env: append(jobenv.ForControllerHook(p.cluster(p.Config), nil, false), variables...),
	}.Run(context.Background())
	if err != nil {
		p.Log.Warn(key+" failed", "nodes", list, "error", err)
	}
	return err
}

// resumeFile is what SLURM_RESUME_FILE holds. A cloud's program places the nodes of one job together by it.
type resumeFile struct {
	Nodes string      `json:"all_nodes_resume"`
	Jobs  []resumeJob `json:"jobs"`
}

type resumeJob struct {
	Extra         *string `json:"extra"`
	Features      *string `json:"features"`
	ID            uint32  `json:"job_id"`
	Allocated     string  `json:"nodes_alloc"`
	Resumed       string  `json:"nodes_resume"`
	OverSubscribe string  `json:"oversubscribe"`
	Partition     string  `json:"partition"`
	Reservation   *string `json:"reservation"`
}

func writeResumeFile(nodes []string, jobs []*api.Job) (path string, err error) {
	orNull := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	nodes = slices.SortedFunc(slices.Values(nodes), hostlist.Compare)
	content, listed := resumeFile{Nodes: hostlist.Fold(nodes), Jobs: []resumeJob{}}, map[uint32]bool{}
	for _, j := range jobs {
		if listed[j.Id] {
			continue
		}
		listed[j.Id] = true
		woken := slices.DeleteFunc(slices.Clone(j.Allocation.Shares), func(share *api.Share) bool {
			_, found := slices.BinarySearchFunc(nodes, share.Node, hostlist.Compare)
			return !found
		})
		content.Jobs = append(content.Jobs, resumeJob{
			Extra: orNull(j.Queueing.GetExtra()), Features: orNull(j.Resources.GetConstraint()), ID: j.Id,
			Allocated: j.Allocation.Nodes, Resumed: job.NodeList(woken), OverSubscribe: job.OverSubscribe(j),
			Partition: j.Allocation.Partition, Reservation: orNull(job.Reservation(j)),
		})
	}
	file, err := os.CreateTemp("", "sluice-resume-")
	if err != nil {
		return "", err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(content), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}
