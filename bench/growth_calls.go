package main

import (
	"context"
	"fmt"
	"strings"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
)

// call makes a request that must succeed. After a failure it returns nil, whose getters still work.
func call[Req, Res any](t *trial, procedure func(context.Context, *Req) (*Res, error), req *Req) *Res {
	if t.err != nil {
		return nil
	}
	response, err := procedure(t.ctx, req)
	if err != nil {
		t.check(fmt.Errorf("%T: %s", req, explain(err)))
	}
	return response
}

func explain(err error) string {
	refusal := fault.From(err)
	return fmt.Sprintf("%s: %s", refusal.Kind, strings.Join(refusal.Hints, "; "))
}

// refused makes a request that must be refused, in words that include these.
func refused[Req, Res any](t *trial, procedure func(context.Context, *Req) (*Res, error), req *Req, words string) {
	if _, err := procedure(t.ctx, req); err == nil {
		t.check(fmt.Errorf("%T was not refused", req))
	} else if !strings.Contains(explain(err), words) {
		t.check(fmt.Errorf("%T was refused without %q: %s", req, words, explain(err)))
	}
}

// receive reads a stream until it ends or the counts of its messages add up to enough, and returns their sum.
func receive[Res any](t *trial, stream *connect.ServerStreamForClient[Res], enough int, count func(*Res) int) (sum int) {
	if stream == nil {
		return 0
	}
	for sum < enough && stream.Receive() {
		sum += count(stream.Msg())
	}
	t.check(stream.Err())
	return sum
}

// list makes a request whose answer is a stream, and checks the sum of its messages' counts.
func list[Req, Res any](
	t *trial, procedure func(context.Context, *Req) (*connect.ServerStreamForClient[Res], error), req *Req,
	want int, count func(*Res) int,
) {
	t.want("what was listed", receive(t, call(t, procedure, req), want+1, count), want)
}

func (t *trial) want(what string, got, want int) {
	if got != want {
		t.check(fmt.Errorf("%s: got %d, want %d", what, got, want))
	}
}

func (t *trial) wantSome(what string, got int) {
	if got <= 0 {
		t.check(fmt.Errorf("got no %s", what))
	}
}

func (t *trial) api() apiconnect.SluiceClient            { return t.client().Sluice() }
func (t *trial) scheduling() apiconnect.SchedulingClient { return fetch.Scheduling(t.client()) }
func (t *trial) history() apiconnect.HistoryClient       { return fetch.History(t.client()) }
func (t *trial) accounts() apiconnect.AccountsClient     { return fetch.Accounts(t.client()) }

func (t *trial) siteAPI() apiconnect.SiteClient {
	return apiconnect.NewSiteClient(t.client().HTTP(), client.URL, t.client().Options())
}

// backUp returns the size of a backup.
func (t *trial) backUp() int {
	stream := call(t, t.siteAPI().GetBackup, &api.GetBackupRequest{})
	return receive(t, stream, memoryCap, func(part *api.BackupPart) int { return len(part.Data) })
}

// A jobOption changes a plain job.
type jobOption func(*api.JobSpec)

func held(spec *api.JobSpec)      { spec.Hold = true }
func detached(spec *api.JobSpec)  { spec.Kind, spec.Script = api.JobKind_DETACHED, nil }
func exclusive(spec *api.JobSpec) { spec.Resources.Sharing = api.Sharing_SHARING_EXCLUSIVE }
func tasks(n int) jobOption       { return func(s *api.JobSpec) { s.Array = fmt.Sprint("1-", n) } }
func onNodes(n int) jobOption     { return func(s *api.JobSpec) { s.Resources.MinNodes = uint32(n) } }
func after(text string) jobOption { return func(s *api.JobSpec) { s.Dependency = text } }
func inPartition(p string) jobOption {
	return func(s *api.JobSpec) { s.Queueing.Partitions = []string{p} }
}
func forHours(hours int64) jobOption {
	return func(s *api.JobSpec) { s.Queueing.TimeLimit = hours * 3600 }
}
func inAccount(name string) jobOption { return func(s *api.JobSpec) { s.Queueing.Account = name } }

// jobs returns a request for so many jobs of one name, which differ a little.
func jobs(count int, name string, options ...jobOption) *api.SubmitRequest {
	req := &api.SubmitRequest{}
	for i := range count {
		spec := &api.JobSpec{
			Name: name, Script: []byte("#!/bin/sh\n"), Resources: &api.Resources{},
			Queueing: &api.Queueing{TimeLimit: int64(3600 * (1 + i%11))},
			Program:  &api.Program{WorkDir: "/", Stdout: "/dev/null", Arguments: []string{fmt.Sprint(i)}},
		}
		for _, option := range options {
			option(spec)
		}
		req.Jobs = append(req.Jobs, spec)
	}
	return req
}

func (t *trial) queue(req *api.SubmitRequest) {
	t.ids = call(t, t.api().Submit, req).GetIds()
	t.want("jobs submitted", len(t.ids), len(req.Jobs))
}

// lastID is of the latest job submitted.
func (t *trial) lastID() uint32 {
	if len(t.ids) == 0 {
		return 0
	}
	return t.ids[len(t.ids)-1]
}

func (t *trial) forecast(req *api.SubmitRequest) {
	req.TestOnly = true
	t.want("forecasts", len(call(t, t.api().Submit, req).GetForecasts()), len(req.Jobs))
}

