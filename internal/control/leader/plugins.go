package leader

import (
	"context"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/slurm/jobsubmit"
)

// This file takes requests through the site's submit plugins. That is done in the caller's goroutine, before admission, so a
// script that hangs holds no lock, and may itself run our commands.

func newPlugins(options Options) *jobsubmit.Plugins {
	return jobsubmit.New(options.Log, func(cfg *api.Config) []string {
		commands := options.Commands
		commands.Name = cfg.ClusterName
		// The daemon's own variables may say where Lua's modules are.
		return jobenv.Env(os.Environ()).With(jobenv.ForControllerHook(commands, nil, false))
	})
}

func (l *Leader) pluginCall(user *api.Owner) *jobsubmit.Call {
	return &jobsubmit.Call{Cluster: pluginView{l.replica}, User: user}
}

// vetSubmission returns a submission as the plugins leave it.
func (l *Leader) vetSubmission(
	ctx context.Context, c *jobsubmit.Call, by admit.Actor, req *api.SubmitRequest,
) (*api.SubmitRequest, error) {
	if err := jobspec.CheckRights(req, by.Caller()); err != nil {
		return nil, err
	}
	ctx, end := l.Bound(ctx)
	defer end(nil)
	req, err := l.plugins.Submit(ctx, c, req)
	if err != nil {
		return nil, err
	}
	return req, jobspec.CheckRequest(req)
}

// trialsPatience is how long the plugins may take over one `sluice free`. It makes dozens of trials, and everyone's submissions
// share the script.
const trialsPatience = 8 * time.Second

// vettedOffers takes each job that a shopper tries through the plugins, as `sbatch --test-only` would.
func (l *Leader) vettedOffers(ctx context.Context, by admit.Actor, shopper sched.Shopper) ([]*api.PartitionOffers, error) {
	var spent time.Duration
	tooSlow := fault.Hintf(fault.TooLarge, "the site's submit plugins are too slow for so many trials; name one partition")
	shopper.Vet = func(spec *api.JobSpec) (*api.JobSpec, error) {
		if spent > trialsPatience {
			return nil, tooSlow
		}
		began, trial := time.Now(), &api.SubmitRequest{Jobs: []*api.JobSpec{spec}, TestOnly: true}
		req, err := l.vetSubmission(ctx, l.pluginCall(by.Owner), by, trial)
		if spent += time.Since(began); err != nil {
			return nil, err
		}
		return req.Jobs[0], nil
	}
	offers, err := l.planner.Offers(ctx, shopper)
	if spent > trialsPatience {
		return nil, tooSlow
	}
	return offers, err
}

// vetChange has the plugins look at each job that a call is to change, if there are any. The result gathers their messages.
func (l *Leader) vetChange(
	call *admit.Call, vet func(*jobsubmit.Call, *api.Job) (*api.UpdateJobsRequest, error),
) (*jobsubmit.Call, error) {
	var cfg *api.Config
	var groups []string
	l.replica.Read(func(s *state.State) { cfg, groups = s.Config(), namedGroups(s) })
	c := l.pluginCall(call.Owner)
	if !jobsubmit.Wanted(cfg) || call.Owner == nil {
		return c, nil
	}
	call.Vetted, call.Vet = true, func(j *api.Job) (*api.UpdateJobsRequest, error) { return vet(c, j) }
	if len(groups) == 0 {
		return c, nil
	}
	c.User = proto.CloneOf(c.User)
	return c, addGroups(c.User, groups)
}

func (l *Leader) vetUpdate(call *admit.Call, req *api.UpdateJobsRequest) (*jobsubmit.Call, error) {
	if jobspec.CheckUpdate(req, call.Caller()) != nil {
		return &jobsubmit.Call{}, nil //nolint:nilerr // admission refuses it for each job, for a lack of rights
	}
	return l.vetChange(call, func(c *jobsubmit.Call, j *api.Job) (*api.UpdateJobsRequest, error) {
		if req.Hold != nil {
			if err := l.plugins.Hold(l.ctx, c, j, *req.Hold); err != nil {
				return nil, err
			}
		}
		vetted, err := l.plugins.Update(l.ctx, c, j, req)
		if err != nil || vetted == req {
			return nil, err
		}
		return vetted, jobspec.CheckUpdate(vetted, call.Caller())
	})
}

