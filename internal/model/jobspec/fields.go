package jobspec

import (
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// access says when, and by whom, a field may be set.
type access uint8

const (
	// anyTime fields may change until the job ends.
	anyTime access = 0
	// whileWaiting fields may change until the job starts.
	whileWaiting access = 1 << iota
	// operatorOnly fields may be set by nobody else, in a new job either.
	operatorOnly
	// ownerOnly fields name files. The job opens them with its owner's rights, so not even an operator may change them.
	ownerOnly
)

// The paths of the fields that have rules of their own.
const (
	// DependencyField is the one field that Update leaves to its caller.
	DependencyField = "dependency"

	timeLimitField = "queueing.time_limit"
	timeMinField   = "queueing.time_min"
	minNodesField  = "resources.min_nodes"
	maxNodesField  = "resources.max_nodes"
	priorityField  = "queueing.priority"
	workDirField   = "program.work_dir"
)

// updatable lists the fields of a JobSpec that an update may set. A field that is added to the schema is fixed until
// it is listed here, and a test asks for the choice to be made.
var updatable = map[string]access{
	"name":          anyTime,
	DependencyField: whileWaiting,

	"queueing.account":                    whileWaiting,
	"queueing.admin_comment":              anyTime | operatorOnly,
	"queueing.begin":                      whileWaiting,
	"queueing.cluster":                    whileWaiting,
	"queueing.comment":                    anyTime,
	"queueing.deadline":                   whileWaiting,
	"queueing.extra":                      anyTime,
	"queueing.kill_on_invalid_dependency": whileWaiting,
	"queueing.mail_events":                anyTime,
	"queueing.mail_user":                  anyTime,
	"queueing.nice":                       anyTime,
	"queueing.no_kill":                    whileWaiting,
	"queueing.partitions":                 whileWaiting,
	priorityField:                         anyTime | operatorOnly,
	"queueing.qos":                        whileWaiting,
	"queueing.requeue":                    anyTime,
	"queueing.site_factor":                anyTime | operatorOnly,
	"queueing.reservation":                whileWaiting,
	timeLimitField:                        anyTime,
	timeMinField:                          whileWaiting,
	"queueing.warning":                    whileWaiting,
	"queueing.wckey":                      anyTime,

	"resources.batch_features":       whileWaiting,
	"resources.consolidate_segments": whileWaiting,
	"resources.constraint":           whileWaiting,
	"resources.contiguous":           whileWaiting,
	"resources.core_spec":            whileWaiting,
	"resources.cores_per_socket":     whileWaiting,
	"resources.cpus_per_gpu":         whileWaiting,
	"resources.cpus_per_task":        whileWaiting,
	"resources.distribution":         whileWaiting,
	"resources.excluded_nodes":       whileWaiting,
	"resources.gpu_bind":             whileWaiting,
	"resources.gres":                 whileWaiting,
	"resources.gres_binding":         whileWaiting,
	"resources.licenses":             whileWaiting,
	maxNodesField:                    whileWaiting,
	"resources.memory_basis":         whileWaiting,
	"resources.memory_mib":           whileWaiting,
	"resources.min_cpus_per_node":    whileWaiting,
	minNodesField:                    whileWaiting,
	"resources.node_counts":          whileWaiting,
	"resources.nodes":                whileWaiting,
	"resources.overcommit":           whileWaiting,
	"resources.prefer":               whileWaiting,
	"resources.segment":              whileWaiting,
	"resources.sharing":              whileWaiting,
	"resources.sockets_per_node":     whileWaiting,
	"resources.spare_nodes":          whileWaiting,
	"resources.spread":               whileWaiting,
	"resources.spread_segments":      whileWaiting,
	"resources.switch_wait":          whileWaiting,
	"resources.switches":             whileWaiting,
	"resources.tasks":                whileWaiting,
	"resources.tasks_per_core":       whileWaiting,
	"resources.tasks_per_gpu":        whileWaiting,
	"resources.tasks_per_node":       whileWaiting,
	"resources.tasks_per_socket":     whileWaiting,
	"resources.thread_spec":          whileWaiting,
	"resources.threads_per_core":     whileWaiting,
	"resources.tmp_disk_mib":         whileWaiting,
	"resources.use_min_nodes":        whileWaiting,

	"program.stderr": whileWaiting | ownerOnly,
	"program.stdin":  whileWaiting | ownerOnly,
	"program.stdout": whileWaiting | ownerOnly,
	workDirField:     whileWaiting | ownerOnly,
}

// gresFields are paths that the schema does not have. Each stands for the generic resources on one basis, so that
// Gres= can replace those for each node and leave --gpus-per-task alone.
var gresFields = map[string]api.GresBasis{
	"resources.gres.per_job":    api.GresBasis_GRES_PER_JOB,
	"resources.gres.per_node":   api.GresBasis_GRES_PER_NODE,
	"resources.gres.per_socket": api.GresBasis_GRES_PER_SOCKET,
	"resources.gres.per_task":   api.GresBasis_GRES_PER_TASK,
}

// accessTo returns all the conditions on changing the fields at these paths. It refuses a field that is unknown or
// fixed, and after that one that is for operators if the caller is none.
func accessTo(paths []string, by Caller) (all access, denied error) {
	for _, path := range paths {
		if _, isGres := gresFields[path]; !isGres {
			if _, err := fieldsAlong(path); err != nil {
				return 0, err
			}
		}
		rule, listed := updatable[path]
		if !listed && strings.Count(path, ".") == 2 { // such as queueing.warning.signal
			rule, listed = updatable[path[:strings.LastIndex(path, ".")]]
		}
		if !listed {
			return 0, fault.Hintf(fault.BadRequest, "%s cannot be changed", path)
		}
		if rule&operatorOnly != 0 && !by.Operator && !by.Vetted && denied == nil {
			denied = fault.Hintf(fault.AccessDenied, "only an operator can change %s", path)
		}
		all |= rule
	}
	return all, denied
}

// operatorFields holds the way to each field that is operatorOnly.
var operatorFields = sync.OnceValue(func() (fields [][]protoreflect.FieldDescriptor) {
	for path, rule := range updatable {
		if rule&operatorOnly != 0 {
			way, _ := fieldsAlong(path) // a test checks the table's paths
			fields = append(fields, way)
		}
	}
	return fields
})

// checkRightsToSet refuses a new job that sets what only an operator may.
func checkRightsToSet(spec *api.JobSpec, by Caller) error {
	if by.Operator || by.Vetted {
		return nil
	}
	denied := spec.GetQueueing().GetNice() < 0
	for _, way := range operatorFields() {
		denied = denied || isSet(spec.ProtoReflect(), way)
	}
	if denied {
		return fault.Hintf(fault.AccessDenied,
			"only an operator can set a priority, a site factor, a negative nice value or an admin comment")
	}
	return nil
}

// fieldsAlong returns the fields that lead from a JobSpec down a dotted path.
func fieldsAlong(path string) (way []protoreflect.FieldDescriptor, err error) {
	message := (*api.JobSpec)(nil).ProtoReflect().Descriptor()
	for name := range strings.SplitSeq(path, ".") {
		var field protoreflect.FieldDescriptor
		if message != nil {
			field = message.Fields().ByName(protoreflect.Name(name))
		}
		if field == nil {
			return nil, fault.Hintf(fault.BadRequest, "a job has no field %.80q", path)
		}
		way = append(way, field)
		message = field.Message()
		if field.IsList() {
			message = nil
		}
	}
	return way, nil
}

func isSet(m protoreflect.Message, way []protoreflect.FieldDescriptor) bool {
	if len(way) == 1 {
		return m.Has(way[0])
	}
	return isSet(m.Get(way[0]).Message(), way[1:])
}

// SetFields sets the fields of dst at some paths to their values in src.
func SetFields(dst, src *api.JobSpec, paths []string) error {
	for _, path := range paths {
		if err := setField(dst, src, path); err != nil {
			return err
		}
	}
	return nil
}

// setField sets the field of dst at a path to its value in src.
func setField(dst, src *api.JobSpec, path string) error {
	if basis, isGres := gresFields[path]; isGres {
		r := dst.Resources
		r.Gres = slices.DeleteFunc(slices.Clone(r.Gres), func(g *api.GresRequest) bool { return g.Basis == basis })
		for _, g := range src.Resources.Gres {
			if g.Basis == basis {
				r.Gres = append(r.Gres, g)
			}
		}
		return nil
	}
	way, err := fieldsAlong(path)
	if err == nil {
		copyField(dst.ProtoReflect(), src.ProtoReflect(), way)
	}
	return err
}

// copyField sets one field of dst to its value in src. They then share that value, if it is a list or a message.
func copyField(dst, src protoreflect.Message, way []protoreflect.FieldDescriptor) {
	switch field := way[0]; {
	case len(way) > 1:
		copyField(dst.Mutable(field).Message(), src.Get(field).Message(), way[1:])
	case src.Has(field):
		dst.Set(field, src.Get(field))
	default:
		dst.Clear(field)
	}
}
