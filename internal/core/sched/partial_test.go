package sched

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

func (w *world) picker() *Picker {
	var nodes []*api.Node
	for _, spec := range w.cfg.Nodes {
		nodes = append(nodes, w.nodes[spec.Name])
	}
	return NewPicker(w.cfg, nodes, w.reservations, w.in(api.JobState_RUNNING))
}

// hold adds a reservation in the main partition, if there is room for it.
func (w *world) hold(r *api.Reservation, wanted reservation.Wanted) (err error) {
	r.Partition = "main"
	if r.Nodes, r.Shares, err = w.picker().Pick(r, wanted); err == nil {
		w.reserve(append(slices.Clone(w.reservations), r)...)
	}
	return err
}

func (w *world) mustHold(r *api.Reservation, wanted reservation.Wanted) {
	w.t.Helper()
	if err := w.hold(r, wanted); err != nil {
		w.t.Fatalf("%v: %#v", wanted, err)
	}
}

func usingReservation(names string) func(*api.Job) {
	return func(j *api.Job) { j.Queueing.Reservation = names }
}

func gpusOf(share *api.Share) (units bitset.Set) {
	for _, g := range share.GetGres() {
		for _, index := range g.Indexes {
			units.Add(int(index))
		}
	}
	return units
}

// checkShares holds that no running job has, or will have, what another's reservation holds, and that none strays from its own.
func (w *world) checkShares() {
	for _, j := range w.in(api.JobState_RUNNING) {
		for _, r := range w.reservations {
			own := job.Reservation(j) == r.Name
			meets := j.StartTime < r.End && r.Start < j.StartTime+j.TimeLimit
			for _, share := range j.Allocation.Shares {
				var held *api.Share
				if i := slices.IndexFunc(r.Shares, func(s *api.Share) bool { return s.Node == share.Node }); i >= 0 {
					held = r.Shares[i]
				}
				cpus, gpus := bitset.Set(held.GetCpus()), gpusOf(held)
				if !own && meets && (cpus.Overlaps(share.Cpus) || gpus.Overlaps(gpusOf(share))) {
					w.t.Fatalf("%v has what is reserved: %v", j, r)
				}
				// With --core-spec a job may also have the cores that the node keeps for itself, which nobody can reserve.
				reservable := w.byName[share.Node].cpus.Intersect(share.Cpus)
				if own && !r.Flex && (!cpus.Contains(reservable) || !gpus.Empty() && !gpus.Contains(gpusOf(share))) {
					w.t.Fatalf("%v has strayed from %v", j, r)
				}
			}
		}
	}
}

// checkHeld holds that a reservation has just what was wanted.
func checkHeld(t failer, r *api.Reservation, wanted reservation.Wanted) {
	cores, gpus := wanted.Cores, 0
	for _, g := range wanted.Gres {
		gpus += g.Count
	}
	for _, share := range r.Shares {
		cores, gpus = cores-reservation.Cores(share).Count(), gpus-gpusOf(share).Count()
	}
	if cores != 0 || gpus != 0 || wanted.Nodes != 0 && wanted.Nodes != len(r.Shares) {
		t.Fatalf("%+v was wanted, and %v is held", wanted, r)
	}
}

func TestReservedCoresAndGPUsGoOnlyToTheirJobs(t *testing.T) {
	inside, outside := 0, func(j *api.Job) bool { return j.Queueing.Reservation == "" }
	check(t, func(t *rapid.T) {
		w := newWorld(t, drawConfig(t, rapid.IntRange(1, 3).Draw(t, "size")))
		for i := range rapid.IntRange(10, 40).Draw(t, "events") {
			switch event := rapid.IntRange(0, 7).Draw(t, "event"); {
			case event == 0 || i == 0:
				start := w.now + pick[int64](t, "opens", 0, 0, 900)
				r := &api.Reservation{Name: fmt.Sprint("r", i), Start: start, End: start + 4000, Flex: rarely(t, "flex")}
				wanted := reservation.Wanted{Nodes: pick(t, "nodes", 0, 1), Cores: pick(t, "cores", 2, 1, 5)}
				if gpus := pick(t, "gpus", 0, 1, 2); gpus > 0 {
					wanted.Gres = []reservation.WantedGres{{Name: job.GPU, Count: gpus}}
				}
				if w.hold(r, wanted) == nil {
					checkHeld(t, r, wanted)
				}
			case event == 1:
				w.sleep(pick[int64](t, "sleep", 1, 300, 2000))
			case event < 5 && len(w.reservations) > 0:
				names := pick(t, "reservation", w.reservations...).Name
				if other := pick(t, "other", w.reservations...).Name; other != names {
					names += "," + other
				}
				r := pick(t, "request", &api.Resources{Tasks: 1}, &api.Resources{Tasks: 3}, drawResources(t))
				j := w.newJob(r, pick[int64](t, "limit", 600, 60, 3600), usingReservation(names))
				if _, err := w.Admit(j, w.now); err == nil {
					w.put(j)
				}
			default:
				w.submitRandom(t, false)
			}
			w.plan()
			w.checkHoldings()
			w.checkShares()
			inside += len(slices.DeleteFunc(w.in(api.JobState_RUNNING), outside))
		}
		for steps := 0; steps < 200 && slices.ContainsFunc(w.all(), outside); steps++ {
			w.step(w.now + hour)
			w.checkShares()
		}
		if i := slices.IndexFunc(w.all(), outside); i >= 0 {
			t.Fatalf("%v never ran", w.all()[i])
		}
	})
	if inside < 100 {
		t.Errorf("jobs ran inside a reservation only %d times", inside)
	}
}

