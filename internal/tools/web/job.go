package web

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client"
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

// detail is a job's page.
type detail struct {
	*row
	Now     int64  `json:"now"`
	Run     uint32 `json:"run"`
	QOS     string `json:"qos"`
	Comment string `json:"comment"`
	Cause   string `json:"cause"`
	Command string `json:"command"`
	WorkDir string `json:"workDir"`
	Transit string `json:"transit"`
	// Array is the id of its array, if it has one.
	Array     uint32 `json:"array"`
	MemoryMiB int64  `json:"memoryMib"`
	// Logs holds the paths of its output and, if that is apart, its errors.
	Logs []string `json:"logs"`
	// Steps are the last of StepCount.
	Steps     []stepRow `json:"steps"`
	StepCount int       `json:"stepCount"`
	// Use is nil if the job has not started, or runs and cannot be asked.
	Use *seffview.Summary `json:"use"`
	// Traffic is the last step that left message statistics.
	Traffic string   `json:"traffic"`
	Actions []string `json:"actions"`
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

func viewer() uint32 { return uint32(os.Getuid()) }

// mayReadFiles reports whether the pages may show j's files: only to its owner and to root. File permissions are not enough,
// as most output is readable by everyone without its owner having meant that.
func mayReadFiles(j *api.Job) bool { return viewer() == 0 || viewer() == j.Owner.GetUid() }

func namedJob(r *http.Request) (*api.JobRef, error) {
	ref, err := job.ParseRef(r.URL.Query().Get("job"))
	if err != nil {
		return nil, fault.Hintf(fault.InvalidJob, "%q is not a job's id", r.URL.Query().Get("job"))
	}
	return ref, nil
}

// find returns the last run of the first job that the request names.
func (p *pages) find(r *http.Request, steps bool) (*api.JobRun, error) {
	ref, err := namedJob(r)
	if err != nil {
		return nil, err
	}
	request := &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{ref}}, Steps: steps}
	for page, err := range client.Stream(r.Context(), fetch.History(p.cluster).ListRuns, request) {
		if err != nil {
			return nil, err
		} else if len(page.Runs) > 0 {
			return page.Runs[0], nil
		}
	}
	return nil, fault.Hintf(fault.InvalidJob, "neither the queue nor the history has job %s", job.RefText(ref))
}

func (p *pages) job(r *http.Request) (*detail, error) {
	run, err := p.find(r, true)
	if err != nil {
		return nil, err
	}
	j, now := run.Job, time.Now()
	program := j.GetProgram()
	d := &detail{
		row:       newRow(j, &view.Queue{Now: now.Unix()}),
		Now:       now.Unix(),
		Run:       j.Run,
		QOS:       j.Queueing.GetQos(),
		Comment:   j.Queueing.GetComment(),
		Cause:     view.Cause(j),
		Command:   cmp.Or(program.GetSubmitLine(), program.GetCommand()),
		WorkDir:   program.GetWorkDir(),
		Transit:   j.Allocation.GetTransitNodes(),
		Array:     j.Array.GetJobId(),
		MemoryMiB: cmp.Or(job.Held(j).Get(job.TresMemory), job.Requested(j.Resources).Get(job.TresMemory)),
		Logs:      logs(j),
		StepCount: len(run.Steps),
		Traffic:   lastTraffic(run),
		Actions:   actionsFor(j),
	}
	if j.Allocation != nil && (!job.Active(j) || p.addLiveUsage(r.Context(), run)) {
		d.Use = new(seffview.Summarise(run, d.Now))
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
func (p *pages) why(r *http.Request) ([]string, error) {
	ref, err := namedJob(r)
	if err != nil {
		return nil, err
	}
	service := fetch.Scheduling(p.cluster)
	answer, err := service.Why(r.Context(), &api.WhyRequest{Job: ref})
	if len(answer.GetExplanations()) == 0 {
		return nil, err
	}
	return whyview.Lines(answer.Explanations[0], time.Now()), nil
}

// addLiveUsage asks the job's nodes what its running steps have used so far, and reports whether they said.
func (p *pages) addLiveUsage(ctx context.Context, run *api.JobRun) bool {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	nodes, err := stepio.Inspect(ctx, p.cluster.DialJob, &hostpb.StepRef{JobId: run.Job.Id})
	used := map[int32]*api.Usage{}
	for _, n := range nodes {
		u := cmp.Or(used[n.Step.Id], &api.Usage{})
		var peaks int64
		for _, task := range n.Tasks {
			u.UserMicros += task.CpuMicros
			peaks += task.PeakRss
		}
		u.PeakMemory += cmp.Or(n.PeakMemory, peaks)
		used[n.Step.Id] = u
	}
	for _, s := range run.Steps {
		s.Usage = cmp.Or(used[s.Id], s.Usage)
	}
	return err == nil
}

func logs(j *api.Job) (paths []string) {
	for _, stderr := range [...]bool{false, true} {
		if path := job.LogPath(j, stderr); path != "" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// log streams a job's output file. The path comes from the job's record and never from the request,
// so a page cannot name any other file.
func (p *pages) log(w http.ResponseWriter, r *http.Request) error {
	run, err := p.find(r, false)
	if err != nil {
		return err
	}
	paths := logs(run.Job)
	switch {
	case !mayReadFiles(run.Job):
		return fault.Hintf(fault.AccessDenied, "the log is shown to %s, whose job it is", run.Job.Owner.GetUser())
	case len(paths) == 0:
		return fault.Hintf(fault.BadRequest, "the job has no log")
	}
	i, err := number(r, "file", 0, 0, int64(len(paths)-1))
	if err != nil {
		return err
	}
	return Tail(w, r, paths[i])
}

// actionsFor lists what suits a job's state. Whether the viewer may do it is for the controller to say.
func actionsFor(j *api.Job) (names []string) {
	switch waits := j.State == api.JobState_PENDING; {
	case waits && j.Hold == api.Hold_NOT_HELD:
		names = append(names, "hold")
	case waits:
		names = append(names, "release")
	case j.Kind == api.JobKind_BATCH && j.Queueing.GetRequeue() != api.Choice_NO && !j.Completing:
		names = append(names, "requeue")
	}
	if j.State == api.JobState_PENDING || job.Active(j) {
		names = append(names, "cancel")
	}
	return names
}

func (p *pages) act(r *http.Request) (*api.JobResults, error) {
	ref, err := namedJob(r)
	if err != nil {
		return nil, err
	}
	filter := &api.JobFilter{Jobs: []*api.JobRef{ref}}
	var results *api.JobResults
	switch name := r.URL.Query().Get("action"); name {
	case "cancel":
		results, err = p.cluster.Sluice().Cancel(r.Context(), &api.CancelRequest{Filter: filter})
	case "hold", "release", "requeue":
		action := api.JobAction(api.JobAction_value[strings.ToUpper(name)])
		results, err = p.cluster.Sluice().ControlJobs(r.Context(), &api.ControlJobsRequest{Filter: filter, Action: action})
		faults := results.GetFaults()
		if name == "requeue" && len(faults) > 0 && faults[0].Fault.GetMessage() == string(fault.InvalidJob) {
			results = &api.JobResults{Changed: 1} // only history has the job
			_, err = p.cluster.Sluice().Retry(r.Context(), &api.RetryRequest{Job: ref, All: true})
		}
	default:
		err = fault.Hintf(fault.BadRequest, "the actions are cancel, hold, release and requeue")
	}
	if len(results.GetFaults()) > 0 {
		err = fault.FromProto(results.Faults[0].Fault)
	}
	return results, err
}
