package slurmrest

import (
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sacctview"
)

func runQuery() (table []field) {
	for path := range strings.FieldsSeq("account cluster groups job_name node partition qos reservation state step users wckey") {
		table = append(table, field{path: path})
	}
	for path := range strings.FieldsSeq("show_duplicates skip_steps disable_truncate_usage_time") {
		table = append(table, field{path: path, kind: boolean})
	}
	return append(table, field{path: "start_time", kind: moment}, field{path: "end_time", kind: moment})
}

func (c *call) moment(v value) (int64, error) {
	if v.text() == "" || v.text() == "0" {
		return 0, nil
	}
	at, err := units.ParseTime(v.text(), c.now)
	if err != nil {
		return 0, v.refusef(badType, "%v", err)
	}
	return at.Unix(), nil
}

// runRequest reads the parameters as sacct --allusers reads its options.
func (c *call) runRequest() (_ *api.ListRunsRequest, err error) {
	get := c.query.get
	f, err := jobFilter(append(c.operands(), get("step").split()...)...)
	if err != nil {
		return nil, err
	}
	f.Accounts, f.Partitions, f.Qos = get("account").split(), get("partition").split(), get("qos").split()
	f.Names = get("job_name").split()
	f.Reservations, f.Wckeys, f.Nodes = get("reservation").split(), get("wckey").split(), get("node").text()
	for _, name := range get("groups").split() {
		gid, known := users.GroupID(name)
		if !known {
			return nil, get("groups").refusef(badQuery, "there is no group %.40q", name)
		}
		f.Gids = append(f.Gids, gid)
	}
	if f.Uids, err = userIDs(get("users")); err != nil {
		return nil, err
	}
	if f.States, err = states(get("state")); err != nil {
		return nil, err
	}
	r := &api.ListRunsRequest{
		Filter: f, Duplicates: get("show_duplicates").on(), Steps: !get("skip_steps").on(), Associations: true,
	}
	if r.Start, err = c.moment(get("start_time")); err != nil {
		return nil, err
	}
	if r.End, err = c.moment(get("end_time")); err != nil {
		return nil, err
	}
	switch year, month, day := c.now.Date(); {
	case r.Start != 0 && r.End == 0 && len(f.States) > 0:
		r.End = r.Start
	case get("start_time").text() != "" || len(f.Jobs) > 0:
	case len(f.States) > 0:
		r.Start = c.now.Unix()
	default:
		r.Start = time.Date(year, month, day, 0, 0, 0, 0, c.now.Location()).Unix()
	}
	return r, nil
}

func runsOf(pages iter.Seq[*api.ListRunsResponse], filter *api.JobFilter, empty func()) (document, error) {
	matcher, err := job.NewMatcher(&api.JobFilter{Jobs: filter.GetJobs()})
	return sacctview.JSON(func(yield func(sacctview.Row) bool) {
		var settings *sacctview.Settings
		found := false
		for page := range pages {
			if settings == nil {
				settings = &sacctview.Settings{Cluster: page.Cluster, Tracked: page.TrackedTres, Now: page.Now}
			}
			for _, run := range page.Runs {
				if found = true; !yield(sacctview.Row{Settings: settings, JobRun: run}) {
					return
				}
			}
		}
		if !found {
			empty()
		}
	}, matcher), err
}

func (c *call) getRuns() (none document, _ error) {
	if named := c.query.get("cluster").split(); len(named) > 0 && !slices.Contains(named, c.reply.Cluster) {
		return none, fault.Hintf(fault.InvalidCluster, "this cluster is %s, and it keeps only its own jobs", c.reply.Cluster)
	}
	request, err := c.runRequest()
	if err != nil {
		return none, err
	}
	_, pages, err := openStream(c, c.history().ListRuns, request)
	if err != nil {
		return none, err
	}
	return runsOf(pages, request.Filter, func() { c.warnf("", "the query found nothing") })
}

func amendmentFields() []field {
	return []field{
		{path: "comment.administrator"}, {path: "comment.job"}, {path: "comment.system"}, {path: "extra"}, {path: "wckey"},
		{path: "derived_exit_code.return_code", kind: number}, {path: "derived_exit_code.signal.id", kind: number},
		{path: "derived_exit_code.status", kind: derived}, {path: "derived_exit_code.signal.name", kind: derived},
	}
}

// amendRuns is `sacctmgr modify job`.
func (c *call) amendRuns() (none document, _ error) {
	filter, err := jobFilter(append(c.operands(), c.body.get("job_id_list").items...)...)
	if err != nil {
		return none, err
	} else if len(filter.Jobs) == 0 {
		return none, fault.Hintf(badQuery, "the request needs a job_id_list")
	}
	fields := c.body
	if nested := c.body.get("job_rec"); nested.given() {
		fields = nested.records[0]
	}
	optional := func(path string) *string {
		v := fields.get(path)
		return format.Either(v.given(), new(v.text()), nil)
	}
	amendment := &api.Amendment{
		Comment: optional("comment.job"), AdminComment: optional("comment.administrator"), Cause: optional("comment.system"),
		Extra: optional("extra"), Wckey: optional("wckey"),
	}
	code, signal := fields.get("derived_exit_code.return_code"), fields.get("derived_exit_code.signal.id")
	for _, v := range []value{code, signal} {
		if v.infinite || v.integer() < 0 || v.integer() > 255 {
			return none, v.refusef(badType, "it is from 0 to 255")
		} else if v.given() {
			amendment.DerivedExit = &api.Exit{Code: uint32(code.integer()), Signal: uint32(signal.integer())}
		}
	}
	answer, err := c.history().AmendRuns(c.ctx, &api.AmendRunsRequest{Filter: filter, Amendment: amendment})
	if err == nil && len(answer.Runs) == 0 {
		err = fault.Hintf(fault.InvalidJob, "history has no such job that has ended")
	}
	ids := format.Each(answer.GetRuns(), func(r *api.AmendedRun) string { return format.Int(r.JobId) })
	return slurmjson.ListOf("results", ids), err
}