func TestAWaitingJobOutsideKeepsNoJobFromReservedCores(t *testing.T) {
	w := newWorld(t, cluster(2))
	w.mustHold(&api.Reservation{Name: "r", Start: w.now, End: w.now + day}, reservation.Wanted{Nodes: 1, Cores: 2})
	w.want(w.submit(&api.Resources{Tasks: 16, MaxNodes: 1}, hour), "n2")
	wide := w.submit(&api.Resources{Tasks: 28}, hour)
	w.want(wide, job.ReasonResources)
	w.want(w.submit(&api.Resources{Tasks: 4}, 2*hour, usingReservation("r")), "n1")
	w.want(w.submit(&api.Resources{Tasks: 2}, 2*hour), job.ReasonPriority) // it would delay the wide one
	w.sleep(hour)
	w.want(wide, "n[1-2]")
}

func TestCausesNameWhatAReservationHolds(t *testing.T) {
	w := newWorld(t, cluster(1))
	w.mustHold(&api.Reservation{Name: "r", Start: w.now, End: w.now + day}, reservation.Wanted{Cores: 2})
	outside, inside := w.submit(&api.Resources{Tasks: 14}, hour), w.submit(&api.Resources{Tasks: 5}, hour, usingReservation("r"))
	for id, want := range map[uint32]string{
		outside: "reservation r holds cpu=4 of n1 from",
		inside:  "does not fit in what reservation r holds in partition main: cpu=4",
	} {
		if cause := w.standing(id).Cause; !strings.Contains(cause, want) {
			t.Errorf("job %d waits because %q, want %q", id, cause, want)
		}
	}
	if start := w.standing(outside).Start; start != w.now+day {
		t.Errorf("the job outside is to start in %d s, not when the reservation ends", start-w.now)
	}
}

func TestAFloatingReservationKeepsOffOnlyLongJobs(t *testing.T) {
	for _, length := range []int64{hour, 0} {
		w := newWorld(t, cluster(1))
		w.reserve(&api.Reservation{
			Name: "r", Nodes: "n1", Start: w.now + 600, End: w.now + 600 + hour,
			Floating: &api.Floating{Lead: 600, Length: length},
		})
		long := w.submit(&api.Resources{Tasks: 1}, 601)
		w.sleep(hour - 1)
		w.want(w.submit(&api.Resources{Tasks: 1}, 600), "n1")
		if cause := w.standing(long).Cause; !strings.Contains(cause, "time limit is at most 10:00") {
			t.Errorf("it waits because %q", cause)
		}
		w.sleep(1)
		if started := w.jobs[long].State == api.JobState_RUNNING; started != (length == 0) {
			t.Errorf("with a length of %d, the long job is %v", length, w.jobs[long].State)
		}
	}
}

func TestOnlyTheNodesThatAreOutOfServiceAreReplaced(t *testing.T) {
	w := newWorld(t, cluster(5))
	first := &api.Reservation{Name: "a", Partition: "main", Nodes: "n[1-3]", Start: w.now, End: w.now + day}
	w.reserve(first, &api.Reservation{Name: "b", Nodes: "n[3-4]", Start: w.now, End: w.now + day, Overlap: true})
	for _, step := range []struct {
		down, want string
		short      bool
	}{{"n1", "n[2-3,5]", false}, {"n2", "n[2-3,5]", true}} {
		w.nodes[step.down] = &api.Node{Spec: w.nodes[step.down].Spec, Host: "host", Down: true}
		if got, short := w.picker().Replace(first, w.now); got != step.want || short != step.short {
			t.Errorf("with %s down too, it has %s and short is %v", step.down, got, short)
		}
	}
}

func TestAFlexibleJobKeepsOutOfTheReservationBeforeItsOwn(t *testing.T) {
	for _, wanted := range []reservation.Wanted{{Nodes: 1}, {Cores: 8}} {
		w := newWorld(t, cluster(1))
		w.mustHold(&api.Reservation{Name: "first", Start: w.now, End: w.now + hour}, wanted)
		w.mustHold(&api.Reservation{Name: "next", Start: w.now + hour, End: w.now + day, Flex: true}, wanted)
		id := w.submit(&api.Resources{Tasks: 1}, minute, usingReservation("next"))
		w.want(id, job.ReasonResources)
		w.sleep(hour)
		w.want(id, "n1")
	}
}
