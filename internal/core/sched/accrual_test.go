package sched

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account/accounttest"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// ageWorld has one busy node, and gives a job a point of priority for each second that it has accrued.
func ageWorld(t failer, edit func(*api.PriorityPolicy)) *world {
	cfg := cluster(1)
	cfg.Accounting.EnforceLimits = true
	cfg.Priority = &api.PriorityPolicy{Type: api.PriorityType_PRIORITY_MULTIFACTOR, WeightAge: 1 << 20, MaxAge: 1 << 20}
	edit(cfg.Priority)
	w := newWorld(t, cfg)
	w.submit(whole(1), 1000*hour)
	return w
}

func (w *world) sacctmgr(commands string) {
	w.t.Helper()
	if _, err := accounttest.Try(w.book, accounttest.Parse(commands), "root", w.now); err != nil {
		w.t.Fatalf("%s: %s", commands, accounttest.Explain(err))
	}
	w.plan()
}

func (w *world) listed(id uint32) *api.Job { return w.Standings(w.now).Describe(job.Copy(w.jobs[id])) }

func (w *world) wantPriorities(want string, ids ...uint32) {
	w.t.Helper()
	var got []uint32
	for _, id := range ids {
		got = append(got, w.listed(id).Priority)
	}
	if fmt.Sprint(got) != want {
		w.t.Fatalf("the priorities are %v, want %s", got, want)
	}
}

func TestAJobAccruesFromWhenAPlaceFallsFree(t *testing.T) {
	w := ageWorld(t, func(*api.PriorityPolicy) {})
	w.sacctmgr("modify qos normal set MaxJobsAccruePU=2")
	a, b, c, d := w.submit(whole(1), hour), w.submit(whole(1), hour), w.submit(whole(1), 2*hour), w.submit(whole(1), hour)
	w.now += 100
	w.wantPriorities("[100 100 1 1]", a, b, c, d)
	w.end(a)
	w.change(b, func(j *api.Job) { j.TimeLimit = 3 * hour }) // it keeps its place in another class
	w.plan()
	w.now += 10
	w.wantPriorities("[110 10 1]", b, c, d)
	w.sacctmgr("modify qos normal set MaxJobsAccruePU=-1")
	w.now += 5
	w.wantPriorities("[115 15 5]", b, c, d)
}

func TestAnArrayAccruesForOnlyAsManyTasksAsFit(t *testing.T) {
	w := ageWorld(t, func(*api.PriorityPolicy) {})
	w.sacctmgr("modify qos normal set GrpJobsAccrue=2")
	tasksFrom := func(first uint32) func(*api.Job) {
		return func(j *api.Job) {
			j.Array = &api.ArrayPart{JobId: j.Id, Waiting: []*api.TaskRange{{First: first, Last: 9, Step: 1}}}
		}
	}
	array := w.submit(whole(1), hour, tasksFrom(0))
	other := w.submit(whole(1), hour)
	w.now += 100
	w.change(array, tasksFrom(1))
	w.plan()
	w.now += 10
	w.wantPriorities("[110 10]", array, other)
	w.change(array, tasksFrom(2))
	w.plan()
	w.now += 5
	w.wantPriorities("[5 15]", array, other)
}

