package fetch

import (
	"context"
	"os"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Named passes take each run that ref names, from the queue and history, and refuses a job that neither has.
// query has the other options of the listing.
func Named(
	ctx context.Context, cluster *client.Client, ref *api.JobRef, query *api.ListRunsRequest,
	take func(run *api.JobRun, now int64) error,
) error {
	query.Filter = &api.JobFilter{Jobs: []*api.JobRef{ref}}
	var unknown error = fault.Hintf(fault.InvalidJob, "neither the queue nor the history has job %s", job.RefText(ref))
	for page, err := range Runs(ctx, cluster, query) {
		if err != nil {
			return err
		}
		for _, run := range page.Runs {
			if err := take(run, page.Now); err != nil {
				return err
			}
			unknown = nil
		}
	}
	return unknown
}

// CheckOwner refuses a job that is not the caller's, unless that is root. It only gives the cause early: the controller and the
// kernel decide what a caller may have.
func CheckOwner(j *api.Job) error {
	if uid := uint32(os.Geteuid()); uid != 0 && uid != j.Owner.GetUid() {
		return fault.Hintf(fault.AccessDenied, "job %s belongs to %s", job.Label(j), j.Owner.GetUser())
	}
	return nil
}

// Until calls done at once, and again whenever one of the named jobs may have changed, until it reports true or fails.
// After the first call, it waits for a controller that is away however long that takes.
func Until(ctx context.Context, cluster *client.Client, refs []*api.JobRef, done func() (bool, error)) error {
	if over, err := done(); over || err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	changed := make(chan struct{}, 1)
	go func() { cancel(watch(ctx, cluster, refs, changed)) }()
	for {
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		over, began := false, time.Now()
		err := client.Follow(ctx, func() (err error) {
			began = time.Now()
			over, err = done()
			return err
		})
		if over || err != nil {
			return err
		}
		// A large array changes all the time and is slow to ask about, which must not keep the controller busy.
		const restFactor, longestRest = 10, 10 * time.Second
		time.Sleep(min(restFactor*time.Since(began), longestRest))
	}
}

// watch nudges changed after each change. Each stream begins with a message, which stands for whatever was missed before it.
func watch(ctx context.Context, cluster *client.Client, refs []*api.JobRef, changed chan<- struct{}) error {
	request := &api.WatchJobsRequest{Filter: &api.JobFilter{Jobs: refs}}
	return client.Follow(ctx, func() error {
		for _, err := range client.Stream(ctx, cluster.Sluice().WatchJobs, request) {
			if fault.Is(err, fault.Unreachable) || fault.Is(err, fault.TooManyJobs) {
				break
			} else if err != nil {
				return err
			}
			select {
			case changed <- struct{}{}:
			default:
			}
		}
		return client.Outage(fault.New(fault.Unreachable))
	})
}

// Unfinished counts the named jobs and tasks that have yet to end. One that is about to be requeued is among them.
func Unfinished(ctx context.Context, cluster *client.Client, refs ...*api.JobRef) (n uint64, err error) {
	answer, err := cluster.Sluice().GetJobCounts(ctx, &api.GetJobCountsRequest{Filter: &api.JobFilter{Jobs: refs}})
	for _, count := range answer.GetCounts() {
		n += count.Count
	}
	return n, err
}
