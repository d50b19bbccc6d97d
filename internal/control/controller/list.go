package controller

import (
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// pageSize is small enough that a command decodes one page while the next is made.
const pageSize = 512

// viewer shows jobs as one caller may see them.
type viewer struct {
	identity
	cfg       *api.Config
	standings *sched.Standings
	// public holds programs without their private fields.
	public map[*api.Program]*api.Program
}

// look is Read with a viewer for the caller. Where it takes long to work out why jobs wait, the callers who came meanwhile share the answer.
func (c *Controller) look(ctx context.Context, f func(*state.State, *viewer)) {
	arrived := time.Now()
	c.looking.Lock()
	defer c.looking.Unlock()
	shared := c.explaining.took > brief && c.explaining.began.After(arrived)
	if !shared {
		c.explaining.rest()
	}
	c.Read(func(s *state.State) {
		if !shared {
			c.explaining.spend(func() { c.standings = s.Scheduler().Standings(time.Now().Unix()) })
		}
		f(s, &viewer{caller(ctx), s.Config(), c.standings, map[*api.Program]*api.Program{}})
	})
}

// lists reports whether the caller may know of j at all.
func (v *viewer) lists(j *api.Job) bool { return !v.cfg.Jobs.GetPrivate().GetJobs() || v.sees(j) }

// show returns the caller's own copy of j.
func (v *viewer) show(j *api.Job) *api.Job { return v.dress(job.Copy(j)) }

// dress is show for a record that is already a copy.
func (v *viewer) dress(j *api.Job) *api.Job {
	state.Describe(j, v.standings)
	if v.sees(j) || j.Program == nil {
		return j
	}
	if v.public[j.Program] == nil {
		program := proto.CloneOf(j.Program)
		program.SubmitLine, program.Arguments = "", nil
		v.public[j.Program] = program
	}
	j.Program = v.public[j.Program]
	return j
}

func (v *viewer) showStep(j *api.Job, step *api.Step) *api.Step {
	if !v.sees(j) {
		step = proto.CloneOf(step)
		step.SubmitLine = ""
	}
	return step
}

// hides reports whether j is another user's, in a partition that listings leave out.
func (v *viewer) hides(j *api.Job) bool {
	return !v.sees(j) && slices.ContainsFunc(v.cfg.Partitions, func(p *api.Partition) bool {
		return p.Hidden && slices.Contains(job.Partitions(j), p.Name)
	})
}

func (c service) ListJobs(ctx context.Context, req *api.ListJobsRequest, stream *connect.ServerStream[api.ListJobsResponse]) error {
	refs := req.Filter.GetJobs()
	var selection *state.Selection
	var v *viewer
	var err error
	c.look(ctx, func(s *state.State, viewer *viewer) {
		v = viewer
		selection, err = s.Select(req.Filter, req.Ended)
		if err == nil && len(refs) == 1 && !s.Knows(&api.JobRef{Id: refs[0].Id}) {
			err = fault.New(fault.InvalidJob)
		}
	})
	if err != nil {
		return err
	}
	var jobs, records []*api.Job
	var steps []*api.Step
	send := func() error {
		list := &api.JobList{Jobs: jobs}
		if req.Packed {
			list = job.Pack(jobs)
		}
		response := &api.ListJobsResponse{Jobs: list, Steps: steps, Cluster: v.cfg.ClusterName, TrackedTres: v.cfg.Accounting.GetTres()}
		jobs, steps = jobs[:0], nil
		return stream.Send(response)
	}
	for entry := range selection.All() {
		if !v.lists(entry.Job) || !req.Hidden && len(refs) == 0 && v.hides(entry.Job) {
			continue
		}
		if len(jobs) == pageSize {
			if err := send(); err != nil {
				return err
			}
		}
		// The records of a page that was sent are used again.
		if len(jobs) == len(records) {
			records = append(records, new(api.Job))
		}
		j := job.CopyTo(records[len(jobs)], entry.Job)
		if req.Brief {
			j.Program = nil
		} else if v.sees(j) {
			j.Program = entry.Program()
		}
		jobs = records[:len(jobs)+1]
		v.dress(j)
		for _, step := range entry.Steps {
			if req.Steps && selection.Matcher.MatchesStep(entry.Job, step.Id) {
				steps = append(steps, v.showStep(entry.Job, step))
			}
		}
	}
	return send()
}

func (c service) GetScript(ctx context.Context, req *api.GetScriptRequest) (response *api.GetScriptResponse, err error) {
	c.Read(func(s *state.State) {
		var selection *state.Selection
		if selection, err = s.Select(&api.JobFilter{Jobs: []*api.JobRef{req.Job}}, true); err != nil {
			return
		}
		err = fault.New(fault.InvalidJob)
		for entry := range selection.All() {
			switch script, ok := s.Script(entry.Job.Id); {
			case !caller(ctx).sees(entry.Job):
				err = fault.New(fault.AccessDenied)
			case !ok:
				err = fault.New("Job script not specified")
			default:
				response, err = &api.GetScriptResponse{Script: []byte(script)}, nil
			}
			return
		}
	})
	return response, err
}
