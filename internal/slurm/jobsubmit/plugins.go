// Package jobsubmit runs JobSubmitPlugins: a site's job_submit.lua, require_timelimit and all_partitions.
//
// Sites' scripts open files, load modules written in C and run programs, so the script runs in a real Lua interpreter, as a
// child process that stays between jobs (interpreter.go, and driver.lua at the other end). It is shown a job in Slurm's
// terms, and what it assigns is translated back: fields.go has a row for each field of job_desc, and records.go has job_rec,
// the partitions and the reservations. Nothing here judges a value. What a plugin returns is a request like any other.
package jobsubmit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

// The plugins, as JobSubmitPlugins names them.
const (
	Lua              = "lua"
	RequireTimeLimit = "require_timelimit"
	AllPartitions    = "all_partitions"
)

// Cluster is what a plugin may look at. No lock is held between its calls.
type Cluster interface {
	Config() *api.Config
	Reservations() []*api.Reservation
	// Nodes returns those of a host list.
	Nodes(list string) []*api.Node
	// Jobs are in order of id. Job returns nil if there is none.
	Jobs() []*api.Job
	Job(id uint32) *api.Job
	Script(id uint32) string
	DefaultAccount(user string) string
	// Association has what it inherits filled in. It and QOS return nil if there is none.
	Association(user, account, partition string) *api.Association
	QOS(name string) *api.QOS
}

// A Call is one user's request, which may take the plugins to many jobs in turn.
type Call struct {
	Cluster Cluster
	User    *api.Owner
	// Messages gathers the lines that the script has for the user.
	Messages []string
	// Notes says what was changed before the plugins saw a job.
	Notes []string

	config       *api.Config
	messageBytes int
	// broken is why the interpreter was lost. A script that hangs is not waited for again for each of the other jobs.
	broken error
}

// maxMessageBytes bounds what one request is told.
const maxMessageBytes = 16 << 10

func (c *Call) tell(line string) {
	if c.messageBytes > maxMessageBytes {
		return
	}
	if c.messageBytes += len(line) + 1; c.messageBytes > maxMessageBytes {
		line = fmt.Sprintf("(the rest of job_submit.lua's messages is left out, as they pass %d bytes)", maxMessageBytes)
	}
	c.Messages = append(c.Messages, line)
}

// Refusal puts the messages before an error, if that is a refusal.
func (c *Call) Refusal(err error) error {
	refusal, ok := errors.AsType[*fault.Error](err)
	if !ok || len(c.Messages) == 0 {
		return err
	}
	return &fault.Error{Kind: refusal.Kind, Preface: slices.Concat(c.Messages, refusal.Preface), Hints: refusal.Hints}
}

// Plugins runs the plugins of whichever configuration is in force. It is safe for concurrent use.
type Plugins struct {
	log *slog.Logger
	// environment is the script's.
	environment func(*api.Config) []string
	turns       turns
	pool        pool
}

// New starts nothing until there is a job for a script.
func New(log *slog.Logger, environment func(*api.Config) []string) *Plugins {
	return &Plugins{log: log, environment: environment, turns: turns{next: make(chan struct{}, 1), users: map[uint32]*queue{}}}
}

// Close ends the interpreter.
func (p *Plugins) Close() { p.pool.close() }

// Check loads a configuration's script, if it has one, in an interpreter of its own, and says why it could not be used.
func (p *Plugins) Check(ctx context.Context, cfg *api.Config) error {
	if cfg.Hooks.GetSubmitScript() == nil {
		return nil
	}
	it, err := p.start(ctx, cfg, cfg.Hooks.SubmitScript)
	if err == nil {
		it.close()
	}
	return err
}

// Wanted reports whether a configuration has any plugin.
func Wanted(cfg *api.Config) bool { return len(cfg.Hooks.GetSubmitPlugins()) > 0 }

// Submit returns a submission as the plugins leave it.
func (p *Plugins) Submit(ctx context.Context, c *Call, req *api.SubmitRequest) (*api.SubmitRequest, error) {
	result := &api.SubmitRequest{Heterogeneous: req.Heterogeneous, TestOnly: req.TestOnly, Crontab: req.Crontab}
	for i, spec := range req.Jobs {
		d := describe(c, spec)
		// Slurm's commands do this before they ask, and a script's rules count on it.
		if notes := jobspec.FitNodesToTasks(d.spec.Resources); c.Notes == nil {
			c.Notes = notes
		}
		if req.Heterogeneous && len(req.Jobs) > 1 {
			d.component = new(uint32(i))
		}
		if err := p.run(ctx, d); err != nil {
			if refusal, ok := errors.AsType[*fault.Error](err); ok && len(req.Jobs) > 1 && !req.Heterogeneous {
				return nil, refusal.Hintf("that is jobs[%d] of the request", i)
			}
			return nil, err
		}
		result.Jobs = append(result.Jobs, d.spec)
	}
	return result, nil
}

