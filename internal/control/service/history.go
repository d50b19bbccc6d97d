package service

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

const (
	// runPageBytes ends a page of runs.
	runPageBytes   = 128 << 10
	maxUsageTres   = 256
	outagesPerPage = 1000
)

// runLister makes one caller's pages of runs.
type runLister struct {
	*viewer
	query     *api.ListRunsRequest
	directory *account.Directory
}

// ListRuns serves sacct, from history and the queue together.
func (srv *Server) ListRuns(
	ctx context.Context, req *api.ListRunsRequest, stream *connect.ServerStream[api.ListRunsResponse],
) error {
	filter := cmp.Or(proto.CloneOf(req.Filter), &api.JobFilter{})
	filter.States = nil // history tests those, over the window
	query, err := state.NewQuery(filter)
	if err != nil {
		return err
	}
	l := runLister{query: req}
	var selection *state.Selection
	look(ctx, func(s *state.State, v *viewer) {
		l.viewer, l.directory = v, s.Book().Directory()
		selection = query.Select(s, false)
	})
	// History has no script for a job that is still in the queue.
	needScripts := map[uint32]bool{}
	live := history.Live{Now: time.Now().Unix()}
	for entry := range selection.All() {
		live.Jobs, live.Steps = append(live.Jobs, entry.Job), append(live.Steps, entry.Steps...)
		if req.Scripts && len(filter.Jobs) > 0 {
			needScripts[entry.Job.Id] = true
		}
	}
	page, size := &api.ListRunsResponse{Cluster: l.cfg.ClusterName, TrackedTres: l.cfg.Accounting.GetTres(), Now: live.Now}, 0
	err = srv.replica.History().Runs(ctx, req, live, func(run *api.JobRun) error {
		if !l.lists(run.Job) {
			return nil
		}
		run.Job = selection.WithCommandLine(run.Job)
		if run.Script == nil && needScripts[run.Job.Id] {
			if script, _ := srv.script(run.Job.Id); script != "" {
				run.Script = []byte(script)
			}
		}
		shown := l.showRun(run)
		shown.Changeable = len(filter.Jobs) > 0 && l.Sees(run.Job)
		page.Runs = append(page.Runs, shown)
		size += run.SizeVT()
		if size < runPageBytes {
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
	if !l.Sees(j) {
		run.Script = nil
	}
	for i, step := range run.Steps {
		run.Steps[i] = l.showStep(j, step)
	}
	if l.query.Associations {
		run.AssociationId, run.QosId = l.directory.Governing(j).GetId(), l.directory.QOS(j.Queueing.GetQos()).GetId()
	}
	run.Job = l.show(j)
	return run
}

// GetUsage serves sreport.
func (srv *Server) GetUsage(ctx context.Context, req *api.GetUsageRequest) (*api.GetUsageResponse, error) {
	if len(req.Tres) > maxUsageTres {
		return nil, fault.Hintf(fault.BadRequest, "a report covers at most %d resources", maxUsageTres)
	}
	live := history.Live{Now: time.Now().Unix()}
	var cfg *api.Config
	var directory *account.Directory
	srv.replica.Read(func(s *state.State) { cfg, directory, live.Jobs = s.Config(), s.Book().Directory(), s.Allocated() })
	totals, err := srv.replica.History().Usage(ctx, req, live)
	if err != nil {
		return nil, err
	}
	response := &api.GetUsageResponse{Totals: totals}
	if response.Supplies, err = srv.supplies(ctx, req, cfg.Licenses, live.Now); err != nil {
		return nil, err
	}
	for _, supply := range response.Supplies {
		for _, t := range totals {
			if t.Tres == supply.Tres {
				supply.AllocatedSeconds += t.Seconds
			}
		}
	}
	if i := slices.Index(req.Tres, job.TresCPU); i >= 0 && req.Planned {
		if err := srv.addPlanned(ctx, req, response.Supplies[i]); err != nil {
			return nil, err
		}
	}
	if who := caller(ctx); who.Role < operator && cfg.Jobs.GetPrivate().GetUsage() {
		response.Totals = slices.DeleteFunc(totals, func(t *api.UsageTotal) bool {
			return !directory.Oversees(who.Owner.GetUser(), t.Account, t.User)
		})
	}
	return response, nil
}

func (srv *Server) addPlanned(ctx context.Context, req *api.GetUsageRequest, cpus *api.Supply) error {
	live, err := srv.liveJobs(&api.JobFilter{})
	if err == nil {
		from, to := req.Start-req.Start%history.Hour, min(live.Now, req.End-req.End%history.Hour)
		cpus.WaitedSeconds, cpus.PlannedSeconds, err = srv.replica.History().Planned(ctx, from, to, live)
	}
	return err
}

// supplies totals what the nodes offered in a period. Licences count as they are now.
func (srv *Server) supplies(
	ctx context.Context, req *api.GetUsageRequest, licenses []*api.Count, now int64,
) (list []*api.Supply, err error) {
	from, to := req.Start-req.Start%history.Hour, min(now, req.End-req.End%history.Hour)
	var count, seconds, down job.Tres
	add := func(name string, amount *api.Count, e *api.NodeEvent) {
		n := int64(amount.Count)
		offered := n * max(0, min(to, cmp.Or(e.End, to))-max(from, e.Start))
		seconds.Add(name, offered)
		if e.Outage != nil {
			down.Add(name, offered)
		}
		if e.End == 0 || e.End > to {
			count.Add(name, n)
		}
	}
	for _, license := range licenses {
		add("license/"+license.Name, license, &api.NodeEvent{})
	}
	err = srv.replica.History().Events(ctx, from, to, func(e *api.NodeEvent) {
		for _, amount := range e.Tres {
			add(amount.Name, amount, e)
		}
	})
	for _, name := range req.Tres {
		list = append(list, &api.Supply{
			Tres: name, Count: count.Get(name), Seconds: seconds.Get(name), DownSeconds: down.Get(name),
		})
	}
	return list, err
}

// ListOutages streams the times when nodes were out of service.
func (srv *Server) ListOutages(
	ctx context.Context, req *api.ListOutagesRequest, stream *connect.ServerStream[api.ListOutagesResponse],
) error {
	var private *api.PrivateData
	srv.replica.Read(func(s *state.State) { private = s.Config().Jobs.GetPrivate() })
	if (private.GetNodes() || private.GetEvents()) && caller(ctx).Role < operator {
		return fault.Hintf(fault.AccessDenied, "PrivateData keeps the events of nodes for operators")
	}
	page := &api.ListOutagesResponse{}
	var sendErr error
	err := srv.replica.History().Events(ctx, req.Start, cmp.Or(req.End, math.MaxInt64), func(e *api.NodeEvent) {
		if e.Outage == nil || sendErr != nil {
			return
		}
		page.Events = append(page.Events, e)
		if len(page.Events) == outagesPerPage {
			sendErr = stream.Send(page)
			page.Events = nil
		}
	})
	if err := cmp.Or(err, sendErr); err != nil || len(page.Events) == 0 {
		return err
	}
	return stream.Send(page)
}
