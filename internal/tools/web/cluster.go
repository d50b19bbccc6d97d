package web

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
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
}

// group is a partition, or all the nodes.
type group struct {
	Name    string     `json:"name"`
	State   string     `json:"state"`
	Default bool       `json:"default"`
	Limit   int64      `json:"limit"`
	Nodes   view.Tally `json:"nodes"`
	CPUs    view.Tally `json:"cpus"`
	GPUs    view.Tally `json:"gpus"`
	Running int        `json:"running"`
	Waiting int        `json:"waiting"`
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
	g.Nodes, g.CPUs = view.CountNodes(nodes)
	for _, n := range nodes {
		all, used := n.GPUs()
		g.GPUs.Total, g.GPUs.Allocated = g.GPUs.Total+all, g.GPUs.Allocated+used
		// A GPU is of no use without a CPU beside it.
		if state := n.State(); state.Unavailable() || state.Base() == node.Allocated {
			g.GPUs.Other += all - used
		} else {
			g.GPUs.Idle += all - used
		}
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

const curvePoints = 120

// curve is how many CPUs and GPUs jobs held, as means over equal parts of a time.
type curve struct {
	From int64                `json:"from"`
	To   int64                `json:"to"`
	CPUs [curvePoints]float64 `json:"cpus"`
	GPUs [curvePoints]float64 `json:"gpus"`
}

// utilisation covers the last day, or as much of it as had jobs.
func (p *pages) utilisation(r *http.Request) (*curve, error) {
	ask := func(window int64) (*api.GetLoadResponse, error) {
		return fetch.History(p.cluster).GetLoad(r.Context(),
			&api.GetLoadRequest{Periods: curvePoints, PeriodSeconds: uint32(window / curvePoints)})
	}
	window := int64(day)
	load, err := ask(window)
	if err != nil {
		return nil, err
	}
	for _, shorter := range [...]int64{6 * hour, hour, 600, 120} {
		if load.Start+day-shorter <= load.IdleUntil {
			window = shorter
		}
	}
	if window < day {
		if load, err = ask(window); err != nil {
			return nil, err
		}
	}
	c := &curve{From: load.Start, To: load.Start + window}
	width := float64(window) / curvePoints
	for i := range curvePoints {
		c.CPUs[i] = float64(load.CpuSeconds[i]) / width
		c.GPUs[i] = float64(load.GpuSeconds[i]) / width
	}
	return c, nil
}
