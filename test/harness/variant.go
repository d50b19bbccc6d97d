package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// variantPatches make a later release out of this tree. Each text must occur once in its file.
var variantPatches = []struct{ file, text, replacement string }{
	// A stricter rule of admission.
	{"internal/core/admit/submit.go", "t.schedule(j)", `if j.Name == "outlawed" {
			return nil, fault.Hintf(fault.AccessDenied, "the variant takes no job of that name")
		}
		t.schedule(j)`},
	// Another order of scheduling: of jobs with one priority, the newest goes first.
	{"internal/core/sched/priority.go", "cmp.Compare(a.submission, b.submission)", "cmp.Compare(b.submission, a.submission)"},
	{"internal/pb/storepb/level.go", "const FeatureLevel = 1", "const FeatureLevel = 2"},
	// A fault, for an entry that will not apply.
	{"internal/core/state/submit.go", "s.shared.adopt(j)", `if j.Name == "poison" {
			panic("poisoned")
		}
		s.shared.adopt(j)`},
}

var buildVariant = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(binDir, "variant")
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	replace := map[string]string{}
	for i, patch := range variantPatches {
		path := filepath.Join(Root(), patch.file)
		source, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		if count := strings.Count(string(source), patch.text); count != 1 {
			return "", fmt.Errorf("a patch no longer applies: %s has %q %d times", patch.file, patch.text, count)
		}
		replace[path] = filepath.Join(dir, fmt.Sprint(i, ".go"))
		patched := strings.Replace(string(source), patch.text, patch.replacement, 1)
		if err := os.WriteFile(replace[path], []byte(patched), 0o644); err != nil {
			return "", err
		}
	}
	overlay, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "sluice")
	data, _ := json.Marshal(struct{ Replace map[string]string }{replace}) // strings cannot fail
	if err := os.WriteFile(overlay, data, 0o644); err != nil {
		return "", err
	}
	compile := exec.Command("go", "build", "-overlay", overlay, "-ldflags=-s", "-o", program, "./cmd/sluice")
	compile.Dir = Root()
	if out, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return program, nil
})

// Variant returns a program built from this tree with other rules. It refuses a job named outlawed, starts the newest
// job first, has feature level 2, and panics when it applies the submission of a job named poison.
func Variant(t testing.TB) string {
	t.Helper()
	program, err := buildVariant()
	if err != nil {
		t.Fatalf("building the variant: %v", err)
	}
	return program
}
