package importer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// sacct and slurmdbd hold a whole answer in memory, so history is asked for in windows of time that have about windowRuns runs.
const (
	windowRuns    = 40_000
	longestWindow = 32 * 24 * time.Hour
	// A request has up to batchRuns runs, and is sent once it passes batchBytes. One run may have as much again.
	batchRuns  = 2000
	batchBytes = 4 << 20
)

// firstRecord is before any that a slurmdbd can have.
var firstRecord = time.Date(2008, time.January, 1, 0, 0, 0, 0, time.UTC)

// history brings every run that has ended, with its steps. The next batch is read while the cluster stores the last.
func (im *importer) history(ctx context.Context) error {
	batches, total := make(chan []*api.JobRun), &api.ImportRunsResponse{}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(batches)
		b := batcher{ctx: ctx, to: batches}
		return cmp.Or(im.readHistory(ctx, b.add), b.flush())
	})
	group.Go(func() error {
		for runs := range batches {
			if err := im.storeRuns(ctx, runs, total); err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	line := format.Counted(total.Runs, "past job") + " with " + format.Counted(total.Steps, "step")
	im.Brought(line + format.Either(total.Known > 0, fmt.Sprintf("; %d had come before", total.Known), ""))
	if total.Expired > 0 {
		im.Left(format.Counted(total.Expired, "past job"), "they ended longer ago than PurgeJobAfter keeps any")
	}
	return nil
}

// readHistory yields the runs in order of the window that they ended in.
func (im *importer) readHistory(ctx context.Context, yield func(*api.JobRun) error) error {
	table, err := im.Slurm.runTable(ctx)
	if err != nil {
		return err
	}
	from, end, length := cmp.Or(im.Since, firstRecord), time.Now().Add(time.Second), 24*time.Hour
	for from.Before(end) {
		to, runs := from.Add(length), 0
		err := table.each(ctx, from, to, func(run *api.JobRun) error { runs++; return yield(run) })
		if err != nil {
			return err
		}
		if runs > windowRuns {
			length = max(length/2, time.Minute).Truncate(time.Second)
		} else if runs < windowRuns/4 {
			length = min(2*length, longestWindow)
		}
		from = to
	}
	return nil
}

type batcher struct {
	ctx   context.Context
	to    chan<- []*api.JobRun
	runs  []*api.JobRun
	bytes int
}

func (b *batcher) add(run *api.JobRun) error {
	// The parts of a heterogeneous job stay together, so that they can be counted.
	if b.bytes >= batchBytes || len(b.runs) >= batchRuns && run.Job.Component.GetOffset() == 0 {
		if err := b.flush(); err != nil {
			return err
		}
	}
	b.runs, b.bytes = append(b.runs, run), b.bytes+run.SizeVT()
	return nil
}

func (b *batcher) flush() error {
	if len(b.runs) == 0 {
		return nil
	}
	select {
	case b.to <- b.runs:
		b.runs, b.bytes = nil, 0
		return nil
	case <-b.ctx.Done():
		return context.Cause(b.ctx)
	}
}

func (im *importer) storeRuns(ctx context.Context, runs []*api.JobRun, total *api.ImportRunsResponse) error {
	parts := map[uint32]uint32{}
	for _, run := range runs {
		if c := run.Job.Component; c != nil {
			parts[c.LeaderId] = max(parts[c.LeaderId], c.Offset+1)
		}
	}
	for _, run := range runs {
		j := run.Job
		if j.Component != nil {
			j.Component.Size = parts[j.Component.LeaderId]
		}
		if j.State != api.JobState_REQUEUED && j.State != api.JobState_RESIZING && im.unrecorded[j.Id].over {
			delete(im.unrecorded, j.Id)
		}
		if size, steps := run.SizeVT(), len(run.Steps); size > batchBytes && steps > 0 {
			run.Steps = run.Steps[:steps*batchBytes/size]
			im.Left(fmt.Sprintf("the last %d steps of job %s", steps-len(run.Steps), job.Label(j)), "one job may bring 4 MiB")
		}
	}
	slices.SortStableFunc(runs, func(a, b *api.JobRun) int { return cmp.Compare(a.Job.EndTime, b.Job.EndTime) })
	stored, err := im.imports.ImportRuns(ctx, &api.ImportRunsRequest{Runs: runs, DryRun: im.DryRun})
	if err != nil {
		return err
	}
	for _, refusal := range stored.Faults {
		im.Left("past job "+refusal.Job, cause(fault.FromProto(refusal.Fault)))
	}
	total.Runs, total.Steps = total.Runs+stored.Runs, total.Steps+stored.Steps
	total.Known, total.Expired = total.Known+stored.Known, total.Expired+stored.Expired
	im.Progress(fmt.Sprintf("Reading history: %d jobs, up to %s", total.Runs+total.Known+total.Expired,
		time.Unix(runs[len(runs)-1].Job.EndTime, 0).Format(time.DateOnly)))
	return nil
}
