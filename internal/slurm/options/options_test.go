package options

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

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

func TestUpdate(t *testing.T) {
	got, err := Update([]string{"name=x", "TimeLimit-=2", "numn=2-3", "Gres=gpu:1", "ArrayTaskThrottle=0"}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	same(t, got, `spec:{name:"x" resources:{min_nodes:2 max_nodes:3 gres:{name:"gpu" count:1}} queueing:{} program:{}}
		fields:["name","resources.gres.per_node","resources.max_nodes","resources.min_nodes","resources.node_counts"]
		time_limit_change:-120 max_running:0`)
	for word, want := range map[string]string{
		"Foo=1":         "Update of this parameter is not supported: Foo=1",
		"TimeLimit=x":   "Invalid TimeLimit value",
		"Mem=4G":        "Update of this parameter is not supported: Mem=4G",
		"MemPerTres=4G": "Invalid MemPerTres value: 4G",
	} {
		if _, err := Update([]string{word}, time.Now()); err == nil || err.Error() != want {
			t.Errorf("%s: got %v, want %s", word, err, want)
		}
	}
}

func TestTableIsUnambiguous(t *testing.T) {
	for _, tool := range []Tool{Sbatch, Srun, Salloc} {
		seen := map[string]bool{"-\x00": false}
		for _, o := range tool.options() {
			if (o.set == nil) == (o.Absent == "") {
				t.Errorf("--%s must be honoured, or else say why not", o.Long)
			}
			for _, name := range slices.Concat(o.Aliases, o.variables(tool), []string{o.Long, "-" + string(o.Short)}) {
				if seen[name] {
					t.Errorf("%s is in two rows", name)
				}
				seen[name] = name != "-\x00"
			}
		}
	}
}

func TestQuotedWordsSurviveADirective(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SliceOfN(rapid.StringMatching(`[a-c #"'\\$\t]{0,6}`), 1, 4).Draw(t, "words")
		var line strings.Builder
		for _, word := range words {
			line.WriteString(` "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(word) + `"`)
		}
		if got, err := splitDirective("", 1, line.String()+" # 'comment"); err != nil || !slices.Equal(got, words) {
			t.Fatalf("%s: got %q, %v", &line, got, err)
		}
	})
}

func FuzzUpdate(f *testing.F) {
	for _, key := range UpdateKeys() {
		f.Add(key + "=1")
		f.Add(key + "=gres/gpu:1")
	}
	f.Fuzz(func(t *testing.T, line string) {
		update, err := Update(strings.Fields(line), time.Now())
		if err != nil {
			return
		}
		for _, path := range update.Fields {
			alone := &api.UpdateJobsRequest{Fields: []string{path}}
			if err := jobspec.CheckUpdate(alone, jobspec.Caller{Operator: true}); err != nil {
				t.Fatalf("%s is not a field that can be updated: %v", path, err)
			}
		}
	})
}

// A server has no Submitter, and must not be led to read its own files or variables for a user.
func TestOnlyTheInputIsRead(t *testing.T) {
	t.Setenv("SBATCH_PARTITION", "ofTheServer")
	now := time.Unix(1_000_000, 0)
	read := func(args ...string) (*Request, error) {
		r := NewRequest(Input{Tool: Sbatch, Args: args, Environment: jobenv.Env{"SBATCH_QOS=high"}, Now: now})
		if err := cmp.Or(r.ReadCommand(), r.Finish()); err != nil {
			return nil, err
		}
		_, err := r.Parts[0].Environment()
		return r, err
	}
	r, err := read("--begin=now+60")
	if err != nil {
		t.Fatal(err)
	}
	same(t, r.Parts[0].Spec.Queueing, `qos: "high" begin: 1000060`)
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte("n1=1"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, option := range []string{"--nodefile=", "--nodelist=", "--exclude=", "--export-file="} {
		if _, err := read(option + file); err == nil {
			t.Errorf("%s read a file", option)
		}
	}
}
