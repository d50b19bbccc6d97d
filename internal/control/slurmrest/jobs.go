package slurmrest

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// jobFilter selects the jobs with these ids. None selects all.
func jobFilter(ids ...string) (*api.JobFilter, error) {
	filter := &api.JobFilter{}
	for _, id := range ids {
		refs, err := job.ParseRefs(id)
		if err != nil || len(refs) == 0 {
			return nil, fault.Hintf(badQuery, "%.40q is not a job id, such as 7, 7_3 or 7+1", id)
		}
		filter.Jobs = append(filter.Jobs, refs...)
	}
	return filter, nil
}

// operands is the name in the path, as a list that is empty for an operation on all records.
func (c *call) operands() []string {
	if c.operand == "" {
		return nil
	}
	return []string{c.operand}
}

// showsHidden reports whether a listing has what is in hidden partitions.
func (c *call) showsHidden() bool {
	flags := c.query.get("flags")
	return !flags.given() || slices.Contains(flags.split(), "ALL")
}

// queue yields jobs a page at a time, so that a listing holds no more than that.
func (c *call) queue(ids []string, brief bool) (iter.Seq[view.Job], error) {
	filter, err := jobFilter(ids...)
	if err != nil {
		return nil, err
	}
	request := &api.ListJobsRequest{Filter: filter, Ended: true, Hidden: c.showsHidden(), Packed: true, Brief: brief}
	first, pages, err := openStream(c, c.sluice().ListJobs, request)
	if err != nil {
		return nil, err
	} else if c.operand != "" && len(first.Jobs.GetJobs()) == 0 {
		return nil, fault.New(fault.InvalidJob)
	}
	return func(yield func(view.Job) bool) {
		for page := range pages {
			q := &view.Queue{}
			if err := q.AddPage(page); err != nil {
				c.fail(err)
				return
			}
			q.Finish(c.now.Unix())
			for _, j := range q.Jobs {
				if !yield(j) {
					return
				}
			}
		}
	}, nil
}

func (c *call) getJobs() (document, error) {
	jobs, err := c.queue(c.operands(), false)
	return view.JobsJSON(jobs), err
}

func jobStates(jobs iter.Seq[view.Job]) document {
	return slurmjson.EncodedListOf("jobs", jobs, func(j view.Job, e *slurmjson.Encoder) {
		e.Text("job_id", j.Label())
		j.EncodeState(e, "state")
	})
}

func (c *call) getJobStates() (document, error) {
	jobs, err := c.queue(c.query.get("job_id").split(), true)
	return jobStates(jobs), err
}

func (c *call) updateJob() (none document, _ error) {
	filter, err := jobFilter(c.operand)
	if err != nil {
		return none, err
	}
	words, err := c.body.words("UNLIMITED")
	if err != nil {
		return none, err
	}
	if nodes, err := nodeRange(c.body); err != nil {
		return none, err
	} else if nodes != "" {
		words = append(words, "NumNodes="+nodes)
	}
	results, err := c.changeJobs(filter, words, c.body.get("hold"))
	if err != nil {
		return none, err
	}
	c.note(results.Notes)
	if len(results.Faults) > 0 {
		c.fail(fault.FromProto(results.Faults[0].Fault))
	}
	return slurmjson.ValueOf("results", outcomes(results)), nil
}

// changeJobs sets fields by scontrol's words, and holds or releases, as one change.
func (c *call) changeJobs(filter *api.JobFilter, words []string, hold value) (*api.JobResults, error) {
	if len(words) == 0 && !hold.given() {
		return nil, fault.Hintf(badQuery, "the request has no field that can be changed")
	}
	if len(words) == 0 {
		action := format.Either(hold.on(), api.JobAction_HOLD, api.JobAction_RELEASE)
		return c.sluice().ControlJobs(c.ctx, &api.ControlJobsRequest{Filter: filter, Action: action})
	}
	request, err := options.Update(words, c.now)
	if err != nil {
		return nil, err
	}
	if request.Filter = filter; hold.given() {
		request.Hold = new(hold.on())
	}
	return c.sluice().UpdateJobs(c.ctx, request)
}

// leadingID returns the number that a job's label begins with.
func leadingID(label string) uint32 {
	ref, _ := job.ParseRef(label) // the controller wrote it
	return ref.GetId()
}

func explanation(f *api.Fault) string {
	return cmp.Or(strings.Join(f.Hints, "; "), f.Message)
}

// outcomes describes the jobs that an update or a requeue was refused for.
func outcomes(results *api.JobResults) []object {
	all := []object{}
	for _, f := range results.Faults {
		all = append(all, object{
			"job_id": leadingID(f.Job), "step_id": f.Job, "error": f.Fault.Message,
			"error_code": errorNumber(fault.Kind(f.Fault.Message)), "why": explanation(f.Fault),
		})
	}
	return all
}

func (c *call) requeue(ids, flags []string) ([]object, error) {
	filter, err := jobFilter(ids...)
	if err != nil {
		return nil, err
	}
	request := &api.ControlJobsRequest{Filter: filter, Action: api.JobAction_REQUEUE}
	if slices.Contains(flags, "SpecialExit") {
		request.Action = api.JobAction_REQUEUE_SPECIAL
	} else if slices.Contains(flags, "Hold") {
		request.Action = api.JobAction_REQUEUE_HOLD
	}
	results, err := c.sluice().ControlJobs(c.ctx, request)
	if err != nil {
		return nil, err
	}
	return outcomes(results), nil
}

