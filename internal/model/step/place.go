package step

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// place lays the step out in what the other steps leave.
func (r *request) place(others []running) ([]*hostpb.StepShare, error) {
	all := r.freeShares(others)
	chosen := r.choose(all)
	tasks := r.countTasks(chosen)
	if len(chosen) < r.minNodes || r.arbitrary != nil && len(chosen) < len(r.required) || capacity(chosen) < tasks {
		return nil, r.refusal(all, max(tasks, r.minNodes))
	}
	ranks := r.dealByBlock(chosen, tasks)
	gres := make([][]*api.GresShare, len(chosen))
	for _, need := range r.gres {
		counts, ok := r.spreadGres(need, chosen, ranks)
		if !ok {
			return nil, r.gresRefusal(all)
		}
		for i, m := range chosen {
			gres[i] = append(gres[i], takeGres(m.gres, need, uint64(counts[i]))...)
		}
	}
	shares := make([]*hostpb.StepShare, len(chosen))
	for i, m := range chosen {
		if len(ranks[i]) > m.capacity {
			return nil, r.refusal(chosen, tasks)
		}
		shares[i] = r.take(m, ranks[i], gres[i])
	}
	return shares, nil
}

// choose picks the step's nodes: those required, then idle ones, or if the tasks do not fit on those, the ones where most do.
func (r *request) choose(all []*freeShare) []*freeShare {
	var open []*freeShare
	// A list of more nodes than the step may have is a choice among them.
	among := len(r.required) > r.maxNodes
	for _, m := range all {
		required := r.required[m.share.Node]
		if m.capacity == 0 && required && !among {
			return nil
		}
		if m.capacity > 0 && (required || !among) {
			open = append(open, m)
		}
	}
	best := func(score func(*freeShare) int) []*freeShare {
		slices.SortFunc(open, func(a, b *freeShare) int {
			return cmp.Or(oneIf(r.required[b.share.Node])-oneIf(r.required[a.share.Node]), score(b)-score(a), a.order-b.order)
		})
		return r.enough(open[:min(len(open), r.maxNodes)])
	}
	chosen := best(func(m *freeShare) int { return oneIf(m.idle && !r.taken[m.share.Node]) })
	if capacity(chosen) < r.countTasks(chosen) {
		chosen = best(func(m *freeShare) int { return m.capacity })
	}
	need, ok := r.gpuNeed()
	if ok && need.Basis == api.GresBasis_GRES_PER_JOB && !need.all && countOnAll(chosen, need) < need.Count {
		chosen = best(func(m *freeShare) int { return int(countGres(m.gres, need)) })
	}
	slices.SortFunc(chosen, func(a, b *freeShare) int { return a.order - b.order })
	return chosen
}

// enough keeps the first of nodes. That is all of them, unless the step is to use as few as hold its tasks.
func (r *request) enough(nodes []*freeShare) []*freeShare {
	if !r.want.UseMinNodes {
		return nodes
	}
	tasks := 0
	for i, m := range nodes {
		if tasks += m.capacity; tasks >= r.tasks && i+1 >= r.minNodes {
			return nodes[:i+1]
		}
	}
	return nodes
}

