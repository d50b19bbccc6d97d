package mesh

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Runs keeps a file for each run on this host, beside the sockets, so that srun finds its job's first node while the
// controllers are away or after the agent has restarted. The file holds the run's grant, and its name says whether the first
// node is here.
type Runs struct {
	Home home.Home
	Host string
}

// Create makes the folder for those files, which also tells commands that this host belongs to a site.
func (r Runs) Create() error { return os.MkdirAll(r.Home.RunsDir(), 0o711) }

func (r Runs) paths(id uint32) (first, other string) {
	first = r.Home.FirstMark(id)
	return first, strings.TrimSuffix(first, filepath.Ext(first))
}

// Grant returns the grant of a job that runs on this host, or nil.
func (r Runs) Grant(id uint32) []byte {
	first, other := r.paths(id)
	grant, err := os.ReadFile(other)
	if err != nil {
		grant, _ = os.ReadFile(first)
	}
	return grant
}

// Jobs lists the jobs that have a run here.
func (r Runs) Jobs() (ids []uint32) {
	entries, _ := os.ReadDir(r.Home.RunsDir()) // with no folder there are none
	for _, entry := range entries {
		number, _, _ := strings.Cut(entry.Name(), ".")
		if id, err := strconv.ParseUint(number, 10, 32); err == nil {
			ids = append(ids, uint32(id))
		}
	}
	return ids
}

func (r Runs) note(run *hostpb.Run) error {
	path, stale := r.paths(run.Job.Id)
	if job.FirstHost(run.Job) != r.Host {
		path, stale = stale, path
	}
	_ = os.Remove(stale)
	draft := filepath.Join(r.Home.RunsDir(), "draft")
	if err := os.WriteFile(draft, run.Grant, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

func (r Runs) forget(id uint32) {
	first, other := r.paths(id)
	_, _ = os.Remove(first), os.Remove(other)
}

// Watch returns a link that writes a run's file when its order passes, and removes it when its end does.
func (r Runs) Watch(link Link) Link { return watched{link, r} }

type watched struct {
	Link
	runs Runs
}

func (w watched) Send(order *hostpb.Order) error {
	if order.Complete {
		ordered := map[uint32]bool{}
		for _, run := range order.Runs {
			ordered[run.Job.Id] = true
		}
		for _, id := range slices.DeleteFunc(w.runs.Jobs(), func(id uint32) bool { return ordered[id] }) {
			w.runs.forget(id)
		}
	}
	for _, run := range order.Runs {
		// A run that is ending here may have been reported already, and then nothing would remove its note.
		if job.Active(run.Job) && job.ShareOnHost(run.Job.Allocation, w.runs.Host) != nil {
			_ = w.runs.note(run) // without a note, the leader is asked
		}
	}
	return w.Link.Send(order)
}

func (w watched) Recv() (*hostpb.Report, error) {
	report, err := w.Link.Recv()
	for _, end := range report.GetEnds() {
		w.runs.forget(end.Id.GetJobId())
	}
	return report, err
}
