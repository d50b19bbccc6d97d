// Package wait waits for jobs to end.
package wait

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/arrayview"
)

// Command is sluice wait.
var Command = &cli.Command{
	Name: "wait", Summary: "Wait until jobs have ended.", Operands: "JOB...",
	Details: "The status is 0 only if every job, and every task of an array, completed. A job that is requeued has not ended.\n" +
		"On a terminal, a line shows the progress.",
	Run: run,
}

// waiter is one wait for some jobs.
type waiter struct {
	*cli.Call
	cluster *client.Client
	refs    []*api.JobRef
	// tallies has one for each of refs, as of the last look.
	tallies []arrayview.Tally
	// stuck holds the jobs that the user has been told cannot start.
	stuck map[uint32]bool
	// terminal is set if progress is shown, and drawn while a line of it stands.
	terminal, drawn bool
}

func run(ctx context.Context, c *cli.Call) error {
	_, operands, err := c.Scan(nil, c.Args, getopt.Anywhere)
	if err != nil {
		return err
	}
	refs, err := cli.WholeJobs(c, operands)
	if err != nil {
		return err
	}
	w := &waiter{
		Call: c, cluster: client.New(), refs: refs, stuck: map[uint32]bool{}, terminal: term.IsTerminal(int(os.Stderr.Fd())),
	}
	err = fetch.Until(ctx, w.cluster, refs, func() (bool, error) { return w.allEnded(ctx) })
	w.erase()
	if err != nil {
		return err
	}
	return w.verdict()
}

// allEnded asks the queue first. History has the end of a run that is being requeued, which could pass for the job's.
func (w *waiter) allEnded(ctx context.Context) (bool, error) {
	left, err := fetch.Unfinished(ctx, w.cluster, w.refs...)
	if err != nil || left > 0 && w.tallies != nil && !w.terminal {
		return false, err
	}
	tallies, sum := make([]arrayview.Tally, len(w.refs)), arrayview.Tally{}
	for i, ref := range w.refs {
		tallies[i] = arrayview.Tally{}
		err := fetch.Named(ctx, w.cluster, ref, &api.ListRunsRequest{}, func(run *api.JobRun, _ int64) error {
			tallies[i].Add(run.Job)
			sum.Add(run.Job)
			w.noteIfStuck(run.Job)
			return fetch.CheckOwner(run.Job)
		})
		if err != nil {
			return false, err
		}
	}
	w.tallies = tallies
	all, ended := sum.Total()
	if w.terminal && ended < all {
		// Wrapping is turned off, as a line that wrapped could not be drawn over.
		fmt.Fprintf(w.Err, "\r\x1b[K\x1b[?7l%d of %d ended: %s\x1b[?7h", ended, all, sum)
		w.drawn = true
	}
	return left == 0 && ended == all, nil
}

func (w *waiter) erase() {
	if w.drawn {
		fmt.Fprint(w.Err, "\r\x1b[K")
		w.drawn = false
	}
}

// noteIfStuck warns of a wait that only somebody's doing can end.
func (w *waiter) noteIfStuck(j *api.Job) {
	stuck := j.State == api.JobState_PENDING && (j.Hold != api.Hold_NOT_HELD || j.Reason == job.ReasonDependencyFailed)
	if id := job.Family(j); stuck && !w.stuck[id] && fetch.CheckOwner(j) == nil {
		w.stuck[id] = true
		w.erase()
		w.Notef("job %s will not start by itself (%s); see `sluice why %d`", job.Label(j), j.Reason, id)
	}
}

func (w *waiter) verdict() error {
	var failed []string
	for i, tally := range w.tallies {
		all, _ := tally.Total()
		name := job.RefText(w.refs[i])
		if tally[api.JobState_COMPLETED] == all || slices.Contains(failed, name) {
			continue
		}
		failed = append(failed, name)
		if all == 1 {
			w.Sayf("job %s ended as %s", name, strings.TrimPrefix(tally.String(), "1 "))
		} else {
			w.Sayf("job %s ended with %s", name, tally)
		}
	}
	if len(failed) == 0 {
		return nil
	}
	w.Hintf("`sluice why %s` gives the cause, and `sluice retry %[1]s` runs again what did not complete", failed[0])
	return cli.Exit(1)
}
