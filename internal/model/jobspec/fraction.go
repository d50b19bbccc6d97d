package jobspec

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// tidyFraction returns what a request may state of a fraction, or nil if that is a whole GPU.
func tidyFraction(f *api.GpuFraction) *api.GpuFraction {
	if f.GetMemoryMib() == 0 && (f.GetBillionths() == 0 || f.Billionths == job.WholeGPU) {
		return nil
	}
	return &api.GpuFraction{Billionths: f.Billionths, MemoryMib: f.MemoryMib}
}

// CheckFractions refuses parts of a GPU that mean nothing, or that leave it open how much the job is to get.
func CheckFractions(r *api.Resources) error {
	var first *api.GresRequest
	for _, g := range r.Gres {
		if g.Name != job.GPU && !job.IsPartOfGPU(g) {
			if g.Fraction != nil {
				return fault.Hintf(fault.InvalidGres, "only a GPU can be shared, so the count of %s must be whole", g.Name)
			}
			continue
		}
		switch n := g.Fraction.GetBillionths(); {
		case n > 0 && job.IsPartOfGPU(g):
			return fault.Hintf(fault.InvalidGres, "%s is part of a GPU already, so its count must be whole", g.Name)
		case n > job.WholeGPU, n > 0 && g.Count > 1:
			return fault.Hintf(fault.InvalidGres, "%s", FractionAboveOne)
		case n > 0 && n < job.LeastFraction:
			return fault.Hintf(fault.InvalidGres, "the least share of a GPU is 0.001")
		case g.Fraction.GetMemoryMib() < 0, g.Fraction.GetMemoryMib() > maxMemoryMiB:
			return fault.Hintf(fault.InvalidGres, "--gpu-mem must be between 1 and %d MiB", int64(maxMemoryMiB))
		case first == nil:
			first = g
		case first.Name != g.Name: // checkOneWay refuses that
		case job.IsPartOfGPU(g), !proto.Equal(first.Fraction, g.Fraction):
			return fault.Hintf(fault.InvalidGres,
				"options that count GPUs must all ask for the same share of each; to split GPUs among tasks, "+
					"give only --gpus-per-task and --ntasks")
		}
	}
	return nil
}

// checkOneWay refuses a job that asks for more than one of GPUs, shards and MPS units.
// As in Slurm, this is for the controller and not the command.
func checkOneWay(r *api.Resources) error {
	first := ""
	for _, g := range r.Gres {
		if g.Name != job.GPU && !job.IsPartOfGPU(g) {
			continue
		}
		if first = cmp.Or(first, g.Name); first != g.Name {
			return fault.Hintf(fault.InvalidGres, "a job may ask for %s or for %s, and not both", first, g.Name)
		}
	}
	return nil
}

// FractionAboveOne is why a count of GPUs such as 1.5 is refused.
const FractionAboveOne = "a share of a GPU cannot be above 1; ask for a whole number of GPUs, or for part of one, such as 0.5"

// perGPU scales a site's default for each GPU to a job's stated fraction, or else four quarters would take four times as much.
func perGPU(r *api.Resources, amount int64) int64 {
	at := slices.IndexFunc(r.Gres, func(g *api.GresRequest) bool { return g.Fraction.GetBillionths() > 0 })
	if at < 0 || amount <= 0 {
		return amount
	}
	return max(1, int64(job.OfWhole(r.Gres[at].Fraction.Billionths, uint64(amount))))
}
