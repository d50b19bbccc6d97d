package state_test

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func TestHooksBeginWhenTheyAreConfiguredAndOutlastASnapshot(t *testing.T) {
	configure := func(hooks *api.ControllerHooks) *storepb.Action {
		return &storepb.Action{Kind: &storepb.Action_Configure{Configure: &storepb.Configure{Config: &api.Config{Hooks: hooks}}}}
	}
	done := func(to *storepb.HooksDone) *storepb.Action {
		return &storepb.Action{Kind: &storepb.Action_HooksDone{HooksDone: to}}
	}
	epilog := []string{"/epilog"}
	s := state.New()
	for i, step := range []struct {
		action *storepb.Action
		want   *storepb.HooksDone
	}{
		{configure(nil), nil},
		{configure(&api.ControllerHooks{Epilogs: epilog}), &storepb.HooksDone{Epilog: 2}},
		{
			configure(&api.ControllerHooks{Epilogs: epilog, Completion: api.CompletionType_COMPLETION_FILE}),
			&storepb.HooksDone{Epilog: 2, Completion: 3},
		},
		{done(&storepb.HooksDone{Epilog: 3, Completion: 1}), &storepb.HooksDone{Epilog: 3, Completion: 3}},
		{configure(nil), &storepb.HooksDone{Epilog: 3, Completion: 3}},
		{configure(&api.ControllerHooks{Epilogs: epilog}), &storepb.HooksDone{Epilog: 6, Completion: 3}},
		{done(&storepb.HooksDone{}), &storepb.HooksDone{Epilog: 6, Completion: 3}},
	} {
		entry := &storepb.Entry{Version: state.Version, Decisions: []*storepb.Decision{{Actions: []*storepb.Action{step.action}}}}
		var snapshot bytes.Buffer
		_, err := s.Apply(uint64(i+1), entry)
		if err == nil {
			err = s.Snapshot().Write(&snapshot)
		}
		if err == nil {
			s, err = state.Load(&snapshot)
		}
		if err != nil || !proto.Equal(s.HooksDone(), step.want) {
			t.Fatalf("after entry %d: %v, %v", i+1, s.HooksDone(), err)
		}
	}
}
