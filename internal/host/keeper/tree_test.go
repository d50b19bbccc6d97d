package keeper

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// newChain has job 7 run on hosts of which each passes a step on to the next.
func newChain(t *testing.T, hosts ...string) (*rig, *api.Job) {
	g := newRig(t, &api.LaunchPolicy{TreeWidth: 1}, hosts...)
	j := g.job(api.JobKind_INTERACTIVE, hosts...)
	g.run(j, "")
	return g, j
}

// managed calls look on the run that a manages, under its lock.
func (g *rig) managed(look func(*run)) {
	k := g.hosts["a"].keeper
	k.mu.Lock()
	r := k.latest[7]
	k.mu.Unlock()
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		look(r)
	}
}

func (g *rig) awaitNodeEnd(index int) {
	g.await("a node's end", func() (ended bool) {
		g.managed(func(r *run) { ended = r.steps[0] != nil && r.steps[0].nodes != nil && r.steps[0].nodes[index].ended })
		return ended
	})
}

// dropCalls ends a keeper's links as its death does, after which its agent says goodbye on them.
func (g *rig) dropCalls(host string) {
	k := g.hosts[host].keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, s := range k.links {
		s.Close()
	}
}

func lose(nodes ...string) func(*job.Resizing) {
	return func(z *job.Resizing) {
		z.Lose(func(s *api.Share) bool { return slices.Contains(nodes, s.Node) }, false)
	}
}

// tripwire calls a function once so many bytes have been written.
type tripwire struct {
	io.Writer
	left int
	trip func()
}

func (w *tripwire) Write(data []byte) (int, error) {
	if w.left > 0 && w.left <= len(data) {
		w.trip()
	}
	w.left -= len(data)
	return w.Writer.Write(data)
}

func TestATreeHasEachNodeOnce(t *testing.T) {
	nodes := make([]*hostpb.TreeNode, 100)
	for i := range nodes {
		nodes[i] = &hostpb.TreeNode{Node: uint32(i)}
	}
	for width, want := range map[uint32]int{0: 100, 1: 1, 3: 3, 16: 16, 200: 100} {
		if parts := divide(nodes, width); len(parts) != want || !slices.Equal(slices.Concat(parts...), nodes) {
			t.Errorf("a width of %d gives %v", width, parts)
		}
	}
}

func TestStreamsAreWholeWhateverBefallsTheHostsBetween(t *testing.T) {
	tellFirst := func(g *rig, j *api.Job) { g.order("a", &hostpb.Order{Runs: []*hostpb.Run{{Job: j}}}) }
	for name, mishap := range map[string]func(*rig, *api.Job){
		"agents restart":     func(g *rig, _ *api.Job) { g.cutTunnels() },
		"the first one dies": func(g *rig, _ *api.Job) { g.dropCalls("b") },
		"the next one dies":  func(g *rig, _ *api.Job) { g.dropCalls("c") },
		"both fail": func(g *rig, j *api.Job) {
			g.silence("b", "c")
			tellFirst(g, resized(j, lose("b", "c")))
		},
		"one is given up": func(g *rig, j *api.Job) {
			g.silence("c")
			tellFirst(g, resized(j, func(z *job.Resizing) { z.GiveUp(named("c")) }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, j := newChain(t, "a", "b", "c", "d", "e")
			const size = 12 << 20
			sent, received := sha256.New(), sha256.New()
			input, feed := io.Pipe()
			done := g.srun(t.Context(), user(0, false), `case $SLURMD_NODENAME in d) sha256sum >sum;; e) cat;; esac`,
				input, &tripwire{received, size / 4, func() { mishap(g, j) }})
			g.awaitNodeEnd(1)
			g.awaitNodeEnd(2)
			go func() {
				_, _ = io.CopyN(io.MultiWriter(sent, feed), rand.NewChaCha8([32]byte{}), size)
				feed.Close()
			}()
			if r := <-done; r != (result{}) {
				t.Fatalf("srun ended with %+v", r)
			}
			if !bytes.Equal(received.Sum(nil), sent.Sum(nil)) || g.read("sum") != fmt.Sprintf("%x  -\n", sent.Sum(nil)) {
				t.Errorf("the input's sum is %x, d's %s and the output's %x", sent.Sum(nil), g.read("sum"), received.Sum(nil))
			}
		})
	}
}

func TestOnlyTheHostThatFailsIsBlamed(t *testing.T) {
	for name, fail := range map[string]func(*rig){
		"its keeper dies": func(g *rig) { g.dropCalls("c") },
		"it falls silent, and a task fails": func(g *rig) {
			g.silence("c")
			g.check(syscall.Kill(int(proc.Number(g.read("a.pid"))), syscall.SIGKILL))
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, _ := newChain(t, "a", "b", "c", "d", "e")
			g.srun(t.Context(), user(0, false), sleeper, strings.NewReader(""), io.Discard, func(spec *hostpb.StepSpec) {
				spec.AutoResume, spec.KillOnBadExit = true, api.Choice_YES
			})
			g.awaitFiles("a.pid", "b.pid", "c.pid", "d.pid", "e.pid")
			fail(g)
			g.report("a", func(report *hostpb.Report) bool {
				return slices.ContainsFunc(report.Steps, func(s *api.Step) bool { return s.Resumes })
			})
			if left := g.state("b.pid") + g.state("d.pid") + g.state("e.pid"); left != "" {
				t.Errorf("the step has ended, and left tasks in the states %s", left)
			}
			g.managed(func(r *run) {
				if suspects := slices.Collect(maps.Keys(r.resumption.suspects)); !slices.Equal(suspects, []string{"c"}) {
					t.Errorf("the step waits for %v", suspects)
				}
			})
		})
	}
}

