package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/control/repair"
	"github.com/sluice-hpc/sluice/internal/daemon"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Log is `sluice log`.
var Log = &cli.Command{
	Name: "log", Summary: "List a stopped controller's log, find the entry that stops its start, or set that entry aside.",
	Details: "It reads the state folder itself, so the controller must not be running. " +
		"The exit status is 1 if an entry stops the start.",
	Options: func() []getopt.Spec { return cli.Specs(logOptions) }, Run: readLog,
}

type logRequest struct {
	replay, dryRun, force bool
	setAside              uint64
}

var logOptions = []cli.Option[logRequest]{
	cli.Switch("replay", 0, "apply the log in memory; name the first entry that fails, or print the state's digest",
		func(r *logRequest) *bool { return &r.replay }),
	{Spec: getopt.Spec{Long: "set-aside", Value: "INDEX", Help: "take that entry out of the log, and keep a copy"},
		Set: setIndex},
	cli.Switch("dry-run", 0, "with --set-aside, only say what would follow", func(r *logRequest) *bool { return &r.dryRun }),
	cli.Switch("force", 0, "with --set-aside, treat the entry as unreadable, and go ahead though there is a better cure",
		func(r *logRequest) *bool { return &r.force }),
}

func setIndex(r *logRequest, text string) (err error) {
	if r.setAside, err = strconv.ParseUint(text, 10, 64); err != nil || r.setAside == 0 {
		return fmt.Errorf("%q is not the index of an entry", text)
	}
	return nil
}

func readLog(ctx context.Context, c *cli.Call) error {
	var request logRequest
	h, err := parse(c, logOptions, &request)
	switch {
	case err != nil:
		return err
	case request.setAside == 0 && (request.dryRun || request.force):
		return errors.New("--dry-run and --force need --set-aside")
	case request.setAside != 0 && request.replay:
		return errors.New("give --replay or --set-aside, not both")
	}
	log, err := daemon.OpenLog(h)
	if err != nil {
		return err
	}
	defer log.Close()
	switch {
	case request.setAside != 0:
		return setAside(ctx, c, log, request)
	case request.replay:
		return replayLog(ctx, c, log)
	}
	return listLog(c, log)
}

func listLog(c *cli.Call, log *repair.Log) error {
	const row = "%8s %-19s %9s %-10s %s\n"
	if index := log.SnapshotIndex(); index > 0 {
		fmt.Fprintf(c.Out, "The snapshot holds the entries up to %d.\n", index)
	}
	fmt.Fprintf(c.Out, row, "INDEX", "TIME", "BYTES", "USER", "DECISION")
	times := c.TimeFormat(time.Now())
	failure, err := log.List(func(s repair.Summary) {
		when := "?"
		if s.Time != 0 {
			when = times.Format(s.Time)
		}
		for _, part := range s.Parts {
			fmt.Fprintf(c.Out, row, fmt.Sprint(s.Index), when, fmt.Sprint(s.Size), cmp.Or(part.User, "-"), part.What)
		}
	})
	if err != nil {
		return err
	}
	if failure != nil {
		return reportFailure(c, failure)
	}
	c.Notef("every entry can be read; `sluice log --replay` finds one that cannot be applied")
	return nil
}

func reportFailure(c *cli.Call, failure *repair.Failure) error {
	c.Errorf("%v", failure)
	if failure.Newer {
		c.Hintf("install the release that wrote it, and nothing is lost")
	} else {
		c.Hintf("`sluice log --set-aside %d --dry-run` says what it would cost to go on without it", failure.Index)
	}
	return cli.Exit(1)
}

func replayLog(ctx context.Context, c *cli.Call, log *repair.Log) error {
	outcome, err := log.Replay(ctx)
	if failure, failed := errors.AsType[*repair.Failure](err); failed {
		return reportFailure(c, failure)
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(c.Out, "Last entry   %d\nJobs         %d\nNext job id  %d\nDigest       %x\n",
		outcome.Index, outcome.Jobs, outcome.NextID, outcome.Digest)
	return nil
}

func setAside(ctx context.Context, c *cli.Call, log *repair.Log, request logRequest) error {
	plan, err := log.PlanSetAside(ctx, request.setAside, request.force)
	if err != nil {
		return err
	}
	fmt.Fprintf(c.Out, "Without entry %d:\n", plan.Index)
	for _, line := range plan.Consequences() {
		fmt.Fprintln(c.Out, " ", line)
	}
	if request.dryRun {
		fmt.Fprintln(c.Out, "Nothing has been changed.")
		return nil
	}
	// Nothing is lost unless the operator has been told.
	if err := c.Out.Flush(); err != nil {
		return err
	}
	saved, err := log.SetAside(plan)
	if err != nil {
		return err
	}
	fmt.Fprintf(c.Out, "Entry %d is set aside. Its copy is %s\n", plan.Index, saved[0])
	for _, line := range plan.NextSteps() {
		fmt.Fprintln(c.Out, " ", line)
	}
	return nil
}
