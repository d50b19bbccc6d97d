package leader

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Submissions stop while the disk has less than this free, or a quarter of a small disk. The rest is for the
// ends of jobs and for a snapshot, as the log cannot go on after a failed write.
const (
	freeSpaceFloor  = 256 << 20
	freeSpacePerJob = 2 << 10
)

func checkSpace(dir string, records int) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return err
	}
	free := int64(disk.Bavail) * disk.Bsize
	floor := min(freeSpaceFloor, int64(disk.Blocks)*disk.Bsize/4) + int64(freeSpacePerJob*records)
	if free < floor {
		return fault.Hintf(fault.DiskFull,
			"the controller's disk has %d MiB free, and takes no jobs below %d MiB; make room in %s",
			free>>20, floor>>20, dir)
	}
	return nil
}

// outcomes looks up the ended jobs that dependencies name, since the state may have forgotten them.
func (l *Leader) outcomes(specs ...*api.JobSpec) (outcomes []*storepb.Outcome, err error) {
	seen := map[uint32]bool{0: true}
	for _, spec := range specs {
		dependency, _ := job.ParseDependency(spec.GetDependency()) // the state refuses a bad one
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
				outcomes = append(outcomes, outcome)
			}
		}
	}
	slices.SortFunc(outcomes, func(a, b *storepb.Outcome) int { return cmp.Compare(a.JobId, b.JobId) })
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
