package keeper

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/host/launch"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

func TestRunIsLaunchedOnceAndReportedUntilAcknowledged(t *testing.T) {
	g := newRig(t, nil, "a")
	j := g.job(api.JobKind_BATCH, "a")
	const script = "echo ran >>count; exit 3"
	g.run(j, script)
	g.run(j, script)
	for range 2 {
		if end := g.end("a"); end.State != api.JobState_FAILED || end.Exit.Code != 3 {
			t.Fatalf("the end is %v", end)
		}
		sequence := g.hosts["a"].seen.Sequence
		if g.connect("a"); len(g.hosts["a"].hello.Runs) != 1 || sequence == 0 {
			t.Fatalf("after report %d the hello is %v", sequence, g.hosts["a"].hello)
		}
		g.run(j, script)
	}
	g.end("a")
	g.order("a", &hostpb.Order{Acknowledged: g.hosts["a"].seen.Sequence})
	g.run(j, script)
	if end := g.end("a"); end.Exit.Code != 3 || g.read("count") != "ran\n" {
		t.Errorf("a stale order gave %v, and the script wrote %q", end, g.read("count"))
	}
	if g.connect("a"); len(g.hosts["a"].hello.Runs) != 0 {
		t.Errorf("an acknowledged run is still in %v", g.hosts["a"].hello)
	}
}

func TestRunThatIsAlreadyEndingIsNotLaunched(t *testing.T) {
	g := newRig(t, nil, "a")
	g.change(g.job(api.JobKind_BATCH, "a"), api.JobState_CANCELLED)
	if end := g.end("a"); end.State != api.JobState_CANCELLED || len(g.hosts["a"].seen.Steps) > 0 {
		t.Errorf("the end is %v, after %v", end, g.hosts["a"].seen.Steps)
	}
}

func TestControllerThatIsBehindIsDropped(t *testing.T) {
	g := newRig(t, nil, "a")
	g.order("a", &hostpb.Order{Epoch: 2, Index: 5})
	g.order("a", &hostpb.Order{Epoch: 1, Index: 9, Complete: true})
	var err error
	for err == nil {
		err = g.hosts["a"].conn.Receive(&hostpb.Report{})
	}
	if os.IsTimeout(err) {
		t.Error("the link stays open")
	}
}

func TestUnwantedRunLosesEveryProcess(t *testing.T) {
	g := newRig(t, &api.LaunchPolicy{KillWait: 1}, "a")
	g.run(g.job(api.JobKind_BATCH, "a"), `setsid sh -c 'trap "" TERM; echo $$ >stray; exec sleep 600' & wait`)
	g.awaitFiles("stray")
	g.order("a", &hostpb.Order{Complete: true})
	if end := g.end("a"); end.State != api.JobState_CANCELLED || g.state("stray") != "" {
		t.Errorf("the end is %v, and the stray is in state %q", end, g.state("stray"))
	}
}

func TestTimeLimitNeedsNoController(t *testing.T) {
	g := newRig(t, &api.LaunchPolicy{KillWait: 1}, "a")
	j := g.job(api.JobKind_BATCH, "a")
	g.run(j, `trap 'echo warned' USR1; trap 'echo terminated' TERM; echo $$ >pid; while :; do sleep 600 & wait; done`)
	g.awaitFiles("pid")
	j.TimeLimit, j.Queueing = 3600, &api.Queueing{
		Warning: &api.WarningSignal{Signal: int32(syscall.SIGUSR1), SecondsBefore: 3599, BatchOnly: true},
	}
	g.run(j, "")
	g.awaitFiles("out")
	j.TimeLimit = 2
	g.run(j, "")
	g.hosts["a"].conn.Close()
	g.await("the script's end", func() bool { return g.state("pid") == "" })
	g.connect("a")
	if end := g.end("a"); end.State != api.JobState_TIMEOUT || end.Exit.Signal != uint32(syscall.SIGKILL) {
		t.Errorf("the end is %v", end)
	}
	if out := g.read("out"); !strings.HasPrefix(out, "warned\nslurmstepd: error: *** JOB 7 ON a CANCELLED AT ") ||
		!strings.HasSuffix(out, " DUE TO TIME LIMIT ***\nterminated\n") {
		t.Errorf("the output is %q", out)
	}
}

