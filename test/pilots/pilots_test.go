// Package pilots runs a queue for pilots as an ordinary user, as docs/pilots.md says. Everything is on loopback.
package pilots

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// prelude is in front of every script. `outer` runs a command with real Slurm's first on the PATH.
const prelude = `outer() { (. "$OUTER/env"; "$@"); }
`

// login is a user's shell on the host of their queue. Commands are Sluice's unless they follow the word outer.
type login struct {
	*harness.Cluster
	t *testing.T
}

func newLogin(t *testing.T) login {
	harness.NeedRoot(t)
	t.Parallel()
	l := login{harness.New(t), t}
	l.Run(`cp "$1/examples/mpi/hello.c" .; mkdir -m777 runs`, harness.Root())
	l.AsNobody()
	return l
}

func (l login) run(script string) string { l.t.Helper(); return l.Run(prelude + script) }

func (l login) await(want, script string) { l.t.Helper(); l.Await(want, prelude+script) }

func (l login) expect(want, script string) {
	l.t.Helper()
	if got := l.run(script); got != want {
		l.t.Errorf("%s:\ngot\n%s\nwant\n%s", script, got, want)
	}
}

// awaitSaying waits until a script's output has some text, whatever its exit status.
func (l login) awaitSaying(text, script string) {
	l.t.Helper()
	l.Await("", prelude+`out=$({ `+script+`; } 2>&1) || true; [[ $out == *"$1"* ]] || echo "$out"`, text)
}

func (l login) refuses(script, why string) {
	l.t.Helper()
	if out, err := l.Try(prelude + script); err == nil || !strings.Contains(out+err.Error(), why) {
		l.t.Errorf("%s: want a refusal with %q, got %q, %v", script, why, out, err)
	}
}

// awaitNodes waits until the queue has just those nodes.
func (l login) awaitNodes(nodes string) { l.t.Helper(); l.await(nodes, "sinfo -h -o %N") }

// outcomes counts the latest runs of a job's tasks by state.
func outcomes(id string) string { return "sacct -nXP -o state -j " + id + " | sort | uniq -c | xargs" }

// held is a job that notes each of its runs, and lasts until the file `released` exists.
const held = `'echo $SLURMD_NODENAME >>runs/$SLURM_JOB_ID; until [ -e released ]; do sleep 0.1; done'`
