package web

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/seffview"
	"github.com/sluice-hpc/sluice/internal/slurm/view/whyview"
)

const (
	maxSteps = 100
	// inspectTimeout keeps a silent node from holding up the page.
	inspectTimeout = 2 * time.Second
)

// detail is the page of one run of a job.
type detail struct {
	*row
	Now int64 `json:"now"`
	// Why is what the job's record says of it. The scheduler adds to that for a job that waits.
	Why     whyview.Worded `json:"why"`
	QOS     string         `json:"qos"`
	Comment string         `json:"comment"`
	Command string         `json:"command"`
	WorkDir string         `json:"workDir"`
	Transit string         `json:"transit"`
	// InArray is the id of its array, if it has one.
	InArray   uint32 `json:"inArray"`
	MemoryMiB int64  `json:"memoryMib"`
	// Runs are the job's last runs, with this one among them if it is recent.
	Runs []*row `json:"runs"`
	// Logs holds the paths of its output and, if that is apart, its errors.
	Logs []string `json:"logs"`
	// Steps are the last of StepCount.
	Steps     []stepRow `json:"steps"`
	StepCount int       `json:"stepCount"`
	// Use is nil if the job has not started, or runs and cannot be asked.
	Use   *seffview.Summary `json:"use"`
	Curve *runCurve         `json:"curve"`
	// Traffic lists the steps that left message statistics.
	Traffic []string `json:"traffic"`
	Actions []action `json:"actions"`
}

type stepRow struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	State   string `json:"state"`
	Nodes   string `json:"nodes"`
	Tasks   uint32 `json:"tasks"`
	Elapsed int64  `json:"elapsed"`
	CPU     int64  `json:"cpu"`
	Memory  int64  `json:"memory"`
	Exit    string `json:"exit"`
}

func namedJob(r *http.Request) (*api.JobRef, error) {
	ref, err := job.ParseRef(r.URL.Query().Get("job"))
	if err != nil {
		return nil, fault.Hintf(fault.InvalidJob, "%q is not a job's id", r.URL.Query().Get("job"))
	}
	return ref, nil
}

// only returns a record of an array's waiting tasks as that of the ones which ref names, and any other record as it is.
func only(ref *api.JobRef, j *api.Job) *api.Job {
	if len(ref.Tasks) == 0 || len(j.Array.GetWaiting()) == 0 {
		return j
	}
	j = job.Copy(j)
	j.Array = proto.CloneOf(j.Array)
	named, _ := job.TasksOf(j.Array).Split(ref.Tasks)
	if j.Array.Waiting = named; named.Count() == 1 {
		j.Array.Waiting, j.Array.TaskId = nil, named[0].First
	}
	return j
}

// find returns the run that the request names, or else the last, of the first job that it names. It also returns all that
// job's runs. With whole, they have their steps and scripts.
func (p *pages) find(r *http.Request, whole bool) (found *api.JobRun, all []*api.JobRun, err error) {
	ref, err := namedJob(r)
	if err != nil {
		return nil, nil, err
	}
	wanted, err := number(r, "run", -1, 0, math.MaxUint32)
	if err != nil {
		return nil, nil, err
	}
	enough := errors.New("enough")
	query := &api.ListRunsRequest{Steps: whole, Scripts: whole, Duplicates: true}
	err = fetch.Named(r.Context(), p.cluster, ref, query, func(run *api.JobRun, _ int64) error {
		switch {
		case !job.Names(ref, run.Job):
			return nil
		case len(all) > 0 && all[0].Job.Id != run.Job.Id:
			return enough
		}
		run.Job = only(ref, run.Job)
		if all = append(all, run); wanted < 0 || int64(run.Job.Run) == wanted {
			found = run
		}
		return nil
	})
	if err != nil && !errors.Is(err, enough) {
		return nil, nil, err
	} else if found == nil {
		return nil, nil, fault.Hintf(fault.InvalidJob, "job %s has had no run %d", job.RefText(ref), wanted+1)
	}
	return found, all, nil
}

func clock() whyview.Clock {
	now := time.Now()
	times, _ := units.NewTimeFormat("", now) // the default cannot fail
	return whyview.Clock{Now: now.Unix(), Times: times}
}

