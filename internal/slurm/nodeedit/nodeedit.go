// Package nodeedit reads the settings of `scontrol update NodeName=`.
package nodeedit

import (
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
)

// Parse turns the words that follow NodeName= into a request for the nodes of a host list.
func Parse(nodes string, words []string) (*api.UpdateNodesRequest, error) {
	if len(words) == 0 {
		return nil, keyvalue.Refuse("No changes specified")
	}
	request := &api.UpdateNodesRequest{Nodes: nodes}
	for _, word := range words {
		if err := set(request, word); err != nil {
			return nil, err
		}
	}
	needsReason := request.Action == api.NodeAction_NODE_DRAIN || request.Action == api.NodeAction_NODE_DOWN
	if needsReason && request.Reason == "" {
		return nil, keyvalue.Refuse("You must specify a reason when DOWNING or DRAINING a node. Request denied")
	}
	return request, nil
}

// states are the values of State=, written as for keyvalue.Spells.
var states = []struct {
	name   string
	action api.NodeAction
}{
	{"dra|in", api.NodeAction_NODE_DRAIN}, {"drained", api.NodeAction_NODE_DRAIN}, {"draining", api.NodeAction_NODE_DRAIN},
	{"fail", api.NodeAction_NODE_DRAIN}, {"down", api.NodeAction_NODE_DOWN}, {"res|ume", api.NodeAction_NODE_RESUME},
	{"idle", api.NodeAction_NODE_IDLE}, {"und|rain", api.NodeAction_NODE_UNDRAIN},
	{"cancel_reboot", api.NodeAction_NODE_CANCEL_REBOOT},
	{"power_u|p", api.NodeAction_NODE_POWER_UP}, {"power_d|own", api.NodeAction_NODE_POWER_DOWN},
	{"power_down_asap", api.NodeAction_NODE_POWER_DOWN_ASAP}, {"power_down_force", api.NodeAction_NODE_POWER_DOWN_FORCE},
}

func set(request *api.UpdateNodesRequest, word string) error {
	key, value, keyed := strings.Cut(word, "=")
	switch {
	case !keyed:
		return keyvalue.InvalidInput(word)
	case keyvalue.Spells(key, "s|tate"):
		for _, entry := range states {
			if keyvalue.Spells(value, entry.name) {
				request.Action = entry.action
				return nil
			}
		}
		return keyvalue.InvalidInput(word, "Valid states are: CANCEL_REBOOT DOWN DRAIN FAIL IDLE "+
			"POWER_DOWN POWER_DOWN_ASAP POWER_DOWN_FORCE POWER_UP RESUME UNDRAIN")
	case keyvalue.Spells(key, "r|eason"):
		request.Reason = strings.Trim(value, `"`)
	case keyvalue.Spells(key, "c|omment"):
		request.Comment = &value
	case keyvalue.Spells(key, "f|eatures"), keyvalue.Spells(key, "av|ailablefeatures"), keyvalue.Spells(key, "ac|tivefeatures"):
		if request.Features != nil && *request.Features != value {
			return fault.Hintf(fault.InvalidFeature, "all of a node's features are active, so the two lists must be the same")
		}
		request.Features = &value
	case keyvalue.Spells(key, "nodea|ddr"):
		request.Addresses = value
	case keyvalue.Spells(key, "nodeh|ostname"):
		request.Hostnames = value
	case keyvalue.Spells(key, "instancei|d"):
		request.InstanceIds = value
	case keyvalue.Spells(key, "instancet|ype"):
		request.InstanceTypes = value
	case keyvalue.Spells(key, "w|eight"):
		weight, err := strconv.ParseUint(value, 10, 32)
		if err != nil {
			return fault.New(fault.Kind("Invalid value " + word + " for Weight"))
		}
		request.Weight = new(uint32(weight))
	default:
		return keyvalue.Refuse("Update of this parameter is not supported: "+word, keyvalue.Aborted)
	}
	return nil
}
