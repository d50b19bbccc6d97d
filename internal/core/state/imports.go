package state

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// takeImport stores what has come from Slurm.
//
// An imported job may wait for one that the state has never had. No record changes when that one ends, so the leader names
// the waiting job here once history has the outcome.
func (s *State) takeImport(imported *storepb.Import) {
	s.effects.Imported = append(s.effects.Imported, imported.Runs...)
	if imported.Usage != nil {
		s.importedUsage = imported.Usage
	}
	for _, id := range imported.Dependents {
		if r := s.get(id); r.job.GetDependency() != nil && r.pending() {
			s.enqueue(r, imported.Outcomes)
		}
	}
}

// ImportedUsage is the usage that Slurm had at the last import.
func (s *State) ImportedUsage() []*api.DecayedUsage { return s.importedUsage.GetUsage() }
