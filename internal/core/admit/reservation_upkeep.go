package admit

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// This file has what becomes of reservations as time passes, and as nodes and jobs change.

// reservationWatch is what a leader remembers for that. A new leader starts afresh, which at worst puts off a purge.
type reservationWatch struct {
	// untended says that nodes or partitions have changed, which reservations may have to follow.
	untended bool
	// short says that some reservation has a node that it would swap if it could.
	short bool
	// replacing says that some reservation has Flags=REPLACE, and jobsChanged that jobs have changed since tendedAt.
	// Jobs change all the time, so they are followed once a second.
	replacing, jobsChanged bool
	tendedAt               int64
	// lastUsed says of each reservation with Flags=PURGE_COMP when it was last known to have a job.
	lastUsed map[string]int64
}

func (w *reservationWatch) applied(s *state.State, effects *state.Effects) {
	w.untended = w.untended || effects.Configured || len(effects.Nodes)+len(effects.RemovedNodes) > 0 ||
		effects.Reserved && w.short
	if effects.Reserved {
		w.survey(s.Reservations(), s.Now())
	}
	w.jobsChanged = w.replacing && (w.jobsChanged || effects.Reserved || len(effects.Changes) > 0)
	if len(w.lastUsed) == 0 {
		return
	}
	for _, change := range effects.Changes {
		if j := change.Old; j != nil && (j.State == api.JobState_PENDING || job.Active(j)) {
			for name := range strings.SplitSeq(job.Reservation(j), ",") {
				if _, purges := w.lastUsed[name]; purges {
					w.lastUsed[name] = s.Now()
				}
			}
		}
	}
}

// survey finds the reservations that depend on what jobs do.
func (w *reservationWatch) survey(list []*api.Reservation, now int64) {
	known := w.lastUsed
	w.replacing, w.lastUsed = false, map[string]int64{}
	for _, r := range list {
		w.replacing = w.replacing || r.Replace
		if at, was := known[r.Name]; r.PurgeAfter > 0 && was {
			w.lastUsed[r.Name] = at
		} else if r.PurgeAfter > 0 {
			w.lastUsed[r.Name] = now
		}
	}
}

// purgeTime is when a reservation will have had no job for too long, unless it has one.
func (w *reservationWatch) purgeTime(r *api.Reservation) int64 {
	if r.PurgeAfter == 0 || r.Floating != nil {
		return reservation.Forever
	}
	return max(r.Start, w.lastUsed[r.Name]) + r.PurgeAfter
}

// due is when the reservations next need tending, or 0.
func (w *reservationWatch) due(list []*api.Reservation) (at int64) {
	if w.untended {
		return 1
	}
	if w.jobsChanged {
		at = w.tendedAt + 1
	}
	for _, r := range list {
		if next := min(reservation.Expiry(r), w.purgeTime(r)); next < reservation.Forever {
			at = units.Earliest(at, next)
		}
	}
	return at
}

// tendReservations drops those that have ended, moves recurring ones to their next time, and has them follow changes
// to nodes and partitions. It reports whether it has changed any, which leaves no room for other decisions.
func (b *batch) tendReservations() bool {
	w, change := &b.queue.watch, &storepb.ReservationChange{}
	list := b.state.Reservations()
	if w.untended {
		w.survey(list, b.now)
	}
	follow := w.untended || w.jobsChanged && b.now > w.tendedAt
	if follow {
		w.untended, w.short, w.jobsChanged, w.tendedAt = false, false, false, b.now
	}
	var picker *sched.Picker
	for i, r := range list {
		over := reservation.Expiry(r) <= b.now || b.idleTooLong(r)
		switch {
		case over && reservation.Recurs(r):
			r = proto.CloneOf(r)
			r.Start, r.End = reservation.Occurrence(r, max(b.now, r.End))
			change.Put, w.untended = append(change.Put, r), true
		case over && !b.hasJobsToFree(r):
			change.Remove = append(change.Remove, r.Name)
		case over || !follow:
		case r.PartitionNodes:
			for _, p := range b.state.ConfigWithDynamicNodes().Partitions {
				if p.Name == r.Partition && p.Nodes != r.Nodes {
					change.Put = append(change.Put, withNodes(r, p.Nodes))
				}
			}
		case b.wouldSwapNodes(r):
			if picker == nil {
				s := b.state
				picker = sched.NewPicker(s.ConfigWithDynamicNodes(), s.NodeRecords(), slices.Clone(list), s.Allocated())
			}
			nodes, short := picker.Replace(r, b.now)
			w.short = w.short || short
			if nodes != r.Nodes {
				picker.Reservations[i] = withNodes(r, nodes) // so that no later one takes the same
				change.Put = append(change.Put, picker.Reservations[i])
			}
		}
	}
	if len(change.Put)+len(change.Remove) == 0 {
		return false
	}
	b.decide(reservationAction(change))
	return true
}

func withNodes(r *api.Reservation, nodes string) *api.Reservation {
	r = proto.CloneOf(r)
	r.Nodes = nodes
	return r
}

// idleTooLong reports whether Flags=PURGE_COMP ends a reservation's present occurrence. It looks through the jobs
// at most once in each period.
func (b *batch) idleTooLong(r *api.Reservation) bool {
	w := &b.queue.watch
	if b.now < w.purgeTime(r) {
		return false
	}
	w.lastUsed[r.Name] = b.now
	return b.jobIn(r.Name) == nil
}

// wouldSwapNodes reports whether a reservation of a number of nodes has one that is out of service or, under REPLACE, in use.
func (b *batch) wouldSwapNodes(r *api.Reservation) bool {
	return !r.SpecificNodes && !r.Static && !r.Maintenance && !reservation.Partial(r) &&
		slices.ContainsFunc(nodesOf(r), func(name string) bool {
			return !b.state.InService(name) || r.Replace && b.state.Ledger().JobsOn(name) > 0
		})
}

func waitsFor(j *api.Job, r *api.Reservation) bool {
	return j.State == api.JobState_PENDING && job.HasChoice(j.Queueing.Reservation, r.Name)
}

// hasJobsToFree reports whether a reservation that is over must stay until some jobs, perhaps staged ones, have left it.
func (b *batch) hasJobsToFree(r *api.Reservation) bool {
	if !r.FreesJobs {
		return false
	}
	for j := range b.state.LiveOrStaged {
		if waitsFor(j, r) {
			return true
		}
	}
	return false
}

// freeFrom lets some of the jobs that wait for a reservation which is over go on without it.
func (b *batch) freeFrom(over *api.Reservation) {
	edits, nobody := &storepb.JobEdits{}, &Request{}
	var packer state.Packer
	for j := range b.state.Live {
		if len(edits.Edits) == b.queue.work {
			break
		}
		if !waitsFor(j, over) {
			continue
		}
		others := slices.DeleteFunc(job.Choices(j.Queueing.Reservation), func(name string) bool { return name == over.Name })
		j = job.Choosing(j, j.Queueing.Qos, strings.Join(others, ","))
		request := &storepb.Request{Name: j.Name, Parts: packer.Refs(j), TimeLimit: j.TimeLimit}
		edits.Edits = append(edits.Edits, &storepb.JobEdit{Id: j.Id, Run: j.Run, Request: request})
		b.edited[job.Family(j)] = nobody
	}
	if len(edits.Edits) == 0 {
		return
	}
	edits.Parts = packer.Parts()
	b.decide(&storepb.Action{Kind: &storepb.Action_Edits{Edits: edits}})
}
