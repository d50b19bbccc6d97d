package web

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/freeview"
	"github.com/sluice-hpc/sluice/internal/slurm/view/smapview"
)

// overview is the cluster's page.
type overview struct {
	Whole      group   `json:"whole"`
	Partitions []group `json:"partitions"`
	Nodes      []tile  `json:"nodes"`
	Sections   []block `json:"sections"`
	// Layout is the one of Layouts that made the sections.
	Layout  string   `json:"layout"`
	Layouts []string `json:"layouts"`
	// Reservations has the present or next occurrence of each.
	Reservations []band `json:"reservations"`
}

// group is a partition, or all the nodes.
type group struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	Default bool   `json:"default"`
	Limit   int64  `json:"limit"`
	Nodes   int    `json:"nodes"`
	CPUs    int    `json:"cpus"`
	GPUs    int    `json:"gpus"`
	Running int    `json:"running"`
	Waiting int    `json:"waiting"`
}

// tile is a node on the map.
type tile struct {
	Name string `json:"name"`
	// State is sinfo's word, or "transit".
	State    string `json:"state"`
	Reason   string `json:"reason,omitempty"`
	CPUs     int    `json:"cpus"`
	UsedCPUs uint32 `json:"usedCpus,omitempty"`
	GPUs     int    `json:"gpus,omitempty"`
	UsedGPUs int    `json:"usedGpus,omitempty"`
	Jobs     uint32 `json:"jobs,omitempty"`
	// GPUTypes is such as "a100, v100".
	GPUTypes string `json:"gpuTypes,omitempty"`
	// Memory is in MiB.
	Memory     int64 `json:"memory"`
	UsedMemory int64 `json:"usedMemory,omitempty"`
	// Reservation is the one that holds it now, or else the next to.
	Reservation string `json:"reservation,omitempty"`
	// Job is the newest job on the node. Mine says whether any job on it is the viewer's.
	Job  string `json:"job,omitempty"`
	Mine bool   `json:"mine,omitempty"`
}

// block is a section of the map. Its nodes are places in overview.Nodes, or -1 for a gap.
type block struct {
	Title   string `json:"title"`
	Columns int    `json:"columns"`
	Nodes   []int  `json:"nodes"`
	// Followed keeps the next block beside it.
	Followed bool `json:"followed,omitempty"`
}

// overview asks the controller directly, so that a new server's first page need not wait for the mirror to load
// a long queue.
func (p *pages) overview(r *http.Request) (*overview, error) {
	var cluster *view.Cluster
	var running *view.Queue
	var waiting *api.GetJobCountsResponse
	calls, ctx := errgroup.WithContext(r.Context())
	calls.Go(func() (err error) {
		cluster, err = fetch.Cluster(ctx, p.cluster)
		return err
	})
	calls.Go(func() (err error) {
		filter := &api.JobFilter{States: []api.JobState{api.JobState_RUNNING, api.JobState_SUSPENDED, api.JobState_COMPLETING}}
		running, err = fetch.Jobs(ctx, p.cluster, &api.ListJobsRequest{Filter: filter, Hidden: true, Brief: true})
		return err
	})
	calls.Go(func() (err error) {
		filter := &api.JobFilter{States: []api.JobState{api.JobState_PENDING, api.JobState_SPECIAL_EXIT}}
		waiting, err = p.cluster.Sluice().GetJobCounts(ctx, &api.GetJobCountsRequest{Filter: filter})
		return err
	})
	if err := calls.Wait(); err != nil {
		return nil, err
	}
	o := &overview{
		Whole: newGroup(cluster.Members), Partitions: []group{}, Nodes: make([]tile, len(cluster.Members)), Sections: []block{},
	}
	for _, partition := range cluster.Partitions {
		if !partition.HiddenFrom(viewer()) {
			g := newGroup(partition.Members)
			g.Name = partition.Name
			g.State = partition.Status()
			g.Default = partition.Default
			g.Limit = partition.MaxTime
			o.Partitions = append(o.Partitions, g)
		}
	}
	places := make(map[string]int, len(o.Nodes))
	for i, n := range cluster.Members {
		o.Nodes[i], places[n.Spec.Name] = newTile(n), i
	}
	o.addRunning(running.Jobs, places)
	o.Reservations = bands(cluster.Reservations, time.Now().Unix(), 0)
	for _, b := range slices.Backward(o.Reservations) {
		for _, n := range cluster.NodesIn(b.Nodes) {
			o.Nodes[places[n.Spec.Name]].Reservation = b.Name
		}
	}
	for _, count := range waiting.Counts {
		o.tally(count.Name, func(g *group) { g.Waiting += int(count.Count) })
	}
	var sections []smapview.Section
	sections, o.Layout, o.Layouts = smapview.Sections(cluster, r.URL.Query().Get("layout"), viewer())
	for _, s := range sections {
		b := block{s.Title, s.Columns, slices.Repeat([]int{-1}, len(s.Nodes)), s.Followed}
		for i, n := range s.Nodes {
			if n != nil {
				b.Nodes[i] = places[n.Spec.Name]
			}
		}
		o.Sections = append(o.Sections, b)
	}
	return o, nil
}

func newGroup(nodes []*view.Node) (g group) {
	for _, n := range nodes {
		gpus, _ := n.GPUs()
		g.Nodes, g.CPUs, g.GPUs = g.Nodes+1, g.CPUs+n.CPUs(), g.GPUs+gpus
	}
	return g
}

func newTile(n *view.Node) tile {
	_, word := n.State().Words()
	t := tile{
		Name:     n.Spec.Name,
		State:    strings.TrimRight(word, "$"),
		Reason:   n.Reason,
		CPUs:     n.CPUs(),
		UsedCPUs: n.Use.Cpus,
		Jobs:     n.Use.Jobs,
		Memory:   n.Spec.MemoryMib, UsedMemory: n.Use.MemoryMib,
	}
	for _, g := range n.Spec.Gres {
		if g.Name == job.GPU && g.Type != "" {
			t.GPUTypes = strings.TrimPrefix(t.GPUTypes+", "+g.Type, ", ")
		}
	}
	if n.Use.Transit && !n.State().Unavailable() {
		t.State = "transit"
	}
	t.GPUs, t.UsedGPUs = n.GPUs()
	return t
}

func (o *overview) addRunning(jobs []view.Job, places map[string]int) {
	me := viewer()
	for _, j := range jobs {
		o.tally(j.Partition(), func(g *group) { g.Running++ })
		ref := job.RefText(j.Ref())
		for _, share := range j.Allocation.GetShares() {
			if i, shown := places[share.Node]; shown {
				o.Nodes[i].Job = ref
				o.Nodes[i].Mine = o.Nodes[i].Mine || j.Owner.GetUid() == me
			}
		}
	}
}

// tally counts in the whole cluster, and in each of a list of partitions.
func (o *overview) tally(list string, count func(*group)) {
	count(&o.Whole)
	for i := range o.Partitions {
		if g := &o.Partitions[i]; listed(list, g.Name) {
			count(g)
		}
	}
}

// free is what `sluice free` offers. The scheduler tries many jobs for it, so it is a request of its own.
func (p *pages) free(r *http.Request) ([]freeview.Partition, error) {
	host, _ := os.Hostname() // with none, a partition that has AllocNodes offers nothing
	request := &api.GetOffersRequest{Spec: &api.JobSpec{Program: &api.Program{SubmitHost: host}}}
	answer, err := fetch.Scheduling(p.cluster).GetOffers(r.Context(), request)
	if err != nil {
		return nil, err
	}
	return freeview.Partitions(answer), nil
}
