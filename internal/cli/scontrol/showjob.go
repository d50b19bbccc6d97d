package scontrol

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/scontrolview"
)

func (s *session) jobs(ctx context.Context, request *api.ListJobsRequest) (*view.Queue, error) {
	request.Hidden = s.all || len(request.Filter.GetJobs()) > 0
	q, err := fetch.Jobs(ctx, s.cluster, request)
	if err == nil {
		q.Times, q.TaskListWidth = s.TimeFormat(time.Now()), cli.TaskListWidth()
	}
	return q, err
}

// filterFor returns a filter for the jobs that args name, or for all jobs if there is no argument.
func filterFor(args []string) (*api.JobFilter, error) {
	refs, err := job.ParseRefs(strings.Join(args, ","))
	if err != nil || len(refs) < len(args) {
		return nil, fault.New(fault.InvalidJob)
	}
	return &api.JobFilter{Jobs: refs}, nil
}

func (s *session) showJobs(ctx context.Context, args []string) error {
	if slices.Equal(args, []string{"0"}) { // as in Slurm, that is every job
		args = nil
	}
	filter, err := filterFor(args)
	if err != nil {
		return s.Report("scontrol_print_job error: ", err)
	}
	q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: filter, Ended: true})
	if err == nil && len(q.Jobs) == 0 && len(args) > 0 {
		err = fault.New(fault.InvalidJob)
	}
	if fault.Is(err, fault.InvalidJob) && s.hasArray(ctx, filter) {
		return s.refuse("Job " + args[0] + " not found")
	}
	if err == nil {
		err = s.completeAddresses(ctx, q)
	}
	switch {
	case err != nil:
		return s.Report("slurm_load_jobs error: ", err)
	case s.json:
		return s.WriteDocument(q.Cluster, q.JobsJSON())
	case len(q.Jobs) == 0:
		s.say("No jobs in the system")
	}
	if s.Given("verbose") {
		s.say("last_update_time=Unknown, records=%d", len(q.Jobs))
	}
	scontrolview.WriteJobs(s.Out, q.Jobs, s.details, s.oneLine)
	if len(args) > 0 && len(q.Jobs) == 1 && q.Jobs[0].Cause != "" && !s.quiet {
		s.Notef("%s", q.Jobs[0].Cause)
	}
	return nil
}

// completeAddresses adds MailDomain to the owner's name, for the jobs that want mail and give no address.
// Few do, so it is fetched only for them.
func (s *session) completeAddresses(ctx context.Context, q *view.Queue) error {
	var cluster *api.Cluster
	for _, j := range q.Jobs {
		if len(j.Queueing.GetMailEvents()) == 0 || j.Queueing.MailUser != "" {
			continue
		}
		if cluster == nil {
			var err error
			if cluster, err = s.cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{}); err != nil {
				return err
			}
		}
		address := job.MailAddress(j.Job, cluster.Config.Jobs)
		j.Queueing = proto.CloneOf(j.Queueing) // other jobs share it
		j.Queueing.MailUser = address
	}
	return nil
}

// hasArray reports whether a filter names tasks of one array that exists. Slurm has one message for a missing job,
// and another for a missing task.
func (s *session) hasArray(ctx context.Context, filter *api.JobFilter) bool {
	if len(filter.Jobs) != 1 || len(filter.Jobs[0].Tasks) == 0 {
		return false
	}
	q, err := s.jobs(ctx, &api.ListJobsRequest{
		Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: filter.Jobs[0].Id}}}, Ended: true, Brief: true,
	})
	return err == nil && len(q.Jobs) > 0
}

func (s *session) showSteps(ctx context.Context, args []string) error {
	const failed = "slurm_get_job_steps error: "
	filter, err := filterFor(args)
	if err != nil {
		return s.Report(failed, err)
	}
	q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: filter, Steps: true, Brief: true})
	switch {
	case err != nil:
		return s.Report(failed, err)
	case s.json:
		return s.WriteDocument(q.Cluster, q.StepsJSON())
	case len(q.Steps) == 0 && len(args) > 0:
		return s.notFound("Job step", args[0], nil)
	case len(q.Steps) == 0:
		s.say("No job steps in the system")
	}
	for _, step := range q.Steps {
		scontrolview.Step(step).Write(s.Out, s.oneLine)
	}
	return nil
}
