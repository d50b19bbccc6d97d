package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// The prober is the other user, whose commands are timed while a request runs. Every system has this one.
const (
	proberName = "nobody"
	proberID   = 65534
	probePause = 10 * time.Millisecond
)

// probeMode is the first argument of this program when it runs a probe. In the process that makes the requests,
// a probe's times would include waits for that one's goroutines and garbage collector.
const probeMode = "probe"

// waits are the times that a command took.
type waits []time.Duration

// String gives the median and the worst.
func (w waits) String() string {
	sorted := slices.Sorted(slices.Values(w))
	return fmt.Sprintf("%d, %d ms", sorted[len(w)/2].Milliseconds(), sorted[len(w)-1].Milliseconds())
}

// asProber runs a command, which must print something, and returns that.
func asProber(cmd *exec.Cmd) (string, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Credential: &syscall.Credential{Uid: proberID, Gid: proberID}, Pdeathsig: syscall.SIGKILL,
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("another user's %s: %w: %s", cmd.Path, err, out)
	}
	if len(out) == 0 {
		return "", fmt.Errorf("another user's %s printed nothing", cmd.Path)
	}
	return strings.TrimSpace(string(out)), nil
}

// probe prints an empty line, repeats a command at least once and until its own input ends, and prints the waits as JSON.
func probe(line []string) error {
	var over atomic.Bool
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // an error is an end too
		over.Store(true)
	}()
	fmt.Println()
	var w waits
	for len(w) == 0 || !over.Load() {
		began := time.Now()
		if _, err := asProber(exec.Command(line[0], line[1:]...)); err != nil {
			return err
		}
		w = append(w, time.Since(began))
		time.Sleep(probePause)
	}
	return json.NewEncoder(os.Stdout).Encode(w)
}

// startProbe has a command repeated until stop is called.
func (t *trial) startProbe(name string, args ...string) (stop func() waits) {
	plain := t.command(name, args...)
	cmd := exec.CommandContext(t.ctx, "/proc/self/exe", slices.Concat([]string{probeMode}, plain.Args)...)
	cmd.Dir, cmd.Env, cmd.Stderr = plain.Dir, plain.Env, os.Stderr
	in, err := cmd.StdinPipe()
	t.check(err)
	out, err := cmd.StdoutPipe()
	t.check(err)
	if t.err == nil {
		t.check(cmd.Start())
	}
	if t.err != nil {
		return func() waits { return nil }
	}
	_, err = out.Read(make([]byte, 1))
	t.check(err)
	return func() (w waits) {
		t.check(in.Close())
		err := json.NewDecoder(out).Decode(&w)
		t.check(cmd.Wait())
		t.check(err)
		return w
	}
}
