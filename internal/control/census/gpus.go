package census

import (
	"strconv"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/metrics"
)

// measureGPUs adds the latest reading of each GPU. One that its vendor's tool does not give is left out.
func (c Cluster) measureGPUs(p *metrics.Page) {
	private := c.Config.GetJobs().GetPrivate()
	if private.GetNodes() {
		return
	}
	each := func(name, help string, sample func(r *api.GpuReading, labels ...string)) {
		p.Family(name, metrics.Gauge, help)
		for _, host := range c.Hosts {
			for _, r := range host.Vitals.GetGpus() {
				sample(r, "host", host.Name, "gpu", r.Id, "type", r.Type)
			}
		}
	}
	figure := func(name, help string, of func(*api.GpuReading) float64) {
		each(name, help, func(r *api.GpuReading, labels ...string) {
			if of(r) >= 0 {
				p.Sample(of(r), labels...)
			}
		})
	}
	figure("gpu_load_ratio", "How busy a GPU is.", (*api.GpuReading).GetLoad)
	figure("gpu_used_memory_bytes", "A GPU's memory in use.", func(r *api.GpuReading) float64 { return float64(r.UsedMemory) })
	figure("gpu_power_watts", "What a GPU draws.", (*api.GpuReading).GetWatts)
	figure("gpu_held_idle_seconds", "For how long the jobs that hold a GPU have left it idle.",
		func(r *api.GpuReading) float64 { return float64(r.IdleFor) })
	figure("gpu_used_outside", "Whether a GPU is used from outside the queue.", func(r *api.GpuReading) float64 {
		if r.UsedOutside {
			return 1
		}
		return 0
	})
	if private.GetJobs() {
		return
	}
	each("gpu_job", "1 for each job that holds a GPU.", func(r *api.GpuReading, labels ...string) {
		for _, id := range r.Jobs {
			p.Sample(1, append(labels, "job_id", strconv.Itoa(int(id)))...)
		}
	})
}
