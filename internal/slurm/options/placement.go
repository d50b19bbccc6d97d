package options

import (
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

func setCoreSpec(p *Part, value string) error {
	cores, err := natural(value)
	p.Spec.Resources.CoreSpec = &cores
	return err
}

func setGresFlags(p *Part, value string) error {
	type w = word[api.Choice]
	bindingOf := oneOf(w{"disable-binding", api.Choice_NO}, w{"enforce-binding", api.Choice_YES},
		w{"allow-task-sharing", api.Choice_UNSTATED}, w{"multiple-tasks-per-sharing", api.Choice_UNSTATED},
		w{"one-task-per-sharing", api.Choice_UNSTATED})
	binding := api.Choice_UNSTATED
	for _, item := range format.SplitList(value) {
		switch choice, err := bindingOf(item); {
		case err != nil:
			return misusef("Invalid --gres-flags specification: %s", item).hintf("%v", err)
		case strings.EqualFold(item, "one-task-per-sharing"):
			p.request.Notef("--gres-flags=%s has no effect: the shards of several tasks may be on one GPU", item)
		case choice == api.Choice_UNSTATED:
		case binding != api.Choice_UNSTATED && binding != choice:
			return misusef("Invalid --gres-flags combo: disable-binding and enforce-binding are mutually exclusive.")
		default:
			binding = choice
		}
	}
	p.Spec.Resources.GresBinding = binding
	return nil
}
