// Package why says in plain words why a job waits, and what would start it now.
package why

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/ledger"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is sluice why.
var Command = &cli.Command{
	Name: "why", Summary: "Say why a job waits or how it ended, and what would start it now.", Operands: "JOB...",
	Details: "The scheduler has tried each change that is suggested.",
	Run:     run,
}

func run(ctx context.Context, c *cli.Call) error {
	_, operands, err := c.Scan(nil, c.Args, getopt.Anywhere)
	if err != nil {
		return err
	}
	refs, err := job.ParseRefs(strings.Join(operands, ","))
	if err != nil || len(refs) == 0 {
		return fault.Hintf(fault.InvalidJob, "name a job, as in: sluice why 1234")
	}
	cluster := client.New()
	service := apiconnect.NewSchedulingClient(cluster.HTTP(), client.URL, cluster.Options())
	now := time.Now()
	w := &writer{to: c.Out, now: now.Unix(), times: format.Times(c, now)}
	for _, ref := range refs {
		answer, err := service.Why(ctx, &api.WhyRequest{Job: ref})
		if fault.Is(err, fault.InvalidJob) {
			answer, err = fromHistory(ctx, ref)
		}
		if err != nil {
			return err
		}
		for _, e := range answer.Explanations {
			w.explain(e)
		}
		if answer.Omitted > 0 {
			w.linef("Not shown: %s of job %d.", counted(uint64(answer.Omitted), "other part"), ref.Id)
		}
	}
	return nil
}

// fromHistory answers for a job that the queue has forgotten.
func fromHistory(ctx context.Context, ref *api.JobRef) (*api.WhyResponse, error) {
	answer := &api.WhyResponse{}
	for page, err := range ledger.Runs(ctx, &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{ref}}}) {
		if err != nil {
			return nil, err
		}
		for _, run := range page.Runs {
			if answer.Explanations == nil {
				answer.Explanations = []*api.Explanation{{Job: run.Job}}
			} else {
				answer.Omitted++
			}
		}
	}
	if answer.Explanations == nil {
		return nil, fault.Hintf(fault.InvalidJob, "neither the queue nor the history has job %s", job.RefText(ref))
	}
	return answer, nil
}

type writer struct {
	to    io.Writer
	now   int64
	times units.TimeFormat
	begun bool
}

func (w *writer) linef(text string, args ...any) {
	fmt.Fprintln(w.to, cli.Printable(fmt.Sprintf(text, args...)))
}

func (w *writer) explain(e *api.Explanation) {
	if w.begun {
		w.linef("")
	}
	w.begun = true
	j := e.Job
	name := fmt.Sprintf("Job %s (%s)", job.Label(j), j.Name)
	switch {
	case j.State == api.JobState_PENDING && j.Reason == "":
		w.linef("%s is about to start.", name)
	case j.State == api.JobState_PENDING:
		w.linef("%s waits (%s)%s.", name, j.Reason, clause(j.Cause))
		w.details(e)
	case job.Active(j):
		w.linef("%s is %s on %s, and has run for %s%s.", name, strings.ToLower(job.StateName(j.State)),
			j.Allocation.GetNodes(), units.Compact(job.Elapsed(j, w.now)), clause(j.Cause))
	default:
		w.linef("%s ended as %s at %s, with exit code %s%s.", name, job.StateName(j.State), w.times.Format(j.EndTime), job.ExitText(j.Exit), clause(j.Cause))
	}
}

func clause(cause string) string { return format.Either(cause == "", "", ": "+cause) }

func (w *writer) details(e *api.Explanation) {
	j := e.Job
	if e.Partition != "" {
		w.linef("  Needs:    %s in partition %s", needs(j), e.Partition)
	}
	if len(e.Nodes) > 0 {
		w.linef("  Nodes:    %s", census(e.Nodes))
	}
	if e.Ahead > 0 {
		w.linef("  Ahead:    %s%s", counted(e.Ahead, "job"), format.Either(len(e.FirstAhead) == 0, "", ", led by "+w.jobs(e.FirstAhead)))
	}
	if len(e.WaitsFor) > 0 {
		w.linef("  Running:  %s", w.jobs(e.WaitsFor))
	}
	switch start := e.ExpectedStart; {
	case start != 0:
		w.linef("  Start:    %s (in %s) on %s, if jobs run to their time limits", w.times.Format(start), units.Compact(max(0, start-w.now)), e.ExpectedNodes)
	case len(e.WaitsFor) > 0:
		w.linef("  Start:    unknown, because jobs with no time limit are in its way")
	}
	if len(e.Suggestions) > 0 {
		w.linef("Any one of these would start it now:")
	}
	width := 0
	for _, s := range e.Suggestions {
		width = max(width, len(s.Option))
	}
	for _, s := range e.Suggestions {
		w.linef("  %-*s  scontrol update JobId=%d %s", width, s.Option, j.Id, s.Setting)
	}
}

func needs(j *api.Job) string {
	r := j.Resources
	asked := job.Requested(r)
	parts := []string{counted(uint64(asked.Get(job.TresCPU)), "CPU")}
	if memory := asked.Get(job.TresMemory); memory > 0 {
		parts = append(parts, units.Memory(memory)+" of memory")
	}
	if gpus := job.GPUs(r); gpus > 0 {
		parts = append(parts, counted(uint64(gpus), "GPU"))
	}
	text := strings.Join(parts, ", ")
	if whole := r.GetSharing() == api.Sharing_SHARING_EXCLUSIVE; r.GetMinNodes() > 0 || whole {
		text += " on " + counted(uint64(job.MinNodes(r)), format.Either(whole, "whole node", "node"))
	}
	if j.TimeLimit <= 0 {
		return text + " with no time limit"
	}
	return text + " for " + units.Compact(j.TimeLimit)
}

var hindrances = [...]string{
	api.Hindrance_HINDRANCE_NONE:           "with room now",
	api.Hindrance_HINDRANCE_OUT_OF_SERVICE: "out of service",
	api.Hindrance_HINDRANCE_RESERVED:       "held by a reservation",
	api.Hindrance_HINDRANCE_CPUS:           "short of free CPUs",
	api.Hindrance_HINDRANCE_MEMORY:         "short of free memory",
	api.Hindrance_HINDRANCE_GRES:           "short of free GPUs or other resources",
	api.Hindrance_HINDRANCE_OTHER_USER:     "kept for one user",
	api.Hindrance_HINDRANCE_PROMISED:       "kept for jobs that are ahead",
}

func census(counts []*api.NodeCount) string {
	var parts []string
	var total uint32
	for _, c := range counts {
		words := c.Hindrance.String()
		if uint(c.Hindrance) < uint(len(hindrances)) {
			words = hindrances[c.Hindrance]
		}
		parts, total = append(parts, fmt.Sprintf("%d %s", c.Count, words)), total+c.Count
	}
	return fmt.Sprintf("%d could take it: %s", total, strings.Join(parts, ", "))
}

func (w *writer) jobs(jobs []*api.Job) string {
	var parts []string
	for _, j := range jobs {
		about := j.Owner.GetUser()
		if due := job.Due(j); job.Allocated(j) && due != 0 {
			about += ", up to " + units.Compact(max(0, due-w.now)) + " left"
		} else if job.Allocated(j) {
			about += ", no time limit"
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", job.Label(j), about))
	}
	return strings.Join(parts, ", ")
}

func counted(n uint64, noun string) string {
	return fmt.Sprintf("%d %s%s", n, noun, format.Either(n == 1, "", "s"))
}
