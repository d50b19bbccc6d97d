package jobsubmit

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

// cluster has a configuration and a queue, and puts every user in one account.
type cluster struct {
	Cluster
	config *api.Config
	jobs   []*api.Job
}

func (c *cluster) Config() *api.Config          { return c.config }
func (c *cluster) Jobs() []*api.Job             { return c.jobs }
func (c *cluster) DefaultAccount(string) string { return "physics" }

type site struct {
	*Plugins
	cluster
	log bytes.Buffer
}

func newSite(t testing.TB, interpreter, script string) *site {
	s := &site{}
	s.config = &api.Config{Hooks: &api.ControllerHooks{
		SubmitPlugins: []string{Lua}, Interpreter: interpreter, SubmitTimeout: 60,
		SubmitScript: &api.SubmitScript{Path: t.TempDir() + "/job_submit.lua", Text: []byte(script)},
	}}
	for _, name := range []string{"debug", "cpu", "gpu", "bigmem"} {
		s.config.Partitions = append(s.config.Partitions, &api.Partition{Name: name, Nodes: "n[1-100]", MaxTime: -1})
	}
	s.Plugins = New(slog.New(slog.NewTextHandler(&s.log, nil)), func(*api.Config) []string { return os.Environ() })
	t.Cleanup(s.Close)
	return s
}

func onSubmit(body string) string {
	return "function slurm_job_modify() end function slurm_job_submit(job) " + body + " end"
}

func (s *site) submit(t testing.TB, spec *api.JobSpec) (*api.JobSpec, []string, error) {
	call := &Call{Cluster: &s.cluster, User: &api.Owner{Uid: 1000, User: "ada"}}
	req, err := s.Submit(t.Context(), call, &api.SubmitRequest{Jobs: []*api.JobSpec{spec}})
	if err != nil {
		return nil, call.Messages, err
	}
	return req.Jobs[0], call.Messages, nil
}

func gpuJob() *api.JobSpec {
	spec := &api.JobSpec{
		Name: "train", Script: []byte("#!/bin/sh\n" + strings.Repeat("echo a line of the script\n", 40)),
		Resources: &api.Resources{Tasks: 2, CpusPerTask: 4, Gres: []*api.GresRequest{{Name: "gpu", Count: 2}}},
		Queueing:  &api.Queueing{}, Program: &api.Program{WorkDir: "/scratch/ada", Command: "/home/ada/train.sh"},
	}
	for i := range 100 {
		spec.Environment = append(spec.Environment, fmt.Sprintf("VARIABLE_%d=%s", i, strings.Repeat("x", 40)))
	}
	return spec
}

