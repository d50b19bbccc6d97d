// Package whyview puts the scheduler's explanation of a job into words, once for `sluice why` and the web pages.
package whyview

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// Worded is an explanation in words, still in its parts, so that a page can lay them out and link the jobs.
type Worded struct {
	// Headline says why the job waits, or else where it runs or how it ended.
	Headline string `json:"headline"`
	Facts    []Fact `json:"facts"`
	// DependsOn names the first of the jobs that it depends on.
	DependsOn []string `json:"dependsOn"`
	// Each of the remedies would start it now.
	Remedies []Remedy `json:"remedies"`
}

// A Fact is one line under the headline. Jobs are those that its text names.
type Fact struct {
	Label string   `json:"label"`
	Text  string   `json:"text"`
	Jobs  []string `json:"jobs"`
}

// A Remedy is a change to a request, as an option of sbatch and as the command that makes it.
type Remedy struct {
	Option  string `json:"option"`
	Command string `json:"command"`
}

// A Clock says how to word times.
type Clock struct {
	Now   int64
	Times units.TimeFormat
}

type wording struct {
	Worded
	Clock
}

func (w *wording) factf(label string, about []*api.Job, pattern string, args ...any) {
	fact := Fact{Label: label, Text: fmt.Sprintf(pattern, args...)}
	for _, j := range about {
		fact.Jobs = append(fact.Jobs, job.RefText(job.RefTo(j)))
	}
	w.Facts = append(w.Facts, fact)
}

// Word words the explanation of one job.
func Word(e *api.Explanation, clock Clock) Worded {
	const mostDependencies = 20
	w, j := &wording{Clock: clock}, e.Job
	w.Headline = fmt.Sprintf("Job %s (%s) %s.", job.Label(j), j.Name, w.predicate(j))
	if j.State == api.JobState_PENDING && j.Reason != "" || job.AwaitsNodes(j) {
		w.details(e)
	}
	for _, c := range j.Dependency.GetConditions() {
		if c.JobId != 0 && len(w.DependsOn) < mostDependencies {
			w.DependsOn = append(w.DependsOn, strings.TrimSuffix(job.ConditionTarget(c), "_*"))
		}
	}
	w.resizes(j)
	w.requeues(j)
	// A job may have got its --signal, or died of it, at another time than it asked for.
	if note := job.WarningNote(j); note != "" && j.State != api.JobState_COMPLETED {
		w.factf("Signal", nil, "%s", note)
	}
	return w.Worded
}

func (w *wording) predicate(j *api.Job) string {
	elapsed := units.Compact(job.Elapsed(j, w.Now))
	switch {
	case j.State == api.JobState_PENDING && j.Reason == "":
		return "is about to start"
	case j.State == api.JobState_PENDING:
		return fmt.Sprintf("waits (%s)%s", j.Reason, clause(view.Cause(j)))
	case j.Configuring:
		return fmt.Sprintf("has %s, and has waited for %s for nodes to power up", j.Allocation.Nodes, elapsed)
	case job.AwaitsNodes(j):
		return fmt.Sprintf("is running on %s, and waits ahead of the queue to replace %s%s",
			j.Allocation.Nodes, job.VacantNodes(j.Allocation), clause(j.Cause))
	case job.Active(j):
		return fmt.Sprintf("is %s on %s, and has run for %s%s",
			strings.ToLower(job.StateName(j.State)), j.Allocation.GetNodes(), elapsed, clause(j.Cause))
	case job.Stopped(j.State):
		return fmt.Sprintf("ended as %s at %s%s", job.StateName(j.State), w.Times.Format(j.EndTime), clause(j.Cause))
	}
	return fmt.Sprintf("ended as %s at %s, with exit code %s%s",
		job.StateName(j.State), w.Times.Format(j.EndTime), job.ExitText(j.Exit), clause(j.Cause))
}

// resizes names a job's spares, and says how its allocation has changed of late.
func (w *wording) resizes(j *api.Job) {
	if spares := job.Spares(j.Allocation); spares != "" && job.Active(j) {
		w.factf("Spares", nil, "%s", spares)
	}
	const most = 5
	resizes := j.Allocation.GetResizes()
	for _, z := range resizes[max(0, len(resizes)-most):] {
		w.factf("Resized", nil, "%s: %s", w.Times.Format(z.Time), z.Cause)
	}
}

// requeues says how many of its automatic runs a job has had, and which nodes that keeps it off.
func (w *wording) requeues(j *api.Job) {
	if so := j.Requeues.GetRetries(); so > 0 {
		avoided := j.Resources.GetAvoidedNodes()
		w.factf("Retries", nil, "%d of %d used%s", so, j.Queueing.GetRetries(),
			format.Either(avoided == "", "", "; it stays off "+avoided+", where it failed"))
	}
	if so := j.Requeues.GetAtLimit(); so > 0 {
		w.factf("Requeues", nil, "%d of %d used at its time limit", so, j.Queueing.GetLimitRequeues())
	}
}

func clause(cause string) string { return format.Either(cause == "", "", ": "+cause) }

func (w *wording) details(e *api.Explanation) {
	j := e.Job
	if e.Partition != "" && j.State == api.JobState_PENDING {
		w.factf("Needs", nil, "%s in partition %s", needs(j), e.Partition)
	}
	if len(e.Nodes) > 0 {
		w.factf("Nodes", nil, "%s", nodeSummary(e.Nodes))
	}
	if e.Ahead > 0 {
		w.factf("Ahead", e.FirstAhead, "%s%s",
			format.Counted(e.Ahead, "job"), format.Either(len(e.FirstAhead) == 0, "", ", led by "+w.jobs(e.FirstAhead)))
	}
	if r := e.WaitsOut; r != nil {
		w.factf("Reserved", nil, "%s holds its nodes from %s to %s%s", cmp.Or(r.Name, "a reservation"),
			w.Times.Format(r.Start), w.Times.Format(r.End), format.Either(r.Maintenance, ", for maintenance", ""))
	}
	if len(e.WaitsFor) > 0 {
		w.factf("Running", e.WaitsFor, "%s", w.jobs(e.WaitsFor))
	}
	switch {
	case e.ExpectedStart != 0:
		w.factf("Start", nil, "%s, if jobs run to their time limits", w.Start(e.ExpectedStart, e.ExpectedNodes, e.NoEarlier))
	case len(e.WaitsFor) > 0:
		w.factf("Start", nil, "unknown, because jobs with no time limit are in its way")
	}
	for _, s := range e.Suggestions {
		w.Remedies = append(w.Remedies, Remedy{s.Option, fmt.Sprintf("scontrol update JobId=%d %s", j.Id, s.Setting)})
	}
}

// Start words a forecast.
func (c Clock) Start(start int64, nodes string, noEarlier bool) string {
	when := fmt.Sprintf("%s (in %s)", c.Times.Format(start), units.Compact(max(0, start-c.Now)))
	return format.Either(noEarlier, "no earlier than "+when, when+" on "+nodes)
}

func (w *wording) jobs(jobs []*api.Job) string {
	var parts []string
	for _, j := range jobs {
		about := j.Owner.GetUser()
		if due := job.Due(j); job.Allocated(j) && due != 0 {
			about += ", up to " + units.Compact(max(0, due-w.Now)) + " left"
		} else if job.Allocated(j) {
			about += ", no time limit"
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", job.Label(j), about))
	}
	return strings.Join(parts, ", ")
}
