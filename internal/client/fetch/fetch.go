// Package fetch makes the queries that several commands and the web server share, and turns the replies into the
// records of package view.
package fetch

import (
	"context"
	"iter"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/heap"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// Jobs returns the jobs that a request selects, in order of id.
func Jobs(ctx context.Context, cluster *client.Client, request *api.ListJobsRequest) (*view.Queue, error) {
	heap.Pace()
	request.Packed = true
	q := &view.Queue{}
	for page, err := range client.Stream(ctx, cluster.Sluice().ListJobs, request) {
		if err != nil {
			return nil, err
		}
		if err := q.AddPage(page); err != nil {
			return nil, err
		}
	}
	q.Finish(time.Now().Unix())
	return q, nil
}

// Started returns the jobs that hold nodes, among those that match a filter. It overwrites the filter's states.
func Started(ctx context.Context, cluster *client.Client, filter *api.JobFilter) ([]view.Job, error) {
	filter.States = []api.JobState{api.JobState_RUNNING, api.JobState_SUSPENDED, api.JobState_COMPLETING}
	queue, err := Jobs(ctx, cluster, &api.ListJobsRequest{Filter: filter, Hidden: true, Brief: true})
	if err != nil {
		return nil, err
	}
	return queue.Jobs, nil
}

// RunningJobID finds the one running job that ref names. A plain id needs no controller.
func RunningJobID(ctx context.Context, cluster *client.Client, ref *api.JobRef) (uint32, error) {
	if job.IsPlain(ref) {
		return ref.Id, nil
	}
	jobs, err := Started(ctx, cluster, &api.JobFilter{Jobs: []*api.JobRef{ref}})
	if err != nil {
		return 0, err
	}
	if len(jobs) != 1 {
		return 0, fault.Hintf(fault.InvalidJob, "%s names %d running jobs, and one is needed", job.RefText(ref), len(jobs))
	}
	return jobs[0].Id, nil
}

// Cluster returns the cluster with all its nodes.
func Cluster(ctx context.Context, cluster *client.Client) (*view.Cluster, error) {
	answer, err := cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{Nodes: true})
	if err != nil {
		return nil, err
	}
	return view.NewCluster(answer), nil
}

// Runs streams the answer to a query of the history. An error comes last.
func Runs(ctx context.Context, cluster *client.Client, query *api.ListRunsRequest) iter.Seq2[*api.ListRunsResponse, error] {
	heap.Pace()
	return client.Stream(ctx, History(cluster).ListRuns, query)
}

// Accounts returns the cluster's service for accounts, users and QOS.
func Accounts(cluster *client.Client) apiconnect.AccountsClient {
	return apiconnect.NewAccountsClient(cluster.HTTP(), client.URL, cluster.Options())
}

// History returns the cluster's service for ended jobs and past usage.
func History(cluster *client.Client) apiconnect.HistoryClient {
	return apiconnect.NewHistoryClient(cluster.HTTP(), client.URL, cluster.Options())
}

// Automation returns the cluster's service for crontabs and triggers.
func Automation(cluster *client.Client) apiconnect.AutomationClient {
	return apiconnect.NewAutomationClient(cluster.HTTP(), client.URL, cluster.Options())
}

// Scheduling returns the cluster's service for priorities, explanations and statistics.
func Scheduling(cluster *client.Client) apiconnect.SchedulingClient {
	return apiconnect.NewSchedulingClient(cluster.HTTP(), client.URL, cluster.Options())
}