// occupy fills so many nodes for a day, so that other jobs wait.
func (t *trial) occupy(nodes int) {
	t.queue(jobs(1, "occupant", detached, exclusive, onNodes(nodes), forHours(24)))
	t.awaitJobs("occupant", api.JobState_RUNNING, 1)
}

func named(name string) *api.JobFilter { return &api.JobFilter{Names: []string{name}} }

// countJobs counts jobs and tasks.
func (t *trial) countJobs(filter *api.JobFilter) (sum int) {
	for _, c := range call(t, t.api().GetJobCounts, &api.GetJobCountsRequest{Filter: filter}).GetCounts() {
		sum += int(c.Count)
	}
	return sum
}

func (t *trial) awaitJobs(name string, state api.JobState, count int) {
	filter := &api.JobFilter{Names: []string{name}, States: []api.JobState{state}}
	t.await(fmt.Sprint(count, " jobs to be ", state), func() bool { return t.countJobs(filter) == count })
}

func (t *trial) awaitEnd(name string) {
	t.await("the jobs to end", func() bool { return t.countJobs(named(name)) == 0 })
}

func (t *trial) listJobs(filter *api.JobFilter, records int) {
	list(t, t.api().ListJobs, &api.ListJobsRequest{Filter: filter, Packed: true}, records,
		func(page *api.ListJobsResponse) int { return len(page.Jobs.GetJobs()) })
}

func (t *trial) listRuns(filter *api.JobFilter, runs int) {
	list(t, t.history().ListRuns, &api.ListRunsRequest{Filter: filter, Steps: true}, runs,
		func(page *api.ListRunsResponse) int { return len(page.Runs) })
}

func (t *trial) listPriorities(filter *api.JobFilter, records int) {
	list(t, t.scheduling().ListPriorities, &api.ListPrioritiesRequest{Filter: filter}, records,
		func(page *api.ListPrioritiesResponse) int { return len(page.Priorities) })
}

// why asks about the latest job submitted.
func (t *trial) why() {
	answer := call(t, t.scheduling().Why, &api.WhyRequest{Job: &api.JobRef{Id: t.lastID()}})
	t.wantSome("explanation", len(answer.GetExplanations()))
}

func (t *trial) changed(results *api.JobResults, records int) {
	for _, refusal := range results.GetFaults() {
		t.check(fmt.Errorf("job %s: %v", refusal.Job, refusal.Fault))
	}
	t.want("records changed", int(results.GetChanged()), records)
}

func (t *trial) cancel(name string, records int) {
	t.changed(call(t, t.api().Cancel, &api.CancelRequest{Filter: named(name)}), records)
}

func (t *trial) control(name string, action api.JobAction, records int) {
	t.changed(call(t, t.api().ControlJobs, &api.ControlJobsRequest{Filter: named(name), Action: action}), records)
}

func commentUpdate(name, comment string) *api.UpdateJobsRequest {
	spec := &api.JobSpec{Queueing: &api.Queueing{Comment: comment}}
	return &api.UpdateJobsRequest{Filter: named(name), Spec: spec, Fields: []string{"queueing.comment"}}
}

func dependencyUpdate(name, dependency string) *api.UpdateJobsRequest {
	return &api.UpdateJobsRequest{Filter: named(name), Spec: &api.JobSpec{Dependency: dependency}, Fields: []string{"dependency"}}
}

func (t *trial) update(req *api.UpdateJobsRequest, records int) {
	t.changed(call(t, t.api().UpdateJobs, req), records)
}

// change returns a request of scontrol's, from its Key=value words.
func change(verb api.ChangeVerb, name, words string) *api.ChangeRequest {
	req := &api.ChangeRequest{Verb: verb, Name: name}
	for word := range strings.FieldsSeq(words) {
		key, value, _ := strings.Cut(word, "=")
		req.Settings = append(req.Settings, &api.Setting{Key: key, Value: value})
	}
	return req
}

// edit returns a command of sacctmgr's.
func edit(verb api.EditVerb, entity api.Entity, where, set string) *api.AccountEdit {
	if verb == add || verb == api.EditVerb_EDIT_ENSURE {
		where, set = "", where+" "+set
	}
	return &api.AccountEdit{Verb: verb, Entity: entity, Where: strings.Fields(where), Set: strings.Fields(set)}
}

// editAccounts checks that each edit has touched something.
func (t *trial) editAccounts(edits ...*api.AccountEdit) {
	touched := 0
	for _, outcome := range call(t, t.accounts().ChangeAccounts, &api.AccountChange{Edits: edits}).GetOutcomes() {
		touched += min(1, len(outcome.Names)+len(outcome.Associations))
	}
	t.want("edits that touched something", touched, len(edits))
}

// each returns what a format makes of the numbers from first on.
func each(format string, first, count int) (texts []string) {
	for i := range count {
		texts = append(texts, fmt.Sprintf(format, first+i))
	}
	return texts
}

func commaList(format string, first, count int) string {
	return strings.Join(each(format, first, count), ",")
}

// atOnce makes a call as often as one user may at the same time.
func (t *trial) atOnce(calls func(*trial)) {
	const most = 64
	t.inParallel(most, most, func(int) error {
		own, system := *t, *t.system
		own.system = &system
		calls(&own)
		return own.err
	})
}
