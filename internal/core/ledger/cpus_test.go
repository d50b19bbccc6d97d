package ledger

import (
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

func TestACPUHasNoMoreJobsThanAnyOfThemAllows(t *testing.T) {
	spec := &api.NodeSpec{Name: "n1", Layout: &api.Layout{Sockets: 1, CoresPerSocket: 2, ThreadsPerCore: 1}}
	share := &api.Share{Node: spec.Name, Layout: spec.Layout, Cpus: bitset.Of(0)}
	for _, c := range []struct {
		running []uint32
		next    uint32
		fits    bool
	}{
		{[]uint32{2}, 2, true}, {[]uint32{2, 2}, 2, false}, {[]uint32{0}, 2, false}, {[]uint32{2}, 0, false},
		{[]uint32{3, 4}, 3, true}, {[]uint32{2, 4}, 4, false}, {[]uint32{4, 4}, 2, false},
	} {
		var l Ledger
		for _, most := range c.running {
			held := &api.Allocation{Shares: []*api.Share{share}, JobsPerCpu: most}
			l.Observe(nil, &api.Job{State: api.JobState_RUNNING, Allocation: held})
		}
		if l.Fits(share, c.next, spec, false) != c.fits {
			t.Errorf("beside jobs that allow %v, one that allows %d fits: %v", c.running, c.next, !c.fits)
		}
	}
}

func TestTheSystemsCoresAreOnlyForAJobThatChoosesItsOwn(t *testing.T) {
	layout := &api.Layout{Sockets: 1, CoresPerSocket: 3, ThreadsPerCore: 1}
	spec := &api.NodeSpec{Name: "n1", Layout: layout, ReservedCpus: bitset.Of(0)}
	share := &api.Share{Node: spec.Name, Layout: layout, Cpus: bitset.Of(0, 1)}
	var l Ledger
	if l.Fits(share, 0, spec, false) {
		t.Error("a job got the system's core")
	}
	if share.CoreSpec = true; !l.Fits(share, 0, spec, false) {
		t.Error("a job with --core-spec did not fit")
	}
	l.Observe(nil, &api.Job{State: api.JobState_RUNNING, Allocation: &api.Allocation{Shares: []*api.Share{share}}})
	if l.Fits(&api.Share{Node: spec.Name, Layout: layout, Cpus: bitset.Of(2)}, 0, spec, false) {
		t.Error("a job got the core that another left to the system")
	}
}
