package state

import (
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// keepHabits stores what the leader's planner has learnt of some users' run times, for the next leader's.
// The state makes nothing of it.
func (s *State) keepHabits(plan *storepb.Plan) {
	byUser := map[uint32][]*storepb.Habit{}
	for _, habit := range plan.Habits {
		byUser[habit.Uid] = append(byUser[habit.Uid], habit)
	}
	maps.Copy(s.habits, byUser)
}

// Habits returns what the planners have learnt of run times, by user.
func (s *State) Habits() *storepb.SchedulerMemory {
	memory := &storepb.SchedulerMemory{}
	for _, uid := range slices.Sorted(maps.Keys(s.habits)) {
		memory.Habits = append(memory.Habits, s.habits[uid]...)
	}
	return memory
}
