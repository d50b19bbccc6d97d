package admit

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// adopt returns a node as its machine really is, and why to drain it if that is far too little.
// A personal cluster believes its configuration, except for which cards its GPUs are.
func adopt(cfg *api.Config, configured *api.NodeSpec, m *api.Machine) (actual *api.NodeSpec, shortfall string) {
	if cfg.Mode == api.Mode_SITE {
		return node.Adopt(configured, m)
	}
	actual = proto.CloneOf(configured)
	if len(m.Gpus) == 0 && !configured.DetectGpus {
		return actual, "" // they are of a kind that is not detected, or are only for trying scripts out
	}
	return actual, node.AdoptGPUs(actual, m.Gpus, configured.GpuSelection)
}

// dropMissingGPUs has a node that an operator puts back offer only the GPUs that it has. The others could not be fenced.
func dropMissingGPUs(n *storepb.Node) {
	if spec := node.WithoutMissingGPUs(n.Spec); spec != nil && !n.Drain && !n.Down {
		n.Spec = spec
	}
}

// sameGres reports whether a running job's device numbers mean the same on both nodes.
// Detected GPUs may come and go, as jobs hold those by their identity.
func sameGres(a, b *api.NodeSpec) bool {
	numbered := func(spec *api.NodeSpec) []*api.Gres {
		return slices.DeleteFunc(slices.Clone(spec.Gres), func(g *api.Gres) bool { return g.Name == job.GPU && b.DetectGpus })
	}
	sameFile := func(a, b *api.Device) bool { return a.File == b.File }
	return slices.EqualFunc(numbered(a), numbered(b), func(a, b *api.Gres) bool {
		return a.Name == b.Name && a.Type == b.Type && a.Count == b.Count && slices.EqualFunc(a.Devices, b.Devices, sameFile)
	})
}
