package controller

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Submissions stop while the disk has less than this free, or a quarter of a small disk. The rest is for the
// ends of jobs and for a snapshot, as the log cannot go on after a failed write.
const (
	freeSpaceFloor  = 256 << 20
	freeSpacePerJob = 2 << 10
)

func (c service) Submit(ctx context.Context, req *api.SubmitRequest) (*api.SubmitResponse, error) {
	if !req.TestOnly && slices.ContainsFunc(req.Jobs, func(spec *api.JobSpec) bool { return spec.GetKind() == api.JobKind_INTERACTIVE }) {
		return nil, fault.Hintf(fault.BadRequest, "an interactive job needs Allocate")
	}
	return c.submit(ctx, req)
}

func (c *Controller) submit(ctx context.Context, req *api.SubmitRequest) (*api.SubmitResponse, error) {
	if err := jobspec.CheckRequest(req); err != nil {
		return nil, err
	}
	who := caller(ctx)
	var cfg *api.Config
	var records int
	var repeated, needsGroups bool
	c.Read(func(s *state.State) {
		cfg = s.Config()
		records, _ = s.Size()
		repeated = s.Answered(who.Owner.Uid, who.key)
		needsGroups = slices.ContainsFunc(cfg.Partitions, func(p *api.Partition) bool { return len(p.AllowGroups) > 0 }) ||
			slices.ContainsFunc(s.Reservations(), func(r *api.Reservation) bool { return len(r.Groups) > 0 })
	})
	if needsGroups {
		for _, gid := range users.Groups(who.Owner.Uid) {
			who.Owner.Groups = append(who.Owner.Groups, users.GroupName(gid))
		}
	}
	if from, _ := auth.CallerFrom(ctx); cfg.Mode == api.Mode_SITE {
		vouchForHost(req, from.Host)
	}
	outcomes, err := c.outcomes(req.Jobs...)
	if err != nil {
		return nil, err
	}
	cmd := &storepb.Command{Outcomes: outcomes, Action: &storepb.Command_Submit{Submit: req}}
	response := &api.SubmitResponse{Cluster: cfg.ClusterName}
	if req.TestOnly {
		stamp(ctx, cmd)
		c.Read(func(s *state.State) { response.Forecasts, response.Notes, err = s.Trial(cmd) })
		return response, err
	}
	if err := c.checkSpace(records); err != nil && !repeated {
		return nil, err
	}
	result, err := c.propose(ctx, cmd)
	if err != nil {
		return nil, err
	}
	response.Ids, response.Notes = result.Ids, slices.Concat(result.Notes, mailNotes(cfg, req.Jobs[0].Queueing))
	return response, nil
}

// vouchForHost replaces a claim to come from another host, since AllocNodes rests on it.
func vouchForHost(req *api.SubmitRequest, host string) {
	for _, spec := range req.Jobs {
		spec.Program = cmp.Or(spec.Program, &api.Program{})
		if claimed, _, _ := strings.Cut(spec.Program.SubmitHost, "."); claimed != host {
			spec.Program.SubmitHost = host
		}
	}
}

func (c *Controller) checkSpace(records int) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(c.options.Dir, &disk); err != nil {
		return err
	}
	free, floor := int64(disk.Bavail)*disk.Bsize, min(freeSpaceFloor, int64(disk.Blocks)*disk.Bsize/4)+int64(freeSpacePerJob*records)
	if free < floor {
		return fault.Hintf(fault.DiskFull, "the controller's disk has %d MiB free, and takes no jobs below %d MiB; make room in %s",
			free>>20, floor>>20, c.options.Dir)
	}
	return nil
}

// outcomes looks up the ended jobs that dependencies name, since the state may have forgotten them.
func (c *Controller) outcomes(specs ...*api.JobSpec) (outcomes []*storepb.Outcome, err error) {
	seen := map[uint32]bool{0: true}
	for _, spec := range specs {
		dependency, _ := job.ParseDependency(spec.GetDependency()) // the state refuses a bad one
		for _, condition := range dependency.GetConditions() {
			if seen[condition.JobId] {
				continue
			}
			seen[condition.JobId] = true
			outcome, _, err := c.outcome(condition.JobId)
			if err != nil {
				return nil, err
			}
			if outcome != nil {
				outcomes = append(outcomes, outcome)
			}
		}
	}
	slices.SortFunc(outcomes, func(a, b *storepb.Outcome) int { return cmp.Compare(a.JobId, b.JobId) })
	return outcomes, nil
}

// outcome is state.Outcome, with history behind it.
func (c *Controller) outcome(id uint32) (outcome *storepb.Outcome, known bool, err error) {
	c.Read(func(s *state.State) { outcome, known = s.Outcome(id) })
	if known {
		return outcome, true, nil
	}
	jobs, err := c.history.Family(id)
	if err != nil || len(jobs) == 0 {
		return nil, false, err
	}
	return job.OutcomeOf(id, jobs), true, nil
}
