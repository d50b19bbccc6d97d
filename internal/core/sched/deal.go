package sched

import "github.com/sluice-hpc/sluice/api"

// deal lowers each pick's portion from the most that it could take to its part of the job.
func (sh *shape) deal(picks []nodePick) {
	if sh.pooled > 0 {
		dealEvenly(picks, sh.pooled, func(s *nodePick) *int { return &s.units })
	}
	switch {
	case sh.unitTasks > 0:
		for i := range picks {
			picks[i].tasks = picks[i].units * sh.unitTasks
		}
	case sh.tasks == 0 || sh.placed != nil:
	case len(picks) == 1:
		picks[0].tasks = sh.tasks
	case sh.whole && sh.Distribution.GetPack() != api.Choice_YES ||
		sh.Spread || sh.Overcommit || sh.pooled > 0 || sh.TasksPerNode > 0:
		dealEvenly(picks, sh.tasks, func(s *nodePick) *int { return &s.tasks })
	case sh.greedy && len(picks) > sh.minNodes:
		sh.dealOverRange(picks)
	default:
		sh.dealPacked(picks)
	}
}

// dealEvenly lowers the picks' counts until they add up to total, as level as their room allows.
func dealEvenly(picks []nodePick, total int, field func(*nodePick) *int) {
	sumTo := func(level int) (sum int) {
		for i := range picks {
			sum += min(level, *field(&picks[i]))
		}
		return sum
	}
	low, high := 1, total
	for low < high {
		if mid := (low + high + 1) / 2; sumTo(mid) <= total {
			low = mid
		} else {
			high = mid - 1
		}
	}
	extra := total - sumTo(low)
	for i := range picks {
		if n := field(&picks[i]); *n > low && extra > 0 {
			*n, extra = low+1, extra-1
		} else {
			*n = min(*n, low)
		}
	}
}

// dealPacked gives each node a task, then fills each node's first core, and then the nodes in order,
// those of --nodelist first.
func (sh *shape) dealPacked(picks []nodePick) {
	given, left := make([]int, len(picks)), sh.tasks
	for round := range 4 {
		for i, pick := range picks {
			if round == 2 && !sh.required.Has(pick.node.index) {
				continue
			}
			g := sh.geometry(pick.node.hardware)
			upTo := [...]int{1, g.use * g.grain / g.taskCPUs, unbounded, unbounded}[round]
			more := max(0, min(left, min(upTo, pick.tasks)-given[i]))
			given[i], left = given[i]+more, left-more
		}
	}
	for i := range picks {
		picks[i].tasks = given[i]
	}
}

// dealOverRange serves a job that got more than its fewest nodes. As in Slurm, the nodes first get the room that they would
// have if it had only so many, and each of the others room for a task. The tasks are then levelled within that room.
func (sh *shape) dealOverRange(picks []nodePick) {
	left := sh.tasks
	for i := range picks {
		g := sh.geometry(picks[i].node.hardware)
		firstCore := max(1, g.use*g.grain/g.taskCPUs)
		picks[i].tasks = min(picks[i].tasks, max(firstCore, left-max(0, sh.minNodes-1-i)))
		left -= picks[i].tasks
	}
	dealEvenly(picks, sh.tasks, func(s *nodePick) *int { return &s.tasks })
}
