package leader

import (
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

// outcomes looks up the ended jobs that dependencies name, since the state may have forgotten them.
func (l *Leader) outcomes(specs ...*api.JobSpec) (admit.Outcomes, error) {
	outcomes, seen := admit.Outcomes{}, map[uint32]bool{0: true}
	for i, spec := range specs {
		if i > 0 && spec.GetDependency() == specs[i-1].GetDependency() {
			continue
		}
		dependency, _ := jobspec.Dependency(spec.GetDependency()) // admission refuses a bad one
		for _, condition := range dependency.GetConditions() {
			if seen[condition.JobId] {
				continue
			}
			seen[condition.JobId] = true
			outcome, _, err := l.replica.Outcome(condition.JobId)
			if err != nil {
				return nil, err
			}
			if outcome != nil {
				outcomes[condition.JobId] = outcome
			}
		}
	}
	return outcomes, nil
}

// needsGroups reports whether any rule names a group. Looking a user's groups up can be slow, so it is done only then.
func needsGroups(s *state.State) bool {
	return slices.ContainsFunc(s.Config().Partitions, func(p *api.Partition) bool { return len(p.AllowGroups) > 0 }) ||
		slices.ContainsFunc(s.Reservations(), func(r *api.Reservation) bool { return len(r.Groups) > 0 })
}

func addGroups(owner *api.Owner) {
	for _, gid := range users.Groups(owner.Uid) {
		owner.Groups = append(owner.Groups, users.GroupName(gid))
	}
}

// dependencyNotes warns of jobs that were accepted with a dependency that has already failed. Of many, it looks at the first few.
func (l *Leader) dependencyNotes(ids []uint32) (notes []string) {
	const most = 4
	l.replica.Read(func(s *state.State) {
		for _, id := range ids[:min(len(ids), most)] {
			if j := s.Job(id); j.GetDependency() != nil {
				if cause := s.DependencyWarning(j); cause != "" {
					notes = append(notes, fmt.Sprintf("job %d cannot start: %s", job.Family(j), cause))
				}
			}
		}
	})
	return slices.Compact(notes)
}
