package smap

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/hostlist"
	"github.com/sluice-hpc/sluice/internal/job"
)

// snapshot is the cluster at one moment. It does not change.
type snapshot struct {
	*listing.Cluster
	// jobs has those that hold nodes first, then the others by priority.
	jobs             []listing.Job
	running, waiting int
	// marks numbers the jobs that hold nodes. The number picks a letter and a colour, and lasts as long as the job.
	marks   map[uint32]int
	tenants map[*listing.Node][]tenant
	// transit has the job whose traffic a node carries.
	transit map[*listing.Node]uint32
}

// tenant is a job's part of a node.
type tenant struct {
	job  uint32
	cpus int
}

func newSnapshot(nodes *listing.Cluster, queue *listing.Queue, previous *snapshot) *snapshot {
	s := &snapshot{
		Cluster: nodes, jobs: queue.Jobs,
		marks: map[uint32]int{}, tenants: map[*listing.Node][]tenant{}, transit: map[*listing.Node]uint32{},
	}
	rank := func(j listing.Job) int64 {
		if job.Allocated(j.Job) {
			return 1 << 32
		}
		return int64(j.Priority)
	}
	slices.SortFunc(s.jobs, func(a, b listing.Job) int {
		return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(a.Place(), b.Place()))
	})
	for _, j := range s.jobs {
		if !job.Allocated(j.Job) {
			s.waiting += job.Count(j.Job)
			continue
		}
		s.running++
		for _, share := range j.Allocation.GetShares() {
			n := nodes.Node(share.Node)
			s.tenants[n] = append(s.tenants[n], tenant{j.Id, job.CPUs(share)})
		}
		for _, n := range nodes.Among(j.Allocation.GetTransitNodes()) {
			s.transit[n] = j.Id
		}
	}
	s.mark(previous)
	return s
}

func (s *snapshot) mark(previous *snapshot) {
	taken := map[int]bool{}
	if previous != nil {
		for _, j := range s.jobs[:s.running] {
			if mark, ok := previous.marks[j.Id]; ok {
				s.marks[j.Id], taken[mark] = mark, true
			}
		}
	}
	next := 0
	for _, j := range s.jobs[:s.running] {
		if _, ok := s.marks[j.Id]; !ok {
			for taken[next] {
				next++
			}
			s.marks[j.Id], taken[next] = next, true
		}
	}
}

// layout is a way to divide the nodes into sections.
type layout string

const (
	byTorus     layout = "torus"
	bySwitch    layout = "switch"
	byPartition layout = "partition"
)

// layouts has the most telling first.
var layouts = []layout{byTorus, bySwitch, byPartition}

// section is nodes that are drawn together, under a title. A nil node is an empty place in a torus.
type section struct {
	title string
	nodes []*listing.Node
	// columns is the length of a row, if that has a meaning.
	columns int
	// Of a torus with four dimensions or more, a section is the last in its row, or is followed by another.
	last, followed bool
}

// sections returns none if the cluster lacks what the layout shows.
func (s *snapshot) sections(l layout) (all []section) {
	if l == byPartition {
		for _, p := range s.Partitions {
			if len(p.Members) > 0 && !p.Concealed() {
				all = append(all, section{title: p.Name, nodes: p.Members})
			}
		}
		return all
	}
	for _, t := range s.Config.Topologies {
		if l == byTorus {
			for _, torus := range t.Toruses {
				all = append(all, s.slices(torus)...)
			}
			continue
		}
		for _, leaf := range t.Switches {
			if nodes := s.Among(leaf.Nodes); len(leaf.Children) == 0 && len(nodes) > 0 {
				all = append(all, section{title: leaf.Name, nodes: nodes})
			}
		}
		for _, block := range t.Blocks {
			all = append(all, section{title: block.Name, nodes: s.Among(block.Nodes)})
		}
	}
	return all
}

// slices cuts a torus into the planes of its first two dimensions, each titled with its other coordinates.
func (s *snapshot) slices(torus *api.Torus) (all []section) {
	names, _ := hostlist.Expand(torus.Nodes) // checked when the configuration was read
	plane, rest := 1, torus.Dims[min(2, len(torus.Dims)):]
	for _, size := range torus.Dims[:len(torus.Dims)-len(rest)] {
		plane *= int(size)
	}
	for part := range slices.Chunk(names, plane) {
		slice, place := section{title: torus.Name, columns: int(torus.Dims[0])}, len(all)
		for _, name := range part {
			slice.nodes = append(slice.nodes, s.Node(name))
		}
		if len(rest) > 0 {
			slice.last = len(rest) > 1 && (place+1)%int(rest[0]) == 0
			slice.followed = len(rest) > 1 && !slice.last
			coordinates := []string{"*", "*"}
			for _, size := range rest {
				coordinates, place = append(coordinates, fmt.Sprint(place%int(size))), place/int(size)
			}
			slice.title = strings.Join(coordinates, ",")
		}
		all = append(all, slice)
	}
	return all
}
