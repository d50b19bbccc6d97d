package jobopt

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

var inputName = regexp.MustCompile(`^(SLURM|SBATCH|SRUN|SALLOC)_`)

func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); inputName.MatchString(name) {
			os.Unsetenv(name)
		}
	}
	os.Exit(m.Run())
}

type outcome struct {
	*Request
	stderr string
	status cli.Exit
}

// read does what a command does before it calls the cluster.
func read(tool options.Tool, script string, args ...string) outcome {
	var stderr bytes.Buffer
	name := map[options.Tool]string{options.Sbatch: "sbatch", options.Srun: "srun", options.Salloc: "salloc"}[tool]
	command := &cli.Command{Name: name, Slurm: true, UsageStatus: UsageStatus}
	c := &cli.Call{Command: command, Args: args, Out: bufio.NewWriter(io.Discard), Err: &stderr}
	r, err := Scan(c, tool)
	if err == nil && script != "" {
		err = r.ReadScript("job.sh", script)
	}
	if err == nil {
		err = r.Finish()
	}
	status, _ := errors.AsType[cli.Exit](err)
	return outcome{r, stderr.String(), status}
}

func setenv(t *testing.T, entries string) {
	for entry := range strings.FieldsSeq(entries) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

func same(t *testing.T, got proto.Message, want string) {
	t.Helper()
	expected := got.ProtoReflect().New().Interface()
	if err := prototext.Unmarshal([]byte(want), expected); err != nil {
		t.Fatal(err)
	}
	if !proto.Equal(got, expected) {
		t.Errorf("got  %v\nwant %v", got, expected)
	}
}

//nolint:lll // a table
func TestResources(t *testing.T) {
	for _, c := range []struct{ env, script, args, want string }{
		{"", "", "-N2-4 -n8 -c2 --tasks-per-node 4", "min_nodes:2 max_nodes:4 tasks:8 cpus_per_task:2 tasks_per_node:4"},
		{"", "", "-N3 -n2", "min_nodes:2 max_nodes:2 tasks:2"},
		{"", "", "-B 2:*:1 --mem=2G", "tasks:2 sockets_per_node:2 threads_per_core:1 memory_basis:MEMORY_PER_NODE memory_mib:2048"},
		{"", "", "--hint=nomultithread --exclusive=user", "threads_per_core:1 sharing:SHARING_EXCLUSIVE_USER"},
		{"", "", "--gres=gpu:a100:2,mps:1k -Ga100:4", `min_nodes:2 max_nodes:2 gres:{name:"gpu" type:"a100" count:4 basis:GRES_PER_JOB} gres:{name:"gpu" type:"a100" count:2} gres:{name:"mps" count:1024}`},
		{"", "", "--gres=gpu:0 -L a,b:3", `licenses:{name:"a" count:1} licenses:{name:"b" count:3}`},
		{"", "", "-n1 --tres-per-task=cpu=4,gres/gpu:v100=1", `tasks:1 cpus_per_task:4 gres:{name:"gpu" type:"v100" count:1 basis:GRES_PER_TASK}`},
		{"", "", "-m *:fcyclic,NoPack --switches=2@5", "distribution:{sockets:DISTRIBUTE_FULL_CYCLIC pack:NO} switches:2 switch_wait:300"},
		{"", "", "-m arbitrary -w b,a,b", `min_nodes:2 max_nodes:2 tasks:3 nodes:"b,a,b" distribution:{nodes:DISTRIBUTE_ARBITRARY}`},
		{"", "#SBATCH --mem=1G", "--mem-per-cpu=3", "memory_basis:MEMORY_PER_CPU memory_mib:3"},
		{"", "#SBATCH --gpus-per-node=4", "--gres=gpu:1", `gres:{name:"gpu" count:1}`},
		{"SBATCH_MEM_PER_NODE=5 SLURM_NTASKS=9", "#SBATCH --mem-per-cpu=1 -c3", "", "cpus_per_task:3 memory_basis:MEMORY_PER_NODE memory_mib:5"},
		{"SBATCH_OVERCOMMIT=no SBATCH_SPREAD_JOB=yes", "", "", "spread:true"},
		{"", "#PBS -l nodes=2:ppn=4,mem=2gb\n#SBATCH -N3", "", "min_nodes:3 max_nodes:3 tasks_per_node:4 memory_basis:MEMORY_PER_NODE memory_mib:2048"},
	} {
		t.Run(c.script+c.args, func(t *testing.T) {
			setenv(t, c.env)
			got := read(options.Sbatch, c.script, strings.Fields(c.args)...)
			if got.status != 0 {
				t.Fatal(got.stderr)
			}
			same(t, got.Parts[0].Resolved, c.want)
		})
	}
}

//nolint:lll // a table
func TestStepsInherit(t *testing.T) {
	const inJob = "SLURM_JOB_ID=7 SLURM_JOB_NAME=outer SLURM_JOB_NUM_NODES=2 SLURM_NTASKS=8 SLURM_NTASKS_PER_NODE=4 "
	for _, c := range []struct{ env, args, want string }{
		{"", "", "min_nodes:2 max_nodes:2 tasks:8 tasks_per_node:4"},
		{"", "--ntasks-per-node=1", "min_nodes:2 max_nodes:2 tasks:8"},
		{"", "-N2 --ntasks-per-node=1", "min_nodes:2 max_nodes:2 tasks_per_node:1"},
		{"", "-N1 -n6", "min_nodes:1 max_nodes:1 tasks:6"},
		{"", "--jobid=9", ""},
		{"SLURM_TRES_PER_TASK=cpu=4 SRUN_CPUS_PER_TASK=2", "", "min_nodes:2 max_nodes:2 tasks:8 tasks_per_node:4 cpus_per_task:2"},
		{"SLURM_GPUS_PER_TASK=1", "--gres=none", "min_nodes:2 max_nodes:2 tasks:8 tasks_per_node:4"},
		{"SLURM_HET_SIZE=2 SLURM_NTASKS_PER_NODE_HET_GROUP_0=4 SLURM_NTASKS_HET_GROUP_1=3 SLURM_JOB_NUM_NODES_HET_GROUP_1=1", "--het-group=1", "min_nodes:1 max_nodes:1 tasks:3"},
	} {
		t.Run(c.env+c.args, func(t *testing.T) {
			setenv(t, inJob+c.env)
			got := read(options.Srun, "", strings.Fields(c.args+" true")...)
			if got.status != 0 || got.Parts[0].Step.Name != "" {
				t.Fatal(got.stderr, got.Parts[0].Step.Name)
			}
			same(t, got.Parts[0].Step.Resources, c.want)
		})
	}
}

//nolint:lll // a table
func TestMessages(t *testing.T) {
	for _, c := range []struct {
		script, args string
		status       cli.Exit
		want         string
	}{
		{"", "-n0", 1, `error: Invalid numeric value "0" for --ntasks.`},
		{"", "-N3-2", 255, "error: Maximum node count 2 is less than minimum node count 3"},
		{"", "--mem=1 --mem-per-gpu=1", 1, "fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."},
		{"", "--container-id=x", 255, "error: --container-id is not supported"},
		{"", "--reboot", 0, "note: --reboot has no effect"},
		{"", "–ntasks=2", 255, "hint: the command line has a typographic dash (U+2013); with plain characters it reads: --ntasks=2"},
		{"", "--comment=“a”", 0, ""},
		{"#SBATCH –o out", "", 255, "hint: line 1 of job.sh has a typographic dash (U+2013); with plain characters it reads: -o out"},
		{"#SBATCH --time\u00a05", "", 255, "a special space (U+00A0)"},
		{"#SBATCH -p cpu\u200b", "", 0, "note: line 1 of job.sh has an invisible character (U+200B)"},
		{"#SBATCH -J “big run”", "", 255, `it reads: -J "big run"`},
		{"\n#SBATCH -J big run", "", 255, `hint: put a value with blanks in quotes: --job-name="big run"`},
		{"\n#SBATCH -t soon", "", 255, "hint: the value comes from line 2 of job.sh"},
		{"#SBATCH --nice 5", "", 255, "--nice=5"},
		{" #SBATCH -n1\n#SBTACH -n2\n##SBATCH -n3\n# sbatch -n4 job.sh", "", 0, "note: lines 1, 2 of job.sh are ignored"},
		{"true\n#SBATCH -n1\ncat <<E\n#SBATCH -n2\nE", "", 0, "note: line 2 of job.sh is ignored: #SBATCH lines must come before"},
		{"#PBS -S /bin/sh", "", 0, "note: line 1 of job.sh: #PBS -S /bin/sh has no effect"},
	} {
		got := read(options.Sbatch, c.script, strings.Fields(c.args)...)
		if got.status != c.status || !strings.Contains(got.stderr, c.want) || c.want == "" && got.stderr != "" {
			t.Errorf("%q %q: exit %d with\n%swant %d with %s", c.script, c.args, got.status, got.stderr, c.status, c.want)
		}
	}
}

func TestHeterogeneousPartsCarryQueueOptions(t *testing.T) {
	const script = "#SBATCH -t5 -pa -n2\n#SBATCH hetjob\n#SBATCH -n3\n#SBATCH hetjob\n#SBATCH -t6"
	got := read(options.Sbatch, script, "-Ax", ":", "-c4", "job.sh", ":")
	var parts []string
	for _, p := range got.Parts {
		q, r := p.Spec.Queueing, p.Spec.Resources
		parts = append(parts, fmt.Sprintln(q.Account, q.TimeLimit, q.Partitions, r.Tasks, r.CpusPerTask))
	}
	const want = "x 300 [a] 2 0\nx 300 [] 3 4\nx 360 [] 0 0\n"
	if strings.Join(parts, "") != want || !slices.Equal(got.Operands(), []string{"job.sh", ":"}) {
		t.Errorf("got %q and %q", parts, got.Operands())
	}
}

func TestEnvironment(t *testing.T) {
	file := filepath.Join(t.TempDir(), "variables")
	if err := os.WriteFile(file, []byte("XF=a\nb\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	setenv(t, "XA=1 XB=2 SLURM_JOB_ID=7 SLURM_MEM_PER_CPU=5 SLURM_MPI_TYPE=pmix")
	for args, want := range map[string]string{
		"-G2":                     "SLURM_GPUS=2 SLURM_MPI_TYPE=pmix XA=1 XB=2",
		"--export=XA,XC='3,4',XD": "SLURM_EXPORT_ENV=XA,XC='3,4',XD SLURM_GET_USER_ENV=1 SLURM_MPI_TYPE=pmix XA=1 XC=3,4",
		"--export=XB=9,all":       "SLURM_EXPORT_ENV=XB=9,all SLURM_MPI_TYPE=pmix XA=1 XB=9",
		"--export=NIL":            "SLURM_EXPORT_ENV=NIL SLURM_MPI_TYPE=pmix",
		"--export-file=" + file:   "SLURM_MPI_TYPE=pmix XF=a\nb",
	} {
		environment, err := read(options.Sbatch, "", args).Parts[0].Environment()
		environment = slices.DeleteFunc(environment, func(entry string) bool {
			return !strings.HasPrefix(entry, "SLURM_") && (entry[0] != 'X' || entry[2] != '=')
		})
		slices.Sort(environment)
		if got := strings.Join(environment, " "); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", args, got, err, want)
		}
	}
}

// sound checks that input was either refused with a message, or made into a request that can be sent.
func sound(t *testing.T, got outcome) {
	if got.status != 0 && got.stderr == "" {
		t.Fatal("refused in silence")
	}
	if got.status == 0 && got.Request != nil {
		if _, err := proto.Marshal(got.Submission()); err != nil {
			t.Fatal(err)
		}
	}
}

func FuzzArguments(f *testing.F) {
	for _, seed := range []string{
		"-N2-4 -n8 --mem=1G a", "--gres=gpu:a:1 -m plane=2 : --het-group=0-1 b",
		"--signal=B:USR1@5 -B 1:*:2 --export='a',b", "-w n[1-3] -m arbitrary –pty",
		"--gpus=0.25 --gpu-mem=1.5G --mem-update=20@10 --retries=3 --segment=2 --mem-bind=local --spare-nodes=1",
		"--container-image=r#a:1 --container-mounts=a:b:ro+rprivate,tmpfs --container-env=A,B --requeue=expedite",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(line, "/") {
			t.Skip("it would name a file")
		}
		for _, tool := range []options.Tool{options.Sbatch, options.Srun, options.Salloc} {
			sound(t, read(tool, "", strings.Split(line, " ")...))
		}
	})
}

func FuzzDirectives(f *testing.F) {
	f.Add("#SBATCH -J 'a b' -t 1-2 # c\n#SBATCH hetjob\n #SBATCH –n2\ntrue\n#SBATCH -n1")
	f.Add("#PBS -l select=2:ncpus=4,walltime=1:00:00 -m abe -W depend=afterok:1")
	f.Fuzz(func(t *testing.T, script string) {
		if strings.Contains(script, "/") {
			t.Skip("it would name a file")
		}
		sound(t, read(options.Sbatch, script))
	})
}

func BenchmarkRead(b *testing.B) {
	for b.Loop() {
		read(options.Sbatch, "#!/bin/sh\n#SBATCH -J x\n#SBATCH -t 5\n#SBATCH --mem=1G\ntrue\n", "-n2", "job.sh")
	}
}
