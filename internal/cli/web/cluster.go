package web

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/cli/smap"
	"github.com/sluice-hpc/sluice/internal/fault"
	"github.com/sluice-hpc/sluice/internal/job"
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
	Name    string        `json:"name"`
	State   string        `json:"state"`
	Default bool          `json:"default"`
	Limit   int64         `json:"limit"`
	Nodes   listing.Tally `json:"nodes"`
	CPUs    listing.Tally `json:"cpus"`
	GPUs    listing.Tally `json:"gpus"`
	Running int           `json:"running"`
	Waiting int           `json:"waiting"`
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
	// Job is the latest that holds the node, and Mine tells whether any is the viewer's.
	Job  string `json:"job,omitempty"`
	Mine bool   `json:"mine,omitempty"`
}

// block is a section of the map. Its nodes are places in overview.Nodes, or -1 for a gap.
type block struct {
	Title   string `json:"title"`
	Columns int    `json:"columns"`
	Nodes   []int  `json:"nodes"`
}

func (p *pages) overview(r *http.Request) (*overview, error) {
	cluster, err := listing.Nodes(r.Context(), p.cluster)
	if err != nil {
		return nil, err
	}
	rows, err := p.queue(r.Context())
	if err != nil {
		return nil, err
	}
	o := &overview{Whole: newGroup(cluster.Members), Partitions: []group{}, Nodes: make([]tile, len(cluster.Members)), Sections: []block{}}
	for _, partition := range cluster.Partitions {
		if !partition.Concealed() {
			g := newGroup(partition.Members)
			g.Name, g.State, g.Default, g.Limit = partition.Name, partition.Status(), partition.Default, partition.MaxTime
			o.Partitions = append(o.Partitions, g)
		}
	}
	places := make(map[string]int, len(o.Nodes))
	for i, n := range cluster.Members {
		o.Nodes[i], places[n.Spec.Name] = newTile(n), i
	}
	o.addJobs(rows, places)
	var sections []smap.Section
	sections, o.Layout, o.Layouts = smap.Sections(cluster, r.URL.Query().Get("layout"))
	for _, s := range sections {
		b := block{s.Title, s.Columns, slices.Repeat([]int{-1}, len(s.Nodes))}
		for i, n := range s.Nodes {
			if n != nil {
				b.Nodes[i] = places[n.Spec.Name]
			}
		}
		o.Sections = append(o.Sections, b)
	}
	return o, nil
}

func gpus(n *listing.Node) (all, used int) {
	for _, g := range n.Spec.Gres {
		if g.Name == job.GPU {
			all += int(g.Count)
		}
	}
	for _, g := range n.Use.Gres {
		if g.Name == job.GPU {
			used += int(g.Count)
		}
	}
	return all, used
}

func newGroup(nodes []*listing.Node) (g group) {
	g.Nodes, g.CPUs = listing.Count(nodes)
	for _, n := range nodes {
		all, used := gpus(n)
		g.GPUs.Total, g.GPUs.Allocated = g.GPUs.Total+all, g.GPUs.Allocated+used
		// A GPU is of no use without a CPU beside it.
		if state := n.State(); state.Unavailable() || state.Base() == listing.Allocated {
			g.GPUs.Other += all - used
		} else {
			g.GPUs.Idle += all - used
		}
	}
	return g
}

func newTile(n *listing.Node) tile {
	_, word := n.State().Words()
	t := tile{Name: n.Spec.Name, State: strings.TrimRight(word, "$"), Reason: n.Reason, CPUs: n.CPUs(), UsedCPUs: n.Use.Cpus, Jobs: n.Use.Jobs}
	if n.Use.Transit && !n.State().Unavailable() {
		t.State = "transit"
	}
	t.GPUs, t.UsedGPUs = gpus(n)
	return t
}

func (o *overview) addJobs(rows []*row, places map[string]int) {
	type tally struct{ running, waiting int }
	byList, latest, me := map[string]tally{}, make([]int64, len(o.Nodes)), viewer()
	for _, r := range rows {
		t := byList[r.Partition]
		if r.waits() {
			t.waiting += r.Tasks
		} else {
			t.running++
		}
		byList[r.Partition] = t
		for _, share := range r.holder.GetAllocation().GetShares() {
			if i, shown := places[share.Node]; shown {
				if o.Nodes[i].Mine = o.Nodes[i].Mine || r.holder.Owner.GetUid() == me; r.place > latest[i] {
					o.Nodes[i].Job, latest[i] = r.Ref, r.place
				}
			}
		}
	}
	for list, t := range byList {
		o.Whole.Running, o.Whole.Waiting = o.Whole.Running+t.running, o.Whole.Waiting+t.waiting
		for i := range o.Partitions {
			if g := &o.Partitions[i]; slices.Contains(strings.Split(list, ","), g.Name) {
				g.Running, g.Waiting = g.Running+t.running, g.Waiting+t.waiting
			}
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
	window := int64(day)
	past, err := p.history(r.Context(), window)
	if fault.Is(err, tooMany) {
		window = hour
		past, err = p.history(r.Context(), window)
	}
	if err != nil {
		return nil, err
	}
	live, err := p.queue(r.Context())
	if err != nil {
		return nil, err
	}
	return newCurve(append(past, live...), time.Now().Unix(), window), nil
}

func newCurve(rows []*row, now, longest int64) *curve {
	rows = slices.DeleteFunc(rows, func(r *row) bool { return r.waits() || r.Where == "" })
	earliest := now
	for _, r := range rows {
		earliest = min(earliest, r.Start)
	}
	c := &curve{From: now - longest, To: now}
	for _, window := range [...]int64{6 * hour, hour, 600, 120} {
		if window < longest && now-window <= earliest {
			c.From = now - window
		}
	}
	width := (c.To - c.From) / curvePoints
	for _, r := range rows {
		from, to := max(r.Start, c.From), min(now, cmp.Or(r.End, now))
		if r.state == api.JobState_SUSPENDED {
			to = min(now, r.holder.SuspendTime)
		}
		for i := (from - c.From) / width; from < to; i++ {
			end := min(to, c.From+(i+1)*width)
			part := float64(end-from) / float64(width)
			c.CPUs[i], c.GPUs[i], from = c.CPUs[i]+part*float64(r.CPUs), c.GPUs[i]+part*float64(r.GPUs), end
		}
	}
	return c
}