func TestHostsBelowOneThatWasNeverReachedStartOnce(t *testing.T) {
	g, j := newChain(t, "a", "b", "c", "d")
	g.silence("b")
	done := g.srun(t.Context(), user(0, false), sleeper, strings.NewReader(""), io.Discard)
	g.awaitFiles("a.pid")
	g.order("a", &hostpb.Order{Runs: []*hostpb.Run{{Job: resized(j, lose("b"))}}})
	r := <-done
	if r.err != nil || strings.Count(r.stderr, "Node failure") != 1 || !strings.Contains(r.stderr, "Node failure: b is") {
		t.Errorf("srun ended with %+v", r)
	}
	for _, task := range []string{"c: task 2", "d: task 3"} {
		if strings.Count(r.stderr, task) != 1 {
			t.Errorf("srun did not tell once how %s ended: %s", task, r.stderr)
		}
	}
}

func TestRanksMeetThroughATree(t *testing.T) {
	hosts := strings.Split("a b c d e f", " ")
	g := newRig(t, &api.LaunchPolicy{TreeWidth: 2}, hosts...)
	g.run(g.job(api.JobKind_INTERACTIVE, hosts...), "")
	var out lockedBuffer
	r := <-g.srun(t.Context(), user(0, false), `ask() { echo "cmd=$*" >&$PMI_FD; read -r answer <&$PMI_FD; }
		ask init pmi_version=1; ask put key=k$PMI_RANK value=$SLURMD_NODENAME; ask barrier_in; ask barrier_in
		ask get key=k$((5 - PMI_RANK)); echo $SLURMD_NODENAME${answer##*=}; ask finalize`,
		strings.NewReader(""), &out, func(spec *hostpb.StepSpec) { spec.Pmi2 = true })
	got := slices.Sorted(strings.FieldsSeq(out.String()))
	if r != (result{}) || strings.Join(got, " ") != "af be cd dc eb fa" {
		t.Errorf("srun printed %q, and ended with %+v", got, r)
	}
}

func TestAStepIsPassedOnOnlyWithAGrantForItsRun(t *testing.T) {
	r := &run{k: &Keeper{Options: Options{Host: "c"}}, id: runID{7, 1}, firstHost: "a"}
	for _, c := range []struct {
		who     caller
		manager string
		allowed bool
	}{
		{caller{peer: "b", job: 7, run: 1}, "a", true},
		{caller{peer: "b", job: 7, run: 0}, "a", false},
		{caller{peer: "b", run: 1}, "a", false},
		{caller{peer: "b", job: 7, run: 1}, "b", false},
		{caller{peer: "b", job: 7, run: 1}, "", false},
	} {
		call := &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Launch{Launch: &hostpb.NodeLaunch{Manager: c.manager}}}
		if err := r.checkCaller(c.who, call); (err == nil) != c.allowed {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAKeeperOfTheFirstReleaseHasTheManagerCallAll(t *testing.T) {
	g, j := newChain(t, "a", "b", "c")
	g.order("a", &hostpb.Order{Runs: []*hostpb.Run{{Job: j, Flat: true}}})
	g.await("the order", func() (flat bool) {
		g.managed(func(r *run) { flat = r.flat })
		return flat
	})
	if r := <-g.srun(t.Context(), user(0, false), "cat", strings.NewReader("x"), io.Discard); r != (result{}) {
		t.Errorf("srun ended with %+v", r)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.ContainsFunc(g.tunnels, func(conn tunnel) bool { return conn.from == "b" }) {
		t.Error("b has passed the step on")
	}
}
