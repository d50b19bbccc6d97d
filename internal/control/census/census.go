// Package census counts a cluster's jobs, nodes and GPUs for Prometheus.
//
// Anyone who can reach the metrics' port can read them. So whatever PrivateData keeps from ordinary users is left out, and
// only sums of it appear.
package census

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/metrics"
)

// Cluster is a view of the state, which can be read without its lock.
type Cluster struct {
	Config *api.Config
	Nodes  []*api.Node
	// Hosts have their vitals.
	Hosts []*api.Host
	Jobs  *state.Selection
}

// Measure adds the cluster's metrics.
func (c Cluster) Measure(p *metrics.Page) {
	c.measureJobs(p)
	c.measureNodes(p)
	c.measureGPUs(p)
}

// resource is one of those that are reported for the cluster, and for each of its parts.
type resource struct {
	name, tres, noun string
	// unit converts from how the resource is counted to how Prometheus wants it.
	unit float64
}

var resources = [...]resource{
	{"cpus", job.TresCPU, "CPUs", 1}, {"gpus", job.TresGPU, "GPUs", 1}, {"memory_bytes", job.TresMemory, "Memory", 1 << 20},
}

func (r resource) in(t job.Tres) float64 { return r.unit * t.Find(r.tres).Exact() }

func addTo(sum *job.Tres, t job.Tres) {
	for _, amount := range t {
		sum.Raise(amount)
	}
}
