package nodeedit

import (
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
)

// ParsePower turns the words that follow `scontrol power` into a request.
func ParsePower(words []string) (*api.UpdateNodesRequest, error) {
	request := &api.UpdateNodesRequest{}
	var how []string
	for _, word := range words {
		key, value, keyed := strings.Cut(word, "=")
		switch key = strings.ToLower(key); {
		case !keyed && len(how) == 0, !keyed && request.Nodes == "" && (key == "asap" || key == "force"):
			how = append(how, key)
		case !keyed && request.Nodes == "":
			request.Nodes = word
		case key == "reason":
			request.Reason = strings.Trim(value, `"`)
		case key == "action":
			return nil, fault.Hintf("power action= is not supported", "SuspendProgram and ResumeProgram serve every node")
		default:
			return nil, keyvalue.InvalidInput(word)
		}
	}
	request.Action = map[string]api.NodeAction{
		"up": api.NodeAction_NODE_POWER_UP, "down": api.NodeAction_NODE_POWER_DOWN,
		"down asap": api.NodeAction_NODE_POWER_DOWN_ASAP, "down force": api.NodeAction_NODE_POWER_DOWN_FORCE,
	}[strings.Join(how, " ")]
	switch {
	case request.Action == api.NodeAction_NODE_KEEP:
		return nil, keyvalue.InvalidInput(strings.Join(how, " "), "Valid requests are: up, down, down asap, down force")
	case request.Nodes == "":
		return nil, keyvalue.Refuse("Missing node list. Specify ALL|<NodeList>")
	case request.Reason != "" && request.Action == api.NodeAction_NODE_POWER_UP:
		return nil, keyvalue.Refuse("A reason is only for powering down")
	}
	return request, nil
}
