package ledger

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

const (
	cpus      = 8
	memoryMib = 4000
	licenses  = 5
)

var (
	layout    = &api.Layout{Sockets: 1, CoresPerSocket: cpus, ThreadsPerCore: 1}
	nodeNames = []string{"n0", "n1", "n2"}
	// gpuTypes has the type of each of a node's GPUs.
	gpuTypes   = []string{"a100", "a100", "v100"}
	configured = []*api.Count{{Name: "matlab", Count: licenses}}
)

func spec(name string) *api.NodeSpec {
	gres := []*api.Gres{{Name: "gpu", Type: "a100", Count: 2}, {Name: "gpu", Type: "v100", Count: 1}}
	return &api.NodeSpec{Name: name, Layout: layout, MemoryMib: memoryMib + 100, ReservedMemoryMib: 100, Gres: gres}
}

// model answers each question by going through all the jobs that hold an allocation.
type model map[int]*api.Job

// held is what a model's jobs hold of a node.
type held struct {
	jobs                int
	completing, transit bool
	cpus                bitset.Set
	memoryMib           int64
	gpus                []uint32
}

func (m model) on(name string) (h held) {
	for _, j := range m {
		runs, share := j.State != api.JobState_SUSPENDED, j.Allocation.Shares[0]
		if share.Node != name && j.Allocation.TransitNodes != name {
			continue
		}
		h.jobs++
		h.completing = h.completing || j.Completing
		if share.Node != name {
			h.transit = h.transit || runs
			continue
		}
		if runs {
			h.cpus = h.cpus.Union(share.Cpus)
		}
		h.memoryMib += share.MemoryMib
		for _, g := range share.Gres {
			h.gpus = append(h.gpus, g.Indexes...)
		}
	}
	slices.Sort(h.gpus)
	return h
}

func (m model) fits(share *api.Share) bool {
	h := m.on(share.Node)
	for _, g := range share.Gres {
		if i := g.Indexes[0]; int(i) >= len(gpuTypes) || gpuTypes[i] != g.Type || slices.Contains(h.gpus, i) {
			return false
		}
	}
	own := bitset.Set(share.Cpus)
	return !h.transit && !h.cpus.Overlaps(own) && own.Max() < cpus && h.memoryMib+share.MemoryMib <= memoryMib
}

func (m model) use(name string) *api.NodeUse {
	h := m.on(name)
	use := &api.NodeUse{
		Jobs: uint32(h.jobs), Completing: h.completing, Transit: h.transit, Cpus: uint32(h.cpus.Count()), MemoryMib: h.memoryMib,
	}
	if h.transit {
		use.Cpus = cpus
	}
	for _, i := range h.gpus {
		if len(use.Gres) == 0 || use.Gres[len(use.Gres)-1].Type != gpuTypes[i] {
			use.Gres = append(use.Gres, &api.GresShare{Name: "gpu", Type: gpuTypes[i]})
		}
		last := use.Gres[len(use.Gres)-1]
		last.Count, last.Indexes = last.Count+1, append(last.Indexes, i)
	}
	return use
}

func (m model) licensesHeld() (count uint64) {
	for _, j := range m {
		count += j.Resources.Licenses[0].Count
	}
	return count
}

// randomJob may want a CPU or a GPU that its node does not have.
func randomJob(random *rand.Rand) *api.Job {
	at, first := random.IntN(len(nodeNames)), random.IntN(cpus)
	share := &api.Share{Node: nodeNames[at], Layout: layout, Cpus: bitset.Range(first, first+2)}
	share.MemoryMib = 500 * random.Int64N(5)
	if random.IntN(2) == 0 {
		typ := gpuTypes[random.IntN(len(gpuTypes))]
		share.Gres = []*api.GresShare{{Name: "gpu", Type: typ, Count: 1, Indexes: []uint32{random.Uint32N(4)}}}
	}
	j := &api.Job{
		State: api.JobState_RUNNING, Allocation: &api.Allocation{Shares: []*api.Share{share}},
		Resources: &api.Resources{Licenses: []*api.Count{{Name: "matlab", Count: random.Uint64N(3)}}},
	}
	if random.IntN(8) == 0 {
		j.Allocation.TransitNodes = nodeNames[(at+1)%len(nodeNames)]
	}
	return j
}

// moveOn suspends, resumes or ends a job. It is resumed even if its CPUs have gone to another, as an operator may do.
func moveOn(random *rand.Rand, old *api.Job) *api.Job {
	j := &api.Job{State: api.JobState_COMPLETED, Allocation: old.Allocation, Resources: old.Resources}
	switch {
	case old.Completing:
	case random.IntN(3) == 0:
		j.Completing = random.IntN(2) == 0
	case old.State == api.JobState_RUNNING:
		j.State = api.JobState_SUSPENDED
	default:
		j.State = api.JobState_RUNNING
	}
	return j
}

func TestLedgerAgreesWithACountOfAllJobs(t *testing.T) {
	for seed := range uint64(50) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, l, m := rand.New(rand.NewPCG(seed, 0)), &Ledger{}, model{}
			for range 300 {
				id := random.IntN(10)
				old, j := m[id], randomJob(random)
				if old != nil {
					j = moveOn(random, old)
				} else if !agreeOnFit(t, l, m, j) {
					continue
				}
				l.Observe(old, j)
				m[id] = j
				if j.State == api.JobState_COMPLETED && !j.Completing {
					delete(m, id)
				}
				agreeOnUse(t, l, m)
			}
		})
	}
}

func agreeOnFit(t *testing.T, l *Ledger, m model, j *api.Job) bool {
	share, wanted := j.Allocation.Shares[0], j.Resources.Licenses
	fits, licensed := m.fits(share), m.licensesHeld()+wanted[0].Count <= licenses
	if l.Fits(share, 0, spec(share.Node), true) != fits || l.LicensesFit(wanted, configured) != licensed {
		t.Fatalf("for %v beside %v, want %v and %v", j, m, fits, licensed)
	}
	return fits && licensed
}

func agreeOnUse(t *testing.T, l *Ledger, m model) {
	if used := l.LicensesUsed(configured)[0].Count; l.Jobs() != len(m) || used != m.licensesHeld() {
		t.Fatalf("%d jobs hold %d licences, want %d and %d", l.Jobs(), used, len(m), m.licensesHeld())
	}
	for _, name := range nodeNames {
		got, want := l.Use(spec(name), true), m.use(name)
		if !proto.Equal(got, want) || l.Unused(name) != (want.Cpus == 0) || l.JobsOn(name) != int(want.Jobs) {
			t.Fatalf("%s has %v, want %v", name, got, want)
		}
	}
}
