package jobspec

import (
	"slices"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// fixed lists the fields that no update may set.
var fixed = []string{
	"queueing.billing_thousandths",
	"kind", "script", "environment", "array", "hold", "resources.stated",
	"program.append", "program.command", "program.arguments", "program.umask", "program.limits", "program.login_environment",
	"program.submit_line", "program.submit_host", "program.submit_dir", "program.session_id", "program.container",
	"program.notify", "queueing.retries", "queueing.limit_requeues", "resources.avoided_nodes",
	"queueing.cron", "queueing.expedite", "queueing.memory_update", "program.oom_kill_step",
}

// schemaPaths lists the fields of a JobSpec, and in place of its three parts their fields.
func schemaPaths() (paths []string) {
	fields := (&api.JobSpec{}).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if field.Message() == nil {
			paths = append(paths, string(field.Name()))
			continue
		}
		inner := field.Message().Fields()
		for k := range inner.Len() {
			paths = append(paths, string(field.Name()+"."+inner.Get(k).Name()))
		}
	}
	return paths
}

func TestEveryFieldIsUpdatableOrFixed(t *testing.T) {
	paths := schemaPaths()
	for _, path := range paths {
		_, listed := updatable[path]
		if listed == slices.Contains(fixed, path) {
			t.Errorf("%s must be in exactly one of updatable (fields.go) and fixed (this file)", path)
		}
	}
	if len(updatable)+len(fixed) != len(paths) {
		t.Errorf("%d fields are listed, and the schema has %d", len(updatable)+len(fixed), len(paths))
	}
}

func TestFixedAndUnknownFieldsAreRefused(t *testing.T) {
	unknown := []string{"", "resources", "resources.", "label", "name.x", "resources.gres.count", "resources.stated.tasks"}
	for _, path := range slices.Concat(fixed, unknown) {
		err := CheckUpdate(&api.UpdateJobsRequest{Fields: []string{path}}, Caller{Operator: true})
		if !fault.Is(err, fault.BadRequest) {
			t.Errorf("%q: got %v", path, err)
		}
	}
}
