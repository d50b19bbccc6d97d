package smap

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// snapshot is the cluster at one moment. It never changes, except that advance moves its clock so that run times tick.
type snapshot struct {
	*view.Cluster
	queue *view.Queue
	// lag is how many seconds this host's clock is behind the controller's.
	lag int64
	// jobs has those that hold nodes first, then the others by priority.
	jobs             []view.Job
	running, waiting int
	// marks numbers the jobs that hold nodes. The number picks a letter and a colour, and lasts as long as the job.
	marks     map[uint32]int
	occupants map[*view.Node][]occupant
	// transit has the job whose traffic a node carries.
	transit map[*view.Node]uint32
}

// occupant is a job's part of a node.
type occupant struct {
	job  uint32
	cpus int
}

func newSnapshot(nodes *view.Cluster, queue *view.Queue, previous *snapshot) *snapshot {
	s := &snapshot{
		Cluster: nodes, queue: queue, jobs: queue.Jobs, lag: queue.Now - time.Now().Unix(),
		marks: map[uint32]int{}, occupants: map[*view.Node][]occupant{}, transit: map[*view.Node]uint32{},
	}
	rank := func(j view.Job) int64 {
		if job.Allocated(j.Job) {
			return 1 << 32
		}
		return int64(j.Priority)
	}
	slices.SortFunc(s.jobs, func(a, b view.Job) int {
		return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(a.SortKey(), b.SortKey()))
	})
	for _, j := range s.jobs {
		if !job.Allocated(j.Job) {
			s.waiting += job.Count(j.Job)
			continue
		}
		s.running++
		for _, share := range j.Allocation.GetShares() {
			n := nodes.Node(share.Node)
			s.occupants[n] = append(s.occupants[n], occupant{j.Id, job.CPUs(share)})
		}
		for _, n := range nodes.NodesIn(j.Allocation.GetTransitNodes()) {
			s.transit[n] = j.Id
		}
	}
	s.mark(previous)
	return s
}

func (s *snapshot) advance(now time.Time) { s.queue.Now = now.Unix() + s.lag }

// mark gives each running job the lowest free mark. A job keeps the mark that it had, so letters do not jump about.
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
