package leader

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// wideJob has so many nodes, of two sizes and two to a host. The last is a spare, and one more has failed.
func wideJob(id uint32, nodes int) *api.Job {
	a := &api.Allocation{}
	for i := range nodes + 1 {
		cpus := uint32(2 + 2*(2*i/nodes%2))
		a.Shares = append(a.Shares, &api.Share{
			Node: fmt.Sprintf("n%d-%d", id, i), Host: fmt.Sprintf("h%d-%d", id, i/2), Spare: i == nodes-1, Tasks: 1,
			Layout: &api.Layout{Sockets: 1, CoresPerSocket: 4, ThreadsPerCore: 1}, Cpus: []uint64{1<<cpus - 1}, UsableCpus: cpus,
		})
	}
	a.Shares, a.Leaving = a.Shares[:nodes], a.Shares[nodes:]
	a.Leaving[0].Joined = 1
	a.Nodes, a.BatchNode, a.Resizes = job.NodeList(a.Shares), a.Shares[nodes/2].Node, []*api.Resize{{}, {Removed: a.Leaving}}
	return &api.Job{Id: id, Allocation: a, Resources: &api.Resources{Tasks: uint32(2 * nodes), SpareNodes: 1}}
}

// sentTo returns a run as a host has it once it has filled it in, and the size of the order.
func sentTo(t *testing.T, b *brief, host string) (*hostpb.Run, int) {
	run := &hostpb.Run{Job: b.jobs[0], Components: b.jobs[1:]}
	b.tailor(run, &session{name: host})
	run, size := proto.CloneOf(run), run.SizeVT()
	if err := step.FillIn(run); err != nil {
		t.Fatal(err)
	}
	return run, size
}

func signNodes(j *api.Job) []byte { return []byte(job.NodeList(j.Allocation.Shares)) }

func TestEachHostOfAWideJobKnowsWhatItWouldFromTheWhole(t *testing.T) {
	j, other := wideJob(1, 100), wideJob(2, 40)
	b := newBrief([]*api.Job{j, j, other}, signNodes)
	view := func(run *hostpb.Run, host string) (facts []string) {
		a := run.Job.Allocation
		for _, share := range job.Occupied(a) {
			if share.Host == host {
				facts = append(facts, fmt.Sprint(share.Node, share.Cpus, share.Layout.CoresPerSocket))
			}
		}
		return slices.Concat(facts, []string{job.FirstHost(run.Job), fmt.Sprint(job.LastJoined(a, host), len(a.Resizes))},
			jobenv.ForHook(jobenv.Cluster{}, run.Job, "n", nil, ""), jobenv.ForShell(nil, run.Components, jobenv.Cluster{}))
	}
	for _, share := range job.Occupied(j.Allocation) {
		run, _ := sentTo(t, b, share.Host)
		got, want := view(run, share.Host), view(&hostpb.Run{Job: j, Components: b.jobs[1:]}, share.Host)
		if !slices.Equal(got, want) {
			t.Fatalf("%s knows\n%q, and not\n%q", share.Host, got, want)
		}
	}
	if run, _ := sentTo(t, b, job.FirstHost(j)); !proto.Equal(run.Job, j) || string(run.Grant) != j.Allocation.Nodes {
		t.Errorf("the first host was sent %v", run)
	}
}

func TestAnOrderDoesNotGrowWithItsJob(t *testing.T) {
	_, small := sentTo(t, newBrief([]*api.Job{wideJob(1, 100)}, signNodes), "h1-1")
	_, large := sentTo(t, newBrief([]*api.Job{wideJob(1, 5000)}, signNodes), "h1-1")
	if large > small+100 {
		t.Errorf("an order has %d bytes for 100 nodes, and %d for 5,000", small, large)
	}
}
