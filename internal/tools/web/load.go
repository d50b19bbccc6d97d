package web

import (
	"net/http"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
)

const curvePoints = 120

// curve is how many CPUs and GPUs jobs held, as means over equal parts of a time.
type curve struct {
	From int64                `json:"from"`
	To   int64                `json:"to"`
	CPUs [curvePoints]float64 `json:"cpus"`
	GPUs [curvePoints]float64 `json:"gpus"`
}

// utilisation covers the last day, or as much of it as had jobs.
func (p *pages) utilisation(r *http.Request) (*curve, error) {
	ask := func(window int64) (*api.GetLoadResponse, error) {
		return fetch.History(p.cluster).GetLoad(r.Context(),
			&api.GetLoadRequest{Periods: curvePoints, PeriodSeconds: uint32(window / curvePoints)})
	}
	window := int64(day)
	load, err := ask(window)
	if err != nil {
		return nil, err
	}
	for _, shorter := range [...]int64{6 * hour, hour, 600, 120} {
		if load.Start+day-shorter <= load.IdleUntil {
			window = shorter
		}
	}
	if window < day {
		if load, err = ask(window); err != nil {
			return nil, err
		}
	}
	c := &curve{From: load.Start, To: load.Start + window}
	width := float64(window) / curvePoints
	for i := range curvePoints {
		c.CPUs[i] = float64(load.CpuSeconds[i]) / width
		c.GPUs[i] = float64(load.GpuSeconds[i]) / width
	}
	return c, nil
}
