package harness

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// Script runs every .txtar file under a folder with testscript, each on a
// cluster of its own. $REPO is the top of the repository. Beyond testscript's
// commands there are:
//
//	await WANT SCRIPT   runs a bash script until it prints WANT
//	sh SCRIPT           runs a bash script as exec would, with -e and pipefail
//
// The condition [root] holds for root.
func Script(t *testing.T, dir string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, "*.txtar"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no scripts in %s: %v", dir, err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txtar"), func(t *testing.T) {
			t.Parallel()
			c := New(t)
			testscript.Run(t, testscript.Params{
				Files:       []string{file},
				WorkdirRoot: c.Dir,
				Deadline:    time.Now().Add(3 * Patience),
				Setup: func(env *testscript.Env) error {
					env.Vars = slices.Concat(c.Env, []string{"WORK=" + env.WorkDir, "REPO=" + Root(), "$=$"})
					return nil
				},
				Condition: func(name string) (bool, error) {
					if name != "root" {
						return false, os.ErrInvalid
					}
					return os.Geteuid() == 0, nil
				},
				Cmds: map[string]func(*testscript.TestScript, bool, []string){"await": await, "sh": sh},
			})
		})
	}
}

func bash(ts *testscript.TestScript, script string) error {
	return ts.Exec("bash", "-eo", "pipefail", "-c", script)
}

func sh(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) != 1 {
		ts.Fatalf("usage: sh SCRIPT")
	}
	if err := bash(ts, args[0]); (err != nil) != negated {
		ts.Fatalf("unexpected result: %v", err)
	}
}

func await(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) != 2 || negated {
		ts.Fatalf("usage: await WANT SCRIPT")
	}
	for deadline := time.Now().Add(Patience); ; time.Sleep(20 * time.Millisecond) {
		if bash(ts, args[1]) == nil && strings.TrimSpace(ts.ReadFile("stdout")) == args[0] {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting for %q", args[0])
		}
	}
}
