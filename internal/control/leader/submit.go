package leader

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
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

// namedGroups lists the groups that some rule names.
func namedGroups(s *state.State) (names []string) {
	for _, p := range s.Config().Partitions {
		names = append(names, p.AllowGroups...)
	}
	for _, r := range s.Reservations() {
		for _, name := range r.Groups {
			names = append(names, strings.TrimPrefix(name, "-"))
		}
	}
	return names
}

// addGroups gives an owner's groups by the system's names for them, and also by any others that the rules use.
// Looking them up can be slow, so it does nothing if no rule names a group.
func addGroups(owner *api.Owner, named []string) error {
	if len(named) == 0 {
		return nil
	}
	gids, err := users.Groups(owner.Uid)
	if err != nil {
		return fault.Hintf(fault.InvalidUser, "the controller cannot look up the groups of %s: %v", owner.User, err)
	}
	for _, gid := range gids {
		owner.Groups = append(owner.Groups, users.GroupName(gid))
	}
	for _, name := range named {
		gid, known := users.GroupID(name)
		if known && slices.Contains(gids, gid) && !slices.Contains(owner.Groups, name) {
			owner.Groups = append(owner.Groups, name)
		}
	}
	return nil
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
