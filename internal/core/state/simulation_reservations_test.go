package state_test

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// The simulation's reservations, and the promise that they are kept. A name says whose a
// reservation is, and whether it frees its jobs when it ends: keeps-u1000 or frees-u1001, say.

const hour = 3600

func reservationName(frees bool, uid uint32) string {
	if frees {
		return fmt.Sprint("frees-u", uid)
	}
	return fmt.Sprint("keeps-u", uid)
}

func (w *world) changeReservation() {
	uid, start := pick(w, simulatedUsers...), w.clock+pick[int64](w, 0, 0, 30, 200)
	r := &api.Reservation{
		Users: []string{owner(uid).User}, Start: start, End: start + pick[int64](w, 20, 100, 400),
		Nodes: pick(w, "n0", "n1", "n2", "n[2-3]"), Partition: "all", SpecificNodes: w.chance(2),
		IgnoreJobs: !w.chance(3), FreesJobs: w.chance(2), Magnetic: w.chance(4),
		Recurrence: pick(w, api.Recurrence_ONCE, api.Recurrence_ONCE, api.Recurrence_HOURLY),
	}
	r.Replace, r.PurgeAfter = !r.SpecificNodes && w.chance(4), pick[int64](w, 0, 0, 0, 50)
	if len(r.Nodes) == len("n0") && !r.Replace && w.chance(3) {
		r.Shares = []*api.Share{{Node: r.Nodes, Cpus: bitset.Of(pick(w, 0, 1))}}
	}
	r.Name = reservationName(r.FreesJobs, uid)
	verb := api.ChangeVerb_CREATE
	if w.reservation(r.Name) != nil {
		verb = pick(w, api.ChangeVerb_UPDATE, api.ChangeVerb_DELETE)
	}
	w.request(reservationCommand(verb, r), nil)
}

// passMuchTime may bring an hourly reservation round again.
func (w *world) passMuchTime() { w.passTime(pick[int64](w, 30, 30, hour-100)) }

func (w *world) reservation(name string) *api.Reservation {
	if i := slices.IndexFunc(w.Reservations(), func(r *api.Reservation) bool { return r.Name == name }); i >= 0 {
		return w.Reservations()[i]
	}
	return nil
}

// someReservation is mostly none, and may be another user's.
func (w *world) someReservation() string {
	if len(w.Reservations()) == 0 || !w.chance(3) {
		return ""
	}
	return pick(w, w.Reservations()...).Name
}

// endReservations has them all end for good.
func (w *world) endReservations() {
	for _, r := range w.Reservations() {
		r = proto.CloneOf(r)
		r.Start, r.End, r.Recurrence = w.clock, w.clock+1, api.Recurrence_ONCE
		r.Nodes, r.Shares, r.Overlap, r.IgnoreJobs = "ALL", nil, true, true
		w.must(reservationCommand(api.ChangeVerb_UPDATE, r))
	}
	w.passTime(1)
}

// cancelStranded cancels the jobs that would wait for ever for a reservation that has ended.
// One that frees jobs does so only for those that wait at its end, and not for one that is requeued later.
func (w *world) cancelStranded() {
	for j := range w.LiveJobs() {
		name := j.Queueing.Reservation
		stranded := strings.HasPrefix(name, "keeps") || name != "" && (j.Run > 0 || w.takenBack[j.Id])
		if stranded && j.State == api.JobState_PENDING {
			ref := job.Label(j)
			if j.Component != nil {
				ref = fmt.Sprint(j.Component.LeaderId)
			}
			w.do(cancelCommand(ref))
		}
	}
}

// holdsDuring reports whether a reservation holds in the so many seconds from now on. 0 or less is for ever.
func (w *world) holdsDuring(r *api.Reservation, seconds int64) bool {
	start, end := r.Start, r.End
	for r.Recurrence == api.Recurrence_HOURLY && end <= w.clock {
		start, end = start+hour, end+hour
	}
	return w.clock < end && (seconds <= 0 || start < w.clock+seconds)
}

// checkReservations holds that a job which has just started may use its reservation now, and will be in no other's way.
func (w *world) checkReservations(started *api.Job) {
	own := w.reservation(job.Reservation(started))
	if job.Reservation(started) != "" && (own == nil || !w.holdsDuring(own, 1) || own.Users[0] != started.Owner.User) {
		w.t.Fatalf("job %v started in the reservation %v", started, own)
	}
	for _, r := range w.Reservations() {
		nodes, _ := hostlist.Expand(r.Nodes)
		for _, share := range started.Allocation.Shares {
			beside := len(r.Shares) > 0 && !bitset.Set(r.Shares[0].Cpus).Overlaps(share.Cpus)
			if r != own && !beside && slices.Contains(nodes, share.Node) && w.holdsDuring(r, started.TimeLimit) {
				w.t.Fatalf("job %v started in the way of %v", started, r)
			}
		}
	}
}
