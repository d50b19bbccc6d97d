package jobsubmit

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

const (
	timeLimitPath = "queueing.time_limit"
	priorityPath  = "queueing.priority"
)

// description is a script's job_desc: a new job, or the values of an update.
type description struct {
	call *Call
	// spec has all its parts, and is the description's own but for its script and environment.
	spec *api.JobSpec
	// component is the job's place in a heterogeneous job that is new.
	component *uint32
	// job is the one that is being updated, and given the paths that the update sets. Both are nil for a new job.
	job   *api.Job
	given []string
	// settable reports whether a plugin may change the field at a path.
	settable func(path string) bool

	// changed has the paths that the plugins have set, and dropped those that they have taken out of an update.
	changed, dropped []string
	// variables are those that they have set, as NAME=value.
	variables []string
	// listed is what slurm.jobs goes through.
	listed []*api.Job
}

func describe(c *Call, spec *api.JobSpec) *description {
	own := &api.JobSpec{}
	shallow := own.ProtoReflect()
	for field, value := range spec.ProtoReflect().Range {
		shallow.Set(field, value)
	}
	own.Resources = cmp.Or(proto.CloneOf(own.Resources), &api.Resources{})
	own.Queueing = cmp.Or(proto.CloneOf(own.Queueing), &api.Queueing{})
	own.Program = cmp.Or(proto.CloneOf(own.Program), &api.Program{})
	return &description{call: c, spec: own, settable: func(string) bool { return true }}
}

func describeUpdate(c *Call, j *api.Job, req *api.UpdateJobsRequest) *description {
	d := describe(c, jobspec.Values(req))
	d.job, d.given = j, req.Fields
	switch now := time.Now().Unix(); {
	case req.EndTime != 0:
		d.spec.Queueing.TimeLimit = max(1, job.Elapsed(j, now)+req.EndTime-now)
	case req.TimeLimitChange != 0:
		d.spec.Queueing.TimeLimit = max(1, j.TimeLimit+req.TimeLimitChange)
	}
	return d
}

// states reports whether the request says anything of the field at a path. A new job says something of each.
func (d *description) states(path string) bool { return d.job == nil || d.updates(path) }

// updates reports whether the request is an update that sets the field at a path, if only to nothing.
func (d *description) updates(path string) bool { return slices.Contains(d.given, path) }

// withChanged adds the paths that the plugins have set to those of a request.
func (d *description) withChanged(paths []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(paths, d.changed))))
}

// newBatchJob is false for the later parts of a heterogeneous job, which have neither script nor environment.
func (d *description) newBatchJob() bool {
	return d.job == nil && d.spec.Kind == api.JobKind_BATCH && (d.component == nil || *d.component == 0)
}

// values is job_desc, less what driver.lua asks for only if the script does.
func (d *description) values() literal {
	var t table
	for _, f := range fields() {
		if !f.onDemand {
			t.put(f.name, d.get(f))
		}
	}
	return t.literal()
}

func (d *description) get(f *field) literal {
	value := f.get(d)
	// An update that empties a field must not look like one that leaves it alone.
	if value == none && f.kind == kindText && len(f.paths) == 1 && d.updates(f.paths[0]) {
		return text("")
	}
	return value
}

// inOrder puts min_cpus last, as what it means depends on the other counts.
func (d *description) inOrder(sets []assignment) []assignment {
	if i := slices.IndexFunc(sets, func(set assignment) bool { return set.name == "min_cpus" }); i >= 0 {
		return slices.Concat(sets[:i], sets[i+1:], sets[i:i+1])
	}
	return sets
}

var errNotHonoured = errors.New("the field has no effect")

func (d *description) assign(set assignment) error {
	f := fieldNamed(set.name)
	if f == nil || f.set == nil || slices.ContainsFunc(f.paths, func(path string) bool { return !d.settable(path) }) {
		return errNotHonoured
	}
	// In an update, Slurm's "no value" leaves the job as it is.
	if d.job != nil && f.kind == kindNumber && isUnset(set.value, f.unset) {
		d.dropped = append(d.dropped, f.paths...)
		return f.set(d, set.value)
	}
	d.changed = append(d.changed, f.paths...)
	return f.set(d, set.value)
}

// export sets a variable of a batch job, and reports whether it could.
func (d *description) export(set assignment) bool {
	variable := set.name + "=" + set.value
	if !d.newBatchJob() || strings.Contains(set.name, "=") || !jobspec.IsVariable(variable) {
		return false
	}
	d.variables = append(d.variables, variable)
	d.spec.Environment = jobenv.Env(d.spec.Environment).With(jobenv.Env{variable})
	return true
}
