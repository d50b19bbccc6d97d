package ledger

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// A heldUnit is what one job has of a GPU or another numbered device. It has no type, so a card stays held if that is renamed.
type heldUnit struct {
	share *api.GresShare
	// at is its place in the share's indexes.
	at int
}

// isOn reports whether the holder would meet a user of a node's unit. Devices say, where both are named, as numbers change.
func (h heldUnit) isOn(name string, index uint32, device *api.Device) bool {
	if own := job.DeviceAt(h.share, h.at); node.Named(own) && node.Named(device) {
		return h.share.Name == name && node.Overlap(own, device)
	}
	return h.share.Name == name && h.share.Indexes[h.at] == index
}

func (u *nodeUse) countUnits(g *api.GresShare, sign int) {
	for at := range g.Indexes {
		if sign > 0 {
			u.units = append(u.units, heldUnit{g, at})
		} else if i := slices.IndexFunc(u.units, func(h heldUnit) bool { return h.is(g, at) }); i >= 0 {
			u.units = slices.Delete(u.units, i, i+1)
		}
	}
}

// held is how many billionths of a node's unit jobs hold.
func (u *nodeUse) held(name string, index uint32, device *api.Device) (billionths int64) {
	for _, h := range u.units {
		if h.isOn(name, index, device) {
			billionths += int64(job.HeldOfEach(h.share))
		}
	}
	return billionths
}

// gresFits reports whether a node has all of g, and jobs leave enough of it.
func (u *nodeUse) gresFits(g *api.GresShare, spec *api.NodeSpec) bool {
	kind := gresKind{g.Name, g.Type}
	// A count says nothing where GPUs are shared, or where one that is held has gone.
	counted := g.Name != job.Shard && g.Name != job.MPS && g.Billionths == 0 && len(g.Devices) == 0 &&
		!slices.ContainsFunc(u.units, func(h heldUnit) bool { return h.share.Name == g.Name && h.share.Billionths > 0 })
	if counted && u.gres[kind]+int64(g.Count) > capacity(spec, kind) {
		return false
	}
	for at, index := range g.Indexes {
		unit, planned := node.UnitOf(spec, g.Name, int(index)), job.DeviceAt(g, at)
		if unit.Gres == nil || unit.Gres.Type != g.Type || node.Named(planned) && !node.SameDevice(planned, unit.Device) {
			return false // it was planned when the node's devices were numbered otherwise
		}
		if u.held(g.Name, index, unit.Device)+int64(job.HeldOfEach(g)) > job.WholeGPU {
			return false
		}
	}
	return true
}

// gresInUse has one share for each name and type in use, in the node's order. A GPU that jobs share counts as one.
func (u *nodeUse) gresInUse(spec *api.NodeSpec) (shares []*api.GresShare) {
	// The units of one name are numbered across the node's entries.
	next := map[string]int{}
	for _, g := range spec.Gres {
		first := next[g.Name]
		next[g.Name] += int(g.Count)
		i := slices.IndexFunc(shares, func(s *api.GresShare) bool { return s.Name == g.Name && s.Type == g.Type })
		if i < 0 {
			i = len(shares)
			shares = append(shares, &api.GresShare{Name: g.Name, Type: g.Type, Count: uint64(u.gres[gresKind{g.Name, g.Type}])})
		}
		if !slices.ContainsFunc(u.units, func(h heldUnit) bool { return h.share.Name == g.Name }) {
			continue
		}
		for index := first; index < min(next[g.Name], bitset.Limit); index++ {
			if u.held(g.Name, uint32(index), node.UnitOf(spec, g.Name, index).Device) > 0 {
				shares[i].Indexes = append(shares[i].Indexes, uint32(index))
			}
		}
		shares[i].Count = uint64(len(shares[i].Indexes))
	}
	return slices.DeleteFunc(shares, func(s *api.GresShare) bool { return s.Count == 0 })
}

// is compares by value, since a job's record may have been copied.
func (h heldUnit) is(g *api.GresShare, at int) bool {
	return h.at == at && h.share.Indexes[at] == g.Indexes[at] && (h.share == g || proto.Equal(h.share, g))
}
