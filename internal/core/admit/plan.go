package admit

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/ledger"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Plan makes a request to carry out a scheduler's plan. That was made on a copy of the state, so each
// start is checked against the partitions, reservations and limits as they are now, and dropped if it fails.
// Whether its nodes are still free is for the state itself to check.
func Plan(plan *storepb.Plan) *Request {
	return inOneTurn(Call{}, phasePlan, func(t *turn) error {
		c := planCheck{batch: t.batch, limits: t.state.Book().NewPass(t.now), tasks: map[uint32]job.Tasks{}}
		checked := &storepb.Plan{Preemptions: plan.Preemptions, Resumptions: plan.Resumptions, Habits: plan.Habits}
		for group := range t.state.StartGroups(plan.Starts) {
			if j := t.state.Job(group[0].JobId); job.AwaitsNodes(j) {
				// It only takes back what the limits allowed it when it started.
				if c.reservationsAllow(j, group[0]) {
					checked.Starts = append(checked.Starts, group[0])
				}
				continue
			}
			if !c.allows(group) {
				continue
			}
			for _, start := range group {
				checked.Starts = append(checked.Starts, c.take(start))
			}
		}
		if len(checked.Starts)+len(checked.Preemptions)+len(checked.Resumptions)+len(checked.Habits) > 0 {
			t.add(&storepb.Action{Kind: &storepb.Action_Plan{Plan: checked}})
		}
		return nil
	})
}

type planCheck struct {
	*batch
	limits *account.Pass
	// tasks has the tasks that still wait, of the arrays' records that earlier starts of the plan have taken from.
	tasks map[uint32]job.Tasks
	// near has the reservations that a job with that time limit could run into.
	near map[int64][]*api.Reservation
}

func (c *planCheck) waitingTasks(j *api.Job) job.Tasks {
	if left, taken := c.tasks[j.Id]; taken {
		return left
	}
	return j.Array.GetWaiting()
}

func (c *planCheck) allows(group []*storepb.Start) bool {
	var parts []account.Part
	for _, start := range group {
		j, p := c.state.Job(start.JobId), c.state.Partition(start.Allocation.GetPartition())
		switch {
		case c.state.Startable(j) == 0, j.Revision != start.Revision, c.edited[job.Family(j)] != nil:
			return false
		case len(j.Array.GetWaiting()) > 0 && len(c.waitingTasks(j)) == 0:
			return false
		case p == nil, p.State != api.PartitionState_PARTITION_UP && p.State != api.PartitionState_PARTITION_DRAIN:
			return false
		case !c.reservationsAllow(j, start):
			return false
		}
		j = job.Placed(j, start.Allocation)
		parts = append(parts, account.Part{Job: j, Partition: p.Name, Allocation: start.Allocation, TimeLimit: start.TimeLimit})
	}
	return c.limits.CheckParts(parts) == nil
}

func (c *planCheck) reservationsAllow(j *api.Job, start *storepb.Start) bool {
	name, reserved := cmp.Or(start.Allocation.Reservation, job.Reservation(j)), c.reserved()
	own := reserved.byName[name]
	if name != "" && (own == nil || !reservation.OpenAt(own, c.now)) {
		return false
	}
	near := c.reservationsNear(start.TimeLimit)
	if len(near) == 0 {
		return true
	}
	shares := slices.Clone(start.Allocation.Shares)
	for _, name := range ledger.TransitNodes(start.Allocation) {
		shares = append(shares, &api.Share{Node: name, Cpus: bitset.Range(0, bitset.Limit)})
	}
	return !slices.ContainsFunc(shares, func(share *api.Share) bool {
		var ownHere *api.Reservation
		if reserved.has(own, share.Node) {
			ownHere = own
		}
		return slices.ContainsFunc(near, func(r *api.Reservation) bool {
			return r != own && reserved.has(r, share.Node) && reservation.Trespasses(share, r, ownHere)
		})
	})
}

func (c *planCheck) reservationsNear(timeLimit int64) []*api.Reservation {
	near, known := c.near[timeLimit]
	if known || len(c.state.Reservations()) == 0 {
		return near
	}
	for _, r := range c.state.Reservations() {
		if reservation.Meets(r, c.now, timeLimit) {
			near = append(near, r)
		}
	}
	if c.near == nil {
		c.near = map[int64][]*api.Reservation{}
	}
	c.near[timeLimit] = near
	return near
}

// take counts a start, and returns it with the task and the id that it gets if it is of an array.
func (c *planCheck) take(planned *storepb.Start) *storepb.Start {
	j := c.state.Job(planned.JobId)
	c.limits.Start(job.Placed(j, planned.Allocation), planned.Allocation, planned.TimeLimit)
	start := &storepb.Start{
		JobId: j.Id, Revision: j.Revision,
		Allocation: planned.Allocation, TimeLimit: planned.TimeLimit, Priority: planned.Priority,
	}
	if waiting := c.waitingTasks(j); len(waiting) > 0 {
		start.Task = waiting[0].First
		_, c.tasks[j.Id] = waiting.Split(job.OneTask(start.Task))
		// The last task keeps the array's own id.
		if len(c.tasks[j.Id]) > 0 {
			start.PartId = c.takeIDs(1)
		}
	}
	return start
}
