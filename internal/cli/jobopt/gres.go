package jobopt

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

func badGres(format string, args ...any) *mistake {
	return failf("%s", fault.InvalidGres).hintf(format, args...)
}

func isGPU(g *api.GresRequest) bool { return g.Name == job.GPU }

// gresRequest reads name[:type][:count], where = may stand before the count.
func gresRequest(item string, basis api.GresBasis) (*api.GresRequest, error) {
	bare := strings.TrimPrefix(strings.TrimPrefix(item, "gres/"), "gres:")
	fields := strings.Split(strings.Replace(bare, "=", ":", 1), ":")
	request := &api.GresRequest{Name: fields[0], Count: 1, Basis: basis, Uncounted: true}
	if n, ok := scaled(fields[len(fields)-1]); ok && len(fields) > 1 {
		request.Count, request.Uncounted, fields = n, false, fields[:len(fields)-1]
	}
	if len(fields) > 2 || slices.Contains(fields, "") {
		return nil, badGres("%q is not NAME[:TYPE][:COUNT]", item)
	}
	if len(fields) == 2 {
		request.Type = fields[1]
	}
	return request, nil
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
		return p.answer("Valid gres options are:\nname[[:type]:count], for each name that `sinfo -o %G` lists")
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
			if source := p.From("tres-per-task"); source != Environment && source == p.From("cpus-per-task") && n != p.Spec.Resources.CpusPerTask {
				return fatalf("You can not have --tres-per-task=cpu= and --cpus-per-task please use one or the other")
			}
			if p.From("tres-per-task") > max(p.From("cpus-per-task"), p.From("cpus-per-gpu")) {
				p.Spec.Resources.CpusPerTask = n
			} else if p.From("tres-per-task") == CommandLine && n != p.Spec.Resources.CpusPerTask {
				p.request.Notef("the CPUs in --tres-per-task have no effect beside --cpus-per-task or --cpus-per-gpu")
			}
		case strings.HasPrefix(name, "gres"):
			items = append(items, item)
		default:
			return fatalf("Invalid TRES for --tres-per-task: %s", name).hintf("%q is not cpu=COUNT or gres/NAME[:TYPE]=COUNT", item)
		}
	}
	if len(items) == 0 {
		return nil
	}
	return p.setGres("tres-per-task", items, api.GresBasis_GRES_PER_TASK)
}

func setGresFlags(p *Part, value string) error {
	type w = word[bool]
	usual := oneOf(w{"disable-binding", true}, w{"allow-task-sharing", true}, w{"multiple-tasks-per-sharing", true},
		w{"enforce-binding", false}, w{"one-task-per-sharing", false})
	for _, item := range format.SplitList(value) {
		if done, err := usual(item); err != nil {
			return misusef("Invalid --gres-flags specification: %s", item).hintf("%v", err)
		} else if !done {
			p.request.Notef("--gres-flags=%s has no effect: a job may get CPUs that are not the nearest to its GPUs", item)
		}
	}
	return nil
}

// finishGres puts the requests of all the options together.
func (p *Part) finishGres() error {
	r := p.Spec.Resources
	r.Gres = nil
	options := []string{"gpus", "gres", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "tres-per-task"}
	typed := func(option string) bool { return p.From(option) == CommandLine }
	if _, named := p.gres["tres-per-task"]; p.JobID != 0 && (slices.ContainsFunc(options[:5], typed) || named && typed("tres-per-task")) {
		// A step that names its own takes nothing over from its job's variables.
		options = slices.DeleteFunc(options, func(option string) bool { return !typed(option) })
	}
	if source := p.From("gpus-per-node"); source != Environment && source == p.From("gres") && slices.ContainsFunc(p.gres["gres"], isGPU) && source != Unset {
		return fatalf("--gpus-per-node and --gres=gpu are mutually exclusive.")
	}
	slices.SortStableFunc(options, func(a, b string) int { return int(p.From(a)) - int(p.From(b)) })
	for _, option := range options {
		for _, request := range p.gres[option] {
			r.Gres = slices.DeleteFunc(r.Gres, func(old *api.GresRequest) bool {
				return old.Name == request.Name && old.Type == request.Type && old.Basis == request.Basis
			})
			if request.Count > 0 {
				r.Gres = append(r.Gres, request)
			}
		}
	}
	p.Step.NoGres = len(r.Gres) == 0 && len(p.gres) > 0
	return nil
}
