package controller_test

import (
	"slices"
	"testing"

	"github.com/sluice-hpc/sluice/internal/control/sitetest"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func TestAControllerWhoseStateDiffersIsFoundOut(t *testing.T) {
	t.Parallel()
	site := threeControllers(t)
	site.As(alice).Submit(held())
	leader := site.Leader()
	followers := slices.DeleteFunc(slices.Clone(site.Controllers), func(h *sitetest.Host) bool { return h == leader })
	odd, sound := followers[0], followers[1]
	var spoiltAt uint64
	odd.Replica().Read(func(s *state.State) {
		spoiltAt = s.Index()
		if _, err := s.Apply(spoiltAt, &storepb.Entry{Version: state.Version, Now: s.Now(), NextId: 99}); err != nil {
			t.Error(err)
		}
	})
	// The leader has the states compared when a controller connects.
	sound.Stop()
	sound.Start()
	site.Await("the odd one is found out", func() bool {
		_, differs := odd.Replica().Agreement()
		return differs != nil
	})
	site.Await("the sound one agrees", func() bool {
		agreed, differs := sound.Replica().Agreement()
		return agreed > spoiltAt && differs == nil
	})
}
