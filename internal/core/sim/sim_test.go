package sim

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/accounttest"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

func randomTrace(seed uint64, jobs int) *Trace {
	random, t, submit := rand.New(rand.NewPCG(seed, 0)), &Trace{Processors: 64}, int64(0)
	for i := range jobs {
		user := random.Int64N(12)
		limit := []int64{600, 3600, 4 * 3600, 12 * 3600}[random.IntN(4)]
		// Each user has a habit of using so much of the limit.
		run := 1 + int64(float64(limit)*math.Pow(0.6, float64(user))*random.Float64())
		submit += 60 * random.Int64N(41)
		t.Entries = append(t.Entries, Entry{
			Number: int64(i + 1), Submit: submit, Run: run, Limit: limit, User: user, Width: 1 << random.IntN(7),
		})
	}
	return t
}

func replayTrace(tb testing.TB, trace *Trace, policy string) *Result {
	cfg, err := trace.Machine()
	if err != nil {
		tb.Fatal(err)
	}
	w, err := trace.Workload(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	return mustReplay(tb, w, policy)
}

func mustReplay(tb testing.TB, w *Workload, policy string) *Result {
	all := Policies()
	r, err := Replay(tb.Context(), w, all[slices.IndexFunc(all, func(p Policy) bool { return p.Name == policy })], func(int) {})
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

// naiveStarts is the textbook algorithm.
func naiveStarts(t *Trace, backfill bool) []int64 {
	starts := slices.Repeat([]int64{-1}, len(t.Entries))
	freeAt := func(now, at int64) int {
		free := t.Processors
		for i, e := range t.Entries {
			if starts[i] >= 0 && starts[i]+e.Run > now && starts[i]+e.Limit > at {
				free -= int(e.Width)
			}
		}
		return free
	}
	for now := int64(0); slices.Contains(starts, -1); {
		shadow, head, next := int64(-1), 0, int64(math.MaxInt64)
		for i, e := range t.Entries {
			switch width := int(e.Width); {
			case starts[i] >= 0 || e.Submit > now:
			case width <= freeAt(now, now) &&
				(shadow < 0 || backfill && (now+e.Limit <= shadow || width <= freeAt(now, shadow)-head)):
				starts[i] = now
			case shadow < 0:
				shadow, head = math.MaxInt64, width
				for k, other := range t.Entries {
					if due := starts[k] + other.Limit; starts[k] >= 0 && due > now && due < shadow && freeAt(now, due) >= width {
						shadow = due
					}
				}
			}
		}
		for i, e := range t.Entries {
			if e.Submit > now {
				next = min(next, e.Submit)
			} else if starts[i] >= 0 && starts[i]+e.Run > now {
				next = min(next, starts[i]+e.Run)
			}
		}
		now = next
	}
	return starts
}

func TestAgreesWithTheTextbook(t *testing.T) {
	for seed := range uint64(20) {
		trace := randomTrace(seed, 150)
		for _, policy := range []string{"fcfs", "easy"} {
			want := naiveStarts(trace, policy == "easy")
			for i, o := range replayTrace(t, trace, policy).Outcomes {
				if o.Start != want[i] || o.End != o.Start+trace.Entries[i].Run {
					t.Fatalf("seed %d, %s: job %d got %+v, want a start at %d", seed, policy, i+1, o, want[i])
				}
			}
		}
	}
}

func TestAdaptiveBeatsEasy(t *testing.T) {
	trace := randomTrace(1, 5000)
	easy, adaptive := replayTrace(t, trace, "easy").Summarise(), replayTrace(t, trace, "adaptive").Summarise()
	if adaptive.Ran != 5000 || adaptive.Slowdown > easy.Slowdown/1.5 {
		t.Errorf("%d jobs ran, with a slowdown of %.1f against %.1f", adaptive.Ran, adaptive.Slowdown, easy.Slowdown)
	}
}

// sharedWorkload has two accounts, or two users in one, with shares of 3 and 1. Each offers the whole machine's worth of work.
func sharedWorkload(t *testing.T, priority api.PriorityType, ofUsers bool, widest [2]uint32, seconds int64) *Workload {
	cfg, _ := (&Trace{Processors: 64}).Machine()
	cfg.Scheduling = &api.SchedulingPolicy{Backfill: true, Reservations: 16}
	cfg.Priority = &api.PriorityPolicy{
		Type: priority, WeightFairShare: 10000, WeightAge: 1000, MaxAge: 7 * 86400, DecayHalfLife: 7 * 86400,
	}
	cfg.Accounting = &api.AccountingPolicy{EnforceAssociations: true}
	book := account.New()
	book.Configure(cfg)
	w, random := &Workload{Config: cfg}, rand.New(rand.NewPCG(1, 1))
	for i, name := range []string{"three", "one"} {
		shares, payer := fmt.Sprint("Fairshare=", 3-2*i), name
		edits := []*api.AccountEdit{
			manage.Add(api.Entity_ACCOUNT, name, shares), manage.Add(api.Entity_USER, name, "Account="+name),
		}
		if ofUsers {
			payer, edits = account.Root, []*api.AccountEdit{manage.Add(api.Entity_USER, name, "Account=root", shares)}
		}
		if _, err := accounttest.Try(book, &api.AccountChange{Edits: edits}, "root", 0); err != nil {
			t.Fatal(err)
		}
		owner, queueing := &api.Owner{Uid: uint32(i + 1), User: name}, &api.Queueing{
			Partitions: []string{"all"}, Account: payer, Qos: account.DefaultQOS,
		}
		for work := int64(0); work < 64*seconds; {
			width, limit := widest[i]-random.Uint32N(widest[i]*7/8), 3600*(2+random.Int64N(3))
			run := limit/2 + random.Int64N(limit/2)
			w.Jobs = append(w.Jobs, Job{
				Submit: max(0, work/64-12*3600), Run: run, Limit: limit, Owner: owner, Queueing: queueing,
				Resources: &api.Resources{Tasks: width},
			})
			work += int64(width) * run
		}
	}
	w.Accounts = book.Save()
	w.Sort()
	return w
}

func TestAccountsGetTheirShares(t *testing.T) {
	const seconds = 14 * 86400
	for _, priority := range []api.PriorityType{api.PriorityType_PRIORITY_MULTIFACTOR, api.PriorityType_PRIORITY_ADAPTIVE} {
		for _, c := range []struct {
			ofUsers bool
			widest  [2]uint32
		}{{false, [2]uint32{32, 32}}, {false, [2]uint32{32, 2}}, {false, [2]uint32{2, 32}}, {true, [2]uint32{32, 2}}} {
			w, used := sharedWorkload(t, priority, c.ofUsers, c.widest, seconds), map[string]float64{}
			for i, o := range mustReplay(t, w, Current).Outcomes {
				used[w.Jobs[i].Owner.User] += float64(o.CPUs * (min(o.End, seconds) - min(o.Start, seconds)))
			}
			ratio := used["three"] / used["one"]
			if t.Logf("%v, %+v: %.3f to 1", priority, c, ratio); math.Abs(ratio/3-1) > 0.05 {
				t.Error("that is not within 5% of 3 to 1")
			}
		}
	}
}

const sample = "; MaxProcs: 8\n1 0 0 100 4 -1 -1 -1 60 -1 1 7 1 1 1 1 -1 -1\n" +
	"2 5 0 0 4 -1 -1 4 60 -1 1 7 1 1 1 1 -1 -1\n3 3 0 20.5 1 -1 -1 9 -1 -1 1 8 1 1 1 1 -1 -1\n"

func TestReadTrace(t *testing.T) {
	want := &Trace{Processors: 8, Empty: 1, Entries: []Entry{{1, 0, 60, 60, 7, 4}, {3, 3, 20, 20, 8, 9}}}
	for _, text := range []string{
		sample, "\ufeff" + strings.TrimSpace(strings.NewReplacer("\n", "\r\n\r\n", " ", "\t").Replace(sample)),
	} {
		if got, err := ReadTrace(strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		sample + "4 9 0": "line 5: a job has 18 fields, and this line has 3",
		strings.Replace(sample, "20.5", "lots", 1):  `line 4: field 4 is "lots"`,
		strings.Replace(sample, "20.5", "1e300", 1): "line 4: field 4",
		"; MaxProcs: many":                          "line 1: MaxProcs",
		"":                                          "no line holds a job",
	} {
		if _, err := ReadTrace(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}

func TestReports(t *testing.T) {
	trace, _ := ReadTrace(strings.NewReader(sample))
	r := replayTrace(t, trace, "easy")
	if s := r.Summarise(); s.Ran != 1 || s.LeftOut != 1 || s.Utilisation != 0.5 || !strings.Contains(r.WhyLeftOut, "9 tasks") {
		t.Errorf("got %+v: %s", s, r.WhyLeftOut)
	}
	var csv, svg bytes.Buffer
	if err := cmp.Or(r.WriteCSV(&csv), WriteChart(&svg, []*Result{r})); err != nil ||
		csv.String() != "job,submit,start,end,cpus\n1,0,0,60,4\n" {
		t.Errorf("got %q, %v", &csv, err)
	}
	var chart struct {
		Lines []struct{} `xml:"polyline"`
	}
	if err := xml.Unmarshal(svg.Bytes(), &chart); err != nil || len(chart.Lines) != 1 || strings.Contains(svg.String(), "%!") {
		t.Errorf("%v in %s", err, &svg)
	}
}

func FuzzReadTrace(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		trace, err := ReadTrace(strings.NewReader(text))
		if err != nil || trace.Processors == 0 {
			return
		}
		for i, o := range replayTrace(t, trace, "adaptive").Outcomes {
			if e := trace.Entries[i]; o.Ran != (int(e.Width) <= trace.Processors) || o.Ran &&
				(o.Start < e.Submit || o.End-o.Start != e.Run) {
				t.Fatalf("%+v got %+v", e, o)
			}
		}
	})
}

func BenchmarkReplay(b *testing.B) {
	trace := randomTrace(1, 100_000)
	for b.Loop() {
		replayTrace(b, trace, "adaptive")
	}
}

func TestNodeHours(t *testing.T) {
	// One node has two jobs of an hour, with the second submitted ten hours after the first.
	trace := &Trace{Processors: 1, Entries: []Entry{
		{Number: 1, Run: 3600, Limit: 3600, Width: 1}, {Number: 2, Submit: 36_000, Run: 3600, Limit: 3600, Width: 1},
	}}
	cfg, err := trace.Machine()
	if err != nil {
		t.Fatal(err)
	}
	w, err := trace.Workload(cfg)
	if err != nil {
		t.Fatal(err)
	}
	const boot = 120
	for suspendTime, want := range map[int64][2]int64{
		-1: {39_600, 0}, 600: {3600 + 600 + node.DefaultSuspendTimeout + boot + 3600, 1},
	} {
		policy := Policies()[0]
		policy.SuspendTime, policy.BootTime = suspendTime, boot
		r, err := Replay(t.Context(), w, policy, func(int) {})
		if err != nil {
			t.Fatal(err)
		}
		if got := [2]int64{r.NodeSeconds, r.Boots}; got != want {
			t.Errorf("with SuspendTime=%d, the seconds powered and the boots are %v, want %v", suspendTime, got, want)
		}
	}
}
