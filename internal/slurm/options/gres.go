package options

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

func badGres(format string, args ...any) *Mistake {
	return failf("%s", fault.InvalidGres).hintf(format, args...)
}

func isGPU(g *api.GresRequest) bool { return g.Name == job.GPU }

// withoutGresPrefix takes off "gres/", or the "gres:" of older releases of Slurm.
func withoutGresPrefix(item string) string {
	return strings.TrimPrefix(strings.TrimPrefix(item, "gres/"), "gres:")
}

// gresRequest reads name[:type][:count], where = may stand before the count.
func gresRequest(item string, basis api.GresBasis) (*api.GresRequest, error) {
	fields := strings.Split(strings.Replace(withoutGresPrefix(item), "=", ":", 1), ":")
	request := &api.GresRequest{Name: fields[0], Count: 1, Basis: basis, Uncounted: true}
	if n, ok := scaled(fields[len(fields)-1]); ok && len(fields) > 1 {
		request.Count, request.Uncounted, fields = n, false, fields[:len(fields)-1]
	} else if count := fields[len(fields)-1]; len(fields) > 1 && isDecimal(count) {
		if err := setFraction(request, count); err != nil {
			return nil, err
		}
		fields = fields[:len(fields)-1]
	}
	if len(fields) > 2 || slices.Contains(fields, "") {
		return nil, badGres("%q is not NAME[:TYPE][:COUNT]", item)
	}
	if len(fields) == 2 {
		request.Type = fields[1]
	}
	return request, nil
}

func isDecimal(text string) bool {
	whole, decimals, pointed := strings.Cut(text, ".")
	return pointed && whole+decimals != "" && strings.Trim(whole+decimals, "0123456789") == ""
}

// setFraction reads a count that has a decimal point. Digits past the ninth are dropped, so that thirds fit three to a GPU.
func setFraction(request *api.GresRequest, count string) error {
	whole, decimals, _ := strings.Cut(count, ".")
	n, isCount := scaled("0" + whole)
	billionths, _ := scaled((decimals + "000000000")[:9])
	request.Uncounted = false
	switch {
	case isCount && strings.Trim(decimals, "0") == "":
		request.Count = n
	case !isCount || n > 0:
		return badGres("%s", jobspec.FractionAboveOne)
	default:
		request.Fraction = &api.GpuFraction{Billionths: uint32(max(1, billionths))}
	}
	return nil
}

func setGPUMemory(p *Part, value string) (err error) {
	if p.gpuMemory, err = units.ParseMemory(value); err == nil && p.gpuMemory == 0 {
		return errors.New("give a size above 0, such as 10G")
	}
	return err
}

// withGPUMemory has each GPU that is asked for be shared, by --gpu-mem. With no count of GPUs, it asks for one on each node.
func (p *Part) withGPUMemory(requests []*api.GresRequest) []*api.GresRequest {
	ofGPUs := func(g *api.GresRequest) bool { return isGPU(g) || job.IsPartOfGPU(g) }
	if !slices.ContainsFunc(requests, ofGPUs) {
		requests = append(requests, &api.GresRequest{Name: job.GPU, Count: 1})
	}
	for _, g := range requests {
		if ofGPUs(g) {
			g.Fraction = &api.GpuFraction{Billionths: g.Fraction.GetBillionths(), MemoryMib: p.gpuMemory}
		}
	}
	return requests
}

// setGres replaces the requests that the named option made.
func (p *Part) setGres(option string, items []string, basis api.GresBasis) error {
	var requests []*api.GresRequest
	for _, item := range items {
		request, err := gresRequest(item, basis)
		if err != nil {
			return err
		}
		requests = append(requests, request)
	}
	if p.gres == nil {
		p.gres = map[string][]*api.GresRequest{}
	}
	p.gres[option] = requests
	return nil
}

func setGenericResources(p *Part, value string) error {
	switch strings.ToLower(value) {
	case "help", "list":
		return Answer("Valid gres options are:\nname[[:type]:count], for each name that `sinfo -o %G` lists")
	case "none":
		value = ""
	}
	return p.setGres("gres", format.SplitList(value), api.GresBasis_GRES_PER_NODE)
}

// gpus makes the setter of one of the --gpus options, which take [type:]count.
func gpus(option string, basis api.GresBasis) setter {
	return func(p *Part, value string) error {
		items := format.SplitList(value)
		for i := range items {
			items[i] = job.GPU + ":" + items[i]
		}
		return p.setGres(option, items, basis)
	}
}

func setTresPerTask(p *Part, value string) error {
	var items []string
	for _, item := range format.SplitList(value) {
		switch name, amount, _ := strings.Cut(strings.Replace(item, "=", ":", 1), ":"); {
		case name == job.TresCPU:
			n, err := positive(amount)
			if err != nil {
				return err
			}
			source, differs := p.From("tres-per-task"), n != p.Spec.Resources.CpusPerTask
			if source != Environment && source == p.From("cpus-per-task") && differs {
				return fatalf("You can not have --tres-per-task=cpu= and --cpus-per-task please use one or the other")
			}
			if source > max(p.From("cpus-per-task"), p.From("cpus-per-gpu")) {
				p.Spec.Resources.CpusPerTask, p.Spec.Resources.CpusPerGpu = n, 0
			} else if source == CommandLine && differs {
				p.request.Notef("the CPUs in --tres-per-task have no effect beside --cpus-per-task or --cpus-per-gpu")
			}
		case strings.HasPrefix(name, "gres"):
			items = append(items, item)
		default:
			return fatalf("Invalid TRES for --tres-per-task: %s", name).
				hintf("%q is not cpu=COUNT or gres/NAME[:TYPE]=COUNT", item)
		}
	}
	if len(items) == 0 {
		return nil
	}
	return p.setGres("tres-per-task", items, api.GresBasis_GRES_PER_TASK)
}

// finishGres puts the requests of all the options together.
func (p *Part) finishGres() error {
	perNode := p.From("gpus-per-node")
	if perNode != Unset && perNode != Environment && perNode == p.From("gres") && slices.ContainsFunc(p.gres["gres"], isGPU) {
		return fatalf("--gpus-per-node and --gres=gpu are mutually exclusive.")
	}
	names := slices.Sorted(maps.Keys(p.gres))
	typed := func(option string) bool { return p.From(option) == CommandLine }
	if p.JobID != 0 && slices.ContainsFunc(names, typed) {
		// A step that names its own takes nothing over from its job's variables.
		names = slices.DeleteFunc(names, func(option string) bool { return !typed(option) })
	}
	// The last request for a resource stands, so the highest source goes last.
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(cmp.Compare(p.From(a), p.From(b)), slices.Index(gresOptions, a)-slices.Index(gresOptions, b))
	})
	var requests []*api.GresRequest
	for _, option := range names {
		requests = append(requests, p.gres[option]...)
	}
	if p.gpuMemory > 0 {
		requests = p.withGPUMemory(requests)
	}
	p.Spec.Resources.Gres = jobspec.TidyGres(requests)
	if err := jobspec.CheckFractions(p.Spec.Resources); err != nil {
		return err
	}
	if n := len(p.Spec.Resources.Gres); n > job.MaxGres {
		return badGres("the options name %d generic resources, and the limit is %d", n, job.MaxGres)
	}
	p.Step.NoGres = len(p.Spec.Resources.Gres) == 0 && len(p.gres) > 0
	return nil
}

// gresOptions ask for generic resources. Within one source, a later one beats an earlier.
var gresOptions = []string{"gpus", "gres", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "tres-per-task"}