func policy(t testing.TB) string {
	text, err := os.ReadFile("testdata/policy.lua")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAPolicyRunsUnderEachLua(t *testing.T) {
	want := gpuJob()
	want.Queueing = &api.Queueing{
		Partitions: []string{"gpu"}, TimeLimit: 24 * 3600, Qos: "physics-normal", AdminComment: "from the console",
	}
	want.Resources.MemoryBasis, want.Resources.MemoryMib = api.MemoryBasis_MEMORY_PER_CPU, 2000
	want.Resources.Licenses = []*api.Count{{Name: "scratch", Count: 1}}
	for _, lua := range []string{"lua5.3", "lua5.4"} {
		spec := gpuJob()
		got, messages, err := newSite(t, lua, policy(t)).submit(t, spec)
		if err != nil || !proto.Equal(got, want) || !slices.Equal(messages, []string{"your job goes to gpu"}) {
			t.Errorf("%s: got %v, %v, %q, %v", lua, got.GetQueueing(), got.GetResources(), messages, err)
		}
		if !proto.Equal(spec, gpuJob()) {
			t.Errorf("%s: the caller's request was changed", lua)
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	s, random := newSite(t, "", onSubmit("job.admin_comment = job.comment .. job.argv[1]")), rand.New(rand.NewPCG(1, 2))
	pieces := []string{`"`, `\`, "\n", "\r", "\x00", "1", "]]", "..os.exit()..", "\xff", "é", "%s", "}", "--", `\z`}
	for range 200 {
		var text string
		for range 1 + random.IntN(8) {
			text += pieces[random.IntN(len(pieces))]
		}
		spec := gpuJob()
		spec.Queueing.Comment, spec.Program.Arguments = text, []string{text}
		if got, _, err := s.submit(t, spec); err != nil || got.Queueing.AdminComment != text+text {
			t.Fatalf("%q came back as %q: %v", text, got.GetQueueing().GetAdminComment(), err)
		}
	}
}

// Whatever a script can set, it reads back from the job that results, so a field's two directions agree.
func TestEachFieldReadsBackAsItWasSet(t *testing.T) {
	values := map[string]string{
		"std_in": `"/in"`, "std_out": `"/out"`, "std_err": `"/err"`, "licenses": `"a:2,b"`, "tres_per_task": `"cpu=3,gres/gpu=2"`,
		"tres_per_job": `"gres/gpu:a:2"`, "tres_per_node": `"gres/gpu:3"`, "tres_per_socket": `"gres/gpu:1"`,
		"cpus_per_tres": `"gres/gpu:2"`, "mem_per_tres": `"gres/gpu:512"`, "tres_bind": `"gres/gpu:closest"`,
		"nice": "slurm.NICE_OFFSET - 3", "site_factor": "slurm.NICE_OFFSET + 3", "requeue": "0", "shared": "2", "contiguous": "1",
		"bitflags": "0x1e00c000 + slurm.SPREAD_JOB + slurm.GRES_ENFORCE_BIND", "min_cpus": "8",
		"min_nodes": "2", "max_nodes": "2",
	}
	for _, f := range fields() {
		if f.set == nil {
			continue
		}
		value, listed := values[f.name]
		if !listed {
			value = either(f.kind == kindText, `"some"`, "7")
		}
		s := newSite(t, "", onSubmit(fmt.Sprintf(
			"if done then assert(job.%s == %s, job.%[1]s) end job.%[1]s, done = %[2]s, true", f.name, value)))
		changed, _, err := s.submit(t, gpuJob())
		if err == nil {
			_, _, err = s.submit(t, changed)
		}
		if err != nil || s.log.Len() > 0 {
			t.Errorf("%s = %s: %v %s", f.name, value, err, &s.log)
		}
		for _, path := range f.paths {
			req := &api.RetryRequest{Job: &api.JobRef{Id: 1}, Fields: []string{path}}
			if err := jobspec.CheckRetry(req, jobspec.Caller{}); err != nil && path != "script" && path != "array" {
				t.Errorf("%s: %v", f.name, fault.From(err).Hints)
			}
		}
	}
}

func TestWhatHasNoEffectIsLogged(t *testing.T) {
	for name, value := range map[string]string{
		"reboot": "1", "user_id": "0", "misspelt": "{}", "shared": "slurm.JOB_SHARED_MCS", "tres_bind": `"gres/nic:closest"`,
		"bitflags": "job.bitflags | slurm.EXPEDITED_REQUEUE",
	} {
		s := newSite(t, "", onSubmit("job."+name+" = "+value))
		if got, _, err := s.submit(t, gpuJob()); err != nil || !proto.Equal(got, gpuJob()) ||
			!strings.Contains(s.log.String(), "no effect\" field="+name) {
			t.Errorf("%s: %v, and the log has %q", name, err, &s.log)
		}
	}
}

func TestAnErrorThatWeDoNotKnowStillRefuses(t *testing.T) {
	if _, _, err := newSite(t, "", onSubmit("return slurm.ESLURM_OF_NEXT_YEAR")).submit(t, gpuJob()); err == nil {
		t.Error("the job passed")
	}
	for r := range refusals() {
		if r.code < 2000 || refusalFor(r.code) != r.words {
			t.Errorf("the table has %v", r)
		}
	}
}

func TestMessagesAreBounded(t *testing.T) {
	_, messages, err := newSite(t, "", onSubmit(`for i = 1, 10000 do slurm.log_user("line %d", i) end`)).submit(t, gpuJob())
	if all := strings.Join(messages, "\n"); err != nil || len(all) > maxMessageBytes+100 || !strings.Contains(all, "left out") {
		t.Errorf("%d messages, and %v", len(messages), err)
	}
}

func TestAScriptSeesEveryPageOfTheQueue(t *testing.T) {
	s := newSite(t, "", onSubmit(`local sum = 0 for id, each in pairs(slurm.jobs) do sum = sum + id + each.restart_cnt end
		slurm.log_user("%d", sum)`))
	for _, count := range []int{0, 256, 600} {
		s.jobs = []*api.Job{}
		for id := range count {
			s.jobs = append(s.jobs, &api.Job{
				Id: uint32(id + 1), Run: uint32(id + 1), Owner: &api.Owner{}, Resources: &api.Resources{},
				Queueing: &api.Queueing{},
			})
		}
		if _, messages, err := s.submit(t, gpuJob()); err != nil || messages[0] != fmt.Sprint(count*(count+1)) {
			t.Errorf("of %d jobs: %v, %v", count, messages, err)
		}
	}
}

func TestASiteTakesNoCodeFromAFolderThatOthersCanWrite(t *testing.T) {
	for mode, want := range map[os.FileMode]string{0o755: "edited", 0o777: "configured", 0o777 | os.ModeSticky: "configured"} {
		s := newSite(t, "", onSubmit(`slurm.log_user(pcall(require, "planted") and "planted" or "configured")`))
		s.config.Mode = api.Mode_SITE
		path := s.config.Hooks.SubmitScript.Path
		err := errors.Join(os.Chmod(filepath.Dir(path), mode), os.WriteFile(filepath.Dir(path)+"/planted.lua", nil, 0o644),
			os.WriteFile(path, []byte(onSubmit(`require "planted" slurm.log_user("edited")`)), 0o644))
		if err != nil {
			t.Fatal(err)
		}
		if _, messages, err := s.submit(t, gpuJob()); err != nil || messages[0] != want {
			t.Errorf("in a folder of mode %v: %v, %v", mode, messages, err)
		}
	}
}

// BenchmarkScript is what a job_submit.lua of 100 lines adds to one submission.
func BenchmarkScript(b *testing.B) {
	s, spec := newSite(b, "", policy(b)), gpuJob()
	for b.Loop() {
		if _, _, err := s.submit(b, spec); err != nil {
			b.Fatal(err)
		}
		s.log.Reset()
	}
}

// BenchmarkQueue is what it takes a script to go through 10,000 jobs.
func BenchmarkQueue(b *testing.B) {
	s, spec := newSite(b, "", onSubmit("for _ in pairs(slurm.jobs) do end")), gpuJob()
	for id := range uint32(10_000) {
		s.jobs = append(s.jobs, &api.Job{
			Id: id + 1, Owner: &api.Owner{}, Resources: spec.Resources, Queueing: spec.Queueing, Program: spec.Program,
		})
	}
	for b.Loop() {
		if _, _, err := s.submit(b, spec); err != nil {
			b.Fatal(err)
		}
	}
}
