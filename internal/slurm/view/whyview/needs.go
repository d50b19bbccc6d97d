package whyview

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

func needs(j *api.Job) string {
	r := j.Resources
	asked := job.Requested(r)
	parts := []string{format.Counted(asked.Get(job.TresCPU), "CPU")}
	if memory := asked.Get(job.TresMemory); memory > 0 {
		parts = append(parts, units.Memory(memory)+" of memory")
	}
	if at := slices.IndexFunc(job.Gres(r), func(g *api.GresRequest) bool { return g.Fraction != nil }); at >= 0 {
		gpus := format.Either(job.GPUs(r) == 1, "a GPU", "a GPU, "+format.Int(job.GPUs(r))+" times")
		parts = append(parts, job.FractionText(job.Gres(r)[at].Fraction)+" of "+gpus)
	} else if gpus := job.GPUs(r); gpus > 0 {
		parts = append(parts, format.Counted(gpus, "GPU"))
	}
	text := strings.Join(parts, ", ")
	if whole := r.GetSharing() == api.Sharing_SHARING_EXCLUSIVE; r.GetMinNodes() > 0 || whole {
		text += " on " + format.Counted(job.MinNodes(r), format.Either(whole, "whole node", "node"))
	}
	if j.TimeLimit <= 0 {
		return text + " with no time limit"
	}
	return text + " for " + units.Compact(j.TimeLimit)
}

var hindrances = [...]string{
	api.Hindrance_HINDRANCE_NONE:           "with room now",
	api.Hindrance_HINDRANCE_OUT_OF_SERVICE: "out of service",
	api.Hindrance_HINDRANCE_RESERVED:       "held by a reservation",
	api.Hindrance_HINDRANCE_CPUS:           "short of free CPUs",
	api.Hindrance_HINDRANCE_MEMORY:         "short of free memory",
	api.Hindrance_HINDRANCE_GRES:           "short of free GPUs or other resources",
	api.Hindrance_HINDRANCE_OTHER_USER:     "kept for one user",
	api.Hindrance_HINDRANCE_PROMISED:       "kept for jobs that are ahead",
	api.Hindrance_HINDRANCE_SOCKET:         "short of free CPUs on the sockets that it may use",
	api.Hindrance_HINDRANCE_NEIGHBOURS:     "in a block or under a switch that other jobs use",
}

// nodeSummary says how many nodes could take the job, and what keeps each of them from it now.
func nodeSummary(counts []*api.NodeCount) string {
	var parts []string
	var total uint32
	for _, c := range counts {
		words := c.Hindrance.String()
		if uint(c.Hindrance) < uint(len(hindrances)) {
			words = hindrances[c.Hindrance]
		}
		parts = append(parts, fmt.Sprintf("%d %s", c.Count, words))
		total += c.Count
	}
	return fmt.Sprintf("%d could take it: %s", total, strings.Join(parts, ", "))
}