func TestSuspendedRunStopsAndCanStillBeCancelled(t *testing.T) {
	g := newRig(t, &api.LaunchPolicy{KillWait: 600}, "a")
	j := g.job(api.JobKind_BATCH, "a")
	g.run(j, "echo $$ >pid; exec sleep 600")
	g.awaitFiles("pid")
	for _, state := range []api.JobState{api.JobState_SUSPENDED, api.JobState_RUNNING, api.JobState_SUSPENDED} {
		g.change(j, state)
		g.await(state.String(), func() bool { return (g.state("pid") == "T") == (state == api.JobState_SUSPENDED) })
	}
	g.change(j, api.JobState_CANCELLED)
	if end := g.end("a"); end.Exit.Signal != uint32(syscall.SIGTERM) {
		t.Errorf("the end is %v", end)
	}
}

func TestLaunchFailureNamesItsCause(t *testing.T) {
	g := newRig(t, nil, "a")
	j := g.job(api.JobKind_BATCH, "a")
	g.check(os.WriteFile(g.path("file"), nil, 0o600))
	j.Program.Stdout = "file/out"
	g.run(j, "true")
	end := g.end("a")
	if end.State != api.JobState_FAILED || !strings.Contains(end.Cause, g.path("file/out")+": not a directory") {
		t.Errorf("the end is %v", end)
	}
}

func TestJobCannotNameTheKeepersOwnFiles(t *testing.T) {
	g := newRig(t, nil, "a")
	file, err := os.Create(g.path("another job's output"))
	g.check(err)
	defer file.Close()
	j := g.job(api.JobKind_BATCH, "a")
	j.Program.Stdout = fmt.Sprint("/proc/self/fd/", file.Fd())
	g.run(j, "echo intrusion")
	if end := g.end("a"); end.State != api.JobState_FAILED || g.read("another job's output") != "" {
		t.Errorf("the end is %v", end)
	}
	j.Id, j.Program.Stdout, j.Program.Stderr = 8, "out", "/dev/stdout"
	g.run(j, "echo error >&2")
	if end := g.end("a"); g.read("out") != "error\n" {
		t.Errorf("the end is %v, and the output %q", end, g.read("out"))
	}
}

func (g *rig) hook(name, script string) string {
	// A fork in a parallel test must not inherit the file while it is open for writing.
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	g.check(os.WriteFile(g.path(name), []byte("#!/bin/sh\ncd "+g.dir+"\n"+script), 0o700))
	return g.path(name)
}

