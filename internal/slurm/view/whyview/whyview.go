// Package whyview puts the scheduler's explanation of a job into words, for `sluice why` and the web pages.
package whyview

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// Writer writes explanations, with a blank line between them.
type Writer struct {
	to    io.Writer
	now   int64
	times units.TimeFormat
	begun bool
}

// NewWriter returns a Writer that counts durations from now.
func NewWriter(to io.Writer, now time.Time, times units.TimeFormat) *Writer {
	return &Writer{to: to, now: now.Unix(), times: times}
}

// Omitted says how many parts of a heterogeneous job were not explained.
func (w *Writer) Omitted(id uint32, parts uint64) {
	w.linef("Not shown: %s of job %d.", format.Counted(parts, "other part"), id)
}

func (w *Writer) linef(text string, args ...any) {
	format.Linef(w.to, text, args...)
}

// Begin sets what follows apart from any explanation before it.
func (w *Writer) Begin() {
	if w.begun {
		w.linef("")
	}
	w.begun = true
}

// Explain says why one job waits, or else where it runs or how it ended.
func (w *Writer) Explain(e *api.Explanation) {
	w.Begin()
	j := e.Job
	name := fmt.Sprintf("Job %s (%s)", job.Label(j), j.Name)
	switch {
	case j.State == api.JobState_PENDING && j.Reason == "":
		w.linef("%s is about to start.", name)
	case j.State == api.JobState_PENDING:
		w.linef("%s waits (%s)%s.", name, j.Reason, clause(view.Cause(j)))
		w.details(e)
	case j.Configuring:
		w.linef("%s has %s, and has waited for %s for nodes to power up.",
			name, j.Allocation.Nodes, units.Compact(job.Elapsed(j, w.now)))
	case job.AwaitsNodes(j):
		w.linef("%s is running on %s, and waits ahead of the queue to replace %s%s.",
			name, j.Allocation.Nodes, job.VacantNodes(j.Allocation), clause(j.Cause))
		w.details(e)
	case job.Active(j):
		w.linef("%s is %s on %s, and has run for %s%s.", name, strings.ToLower(job.StateName(j.State)),
			j.Allocation.GetNodes(), units.Compact(job.Elapsed(j, w.now)), clause(j.Cause))
	case job.Stopped(j.State):
		w.linef("%s ended as %s at %s%s.", name, job.StateName(j.State), w.times.Format(j.EndTime), clause(j.Cause))
	default:
		w.linef("%s ended as %s at %s, with exit code %s%s.",
			name, job.StateName(j.State), w.times.Format(j.EndTime), job.ExitText(j.Exit), clause(j.Cause))
	}
	w.resizes(j)
	w.requeues(j)
	w.warning(j)
}

// resizes names a job's spares, and says how its allocation has changed of late.
func (w *Writer) resizes(j *api.Job) {
	if spares := job.Spares(j.Allocation); spares != "" && job.Active(j) {
		w.linef("  Spares:   %s", spares)
	}
	const most = 5
	resizes := j.Allocation.GetResizes()
	for _, z := range resizes[max(0, len(resizes)-most):] {
		w.linef("  Resized:  %s: %s", w.times.Format(z.Time), z.Cause)
	}
}

// requeues says how many of its automatic runs a job has had, and which nodes that keeps it off.
func (w *Writer) requeues(j *api.Job) {
	if so := j.Requeues.GetRetries(); so > 0 {
		avoided := j.Resources.GetAvoidedNodes()
		w.linef("  Retries:  %d of %d used%s", so, j.Queueing.GetRetries(),
			format.Either(avoided == "", "", "; it stays off "+avoided+", where it failed"))
	}
	if so := j.Requeues.GetAtLimit(); so > 0 {
		w.linef("  Requeues: %d of %d used at its time limit", so, j.Queueing.GetLimitRequeues())
	}
}

// warning names the --signal of a job that may have got it, or died of it, at another time than it asked for.
func (w *Writer) warning(j *api.Job) {
	if note := job.WarningNote(j); note != "" && j.State != api.JobState_COMPLETED {
		w.linef("  Signal:   %s", note)
	}
}

func clause(cause string) string { return format.Either(cause == "", "", ": "+cause) }

func (w *Writer) details(e *api.Explanation) {
	j := e.Job
	if e.Partition != "" && j.State == api.JobState_PENDING {
		w.linef("  Needs:    %s in partition %s", needs(j), e.Partition)
	}
	if len(e.Nodes) > 0 {
		w.linef("  Nodes:    %s", nodeSummary(e.Nodes))
	}
	if e.Ahead > 0 {
		w.linef("  Ahead:    %s%s",
			format.Counted(e.Ahead, "job"), format.Either(len(e.FirstAhead) == 0, "", ", led by "+w.jobs(e.FirstAhead)))
	}
	if len(e.WaitsFor) > 0 {
		w.linef("  Running:  %s", w.jobs(e.WaitsFor))
	}
	switch start := e.ExpectedStart; {
	case start != 0:
		w.linef("  Start:    %s (in %s) on %s, if jobs run to their time limits",
			w.times.Format(start), units.Compact(max(0, start-w.now)), e.ExpectedNodes)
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
	parts := []string{format.Counted(asked.Get(job.TresCPU), "CPU")}
	if memory := asked.Get(job.TresMemory); memory > 0 {
		parts = append(parts, units.Memory(memory)+" of memory")
	}
	if at := slices.IndexFunc(job.Gres(r), func(g *api.GresRequest) bool { return g.Fraction != nil }); at >= 0 {
		gpus := format.Either(job.GPUs(r) == 1, "a GPU", "a GPU, "+format.Int(job.GPUs(r))+" times")
		parts = append(parts, job.FractionText(job.Gres(r)[at].Fraction)+" of "+gpus)
	} else if gpus := job.GPUs(r); gpus > 0 {
		parts = append(parts, format.Counted(gpus, "GPU"))
	}
	text := strings.Join(parts, ", ")
	if whole := r.GetSharing() == api.Sharing_SHARING_EXCLUSIVE; r.GetMinNodes() > 0 || whole {
		text += " on " + format.Counted(job.MinNodes(r), format.Either(whole, "whole node", "node"))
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
	api.Hindrance_HINDRANCE_SOCKET:         "short of free CPUs on the sockets that it may use",
	api.Hindrance_HINDRANCE_NEIGHBOURS:     "in a block or under a switch that other jobs use",
}

// nodeSummary says how many nodes could take the job, and what keeps each of them from it now.
func nodeSummary(counts []*api.NodeCount) string {
	var parts []string
	var total uint32
	for _, c := range counts {
		words := c.Hindrance.String()
		if uint(c.Hindrance) < uint(len(hindrances)) {
			words = hindrances[c.Hindrance]
		}
		parts = append(parts, fmt.Sprintf("%d %s", c.Count, words))
		total += c.Count
	}
	return fmt.Sprintf("%d could take it: %s", total, strings.Join(parts, ", "))
}

func (w *Writer) jobs(jobs []*api.Job) string {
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

// Lines is what `sluice why` prints of one explanation.
func Lines(e *api.Explanation, now time.Time) []string {
	var text strings.Builder
	times, _ := units.NewTimeFormat("", now) // the default cannot fail
	NewWriter(&text, now, times).Explain(e)
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}
