package options

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// ReadChange reads options that change a job which was submitted before. The matches index the tool's Specs. Input variables are
// not read: they applied when the job was submitted, and may have lost then to its command line.
func (r *Request) ReadChange(matches []getopt.Match) error {
	maps.DeleteFunc(r.variables, func(name, _ string) bool { return name != "SLURM_JOB_ID" })
	var settings []setting
	for _, match := range matches {
		settings = append(settings, setting{r.options[match.Index], match.Value, CommandLine, ""})
	}
	r.typed = [][]setting{settings}
	if err := r.apply(); err != nil {
		return err
	}
	p := r.Parts[0]
	switch {
	case p.From("wrap") != Unset:
		return misusef("--wrap cannot be changed").hintf("a retry runs the script that was submitted; use sbatch for another")
	case p.From("array") != Unset:
		return misusef("--array cannot be changed").hintf("name the tasks with the job, as in 7_[1-3]")
	case p.gpuMemory > 0 && len(p.gres) == 0:
		return misusef("--gpu-mem cannot be changed alone").hintf("ask for the GPUs again too, as in --gpus=1 --gpu-mem=10G")
	}
	p.Resolved = p.Spec.Resources // the counts can be checked only against the rest of the job
	r.noteAbsent(p)
	return cmp.Or(p.finishGres(), p.finishNodes(), p.finishContainer())
}

// Change is the request for the controller, after ReadChange. Call it before the process's own details are put in the part.
func (p *Part) Change() (*api.RetryRequest, error) {
	req := &api.RetryRequest{Spec: p.Spec, Variables: p.passedOn(), TestOnly: p.TestOnly}
	// What an option sets to zero, as --nice=0 does, shows only in a request in which nothing was zero before.
	probe := newPart(p.request)
	probe.given = p.given
	eachField(probe.Spec.ProtoReflect(), "", func(m protoreflect.Message, field protoreflect.FieldDescriptor, _ string) {
		fill(m, field)
	})
	for _, s := range p.given {
		if s.option.set != nil {
			_ = s.option.set(probe, s.value) // any mistake has been reported
		}
	}
	eachField(probe.Spec.ProtoReflect(), "", func(m protoreflect.Message, field protoreflect.FieldDescriptor, path string) {
		if !m.Has(field) {
			req.Fields = append(req.Fields, path)
		}
	})
	eachField(p.Spec.ProtoReflect(), "", func(m protoreflect.Message, field protoreflect.FieldDescriptor, path string) {
		if m.Has(field) && path != "resources.gres" {
			req.Fields = append(req.Fields, path)
		}
	})
	for _, implied := range impliedFields {
		if p.From(implied.option) != Unset {
			req.Fields = append(req.Fields, implied.paths...)
		}
	}
	if len(p.gres["tres-per-task"]) > 0 {
		req.Fields = append(req.Fields, "resources.gres.per_task")
	}
	slices.Sort(req.Fields)
	req.Fields = slices.Compact(req.Fields)
	var err error
	p.Spec.Program.LoginEnvironment = p.LoginEnvironment()
	p.Spec.Environment, err = p.Environment()
	return req, err
}

// impliedFields are those that an option replaces though its setter does not write them, such as what it excludes.
var impliedFields = []struct {
	option string
	paths  []string
}{
	{"gres", []string{"resources.gres.per_node"}},
	{"gpus", []string{"resources.gres.per_job"}},
	{"gpus-per-node", []string{"resources.gres.per_node"}},
	{"gpus-per-socket", []string{"resources.gres.per_socket"}},
	{"gpus-per-task", []string{"resources.gres.per_task"}},
	{"cpus-per-task", []string{"resources.cpus_per_gpu"}},
	{"cpus-per-gpu", []string{"resources.cpus_per_task"}},
	{"ntasks-per-node", []string{"resources.tasks_per_gpu"}},
	{"ntasks-per-gpu", []string{"resources.tasks_per_node"}},
	{"no-requeue", []string{"queueing.retries", "queueing.limit_requeues"}},
	{"retries", []string{"queueing.requeue"}},
	{"requeue-at-limit", []string{"queueing.requeue"}},
	{"export", []string{jobspec.EnvironmentField, "program.login_environment"}},
	{"export-file", []string{jobspec.EnvironmentField}},
	{"get-user-env", []string{"program.login_environment"}},
	{"propagate", []string{jobspec.LimitsField}},
}

// eachField visits the fields of a JobSpec, and in place of its three parts their fields.
func eachField(m protoreflect.Message, prefix string, visit func(protoreflect.Message, protoreflect.FieldDescriptor, string)) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); prefix == "" && field.Message() != nil {
			eachField(m.Mutable(field).Message(), string(field.Name())+".", visit)
		} else {
			visit(m, field, prefix+string(field.Name()))
		}
	}
}

// fill gives a field some value other than zero.
func fill(m protoreflect.Message, field protoreflect.FieldDescriptor) {
	switch {
	case field.IsList():
		list := m.Mutable(field).List()
		list.Append(list.NewElement())
	case field.Message() != nil:
		m.Mutable(field)
	default:
		m.Set(field, protoreflect.ValueOf(nonZero(field.Kind())))
	}
}

func nonZero(kind protoreflect.Kind) any {
	switch kind {
	case protoreflect.BoolKind:
		return true
	case protoreflect.EnumKind:
		return protoreflect.EnumNumber(1)
	case protoreflect.StringKind:
		return "x"
	case protoreflect.BytesKind:
		return []byte("x")
	case protoreflect.Int32Kind, protoreflect.Sint32Kind:
		return int32(1)
	case protoreflect.Uint32Kind:
		return uint32(1)
	case protoreflect.Uint64Kind:
		return uint64(1)
	case protoreflect.DoubleKind:
		return float64(1)
	}
	return int64(1)
}
