package web

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/tools/traffic"
)

const (
	maxHeatCells    = 64
	maxTrafficBytes = 1 << 30
)

// heatMap is the bytes that ranks sent, by sender and then receiver. Each cell covers Span ranks of both.
type heatMap struct {
	Ranks int       `json:"ranks"`
	Span  int       `json:"span"`
	Bytes [][]int64 `json:"bytes"`
	// Collectives counts the calls of each, over all ranks. Their messages are the library's own, and not in Bytes.
	Collectives map[string]int64 `json:"collectives"`
}

func trafficFile(j *api.Job, step string) string {
	return filepath.Join(j.Program.GetWorkDir(), traffic.FileName(fmt.Sprint(j.Id), step))
}

// trafficSteps lists those of a run's last steps that have left statistics.
func trafficSteps(run *api.JobRun) (steps []string) {
	if fetch.CheckOwner(run.Job) != nil {
		return nil
	}
	for _, s := range run.Steps[max(0, len(run.Steps)-maxSteps):] {
		info, err := os.Stat(trafficFile(run.Job, job.StepLabel(s.Id)))
		if err == nil && info.Mode().IsRegular() && s.EndTime != 0 {
			steps = append(steps, job.StepLabel(s.Id))
		}
	}
	return steps
}

func (p *pages) traffic(r *http.Request) (*heatMap, error) {
	run, _, err := p.find(r, true)
	if err != nil {
		return nil, err
	}
	step := r.URL.Query().Get("step")
	if !slices.Contains(trafficSteps(run), step) {
		return nil, fault.Hintf("No message statistics", "a step run with srun --traffic saves them")
	}
	file, err := os.OpenFile(trafficFile(run.Job, step), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	statistics, err := traffic.Read(io.LimitReader(file, maxTrafficBytes))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	h := &heatMap{Ranks: statistics.Ranks, Span: (statistics.Ranks + maxHeatCells - 1) / maxHeatCells}
	side := (h.Ranks + h.Span - 1) / h.Span
	h.Bytes = slices.Collect(slices.Chunk(make([]int64, side*side), side))
	for _, f := range statistics.Flows {
		h.Bytes[f.From/h.Span][f.To/h.Span] += f.Bytes
	}
	h.Collectives = map[string]int64{}
	for _, c := range statistics.Collectives {
		h.Collectives[c.Name] += c.Calls
	}
	return h, nil
}