func oneIf(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

func capacity(nodes []*freeShare) (tasks int) {
	for _, m := range nodes {
		tasks += m.capacity
	}
	return tasks
}

func countOnAll(nodes []*freeShare, need gresNeed) (n uint64) {
	for _, m := range nodes {
		n += countGres(m.gres, need)
	}
	return n
}

// countTasks is how many tasks the step has if it runs on these nodes.
func (r *request) countTasks(chosen []*freeShare) int {
	need, gpus := r.gpuNeed()
	switch {
	case r.tasks > 0:
		return r.tasks
	case r.want.TasksPerNode > 0:
		return len(chosen) * int(r.want.TasksPerNode)
	case r.want.TasksPerGpu > 0 && gpus:
		total := 0
		for _, m := range chosen {
			total += r.gresOn(m, need, 1)
		}
		if need.Basis == api.GresBasis_GRES_PER_JOB && !need.all {
			total = int(min(need.Count, MaxTasksPerNode*uint64(len(chosen))))
		}
		return max(len(chosen), total*int(min(r.want.TasksPerGpu, MaxTasksPerNode)))
	case r.fills():
		total := 0
		for _, m := range chosen {
			total += r.filling(m.share)
		}
		return total
	}
	return len(chosen)
}

// spread raises counts one at a time in turn, each up to its limit, until they add up to total.
func spread(counts []int, total int, limit func(i int) int) (short int) {
	var open []int
	for i, n := range counts {
		total -= n
		open = append(open, i)
	}
	for total > 0 && len(open) > 0 {
		open = slices.DeleteFunc(open, func(i int) bool { return counts[i] >= limit(i) })
		for _, i := range open[:min(total, len(open))] {
			counts[i]++
			total--
		}
	}
	return total
}

// deal gives each node its tasks' numbers. It first settles how many each gets, overcommitting only once all are full, and then
// hands the numbers out in blocks as --distribution asks.
func (r *request) deal(chosen []*freeShare, tasks int) [][]uint32 {
	ranks := make([][]uint32, len(chosen))
	if r.arbitrary != nil {
		index := map[string]int{}
		for i, m := range chosen {
			index[m.share.Node] = i
		}
		for task, name := range r.arbitrary {
			ranks[index[name]] = append(ranks[index[name]], uint32(task))
		}
		return ranks
	}
	block := tasks
	switch d := r.want.Distribution; d.GetNodes() {
	case api.DistributionMethod_DISTRIBUTE_CYCLIC:
		block = 1
	case api.DistributionMethod_DISTRIBUTE_PLANE:
		block = int(max(1, d.PlaneSize))
	}
	counts := slices.Repeat([]int{1}, len(chosen))
	fitting := func(i int) int { return min(chosen[i].withoutOvercommit, chosen[i].capacity) }
	if r.pack && block == tasks {
		for i, left := 0, tasks-len(chosen); i < len(chosen); i++ {
			more := max(0, min(left, fitting(i)-1))
			counts[i], left = 1+more, left-more
		}
	}
	if r.want.Distribution.GetNodes() == api.DistributionMethod_DISTRIBUTE_PLANE {
		// Whole planes go round the nodes, as far as they have room.
		for left, planes, before := tasks-len(chosen), 1, -1; left > 0 && (left != before || planes <= 2); planes++ {
			before = left
			for i := range chosen {
				more := max(0, min(left, min(fitting(i), planes*block)-counts[i]))
				counts[i], left = counts[i]+more, left-more
			}
		}
	}
	spread(counts, tasks, fitting)
	spread(counts, tasks, func(i int) int { return chosen[i].capacity })
	for next := 0; next < tasks; {
		for i := range chosen {
			for range min(block, counts[i]-len(ranks[i])) {
				ranks[i] = append(ranks[i], uint32(next))
				next++
			}
		}
	}
	return ranks
}

// spreadGres says how many units each node supplies, and whether they all can.
func (r *request) spreadGres(need gresNeed, chosen []*freeShare, ranks [][]uint32) (counts []int, ok bool) {
	free := func(i int) int { return int(countGres(chosen[i].gres, need)) }
	for i, m := range chosen {
		counts = append(counts, r.gresOn(m, need, len(ranks[i])))
		if counts[i] > free(i) {
			return nil, false
		}
	}
	if need.Basis != api.GresBasis_GRES_PER_JOB || need.all {
		return counts, true
	}
	return counts, need.Count <= countOnAll(chosen, need) && spread(counts, int(need.Count), free) <= 0
}

// World joins the steps that start together, and returns it as each of them sees it.
func World(allocations []*hostpb.StepAllocation) []*hostpb.StepWorld {
	var nodes []string
	var nodeOfRank []uint32
	worlds := make([]*hostpb.StepWorld, len(allocations))
	for i, allocation := range allocations {
		first := len(nodeOfRank)
		worlds[i] = &hostpb.StepWorld{
			JobId: allocations[0].Step.JobId, StepId: allocations[0].Step.Id, FirstNode: uint32(len(nodes)),
			FirstRank: uint32(first),
		}
		nodeOfRank = append(nodeOfRank, make([]uint32, allocation.Step.Tasks)...)
		for _, share := range allocation.Shares {
			for _, task := range share.Tasks {
				nodeOfRank[first+int(task)] = uint32(len(nodes))
			}
			nodes = append(nodes, share.Node)
		}
	}
	for _, world := range worlds {
		world.Nodes, world.NodeOfRank = nodes, nodeOfRank
	}
	return worlds
}