func (l *Leader) vetControl(call *admit.Call, action api.JobAction) (*jobsubmit.Call, error) {
	if !slices.Contains([]api.JobAction{api.JobAction_HOLD, api.JobAction_USER_HOLD, api.JobAction_RELEASE}, action) {
		return &jobsubmit.Call{}, nil
	}
	return l.vetChange(call, func(c *jobsubmit.Call, j *api.Job) (*api.UpdateJobsRequest, error) {
		return nil, l.plugins.Hold(l.ctx, c, j, action != api.JobAction_RELEASE)
	})
}

// vetRetry gives each run that a retry changes the changes that the plugins make of those.
func (l *Leader) vetRetry(ctx context.Context, c *jobsubmit.Call, req *api.RetryRequest, runs []admit.PastRun) error {
	if !jobsubmit.Wanted(l.replica.Config()) || len(req.Fields)+len(req.Variables) == 0 {
		return nil
	}
	ctx, end := l.Bound(ctx)
	defer end(nil)
	for i := range runs {
		run := &runs[i]
		if part := req.Job.Component; part != nil && *part != run.Job.Component.GetOffset() {
			continue
		}
		if i > 0 && run.Like(runs[i-1]) {
			run.Changes = runs[i-1].Changes
			continue
		}
		spec, err := jobspec.RetrySpec(run.Job, req, time.Now().Unix())
		if err != nil {
			return err
		}
		spec.Environment = jobspec.RetryEnvironment(run.Job, run.Environment, req).Variables
		if spec.Dependency = req.Spec.GetDependency(); run.Script != nil {
			spec.Script = []byte(*run.Script)
		}
		if run.Changes, err = l.plugins.Retry(ctx, c, run.Job, spec, req); err != nil {
			return err
		}
		if err := jobspec.CheckRetry(run.Changes, jobspec.Caller{Vetted: true}); err != nil {
			return err
		}
	}
	return nil
}

// checkScript keeps a job_submit.lua that does not load here from replacing one that does.
func (l *Leader) checkScript(cfg *api.Config) error {
	if err := l.plugins.Check(l.ctx, cfg); err != nil && l.ctx.Err() == nil {
		return fault.Hintf("Invalid job_submit.lua; the configuration is not put in force", "%v", err)
	}
	return context.Cause(l.ctx)
}

// pluginView is the state as the plugins see it.
type pluginView struct{ replica *replica.Replica }

func (v pluginView) Config() *api.Config { return v.replica.Config() }

func (v pluginView) Reservations() (all []*api.Reservation) {
	v.replica.Read(func(s *state.State) { all = s.Reservations() })
	return all
}

func (v pluginView) Nodes(list string) (nodes []*api.Node) {
	v.replica.Read(func(s *state.State) { nodes, _ = s.Nodes(list) }) // the list is a partition's
	return nodes
}

func (v pluginView) Jobs() []*api.Job {
	var selection *state.Selection
	v.replica.Read(func(s *state.State) { selection, _ = s.Select(nil, true) }) // there is no filter to be wrong
	jobs := []*api.Job{}
	for entry := range selection.All() {
		jobs = append(jobs, entry.Job)
	}
	return jobs
}

func (v pluginView) Job(id uint32) (j *api.Job) {
	v.replica.Read(func(s *state.State) { j = s.Job(id) })
	return j
}

func (v pluginView) Script(id uint32) (script string) {
	v.replica.Read(func(s *state.State) { script, _ = s.Script(id) })
	return script
}

func (v pluginView) directory() (d *account.Directory) {
	v.replica.Read(func(s *state.State) { d = s.Book().Directory() })
	return d
}

func (v pluginView) DefaultAccount(user string) string {
	return v.directory().User(user).GetDefaultAccount()
}

func (v pluginView) QOS(name string) *api.QOS { return v.directory().QOS(name) }

func (v pluginView) Association(user, name, partition string) *api.Association {
	d := v.directory()
	for _, key := range [...]account.Key{{Account: name, User: user, Partition: partition}, {Account: name, User: user}} {
		if a := d.Association(key); a != nil {
			return d.Effective(a)
		}
	}
	return nil
}