func TestHooksRunAroundTheJob(t *testing.T) {
	g := newRig(t, nil, "a")
	const note = `echo $SLURM_SCRIPT_CONTEXT $SLURM_JOB_ID $SLURMD_NODENAME >>log` + "\n"
	g.config.Nodes = []*api.NodeSpec{{Name: "a"}}
	g.config.Launch = &api.LaunchPolicy{
		Prolog: g.hook("prolog", note), Epilog: g.hook("epilog", note), TaskEpilog: g.hook("task-epilog", note),
		TaskProlog:  g.hook("task-prolog", note+"echo export A=b=c; echo unset SLURM_JOB_NAME; echo print hello"),
		HealthCheck: g.hook("health", "echo $SLURMD_NODENAME >healthy"),
	}
	g.connect("a")
	g.run(g.job(api.JobKind_BATCH, "a"), `echo script $A ${SLURM_JOB_NAME-unset} >>log`)
	g.end("a")
	const want = "prolog_slurmd 7 a\nprolog_task 7 a\nscript b=c unset\nepilog_task 7 a\nepilog_slurmd 7 a\nhello\n"
	if got := g.read("log") + g.read("out"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	g.awaitFiles("healthy")
}

func TestPrologThatHangsDrainsTheNode(t *testing.T) {
	g := newRig(t, nil, "a")
	g.config.Launch = &api.LaunchPolicy{Prolog: g.hook("prolog", "sleep 600"), HookTimeout: 1}
	g.connect("a")
	g.run(g.job(api.JobKind_BATCH, "a"), "echo ran")
	end, troubles := g.end("a"), g.hosts["a"].seen.Troubles
	if end.State != api.JobState_NODE_FAIL || len(troubles) != 1 ||
		!strings.Contains(troubles[0].Reason, "ran for more than 1s") || g.read("out") != "" {
		t.Errorf("the end is %v, after %v", end, troubles)
	}
}

// cutter cuts the tunnels each time that so many more bytes have been written to it.
type cutter struct {
	io.Writer
	g           *rig
	every, left int
}

func (c *cutter) Write(data []byte) (int, error) {
	if c.left -= len(data); c.left <= 0 {
		c.left = c.every
		c.g.cutTunnels()
	}
	return c.Writer.Write(data)
}

func TestStreamsAreWholeAcrossHostsAndAgentRestarts(t *testing.T) {
	g := newRig(t, nil, "a", "b")
	const size = 24 << 20
	sent, received := sha256.New(), sha256.New()
	input := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)
	// srun comes before the order for its job.
	done := g.srun(t.Context(), user(0, false),
		`[ $SLURMD_NODENAME = a ] || { cat; exit 5; }`, input, &cutter{received, g, size / 5, 0})
	j := g.job(api.JobKind_INTERACTIVE, "a", "b")
	g.run(j, "")
	if r := <-done; r.err != nil || r.status != 5 || r.stderr != "srun: error: b: task 1: Exited with exit code 5\n" {
		t.Fatalf("srun ended with %+v", r)
	}
	if got, want := fmt.Sprintf("%x", received.Sum(nil)), fmt.Sprintf("%x", sent.Sum(nil)); got != want {
		t.Errorf("the output's sum is %s, and the input's %s", got, want)
	}
	g.change(j, api.JobState_COMPLETED)
	g.end("a")
	if steps := g.hosts["a"].seen.Steps; len(steps) != 2 || steps[1].State != api.JobState_FAILED || steps[1].Tasks != 2 {
		t.Errorf("the records are %v", steps)
	}
}

const sleeper = `echo $$ >$SLURMD_NODENAME.pid; exec sleep 600`

func TestStepEndsWithItsSrun(t *testing.T) {
	g := newRig(t, nil, "a", "b")
	g.run(g.job(api.JobKind_INTERACTIVE, "a", "b"), "")
	ctx, kill := context.WithCancel(t.Context())
	g.srun(ctx, user(0, false), sleeper, strings.NewReader(""), io.Discard)
	g.awaitFiles("a.pid", "b.pid")
	kill()
	g.await("the tasks' end", func() bool { return g.state("a.pid")+g.state("b.pid") == "" })
}

func TestStepEndsWhenAHostDropsOut(t *testing.T) {
	g := newRig(t, nil, "a", "b")
	g.run(g.job(api.JobKind_INTERACTIVE, "a", "b"), "")
	done := g.srun(t.Context(), user(0, false), sleeper, strings.NewReader(""), io.Discard)
	g.awaitFiles("a.pid", "b.pid")
	g.hosts["b"].stop()
	if r := <-done; r.err != nil || r.status == 0 || g.state("a.pid") != "" {
		t.Errorf("srun ended with %+v", r)
	}
}

func TestStalledSrunHoldsBackItsTasksButNotTheJobsEnd(t *testing.T) {
	g := newRig(t, nil, "a", "b")
	j := g.job(api.JobKind_INTERACTIVE, "a", "b")
	g.run(j, "")
	from, to := io.Pipe()
	done := g.srun(t.Context(), user(0, false), `echo $$ >$SLURMD_NODENAME.pid; exec yes`, strings.NewReader(""), to)
	g.awaitFiles("a.pid", "b.pid")
	g.await("blocked tasks", func() bool { return g.state("a.pid")+g.state("b.pid") == "SS" })
	g.change(j, api.JobState_CANCELLED)
	g.end("a")
	g.end("b")
	go func() {
		<-done
		to.Close()
	}()
	if n, _ := io.Copy(io.Discard, from); n == 0 || n > 2*launch.OutputWindow+8*launch.LongestLine {
		t.Errorf("%d bytes were under way", n)
	}
}

