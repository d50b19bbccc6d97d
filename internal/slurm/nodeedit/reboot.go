package nodeedit

import (
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
)

// ParseReboot turns the words that follow `scontrol reboot` into a request.
func ParseReboot(words []string) (*api.UpdateNodesRequest, error) {
	request := &api.UpdateNodesRequest{Action: api.NodeAction_NODE_REBOOT, Reboot: &api.RebootOptions{}}
	for _, word := range words {
		key, value, keyed := strings.Cut(word, "=")
		switch key = strings.ToLower(key); {
		case !keyed && key == "asap":
			request.Reboot.Asap = true
		case !keyed && key == "force":
			request.Reboot.Force = true
		case !keyed && request.Nodes == "":
			request.Nodes = word
		case key == "reason":
			request.Reason = strings.Trim(value, `"`)
		case key == "nextstate" && strings.EqualFold(value, "resume"):
			request.Reboot.Next = api.AfterReboot_REBOOT_RESUME
		case key == "nextstate" && strings.EqualFold(value, "down"):
			request.Reboot.Next = api.AfterReboot_REBOOT_DOWN
		case key == "nextstate":
			return nil, keyvalue.Refuse("Invalid state: "+value, " Valid states: DOWN, RESUME")
		case key == "action":
			return nil, fault.Hintf("reboot action= is not supported", "RebootProgram reboots every node")
		default:
			return nil, keyvalue.InvalidInput(word)
		}
	}
	if request.Nodes == "" {
		return nil, keyvalue.Refuse("Missing node list. Specify ALL|<NodeList>")
	}
	return request, nil
}
