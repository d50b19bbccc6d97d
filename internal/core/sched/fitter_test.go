package sched

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

func newFitter(cfg *api.Config) *Fitter {
	book := account.New()
	book.Configure(cfg)
	f := NewFitter(cfg, book)
	for _, spec := range cfg.Nodes {
		f.SetNode(&api.Node{Spec: spec, Host: spec.Name})
	}
	return f
}

func jobFor(r *api.Resources, partitions ...string) *api.Job {
	return &api.Job{
		Owner: &api.Owner{Uid: 1, User: "ann"}, Resources: r,
		Queueing: &api.Queueing{Partitions: partitions, Account: account.Root, Qos: account.DefaultQOS},
	}
}

func hintsOf(err error) string {
	if err == nil {
		return ""
	}
	return strings.Join(fault.From(err).Hints, "; ")
}

func TestFitterFollowsNodesAndReservations(t *testing.T) {
	cfg := cluster(2)
	f := newFitter(cfg)
	big := jobFor(&api.Resources{MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 50000, Nodes: "n2"}, "main")
	if _, err := f.Admit(big, beginning); !fault.Is(err, fault.NodeConfiguration) {
		t.Fatalf("a job larger than any node: %v", err)
	}
	f.SetNode(&api.Node{Spec: &api.NodeSpec{Name: "n2", MemoryMib: 64000, Layout: cfg.Nodes[1].Layout}, Host: "n2", Drain: true})
	if notes, err := f.Admit(big, beginning); err != nil || len(notes) != 1 ||
		!strings.Contains(notes[0], "n2 is out of service") {
		t.Fatalf("once n2 has grown and is drained: %v, %v", notes, err)
	}
	f.SetReservations([]*api.Reservation{
		{Name: "class", Nodes: "n1", Start: beginning, End: beginning + hour, Users: []string{"ann"}},
	})
	big.Queueing.Reservation = "class"
	if _, err := f.Admit(big, beginning); !strings.Contains(hintsOf(err), "does not fit on the nodes of reservation class") {
		t.Fatalf("in a reservation of n1: %v", err)
	}
}

func TestAdmitIsBounded(t *testing.T) {
	const nodes = 1000
	cfg := cluster(nodes)
	cfg.Topologies = []*api.Topology{{Toruses: []*api.Torus{{Dims: []uint32{10, 10, 10}, Nodes: "n[1-1000]", Isolate: true}}}}
	for i, n := range cfg.Nodes {
		n.Features, n.Weight, n.MemoryMib = []string{"all", fmt.Sprint("f", i%2)}, uint32(i), int64(1000+i*7%1000*30)
	}
	var many []string
	for i := range 300 {
		many = append(many, fmt.Sprint("p", i))
		cfg.Partitions = append(cfg.Partitions, &api.Partition{Name: many[i], Nodes: "n[1-1000]", MaxTime: -1})
	}
	var counts []uint32
	for n := range uint32(256) {
		counts = append(counts, n+2)
	}
	choices := "[" + strings.Repeat("f0|", 1000) + "f1]"
	for name, c := range map[string]struct {
		job  *api.Job
		hint string
	}{
		"features": {jobFor(&api.Resources{Constraint: strings.Repeat("all&", 2000) + "all"}, "main"), "features 1024 times"},
		"names":    {jobFor(&api.Resources{Nodes: strings.Repeat("n[1-1000],", 900) + "n1"}, "main"), "has 900001 names"},
		"gres":     {jobFor(&api.Resources{Gres: make([]*api.GresRequest, 65)}, "main"), "64 generic resources"},
		"product": {
			jobFor(&api.Resources{Constraint: choices, NodeCounts: counts, Contiguous: true}, many...), "too many alternatives",
		},
		"torus": {jobFor(&api.Resources{
			Tasks: 3000, MaxNodes: 220, MemoryBasis: api.MemoryBasis_MEMORY_PER_CPU, MemoryMib: 1900,
		}, many...), "too many alternatives"},
		"usual": {jobFor(&api.Resources{Tasks: 64}, "main", "p1", "p2"), ""},
	} {
		f := newFitter(cfg)
		for range 2 { // the cache must not change the verdict
			before := f.placer.probes
			_, err := f.Admit(c.job, beginning)
			if (err == nil) != (c.hint == "") || !strings.Contains(hintsOf(err), c.hint) {
				t.Errorf("%s: got %v (%s), want %q", name, err, hintsOf(err), c.hint)
			}
			if probes := f.placer.probes - before; probes > 3*admitProbes {
				t.Errorf("%s took %d probes", name, probes)
			}
		}
	}
}

func TestFittersCacheIsBounded(t *testing.T) {
	f := newFitter(cluster(2))
	for i := range int64(40_000) {
		if _, err := f.Admit(jobFor(&api.Resources{SwitchWait: i}, "main"), beginning); err != nil {
			t.Fatal(err)
		}
	}
	if n := len(f.placer.admitted.shapes); n > maxCachedBytes/1024 {
		t.Errorf("%d shapes are kept", n)
	}
}

func TestPickNodesHeedsEveryOccurrence(t *testing.T) {
	cfg := cluster(3)
	var nodes []*api.Node
	for _, spec := range cfg.Nodes {
		nodes = append(nodes, &api.Node{Spec: spec, Host: "host"})
	}
	others := []*api.Reservation{{Name: "repair", Nodes: "n1", Start: beginning + 2*week, End: beginning + 2*week + day}}
	running := []*api.Job{{
		State: api.JobState_RUNNING, StartTime: beginning, TimeLimit: day,
		Allocation: &api.Allocation{Shares: []*api.Share{{Node: "n2"}}},
	}}
	for recurrence, want := range map[api.Recurrence]string{api.Recurrence_ONCE: "n1", api.Recurrence_HOURLY: "n3"} {
		r := &api.Reservation{Name: "r", Partition: "main", Start: beginning, End: beginning + minute, Recurrence: recurrence}
		if got, err := NewPicker(cfg, nodes, others, running).pickNodes(r, 1, false); got != want {
			t.Errorf("%v: got %q, %v; want %s", recurrence, got, err, want)
		}
	}
}

func BenchmarkNewFitter(b *testing.B) {
	for _, nodes := range []int{500, 5000} {
		cfg := cluster(nodes)
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			for b.Loop() {
				if _, err := newFitter(cfg).Admit(jobFor(nil, "main"), beginning); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