func TestPipeThatNobodyReadsDoesNotHoldTheJob(t *testing.T) {
	for _, label := range []bool{false, true} {
		t.Run(fmt.Sprint("label=", label), func(t *testing.T) {
			g := newRig(t, nil, "a")
			g.check(syscall.Mkfifo(g.path("pipe0"), 0o600))
			reader, err := os.OpenFile(g.path("pipe0"), os.O_RDWR, 0)
			g.check(err)
			defer reader.Close()
			j := g.job(api.JobKind_INTERACTIVE, "a")
			g.run(j, "")
			done := g.srun(t.Context(), user(0, false), `echo $$ >pid; exec yes`, strings.NewReader(""), io.Discard,
				func(spec *hostpb.StepSpec) { spec.Label, spec.Program.Stdout = label, "pipe%t" })
			g.awaitFiles("pid")
			g.await("a blocked task", func() bool { return g.state("pid") == "S" })
			g.change(j, api.JobState_CANCELLED)
			g.end("a")
			if r := <-done; r.status != 128+int(syscall.SIGTERM) && r.status != 128+int(syscall.SIGKILL) {
				t.Errorf("srun ended with %+v", r)
			}
		})
	}
}

func TestOnlyTheOwnerStartsSteps(t *testing.T) {
	g := newRig(t, nil, "a")
	g.run(g.job(api.JobKind_INTERACTIVE, "a"), "")
	elsewhere := user(0, false)
	elsewhere.JobId = 8
	for _, who := range []*hostpb.RemoteCaller{user(1, false), user(1, true), elsewhere, {Host: "a"}} {
		r := <-g.srun(t.Context(), who, "echo ran >file", strings.NewReader(""), io.Discard)
		if r.err == nil || !strings.HasSuffix(r.err.Error(), string(fault.AccessDenied)) || g.read("file") != "" {
			t.Errorf("for %v, srun ended with %+v", who, r)
		}
	}
}

func TestOperatorMayOnlyLook(t *testing.T) {
	g := newRig(t, nil, "a")
	g.run(g.job(api.JobKind_INTERACTIVE, "a"), "")
	from, owner := io.Pipe()
	done := g.srun(t.Context(), user(0, false), "echo >up; cat >typed", from, io.Discard)
	g.awaitFiles("up")
	ref := &hostpb.StepRef{JobId: 7}
	if _, err := stepio.Inspect(t.Context(), g.dialer(user(1, false)), ref); !fault.Is(err, fault.AccessDenied) {
		t.Errorf("another user's inspection gave %v", err)
	}
	if nodes, err := stepio.Inspect(t.Context(), g.dialer(user(1, true)), ref); err != nil || len(nodes) != 1 {
		t.Errorf("an operator's inspection gave %v, %v", nodes, err)
	}

	dial := func(context.Context) (net.Conn, error) { return g.tunnel("a", user(1, true)) }
	link, err := wire.Call(t.Context(), dial, &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Attach{Attach: ref}},
		func(time.Duration) bool { return false })
	g.check(err)
	link.Send(&hostpb.StepInput{Input: &hostpb.StepInput_Stdin{Stdin: []byte("operator")}})
	link.Send(&hostpb.StepInput{Input: &hostpb.StepInput_Signal{Signal: int32(syscall.SIGKILL)}})
	link.Finish()
	for link.Receive(&hostpb.StepEvent{}) == nil { // until the keeper has read all and hung up
	}
	_, err = io.WriteString(owner, "owner")
	g.check(errors.Join(err, owner.Close()))
	if r := <-done; r.err != nil || r.status != 0 || g.read("typed") != "owner" {
		t.Errorf("the task read %q, and srun ended with %+v", g.read("typed"), r)
	}
}

func TestOnlyTheFirstHostLaunchesOnOthers(t *testing.T) {
	g := newRig(t, nil, "a", "b", "c")
	g.run(g.job(api.JobKind_INTERACTIVE, "c", "b"), "")
	g.order("a", &hostpb.Order{Runs: []*hostpb.Run{{Job: g.job(api.JobKind_INTERACTIVE, "a", "b")}}})
	r := <-g.srun(t.Context(), user(0, false), sleeper, strings.NewReader(""), io.Discard)
	if r.status == 0 || !strings.Contains(r.stderr, "b refused the step: "+string(fault.AccessDenied)) || g.read("b.pid") != "" {
		t.Errorf("srun ended with %+v", r)
	}
}
