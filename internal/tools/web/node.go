package web

import (
	"net/http"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// nodePage is a node, with the jobs that hold it and the reservations that do or will.
type nodePage struct {
	tile
	ReasonUser   string   `json:"reasonUser"`
	ReasonTime   int64    `json:"reasonTime"`
	Comment      string   `json:"comment"`
	Partitions   []string `json:"partitions"`
	Features     string   `json:"features"`
	Gres         string   `json:"gres"`
	GresUsed     string   `json:"gresUsed"`
	Sockets      uint32   `json:"sockets"`
	Cores        uint32   `json:"cores"`
	Threads      uint32   `json:"threads"`
	Rows         []*row   `json:"rows"`
	Reservations []band   `json:"reservations"`
}

func (p *pages) node(r *http.Request) (*nodePage, error) {
	cluster, err := fetch.Cluster(r.Context(), p.cluster)
	if err != nil {
		return nil, err
	}
	name := r.URL.Query().Get("node")
	n := cluster.Node(name)
	if n == nil {
		return nil, fault.Unknown(fault.InvalidNode, "node", name, view.NodeNames(cluster.Members))
	}
	jobs, err := fetch.Started(r.Context(), p.cluster, &api.JobFilter{Nodes: name})
	if err != nil {
		return nil, err
	}
	layout := n.Spec.Layout
	page := &nodePage{
		tile: newTile(n), ReasonUser: n.ReasonUser, ReasonTime: n.ReasonTime, Comment: n.Comment, Partitions: n.Partitions,
		Features: n.Features(), Gres: n.Gres(), GresUsed: n.GresUsed(), Rows: []*row{},
		Sockets: layout.GetSockets(), Cores: layout.GetCoresPerSocket(), Threads: layout.GetThreadsPerCore(),
	}
	for _, j := range jobs {
		page.Rows = append(page.Rows, newRow(j.Job, j.Queue))
	}
	page.Reservations = slices.DeleteFunc(bands(cluster.Reservations, time.Now().Unix(), 0), func(b band) bool {
		return !slices.Contains(cluster.NodesIn(b.Nodes), n)
	})
	return page, nil
}
