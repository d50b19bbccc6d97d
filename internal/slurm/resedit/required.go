package resedit

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
)

// required lists what a new reservation must have. Any one of a row's keys gives it.
var required = [...]struct{ keys, lacking string }{
	{"s|tarttime", "A start time must be given."},
	{"e|ndtime d|uration", "An end time or duration must be given."},
	{"u|sers a|ccounts g|roups q|os", "Either Users/Groups, AllowedPartitions, QOS and/or Accounts must be specified."},
}

// CheckRequired refuses, in scontrol's words, a new reservation whose Key=Value words lack something that it must have.
func CheckRequired(words []string) error {
	given := func(key string) bool {
		_, _, found := keyvalue.Take(words, key)
		return found
	}
	for _, need := range required {
		if !slices.ContainsFunc(strings.Fields(need.keys), given) {
			return fault.New(fault.Kind(need.lacking + "  No reservation created."))
		}
	}
	return nil
}