// Retry shows the plugins a job that is to run again with changes as if it were new, and returns the changes as they leave them.
// spec is that job, with req's changes, its script and its environment.
func (p *Plugins) Retry(
	ctx context.Context, c *Call, old *api.Job, spec *api.JobSpec, req *api.RetryRequest,
) (*api.RetryRequest, error) {
	d := describe(c, spec)
	d.settable = func(path string) bool { return path != "script" && path != "array" && path != jobspec.DependencyField }
	if old.Component != nil {
		d.component = &old.Component.Offset
	}
	if err := p.run(ctx, d); err != nil {
		return nil, err
	}
	// The environment and the limits stay the request's own, which stand in for those that are no longer kept.
	d.spec.Environment, d.spec.Program.Limits = req.Spec.GetEnvironment(), req.Spec.GetProgram().GetLimits()
	d.spec.Script = nil
	return &api.RetryRequest{
		Job: req.Job, Spec: d.spec, Fields: d.withChanged(req.Fields), Variables: slices.Concat(req.Variables, d.variables),
	}, nil
}

// Update returns an update as the plugins leave it for one job. It returns req itself if they change nothing.
func (p *Plugins) Update(ctx context.Context, c *Call, j *api.Job, req *api.UpdateJobsRequest) (*api.UpdateJobsRequest, error) {
	d := describeUpdate(c, j, req)
	// The dependency is looked up once for all the jobs of an update.
	d.settable = func(path string) bool { return jobspec.Updatable(path) && path != jobspec.DependencyField }
	if err := p.run(ctx, d); err != nil || len(d.changed)+len(d.dropped) == 0 {
		return req, err
	}
	result := proto.CloneOf(req)
	result.Spec = d.spec
	result.Fields = slices.DeleteFunc(result.Fields, func(path string) bool { return slices.Contains(d.dropped, path) })
	result.Fields = d.withChanged(result.Fields)
	if slices.Contains(d.changed, timeLimitPath) || slices.Contains(d.dropped, timeLimitPath) {
		result.TimeLimitChange, result.EndTime = 0, 0
	}
	return result, nil
}

// Hold lets the plugins refuse to hold a job, or to release it. To Slurm's plugins, both are updates of its priority.
func (p *Plugins) Hold(ctx context.Context, c *Call, j *api.Job, hold bool) error {
	update := &api.UpdateJobsRequest{Fields: []string{priorityPath}}
	if !hold {
		update.Spec = &api.JobSpec{Queueing: &api.Queueing{Priority: infinite}}
	}
	d := describeUpdate(c, j, update)
	d.settable = func(string) bool { return false }
	return p.run(ctx, d)
}

func (p *Plugins) run(ctx context.Context, d *description) (err error) {
	d.call.config = cmp.Or(d.call.config, d.call.Cluster.Config())
	for _, name := range d.call.config.Hooks.GetSubmitPlugins() {
		switch name {
		case Lua:
			err = p.runScript(ctx, d)
		case RequireTimeLimit:
			err = requireTimeLimit(d)
		case AllPartitions:
			allPartitions(d)
		default:
			err = fault.Hintf(fault.Disabled, "the leader's release of Sluice does not have the submit plugin %s", name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func requireTimeLimit(d *description) error {
	const hint = "this cluster requires a time limit, such as --time=1:00:00"
	switch limit := d.spec.Queueing.TimeLimit; {
	case limit < 0:
		return fault.Hintf(fault.InvalidTimeLimit, hint)
	case limit == 0 && d.states(timeLimitPath):
		return fault.Hintf(missingTimeLimit, hint)
	}
	return nil
}

func allPartitions(d *description) {
	q := d.spec.Queueing
	if d.job != nil || len(q.Partitions) > 0 {
		return
	}
	for _, p := range d.call.config.Partitions {
		if p.State == api.PartitionState_PARTITION_UP && mayUse(d.call.User, p) {
			q.Partitions = append(q.Partitions, p.Name)
		}
	}
	d.changed = append(d.changed, "queueing.partitions")
}

// mayUse is Slurm's test for a plugin's list of partitions. It goes by the user alone, as the job's account may yet change.
func mayUse(user *api.Owner, p *api.Partition) bool {
	member := func(group string) bool { return group == user.Group || slices.Contains(user.Groups, group) }
	return user.Uid == 0 || !p.RootOnly && (len(p.AllowGroups) == 0 || slices.ContainsFunc(p.AllowGroups, member))
}
