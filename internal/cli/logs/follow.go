package logs

import (
	"context"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// followEach follows a job, or in turn each of the waiting tasks that a record stands for.
func (p *printer) followEach(ctx context.Context, j *api.Job) error {
	if j.Array == nil {
		return p.follow(ctx, job.RefTo(j))
	}
	for task := range job.TasksOf(j.Array).All() {
		if err := p.follow(ctx, &api.JobRef{Id: j.Array.JobId, Tasks: job.OneTask(task)}); err != nil {
			return err
		}
	}
	return nil
}

// follow prints one job's runs as they come, until it has ended.
func (p *printer) follow(ctx context.Context, ref *api.JobRef) error {
	refs := []*api.JobRef{ref}
	for next := uint32(0); ; {
		runs, ended, err := p.await(ctx, refs, next)
		if err != nil {
			return err
		}
		for _, run := range runs {
			if run.Run < next || run.Allocation == nil {
				continue
			}
			next = run.Run + 1
			if job.Allocated(run) {
				if err := p.followRun(ctx, refs, run); err != nil {
					return err
				}
			}
			if err := p.copy(ctx, run, run == runs[len(runs)-1]); err != nil {
				return err
			}
		}
		switch {
		case ended && next == 0:
			return p.print(ctx, runs) // which says that it never started
		case ended:
			return nil
		}
	}
}

// await returns a job's runs once it has ended, or has started the run with that number or a later one.
func (p *printer) await(ctx context.Context, refs []*api.JobRef, number uint32) (runs []*api.Job, ended bool, err error) {
	err = fetch.Until(ctx, p.cluster, refs, func() (bool, error) {
		// The queue is asked first. History has the end of a run that is being requeued, which could pass for the job's.
		left, err := fetch.Unfinished(ctx, p.cluster, refs...)
		if err != nil {
			return false, err
		}
		tasks, err := p.list(ctx, refs[0])
		if err != nil {
			return false, err
		}
		runs = tasks[0]
		ended = left == 0 && job.Ended(runs[len(runs)-1])
		return ended || slices.ContainsFunc(runs, func(j *api.Job) bool { return j.Run >= number && j.Allocation != nil }), nil
	})
	return runs, ended, err
}

// followRun prints a run's output until no process of it is left. What the last of them wrote may be yet to be copied.
func (p *printer) followRun(ctx context.Context, refs []*api.JobRef, run *api.Job) error {
	running, end := context.WithCancel(ctx)
	defer end()
	watched := make(chan error, 1)
	go func() {
		defer end()
		watched <- fetch.Until(running, p.cluster, refs, func() (bool, error) {
			tasks, err := p.list(running, refs[0])
			return err == nil && !slices.ContainsFunc(tasks[0], func(j *api.Job) bool {
				return j.Run == run.Run && job.Allocated(j)
			}), err
		})
	}()
	// Until the keeper has opened the file, it may hold an earlier job's output. It describes the script only after that.
	script := job.BatchStep
	_, _ = stepio.Inspect(running, p.cluster.DialJob, &hostpb.StepRef{JobId: run.Id, Step: &script})
	if run.Program.GetAppend() == api.Choice_NO {
		p.reader.Rewind(run)
	}
	p.out.begin(run)
	if err := p.reader.Follow(running, &p.out, run); err != nil {
		return err
	}
	return <-watched
}
