package sched

import (
	"math"

	"github.com/sluice-hpc/sluice/api"
)

type predictor struct{}

func newPredictor() *predictor { return &predictor{} }

func (s *Scheduler) learn(*api.Job, int64) {}

// adapt favours small, short work, and then whatever has waited a day.
func (s *Scheduler) adapt(f *Factors, c candidate, waited int64) {
	f.JobSize = 1e6 / math.Sqrt(float64(shorter(c.timeLimit(c.wishes), day))*math.Sqrt(float64(c.size.cpus)))
	if waited > day {
		f.JobSize, f.Age = 1e6, float64(waited)
	}
}

// Memory returns what the scheduler has learnt.
func (s *Scheduler) Memory() *api.SchedulerMemory { return &api.SchedulerMemory{} }

// Remember takes back what Memory returned.
func (s *Scheduler) Remember(*api.SchedulerMemory) {}