func (p *pages) job(r *http.Request) (*detail, error) {
	run, all, err := p.find(r, true)
	if err != nil {
		return nil, err
	}
	j, now := run.Job, clock()
	program, queue := j.GetProgram(), &view.Queue{Now: now.Now}
	d := &detail{
		row:       newRow(j, queue),
		Now:       now.Now,
		Why:       whyview.Word(&api.Explanation{Job: j}, now),
		QOS:       j.Queueing.GetQos(),
		Comment:   j.Queueing.GetComment(),
		Command:   cmp.Or(program.GetSubmitLine(), program.GetCommand()),
		WorkDir:   program.GetWorkDir(),
		Transit:   j.Allocation.GetTransitNodes(),
		InArray:   j.Array.GetJobId(),
		MemoryMiB: cmp.Or(job.Held(j).Get(job.TresMemory), job.Requested(j.Resources).Get(job.TresMemory)),
		Logs:      logs(j),
		StepCount: len(run.Steps),
		Traffic:   trafficSteps(run),
	}
	if d.Rerun = j.Run < all[len(all)-1].Job.Run; !d.Rerun && run.Changeable {
		// History keeps the script of a job that completed only if the site says so.
		d.Actions = slices.DeleteFunc(actionsFor(j), func(a action) bool { return a == repeat && len(run.Script) == 0 })
	}
	for _, other := range all[max(0, len(all)-pageRows):] {
		d.Runs = append(d.Runs, newRow(other.Job, queue))
	}
	if j.Allocation != nil && (!job.Active(j) || p.addLiveUsage(r.Context(), run)) {
		d.Use, d.Curve = new(seffview.Summarise(run, d.Now)), curveOf(run, d.Now)
	}
	for _, s := range run.Steps[max(0, len(run.Steps)-maxSteps):] {
		shown := stepRow{
			ID:      job.StepLabel(s.Id),
			Name:    s.Name,
			State:   job.StateName(s.State),
			Nodes:   s.Nodes,
			Tasks:   s.Tasks,
			Elapsed: cmp.Or(s.EndTime, d.Now) - s.StartTime,
			CPU:     (s.Usage.GetUserMicros() + s.Usage.GetSystemMicros()) / 1e6,
			Memory:  max(s.Usage.GetPeakMemory(), s.Usage.GetMaxRss()),
		}
		if s.EndTime != 0 {
			shown.Exit = job.ExitText(s.Exit)
		}
		d.Steps = append(d.Steps, shown)
	}
	return d, nil
}

// why returns what `sluice why` says. That makes the scheduler try several changes to the job, so it is a request of its
// own, which the page repeats seldom.
func (p *pages) why(r *http.Request) (*whyview.Worded, error) {
	ref, err := namedJob(r)
	if err != nil {
		return nil, err
	}
	answer, err := fetch.Scheduling(p.cluster).Why(r.Context(), &api.WhyRequest{Job: ref})
	if err != nil {
		return nil, err
	}
	return new(whyview.Word(answer.Explanations[0], clock())), nil
}

// addLiveUsage asks the job's nodes what its running steps have used so far, and reports whether they said.
func (p *pages) addLiveUsage(ctx context.Context, run *api.JobRun) bool {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	nodes, err := stepio.Inspect(ctx, p.cluster.DialJob, &hostpb.StepRef{JobId: run.Job.Id})
	used := map[int32]*api.Usage{}
	for _, n := range nodes {
		own := &api.Usage{Curve: n.Step.Usage.GetCurve(), Gpu: n.Step.Usage.GetGpu()}
		for _, task := range n.Tasks {
			own.UserMicros += task.CpuMicros
			own.PeakMemory += task.PeakRss
		}
		own.PeakMemory = cmp.Or(n.PeakMemory, own.PeakMemory)
		used[n.Step.Id] = cmp.Or(used[n.Step.Id], &api.Usage{})
		job.AddUsage(used[n.Step.Id], own)
	}
	for _, s := range run.Steps {
		s.Usage = cmp.Or(used[s.Id], s.Usage)
	}
	return err == nil
}