func (c *call) requeueJob() (document, error) {
	var flags []string
	for _, v := range c.query {
		if v.on() {
			flags = append(flags, v.path)
		}
	}
	if slices.Contains(flags, "Incomplete") {
		return document{}, fault.Hintf(badFlag, "Incomplete is not supported")
	}
	refused, err := c.requeue(c.operands(), flags)
	return slurmjson.ValueOf("status", refused), err
}

func (c *call) requeueJobs() (document, error) {
	flags, err := renamed("Hold SpecialExit")(c.body.get("flags"))
	if err != nil {
		return document{}, err
	}
	refused, err := c.requeue(c.body.get("jobs").items, format.SplitList(flags))
	return slurmjson.ValueOf("status", slurmjson.List(slices.Collect(slices.Chunk(refused, 1)))), err
}

func signalFields() []field { return []field{{path: "signal"}, {path: "flags", kind: list}} }

func killFields() []field {
	return append(signalFields(), field{path: "jobs", kind: list}, field{path: "job_state", kind: list},
		field{path: "nodes", kind: list}, field{path: "account"}, field{path: "job_name"}, field{path: "partition"},
		field{path: "qos"}, field{path: "reservation"}, field{path: "wckey"}, field{path: "user_id"}, field{path: "user_name"})
}

func (c *call) killJob() (document, error) {
	filter, err := jobFilter(c.operand)
	if err != nil {
		return document{}, err
	}
	return c.kill(filter, c.query)
}

func (c *call) killJobs() (none document, _ error) {
	// A condition that was passed over would widen the choice.
	if len(c.reply.Warnings) > 0 {
		return none, fault.Hintf(badQuery, "the request has a field that is not known, and so no job was signalled")
	}
	get := c.body.get
	filter, err := jobFilter(get("jobs").items...)
	if err != nil {
		return none, err
	}
	filter.Accounts, filter.Partitions, filter.Qos = get("account").split(), get("partition").split(), get("qos").split()
	filter.Reservations, filter.Wckeys, filter.Nodes = get("reservation").split(), get("wckey").split(), get("nodes").text()
	if name := get("job_name").text(); name != "" {
		filter.Names = []string{name}
	}
	if filter.Uids, err = userIDs(get("user_id"), get("user_name")); err != nil {
		return none, err
	}
	if filter.States, err = states(get("job_state")); err != nil {
		return none, err
	}
	return c.kill(filter, c.body)
}

func userIDs(given ...value) (uids []uint32, _ error) {
	const maxUsers = 1000 // each may be a question to a directory
	for _, v := range given {
		for i, name := range v.split() {
			if i == maxUsers {
				return nil, v.refusef(fault.TooLarge, "it takes at most %d users", maxUsers)
			}
			user, known := users.ByName(name)
			if !known {
				return nil, v.refusef(fault.InvalidUser, "there is no user %.40q", name)
			}
			uids = append(uids, user.UID)
		}
	}
	return uids, nil
}

func states(v value) (all []api.JobState, _ error) {
	for _, word := range v.split() {
		state, known := job.ParseState(word)
		if !known {
			return nil, v.refusef(badFlag, "%.40q is not a job's state", word)
		}
		all = append(all, state)
	}
	return all, nil
}

// kill cancels jobs or, as scancel does, passes on any signal other than KILL.
func (c *call) kill(filter *api.JobFilter, fields values) (none document, err error) {
	signal := syscall.SIGKILL
	if v := fields.get("signal"); v.text() != "" {
		if signal, err = units.ParseSignal(v.text()); err != nil {
			return none, v.refusef(badType, "%v", err)
		}
	}
	flags, err := renamed("BATCH_JOB FULL_JOB FULL_STEPS_ONLY HURRY= VERBOSE= NO_SIBLING_JOBS=")(fields.get("flags"))
	if err != nil {
		return none, err
	}
	request := &api.SignalJobsRequest{Filter: filter, Signal: int32(signal)}
	switch given := format.SplitList(flags); {
	case slices.Contains(given, "FULL_JOB"):
		request.Target = api.SignalTarget_TO_EVERYTHING
	case slices.Contains(given, "BATCH_JOB"):
		request.Target = api.SignalTarget_TO_BATCH_SHELL
	}
	var results *api.JobResults
	if signal == syscall.SIGKILL && (flags == "" || request.Target == api.SignalTarget_TO_EVERYTHING) {
		results, err = c.sluice().Cancel(c.ctx, &api.CancelRequest{Filter: filter})
	} else {
		results, err = c.sluice().SignalJobs(c.ctx, request)
	}
	return killed(results), err
}

// killed describes the jobs that could not be signalled. As in slurmrestd, they leave the status at 200.
func killed(results *api.JobResults) document {
	return slurmjson.ListOf("status", format.Each(results.GetFaults(), func(f *api.JobFault) object {
		kind := fault.Kind(f.Fault.Message)
		return object{
			"error":   object{"string": kind, "code": errorNumber(kind), "message": explanation(f.Fault)},
			"step_id": f.Job, "job_id": slurmjson.Optional(format.Either(kind == fault.InvalidJob, 0, leadingID(f.Job))),
			"federation": object{"sibling": ""},
		}
	}))
}
