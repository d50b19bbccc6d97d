package vm

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/test/harness"
)

// patience is how long a command or a condition may take. An emulated machine is some twenty times slower than a real one.
const patience = 10 * time.Minute

// machine is one virtual machine of ./vm.
type machine struct {
	number int
	suite  string
	// unit is the systemd unit that Sluice has there.
	unit string
	env  []string
}

func (m *machine) String() string { return fmt.Sprint("n", m.number) }

// vm runs a verb of ./vm, and returns its output, trimmed. The error holds its standard error.
func (m *machine) vm(input []byte, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, filepath.Join(harness.Root(), "test/vm/vm"), args...)
	cmd.Env, cmd.Stdin, cmd.Stderr, cmd.WaitDelay = append(os.Environ(), m.env...), bytes.NewReader(input), &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// do runs new, up, off or cut.
func (m *machine) do(t *testing.T, verb string, args ...string) {
	t.Helper()
	if _, err := m.vm(nil, append([]string{verb, fmt.Sprint(m.number)}, args...)...); err != nil {
		t.Fatalf("%s: %s: %v", m, verb, err)
	}
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// try runs a bash script as root. It stops at its first failure.
func (m *machine) try(script string) (string, error) {
	return m.vm(nil, "ssh", fmt.Sprint(m.number), "set -eo pipefail\n"+script)
}

func (m *machine) run(t *testing.T, script string) string {
	t.Helper()
	out, err := m.try(script)
	if err != nil {
		t.Fatalf("%s: %s: %v\n%s", m, script, err, out)
	}
	return out
}

// as makes a script run as a user, in their home. A login for each would start their systemd, which takes seconds.
func as(user, script string) string {
	return fmt.Sprintf("setpriv --reuid %s --regid %[1]s --init-groups --reset-env bash -eo pipefail -c %s",
		user, quote("cd\n"+script))
}

func (m *machine) expect(t *testing.T, want, script string) {
	t.Helper()
	if got := m.run(t, script); got != want {
		t.Fatalf("%s: %s: got %q, want %q", m, script, got, want)
	}
}

// await runs a script until it prints want.
func (m *machine) await(t *testing.T, want, script string) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Second) {
		got, err := m.try(script)
		if err == nil && got == want {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s: %s: gave up waiting for %q; last got %q, %v", m, script, want, got, err)
		}
	}
}

// put copies a file of this machine to a path there.
func (m *machine) put(t *testing.T, file, path string) {
	t.Helper()
	data, err := os.ReadFile(file)
	if err == nil {
		_, err = m.vm(data, "ssh", fmt.Sprint(m.number), "install -D /dev/stdin "+path)
	}
	if err != nil {
		t.Fatalf("%s: %v", m, err)
	}
}

// together runs a subtest on each machine, all at once, and stops the test if one fails.
func together(t *testing.T, machines []*machine, test func(*testing.T, *machine)) {
	t.Helper()
	var wg sync.WaitGroup
	for _, m := range machines {
		wg.Go(func() { t.Run(m.String(), func(t *testing.T) { test(t, m) }) })
	}
	wg.Wait()
	if t.Failed() {
		t.FailNow()
	}
}
