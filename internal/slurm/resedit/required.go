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
	{
		"u|sers a|ccounts g|roups q|os al|lowedpartitions",
		"Either Users/Groups, AllowedPartitions, QOS and/or Accounts must be specified.",
	},
	{
		"nodes nodec|nt nodec|ount core|cnt core|count t|res tresp|ernode l|icenses p|artitionname",
		"CoreCnt, Nodes, NodeCnt, TRES or Watts must be specified.",
	},
}

// CheckRequired refuses, in scontrol's words, a new reservation whose Key=Value words lack something that it must have.
func CheckRequired(words []string) error {
	given := func(key string) bool {
		return slices.ContainsFunc(words, func(word string) bool {
			name, _, _ := strings.Cut(word, "=")
			return keyvalue.Spells(strings.TrimRight(name, "+-"), key)
		})
	}
	for _, need := range required {
		if !slices.ContainsFunc(strings.Fields(need.keys), given) {
			return fault.New(fault.Kind(need.lacking + "  No reservation created."))
		}
	}
	return nil
}