func TestAccrueLimitsAreKeptAndFilled(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := ageWorld(t, func(*api.PriorityPolicy) {})
		each, all := rapid.IntRange(0, 3).Draw(t, "each"), rapid.IntRange(0, 5).Draw(t, "all")
		w.sacctmgr(fmt.Sprintf("modify qos normal set MaxJobsAccruePU=%d GrpJobsAccrue=%d", each, all))
		for _, op := range rapid.SliceOfN(rapid.IntRange(0, 11), 1, 25).Draw(t, "ops") {
			switch waiting := w.in(api.JobState_PENDING); {
			case op < 6 || len(waiting) == 0:
				w.submit(whole(1), hour, func(j *api.Job) { j.Owner = &api.Owner{Uid: uint32(op % 3), User: fmt.Sprint(op % 3)} })
			case op < 9:
				w.end(waiting[op%len(waiting)].Id)
			default:
				w.change(waiting[op%len(waiting)].Id, func(j *api.Job) { j.TimeLimit += minute })
			}
			w.now++
			w.plan()
			waiting, accruing, total, room := map[uint32]int{}, map[uint32]int{}, 0, 0
			for _, j := range w.in(api.JobState_PENDING) {
				if waiting[j.Owner.Uid]++; job.AccrueTime(w.listed(j.Id)) != 0 {
					accruing[j.Owner.Uid]++
				}
			}
			for uid, n := range waiting {
				if total, room = total+accruing[uid], room+min(n, each); accruing[uid] > each {
					t.Fatalf("user %d has %d jobs that accrue", uid, accruing[uid])
				}
			}
			if total != min(room, all) {
				t.Fatalf("%d jobs accrue, want %d", total, min(room, all))
			}
		}
	})
}

func TestAccrueAlwaysCountsFromSubmission(t *testing.T) {
	w := ageWorld(t, func(p *api.PriorityPolicy) { p.AccrueAlways = true })
	w.sacctmgr("modify qos normal set GrpJobsAccrue=0")
	w.wantPriorities("[50]", w.submit(whole(1), hour, func(j *api.Job) { j.SubmitTime -= 50 }))
}

func TestCalculateRunning(t *testing.T) {
	for on, want := range map[bool]string{false: "[7]", true: "[100]"} {
		w := ageWorld(t, func(p *api.PriorityPolicy) { p.CalculateRunning = on })
		w.change(1, func(j *api.Job) { j.Priority = 7 })
		w.now += 100
		w.wantPriorities(want, 1)
	}
}

func TestIncreaseOnlyKeepsWhatAJobHasHad(t *testing.T) {
	for on, want := range map[bool]string{false: "[20 20]", true: "[50 20]"} {
		w := ageWorld(t, func(p *api.PriorityPolicy) { p.IncreaseOnly, p.WeightAge, p.WeightQos, p.RawQos = on, 0, 1, true })
		w.sacctmgr("modify qos normal set Priority=50")
		early := w.submit(whole(1), hour)
		w.now += 10
		w.sacctmgr("modify qos normal set Priority=20")
		w.wantPriorities(want, early, w.submit(whole(1), hour))
	}
}

func TestPeaksNeverFall(t *testing.T) {
	s := &ranker{priority: &api.PriorityPolicy{WeightFairShare: 1}}
	rapid.Check(t, func(t *rapid.T) {
		var list peaks
		var had []float64 // by the second at which a job became eligible
		level := 0.0
		for now, step := range rapid.SliceOfN(rapid.IntRange(-9, 2), 2*maxPeaks, 2*maxPeaks).Draw(t, "steps") {
			level += float64(step)
			list, had = s.withPeak(list, accountFactors{fairShare: level}, int64(now)), append(had, level)
			for since, before := range had {
				if had[since] = list.since(int64(since)).fairShare; had[since] < max(before, level) {
					t.Fatalf("a job of second %d has %v at %d, after %v", since, had[since], now, max(before, level))
				}
			}
			if had[now] != level || len(list) > maxPeaks {
				t.Fatalf("a new job has %v of %d peaks, want %v", had[now], len(list), level)
			}
		}
	})
}

func TestAJobBelowMinPrioThresholdIsPassed(t *testing.T) {
	for threshold, passed := range map[int]bool{1: false, 2: true} {
		cfg := cluster(2)
		cfg.Accounting.EnforceLimits, cfg.Priority.Type = true, api.PriorityType_PRIORITY_MULTIFACTOR
		w := newWorld(t, cfg)
		w.sacctmgr(fmt.Sprint("modify qos normal set MinPrioThresh=", threshold))
		w.submit(whole(1), hour)
		w.submit(whole(2), hour)
		if long := w.submit(whole(1), 5*hour); job.Active(w.jobs[long]) != passed {
			t.Errorf("under a threshold of %d, the long job is %v", threshold, w.jobs[long].State)
		}
	}
}
