package admit

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A place is what a cloud's ResumeProgram says of the machine that it has started for a node. An empty text changes nothing.
type place struct{ address, hostname, instanceID, instanceType string }

// placesOf deals an update's lists out to its nodes, in the order in which it names them.
func placesOf(req *api.UpdateNodesRequest, found []string) (map[string]place, error) {
	if req.Addresses+req.Hostnames+req.InstanceIds+req.InstanceTypes == "" {
		return nil, nil
	}
	names, _ := hostlist.Expand(req.Nodes) // they have been found
	if len(names) != len(found) {
		names = found
	}
	var lists [4][]string
	for i, given := range [...][2]string{
		{"NodeAddr", req.Addresses}, {"NodeHostname", req.Hostnames}, {"InstanceId", req.InstanceIds},
		{"InstanceType", req.InstanceTypes},
	} {
		list, err := hostlist.Expand(given[1])
		switch {
		case err != nil:
			return nil, fault.Hintf(fault.InvalidNode, "%s: %v", given[0], err)
		case len(list) == 0, len(list) == 1 && given[0] == "InstanceType":
			list = slices.Repeat([]string{given[1]}, len(names))
		case len(list) != len(names):
			return nil, fault.Hintf(fault.InvalidNode, "%s has %d entries for %d nodes", given[0], len(list), len(names))
		}
		lists[i] = list
	}
	places := make(map[string]place, len(names))
	for i, name := range names {
		places[name] = place{lists[0][i], lists[1][i], lists[2][i], lists[3][i]}
	}
	return places, nil
}

func (p place) apply(n *storepb.Node, spec *api.NodeSpec) {
	if p.address+p.hostname != "" {
		n.Spec = proto.CloneOf(cmp.Or(n.Spec, spec))
		n.Spec.Address, n.Spec.Hostname = cmp.Or(p.address, spec.Address), cmp.Or(p.hostname, spec.Hostname)
	}
	if p.instanceID+p.instanceType != "" {
		n.Instance = &api.Instance{Id: cmp.Or(p.instanceID, n.Instance.GetId()),
			Type: cmp.Or(p.instanceType, n.Instance.GetType())}
	}
}
