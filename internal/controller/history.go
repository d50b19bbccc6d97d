package controller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/account"
	"github.com/sluice-hpc/sluice/internal/fault"
	"github.com/sluice-hpc/sluice/internal/history"
	"github.com/sluice-hpc/sluice/internal/job"
	"github.com/sluice-hpc/sluice/internal/node"
	"github.com/sluice-hpc/sluice/internal/state"
)

const (
	// runPageBytes ends a page of runs.
	runPageBytes = 128 << 10
	maxUsageTres = 256
)

type historyService struct{ *Controller }

// runLister makes one caller's pages of runs.
type runLister struct {
	*viewer
	query     *api.ListRunsRequest
	directory *account.Directory
	// scripts are those of the live jobs.
	scripts map[uint32]string
}

func (c historyService) ListRuns(ctx context.Context, req *api.ListRunsRequest, stream *connect.ServerStream[api.ListRunsResponse]) error {
	filter := cmp.Or(proto.CloneOf(req.Filter), &api.JobFilter{})
	filter.States = nil // history tests those, over the window
	l := runLister{query: req, scripts: map[uint32]string{}}
	var selection *state.Selection
	var err error
	c.look(ctx, func(s *state.State, v *viewer) {
		l.viewer, l.directory = v, s.Book().Directory()
		if selection, err = s.Select(filter, false); err == nil && req.Scripts && len(filter.Jobs) > 0 {
			for entry := range selection.All() {
				l.scripts[entry.Job.Id], _ = s.Script(entry.Job.Id)
			}
		}
	})
	if err != nil {
		return err
	}
	live := history.Live{Now: time.Now().Unix()}
	for entry := range selection.All() {
		live.Jobs, live.Steps = append(live.Jobs, entry.Whole()), append(live.Steps, entry.Steps...)
	}
	page, size := &api.ListRunsResponse{Cluster: l.cfg.ClusterName, TrackedTres: l.cfg.Accounting.GetTres(), Now: live.Now}, 0
	err = c.history.Runs(ctx, req, live, func(run *api.JobRun) error {
		if !l.lists(run.Job) {
			return nil
		}
		page.Runs = append(page.Runs, l.showRun(run))
		if size += proto.Size(run); size < runPageBytes {
			return nil
		}
		err := stream.Send(page)
		page.Runs, size = nil, 0
		clear(l.public)
		return err
	})
	if err != nil {
		return err
	}
	return stream.Send(page)
}

func (l runLister) showRun(run *api.JobRun) *api.JobRun {
	j := run.Job
	if script := l.scripts[j.Id]; script != "" && run.Script == nil {
		run.Script = []byte(script)
	}
	if !l.sees(j) {
		run.Script = nil
	}
	for i, step := range run.Steps {
		run.Steps[i] = l.showStep(j, step)
	}
	if l.query.Associations {
		run.AssociationId, run.QosId = l.directory.Governing(j).GetId(), l.directory.QOS[j.Queueing.GetQos()].GetId()
	}
	run.Job = l.show(j)
	return run
}

func (c historyService) GetUsage(ctx context.Context, req *api.GetUsageRequest) (*api.GetUsageResponse, error) {
	if len(req.Tres) > maxUsageTres {
		return nil, fault.Hintf(fault.BadRequest, "a report covers at most %d resources", maxUsageTres)
	}
	live := history.Live{Now: time.Now().Unix()}
	var cfg *api.Config
	var directory *account.Directory
	c.Read(func(s *state.State) { cfg, directory, live.Jobs = s.Config(), s.Book().Directory(), s.Allocated() })
	totals, err := c.history.Usage(ctx, req, live)
	if err != nil {
		return nil, err
	}
	var allocated job.Tres
	for _, t := range totals {
		allocated.Add(t.Tres, t.Seconds)
	}
	response, all := &api.GetUsageResponse{Totals: totals}, capacity(cfg)
	for _, name := range req.Tres {
		response.Capacity = append(response.Capacity, &api.Count{Name: name, Count: uint64(all.Get(name))})
		response.AllocatedSeconds = append(response.AllocatedSeconds, &api.Count{Name: name, Count: uint64(allocated.Get(name))})
	}
	if who := caller(ctx); who.Role < operator && cfg.Jobs.GetPrivate().GetUsage() {
		response.Totals = slices.DeleteFunc(totals, func(t *api.UsageTotal) bool { return !directory.Oversees(who.Owner.GetUser(), t.Account, t.User) })
	}
	return response, nil
}

func capacity(cfg *api.Config) (t job.Tres) {
	for _, spec := range cfg.Nodes {
		t.Add(job.TresCPU, int64(node.CPUs(spec.Layout)))
		t.Add(job.TresBilling, int64(node.CPUs(spec.Layout)))
		t.Add(job.TresMemory, spec.MemoryMib)
		t.Add(job.TresNode, 1)
		for _, g := range spec.Gres {
			t.AddGres(g.Name, g.Type, g.Count)
		}
	}
	for _, license := range cfg.Licenses {
		t.Add("license/"+license.Name, int64(license.Count))
	}
	return t
}
