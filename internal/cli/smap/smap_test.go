package smap

import (
	"fmt"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/smapview"
)

// loaded returns a torus with jobs of a hostile name. The first ones hold half of a node each.
func loaded(dims []uint32, running, waiting int) *snapshot {
	count := 1
	for _, size := range dims {
		count *= int(size)
	}
	list := fmt.Sprintf("n[1-%d]", count)
	cluster := &api.Cluster{Config: &api.Config{
		ClusterName: "demo", Partitions: []*api.Partition{{Name: "all", Nodes: list}},
		Topologies: []*api.Topology{{Toruses: []*api.Torus{{Name: "net", Dims: dims, Nodes: list}}}},
	}}
	for i := range count {
		spec := &api.NodeSpec{Name: fmt.Sprint("n", i+1), Layout: &api.Layout{Sockets: 1, CoresPerSocket: 8, ThreadsPerCore: 1}}
		cluster.Nodes = append(cluster.Nodes, &api.Node{Spec: spec, Host: "h", Down: i%50 == 49})
	}
	queue := &view.Queue{}
	for i := range running + waiting {
		j := &api.Job{
			Id: uint32(i + 1), Name: "日本\x1b]0;x\a\n\t", Cause: "because\x1b[2J", Owner: &api.Owner{User: "ana"},
			Resources: &api.Resources{}, Queueing: &api.Queueing{Partitions: []string{"all"}},
		}
		if i < min(running, count) {
			n := cluster.Nodes[i]
			n.Use, j.State = &api.NodeUse{Cpus: 4}, api.JobState_RUNNING
			j.Allocation = &api.Allocation{
				Partition: "all", Nodes: n.Spec.Name, Shares: []*api.Share{{Node: n.Spec.Name, Cpus: bitset.Range(0, 4)}},
			}
		}
		queue.Jobs = append(queue.Jobs, view.Job{Job: j, Queue: queue})
	}
	return newSnapshot(view.NewCluster(cluster), queue, nil)
}

func TestEveryFrameFitsItsWindow(t *testing.T) {
	keys := []tea.KeyPressMsg{
		{Code: tea.KeyDown}, {Code: tea.KeyEnd}, {Code: tea.KeyEnter}, {Code: tea.KeyEscape}, {Code: tea.KeyBackspace},
	}
	for _, r := range "vc[]x/1" {
		keys = append(keys, tea.KeyPressMsg{Code: r, Text: string(r)})
	}
	rapid.Check(t, func(t *rapid.T) {
		cluster := func() *snapshot {
			dims := rapid.SliceOfN(rapid.Uint32Range(1, 5), 1, 4).Draw(t, "dims")
			return loaded(dims, rapid.IntRange(0, 70).Draw(t, "running"), rapid.IntRange(0, 30).Draw(t, "waiting"))
		}
		m := &model{width: rapid.IntRange(1, 200).Draw(t, "width"), height: rapid.IntRange(1, 50).Draw(t, "height")}
		m.Update(cluster())
		for _, key := range rapid.SliceOfN(rapid.SampledFrom(keys), 1, 6).Draw(t, "keys") {
			m.Update(key)
			if key.Code == tea.KeyEnd {
				m.Update(cluster())
			}
			lines := m.frame()
			if len(lines) > m.height {
				t.Fatalf("%d lines", len(lines))
			}
			for _, line := range lines {
				if ansi.StringWidth(line) > m.width || strings.ContainsAny(line, "\a\n\t") || strings.Contains(line, "\x1b[2J") {
					t.Fatalf("bad line %q", line)
				}
			}
		}
	})
}

func TestTenThousandNodesFitASmallWindow(t *testing.T) {
	m := &model{width: 80, height: 24, layout: smapview.ByPartition}
	m.take(loaded([]uint32{25, 20, 20}, 5000, 10))
	screen := ansi.Strip(strings.Join(m.frame(), "\n"))
	if strings.Contains(screen, "scroll") || !strings.Contains(screen, "16 nodes a cell") ||
		strings.Count(screen, "▄") != 5000/16-1 {
		t.Error(screen)
	}
}

func TestLettersLastAsLongAsTheirJobs(t *testing.T) {
	before := loaded([]uint32{4}, 3, 0)
	after := newSnapshot(before.Cluster, &view.Queue{Jobs: loaded([]uint32{4}, 4, 0).jobs[1:]}, before)
	if got := fmt.Sprint(after.marks); got != "map[2:1 3:2 4:0]" {
		t.Error(got)
	}
}

func BenchmarkLargeCluster(b *testing.B) {
	s := loaded([]uint32{25, 20, 20}, 9000, 91000)
	m := &model{width: 200, height: 60}
	for b.Loop() {
		m.take(newSnapshot(s.Cluster, &view.Queue{Jobs: s.jobs}, s))
		m.frame()
	}
}
