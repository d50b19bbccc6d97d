package sched

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

func gpuRequest(typ string, n int64) *api.Resources {
	return &api.Resources{Gres: []*api.GresRequest{{Name: job.GPU, Type: typ, Count: uint64(n),
		Basis: api.GresBasis_GRES_PER_JOB}}}
}

// startsAtOnce submits a job, and takes it away again.
func (w *world) startsAtOnce(r *api.Resources, limit int64) bool {
	j := w.newJob(r, limit)
	if _, err := w.Admit(j, w.now); err != nil {
		return false
	}
	w.put(j)
	w.plan()
	defer w.end(j.Id)
	return w.jobs[j.Id].State == api.JobState_RUNNING
}

func TestAnOfferStartsAtOnceAndOneMoreDoesNot(t *testing.T) {
	check(t, func(t *rapid.T) {
		cfg := cluster(rapid.IntRange(1, 5).Draw(t, "nodes"))
		cfg.Scheduling.Backfill, cfg.Partitions[0].MaxTime = !rarely(t, "strict"), pick[int64](t, "max", -1, day)
		for _, spec := range cfg.Nodes {
			spec.Gres = []*api.Gres{{Name: job.GPU, Type: pick(t, "type", "a100", "v100"), Count: pick[uint64](t, "gpus", 2, 4)}}
		}
		w := newWorld(t, cfg)
		if rapid.Bool().Draw(t, "reserved") {
			start := w.now + pick[int64](t, "lead", -60, 2700)
			w.reserve(&api.Reservation{Name: "r", Nodes: "n1", Start: start, End: start + 2*hour, Users: []string{"bob"}})
		}
		for range rapid.IntRange(0, 8).Draw(t, "jobs") {
			r := pick(t, "request", gpuRequest("", 1), gpuRequest("", 3), whole(2), &api.Resources{Tasks: 14})
			r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, pick[int64](t, "memory", 0, 1000, 20000)
			j := w.newJob(r, pick[int64](t, "limit", 600, hour, 5*hour))
			if _, err := w.Admit(j, w.now); err == nil {
				w.put(j)
				w.plan()
			}
		}
		shopper := Shopper{Owner: &api.Owner{Uid: 1}, Conditions: &api.JobSpec{},
			Complete: func(spec *api.JobSpec) (*api.Job, error) {
				return w.newJob(spec.Resources, spec.Queueing.TimeLimit), nil
			}}
		offers := shopper.Offers(w.turn)[0]
		try := func(what string, o *api.Offer, request func(int64) *api.Resources) {
			switch {
			case o.Free > 0 && !w.startsAtOnce(request(o.Free), o.TimeLimit):
				t.Fatalf("%s: the offer %v does not start", what, o)
			case w.startsAtOnce(request(o.Free+1), minute):
				t.Fatalf("%s: one more than %v starts", what, o)
			case o.Free > 0 && o.TimeLimit > 0 && o.TimeLimit < day && w.startsAtOnce(request(o.Free), o.TimeLimit+2*minute):
				t.Fatalf("%s: %v could last longer", what, o)
			}
		}
		try("CPUs", offers.Cpus, func(n int64) *api.Resources { return &api.Resources{Tasks: uint32(n)} })
		try("memory", offers.Memory, func(n int64) *api.Resources {
			return &api.Resources{MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: n}
		})
		for _, o := range offers.Gpus {
			try(o.Type, o, func(n int64) *api.Resources { return gpuRequest(o.Type, n) })
		}
	})
}

// A forecast is made when a job is submitted, and all jobs then run to their limits. One that says "no earlier than" must be
// that. Any other must not be too early, unless a job started ahead of its turn in the meantime.
func TestNoForecastIsTooEarly(t *testing.T) {
	check(t, func(t *rapid.T) {
		// On a large cluster a forecast places few jobs, so the nodes that these never use bring that bound within reach.
		nodes := rapid.IntRange(1, 6).Draw(t, "nodes")
		cfg := cluster(pick(t, "all nodes", nodes, 2048))
		cfg.Partitions[0].Nodes, cfg.Scheduling.Reservations = fmt.Sprintf("n[1-%d]", nodes), pick[uint32](t, "depth", 1, 16)
		w := newWorld(t, cfg)
		forecasts, starts, requests := map[uint32]*api.Explanation{}, map[uint32]int64{}, rapid.IntRange(1, 4).Draw(t, "kinds")
		note := func() {
			for _, j := range w.in(api.JobState_RUNNING) {
				starts[j.Id] = j.StartTime
			}
		}
		for range rapid.IntRange(1, 30).Draw(t, "jobs") {
			kind := rapid.IntRange(1, requests).Draw(t, "kind")
			id := w.submit(&api.Resources{Tasks: uint32(1 + kind*21%(16*nodes))}, int64(kind%3+1)*600)
			if w.jobs[id].State == api.JobState_PENDING {
				forecasts[id], _ = w.explain(id, w.now)
			}
			note()
			w.step(w.now + pick[int64](t, "gap", 0, 1, 200))
			note()
		}
		for len(w.jobs) > 0 {
			w.step(never)
			note()
		}
		for id, e := range forecasts {
			overtaken := false
			for other, start := range starts {
				for ahead := other - 1; ahead > 0; ahead-- {
					overtaken = overtaken || ahead <= id && start < starts[ahead] && start < starts[id]
				}
			}
			switch {
			case e.ExpectedStart == 0:
				t.Fatalf("job %d has no forecast", id)
			case overtaken:
			case e.ExpectedStart > starts[id], e.ExpectedStart < starts[id] && !e.NoEarlier:
				t.Fatalf("job %d was forecast for %d (no earlier: %t), and the starts were %v", id, e.ExpectedStart,
					e.NoEarlier, starts)
			}
		}
	})
}
