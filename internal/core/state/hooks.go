package state

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// HasEpilog reports whether a configuration has an EpilogSlurmctld.
func HasEpilog(cfg *api.Config) bool { return len(cfg.GetHooks().GetEpilogs()) > 0 }

// HasCompletion reports whether a configuration has a JobCompType.
func HasCompletion(cfg *api.Config) bool {
	return cfg.GetHooks().GetCompletion() != api.CompletionType_COMPLETION_NONE
}

// HooksDone says how far the hooks that follow the end of a run have come. It is nil if the cluster has never had one.
func (s *State) HooksDone() *storepb.HooksDone { return s.hooksDone }

func (s *State) advanceHooks(to *storepb.HooksDone) {
	s.hooksDone = &storepb.HooksDone{
		Epilog: max(s.hooksDone.GetEpilog(), to.Epilog), Completion: max(s.hooksDone.GetCompletion(), to.Completion),
	}
}

// startHooks has a hook that a new configuration brings begin with the runs that end from now on.
func (s *State) startHooks(cfg *api.Config) {
	if HasEpilog(cfg) && !HasEpilog(s.config) {
		s.advanceHooks(&storepb.HooksDone{Epilog: s.index})
	}
	if HasCompletion(cfg) && !HasCompletion(s.config) {
		s.advanceHooks(&storepb.HooksDone{Completion: s.index})
	}
}
