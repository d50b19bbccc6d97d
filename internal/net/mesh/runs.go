package mesh

import (
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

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

func (r Runs) keepOnly(jobs map[uint32]bool) {
	for _, id := range r.Jobs() {
		if !jobs[id] {
			r.forget(id)
		}
	}
}

// Watch returns a link that writes a run's file when its order passes, and removes it when its end does.
func (r Runs) Watch(link Link) Link {
	return &watched{Link: link, runs: r, ended: map[runID]uint64{}}
}

type watched struct {
	Link
	runs Runs

	mu sync.Mutex
	// ended has the sequence number of each report of an end that the leader has yet to acknowledge. Until then it may order
	// the run again, as it does on each new link, and nothing would remove a note that was written for that order.
	ended map[runID]uint64
}

type runID struct{ job, run uint32 }

func (w *watched) Send(order *hostpb.Order) error {
	w.follow(order)
	return w.Link.Send(order)
}

func (w *watched) follow(order *hostpb.Order) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if order.Complete {
		ordered := map[uint32]bool{}
		for _, run := range order.Runs {
			ordered[run.Job.Id] = true
		}
		w.runs.keepOnly(ordered)
	}
	for _, run := range order.Runs {
		// One that the leader is ending may have been reported, and acknowledged, already.
		_, over := w.ended[runID{run.Job.Id, run.Job.Run}]
		if !over && job.Active(run.Job) && job.ShareOnHost(run.Job.Allocation, w.runs.Host) != nil {
			_ = w.runs.note(run) // without a note, the leader is asked
		}
	}
	maps.DeleteFunc(w.ended, func(_ runID, sequence uint64) bool { return sequence <= order.Acknowledged })
}

func (w *watched) Recv() (*hostpb.Report, error) {
	report, err := w.Link.Recv()
	w.mu.Lock()
	defer w.mu.Unlock()
	if hello := report.GetHello(); hello != nil { // an order may have been lost with the last link
		has := map[uint32]bool{}
		for _, id := range hello.Runs {
			has[id.JobId] = true
		}
		w.runs.keepOnly(has)
	}
	for _, end := range report.GetEnds() {
		w.ended[runID{end.Id.GetJobId(), end.Id.GetRun()}] = report.Sequence
		w.runs.forget(end.Id.GetJobId())
	}
	return report, err
}
