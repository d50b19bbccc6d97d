// Package importer brings a live Slurm cluster's accounts, reservations, history, usage and waiting jobs into this one.
//
// It keeps no record of its progress, which could be lost or go stale. Each stage compares the two clusters and brings what is
// missing, in requests that are whole or nothing. So an import can be stopped at any point, and repeated to bring what is new.
//
// Only waiting.go changes anything in Slurm, and it says how a job comes to run exactly once.
package importer

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Options says what to bring, and from where.
type Options struct {
	Slurm   Slurm
	Waiting bool
	DryRun  bool
	// Since leaves out the runs that ended before it.
	Since time.Time
}

// Report hears how an import goes.
type Report interface {
	// Progress is a line that the next call replaces.
	Progress(line string)
	// Brought sums a stage up.
	Brought(line string)
	// Left names something that could not be brought, and the cause.
	Left(what, why string)
	Note(line string)
}

type importer struct {
	Options
	Report
	cluster *client.Client
	imports apiconnect.ImportsClient
	// ours is this cluster's configuration, and theirs is Slurm's, by key.
	ours   *api.Config
	theirs map[string]string
	// unrecorded has the jobs of Slurm's controller that its database has not shown as ended, by id.
	unrecorded map[uint32]listed
}

// listed is a job as squeue shows it. One that is not over may yet have ended runs in history.
type listed struct {
	family uint32
	over   bool
}

// Run imports. An error stops it; what merely cannot be brought goes to the report.
func Run(ctx context.Context, cluster *client.Client, options Options, report Report) (err error) {
	im := &importer{Options: options, Report: report, cluster: cluster}
	im.imports = apiconnect.NewImportsClient(cluster.HTTP(), client.URL, cluster.Options())
	if im.theirs, err = im.Slurm.settings(ctx); err != nil {
		return err
	}
	ours, err := cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	im.ours = ours.Config
	stages := []func(context.Context) error{im.leaveGap, im.listUnrecorded}
	if strings.HasSuffix(im.theirs["AccountingStorageType"], "slurmdbd") {
		stages = append(stages, im.accounts, im.history, im.usage)
	} else {
		im.Note("Slurm has no accounting database, so there are no accounts and no history to bring")
	}
	stages = append(stages, im.reservations)
	if im.Waiting {
		stages = append(stages, im.waiting)
	}
	for _, stage := range append(stages, im.resolveDependencies) {
		if err := stage(ctx); err != nil {
			return err
		}
	}
	return nil
}

// leaveGap moves new ids above Slurm's. It comes first, so that a caller without the right to import is refused at once.
func (im *importer) leaveGap(ctx context.Context) error {
	next, err := strconv.ParseUint(im.theirs["NEXT_JOB_ID"], 10, 32)
	if err != nil {
		return fault.Hintf(unreadable, "scontrol show config gives no NEXT_JOB_ID")
	}
	_, err = im.imports.ImportRuns(ctx, &api.ImportRunsRequest{NextId: uint32(next), DryRun: im.DryRun})
	return err
}

// listUnrecorded comes before history is read, so that a job which ends in between counts as unfinished and not as unknown.
func (im *importer) listUnrecorded(ctx context.Context) error {
	out, err := im.Slurm.output(ctx, "squeue", "--all", "--noheader", "--states=all", "--format=%A %F %T")
	im.unrecorded = map[uint32]listed{}
	for line := range strings.Lines(out) {
		var id, family uint32
		var word string
		if _, err := fmt.Sscan(line, &id, &family, &word); err != nil {
			return fault.Hintf(unreadable, "squeue printed %q", line)
		}
		state, _ := job.ParseState(word) // any other is a kind of waiting or running
		im.unrecorded[id] = listed{family, job.Final(state) && state != api.JobState_REQUEUED}
	}
	return err
}

// resolveDependencies frees the jobs, brought now or before, that waited for one which has since ended in Slurm.
func (im *importer) resolveDependencies(ctx context.Context) error {
	if im.DryRun {
		return nil
	}
	request := &api.ResolveDependenciesRequest{}
	for id, j := range im.unrecorded {
		request.Unfinished = append(request.Unfinished, id, j.family)
	}
	_, err := im.imports.ResolveDependencies(ctx, request)
	return err
}

// refused reports whether err is an answer, as opposed to the lack of one.
func refused(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && !fault.Is(err, fault.Unreachable)
}

// cause writes an error and its hints on one line.
func cause(err error) string {
	refusal := fault.From(err)
	return strings.Join(append([]string{refusal.Error()}, refusal.Hints...), ": ")
}
