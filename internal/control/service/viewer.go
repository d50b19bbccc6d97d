package service

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// viewer shows jobs as one caller may see them.
type viewer struct {
	admit.Actor
	cfg       *api.Config
	standings *sched.Standings
	// public holds programs without their private fields.
	public map[*api.Program]*api.Program
}

// listingPatience is how long a look at the whole queue waits for standings that are slow to work out.
const listingPatience = time.Second

// look is the leader's Look, with a viewer for the caller. It does not wait for standings that are slow to work out.
func look(ctx context.Context, f func(*state.State, *viewer)) { lookWithin(ctx, 0, f) }

// lookAt is look for a listing. One that names no job takes a while on a long queue anyway, and so is more patient.
func lookAt(ctx context.Context, filter *api.JobFilter, f func(*state.State, *viewer)) {
	if len(filter.GetJobs()) > 0 {
		look(ctx, f)
	} else {
		lookWithin(ctx, listingPatience, f)
	}
}

func lookWithin(ctx context.Context, patience time.Duration, f func(*state.State, *viewer)) {
	leaderOf(ctx).Look(ctx, patience, func(s *state.State, standings *sched.Standings) {
		f(s, &viewer{caller(ctx), s.Config(), standings, map[*api.Program]*api.Program{}})
	})
}

// lists reports whether the caller may know of j at all.
func (v *viewer) lists(j *api.Job) bool { return !v.cfg.Jobs.GetPrivate().GetJobs() || v.Sees(j) }

// show returns the caller's own copy of j.
func (v *viewer) show(j *api.Job) *api.Job { return v.dress(job.Copy(j)) }

// dress is show for a record that is already a copy.
func (v *viewer) dress(j *api.Job) *api.Job {
	v.standings.Describe(j)
	if v.Sees(j) || j.Program == nil {
		return j
	}
	if v.public[j.Program] == nil {
		program := proto.CloneOf(j.Program)
		program.SubmitLine, program.Arguments, program.Notify = "", nil, ""
		v.public[j.Program] = program
	}
	j.Program = v.public[j.Program]
	return j
}

func (v *viewer) showStep(j *api.Job, step *api.Step) *api.Step {
	if !v.Sees(j) {
		step = proto.CloneOf(step)
		step.SubmitLine = ""
	}
	return step
}

// hides reports whether j is another user's, in a partition that listings leave out.
func (v *viewer) hides(j *api.Job) bool {
	return !v.Sees(j) && slices.ContainsFunc(v.cfg.Partitions, func(p *api.Partition) bool {
		return p.Hidden && slices.Contains(job.Partitions(j), p.Name)
	})
}
