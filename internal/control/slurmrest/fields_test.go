package slurmrest

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

func TestEachFieldOfAJobHasItsOption(t *testing.T) {
	for _, f := range jobFields() {
		if f.key != "" && !slices.ContainsFunc(options.Sbatch.Specs(), func(s getopt.Spec) bool { return s.Long == f.key }) {
			t.Errorf("%s stands for --%s, which sbatch does not have", f.path, f.key)
		}
		if f.update != "" && !slices.Contains(options.UpdateKeys(), f.update) {
			t.Errorf("%s stands for %s=, which scontrol does not have", f.path, f.update)
		}
	}
}

// specOf reads a job with these members, and returns the call for its warnings.
func specOf(t *testing.T, members string) (*api.JobSpec, *call, error) {
	c := New(Options{}).newCall(t.Context(), httptest.NewRequest(http.MethodPost, "/slurm/v0.0.45/job/submit", nil))
	body, err := c.readBody([]byte(`{"job": {"current_working_directory": "/", "environment": ["A=b"], ` + members + `}}`))
	if err != nil || len(body.get("job").records) == 0 {
		return nil, c, err
	}
	spec, err := c.readJob(body.get("job").records[0], true)
	return spec, c, err
}

func TestFieldsMeanWhatOptionsDo(t *testing.T) {
	for members, args := range map[string]string{
		`"time_limit": {"set": true, "number": 90}, "time_minimum": "5"`:                  "-t 1:30:00 --time-min 5",
		`"time_limit": {"infinite": true}, "memory_per_cpu": {"set": false, "number": 7}`: "-t UNLIMITED",
		`"tasks": 4294967294, "cpus_per_task": 0, "comment": "", "reboot": false`:         "",
		`"memory_per_node": 0, "nodes": 2, "minimum_nodes": 2`:                            "--mem 0 -N 2",
		`"minimum_nodes": 2, "maximum_nodes": 4, "minimum_cpus": 9, "cpus_per_task": 2`:   "-N 2-4 -n 5 -c 2",
		`"tres_per_job": "gres/gpu:a100=2", "memory_per_tres": "gres:gpu:4096"`:           "--gpus a100:2 --mem-per-gpu 4G",
		`"tres_per_node": "gres/gpu:2,gres/nic", "cpus_per_tres": "gres/gpu:3"`:           "--gres gpu:2,nic --cpus-per-gpu 3",
		`"priority": 0, "requeue": false, "kill_on_node_fail": false`:                     "-H --no-requeue --no-kill",
		`"mail_type": ["END", "TIME=90%"]`:                                                "--mail-type END,TIME_LIMIT_90",
		`"open_mode": ["APPEND"], "shared": ["none"]`:                                     "--open-mode append --exclusive",
		`"flags": ["SPREAD_JOB", "KILL_INVALID_DEPENDENCY"]`:                              "--spread-job --kill-on-inv yes",
		`"required_nodes": ["n1", "n2"], "required_switches": 1, "wait_for_switch": 90`:   "-w n1,n2 --switches 1@1:30",
		`"begin_time": 2000000000, "distribution": "Cyclic"`:                              "--begin uts2000000000 -m cyclic",
		`"kill_warning_signal": "USR1", "kill_warning_flags": ["BATCH_JOB"]`:              "--signal B:USR1",
	} {
		got, c, err := specOf(t, members)
		sbatch := options.NewRequest(options.Input{Tool: options.Sbatch, Args: strings.Fields("-J api -D / " + args), Now: c.now})
		if err := sbatch.ReadAll(""); err != nil {
			t.Fatal(args, err)
		}
		want := sbatch.Parts[0].Spec
		want.Program.SubmitDir, want.Program.Umask, want.Environment = "/", 0o022, got.GetEnvironment()
		if err != nil || !proto.Equal(got, want) || len(c.reply.Warnings) > 0 {
			t.Errorf("%s gives %v, %v, %v; want %v", members, got, err, c.reply.Warnings, want)
		}
	}
}

// TestNoFieldIsDropped gives each field a value in turn. The job must then differ, or the reply say why not.
func TestNoFieldIsDropped(t *testing.T) {
	plain, _, _ := specOf(t, `"comment": ""`)
	examples := map[kind]string{text: `"2"`, boolean: "true", whole: "2", number: "2", moment: "4000000000", list: `["2"]`}
	for _, f := range append(submitFields(), field{path: "x11_target_host"}, field{path: "crontab.minute"}) {
		if f.kind == derived || slices.Contains([]string{"script", "user_id", "group_id", "kill_on_node_fail"}, f.path) {
			continue // submitJob reads the first three, and the last is so by default
		}
		outer, inner, nested := strings.Cut(f.path, ".")
		member := `"` + outer + `": ` + examples[f.kind]
		if nested {
			member = `"` + outer + `": {"` + inner + `": ` + examples[f.kind] + "}"
		}
		if got, c, err := specOf(t, member); err == nil && len(c.reply.Warnings) == 0 && proto.Equal(got, plain) {
			t.Errorf("%s is dropped", member)
		}
	}
}

func TestBadFields(t *testing.T) {
	for members, want := range map[string]fault.Kind{
		`"tasks": "many"`: badType, `"tasks": [1]`: badType, `"tasks": 1.5`: badType, `"hold": 7`: badType,
		`"name": {"a": 1}`: badType, `"time_limit": {"set": true}`: badType, `"flags": ["ZZ"]`: badFlag, `"name": `: badJSON,
		`"tres_per_job": "gres/nic:1"`: fault.InvalidGres, `"nodes": "2", "minimum_nodes": 3`: badQuery,
		`"required_nodes": ["/etc/passwd"]`: "Invalid --nodefile node file", `"environment": []`: noEnvironment,
	} {
		if _, _, err := specOf(t, members); !fault.Is(err, want) {
			t.Errorf("%s gives %v, want %s", members, err, want)
		}
	}
}

func TestSpecification(t *testing.T) {
	var got struct {
		Paths map[string]map[string]json.RawMessage
	}
	if err := json.Unmarshal(specification(), &got); err != nil {
		t.Fatal(err)
	}
	for path, methods := range got.Paths {
		for method := range methods {
			if r, _, _ := findRoute(strings.ToUpper(method), path); r == nil {
				t.Errorf("%s %s is listed and not served", method, path)
			}
		}
	}
	former, latest := string(got.Paths["/slurm/v0.0.44/jobs/"]["get"]), string(got.Paths["/slurm/v0.0.45/jobs/"]["get"])
	if member := `"container_type":{"type":"string"}`; !strings.Contains(latest, member) || strings.Contains(former, member) {
		t.Errorf("only v0.0.45 should have %s", member)
	}
}
