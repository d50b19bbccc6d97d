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
}

func trafficFile(j *api.Job, step string) string {
	return filepath.Join(j.Program.GetWorkDir(), traffic.FileName(fmt.Sprint(j.Id), step))
}

func lastTraffic(run *api.JobRun) string {
	if !mayReadFiles(run.Job) {
		return ""
	}
	for _, s := range slices.Backward(run.Steps[max(0, len(run.Steps)-maxSteps):]) {
		info, err := os.Stat(trafficFile(run.Job, job.StepLabel(s.Id)))
		if err == nil && info.Mode().IsRegular() && s.EndTime != 0 {
			return job.StepLabel(s.Id)
		}
	}
	return ""
}

func (p *pages) traffic(r *http.Request) (*heatMap, error) {
	run, err := p.find(r, true)
	if err != nil {
		return nil, err
	}
	step := lastTraffic(run)
	if step == "" {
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
	return h, nil
}
