package stepio

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/heap"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// fakeKeeper is the keeper's end of a link. Its step is 7.0, with tasks 0 to 2 on node a and task 3 on b.
type fakeKeeper struct{ *wire.Link }

// await reads inputs up to one that matches, and returns nil if the link ends first.
func (k fakeKeeper) await(matches func(*hostpb.StepInput) bool) *hostpb.StepInput {
	for {
		input := &hostpb.StepInput{}
		if err := k.Receive(input); err != nil {
			return nil
		}
		if matches(input) {
			return input
		}
	}
}

func (k fakeKeeper) start() {
	k.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Allocated{Allocated: &hostpb.StepAllocation{
		Step: &api.Step{JobId: 7, Tasks: 4}, Job: &api.Job{Id: 7}, KillWait: 30,
		Shares: []*hostpb.StepShare{{Node: "a", Tasks: []uint32{0, 1, 2}}, {Node: "b", Tasks: []uint32{3}}},
	}}})
	k.await(func(in *hostpb.StepInput) bool { return in.GetStart() != nil })
}

func (k fakeKeeper) busy() {
	why := fault.Hintf(fault.NodesBusy, "step 7.9 has it").Proto()
	k.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Waiting{Waiting: why}})
}

func (k fakeKeeper) print(rank uint32, stderr bool, text string) {
	output := &hostpb.TaskOutput{Rank: rank, Stderr: stderr, Data: []byte(text)}
	k.Send(&hostpb.StepEvent{Node: rank / 3, Event: &hostpb.StepEvent_Output{Output: output}})
}

func (k fakeKeeper) exit(rank uint32, exit *api.Exit) {
	k.Send(&hostpb.StepEvent{Node: rank / 3, Event: &hostpb.StepEvent_Exit{Exit: &hostpb.TaskExit{Rank: rank, Exit: exit}}})
}

func (k fakeKeeper) end() {
	k.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_End{End: &api.Step{}}})
}

type outcome struct {
	status         int
	stdout, stderr string
	err            error
}

// srun runs a step against a keeper that plays a script. Options may hold its one part, and its streams.
func srun(t *testing.T, opts Options, script func(fakeKeeper)) outcome {
	if opts.Parts == nil {
		opts.Parts = []*hostpb.StepSpec{{}}
	}
	opts.Parts[0].JobId = 7
	var stdout, stderr bytes.Buffer
	if opts.Stdin == nil {
		opts.Stdin = strings.NewReader("")
	}
	if opts.Stdout == nil {
		opts.Stdout = &stdout
	}
	opts.Stderr = &stderr
	played := make(chan struct{})
	opts.Dial = func(context.Context, uint32) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer close(played)
			conn := wire.New(far)
			if err := conn.Receive(&hostpb.KeeperCall{}); err != nil {
				t.Error(err)
			}
			k := fakeKeeper{wire.NewLink(conn, nil)}
			script(k)
			k.await(func(*hostpb.StepInput) bool { return false })
		}()
		return near, nil
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	exit, err := Run(ctx, opts)
	<-played
	return outcome{job.Status(exit), stdout.String(), stderr.String(), err}
}

func TestOutputIsLabelledLineByLine(t *testing.T) {
	got := srun(t, Options{Parts: []*hostpb.StepSpec{{Label: true}}}, func(k fakeKeeper) {
		k.start()
		k.print(0, false, "one\ntw")
		k.print(0, true, "error\n")
		k.print(0, false, "o\n")
		k.print(3, false, "three\n")
		k.end()
	})
	if want := (outcome{stdout: "0: one\n0: two\n3: three\n", stderr: "0: error\n"}); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestBothStreamsShareANamedFile(t *testing.T) {
	dir := t.TempDir()
	spec := &hostpb.StepSpec{Program: &api.Program{WorkDir: dir, Stdout: "new/%j.%s"}}
	got := srun(t, Options{Parts: []*hostpb.StepSpec{spec}}, func(k fakeKeeper) {
		k.start()
		k.print(0, false, "out\n")
		k.print(3, true, "error\n")
		k.end()
	})
	if content, err := os.ReadFile(dir + "/new/7.0"); string(content) != "out\nerror\n" || got != (outcome{}) {
		t.Errorf("the file holds %q (%v), after %+v", content, err, got)
	}
}

func TestLikeFailuresShareALine(t *testing.T) {
	var stderr bytes.Buffer
	c := newClient(Options{Stderr: &stderr})
	c.steps, c.world = []*remoteStep{{}}, &hostpb.StepWorld{Nodes: []string{"a", "b"}}
	for _, rank := range []uint32{4, 0, 1, 2} {
		c.taskExited(0, &hostpb.TaskExit{Rank: rank, Exit: &api.Exit{Code: 2}})
	}
	c.taskExited(0, &hostpb.TaskExit{Rank: 3})
	c.taskExited(1, &hostpb.TaskExit{Rank: 5, Exit: &api.Exit{Signal: uint32(syscall.SIGSEGV)}, CoreDumped: true})
	c.taskExited(1, &hostpb.TaskExit{Rank: 6, Exit: &api.Exit{Code: 2}})
	status := job.Status(c.finalExit())
	const want = `srun: error: a: tasks 0-2,4: Exited with exit code 2
srun: error: b: task 5: Segmentation fault (core dumped)
srun: error: b: task 6: Exited with exit code 2
`
	if stderr.String() != want || status != 128+int(syscall.SIGSEGV) {
		t.Errorf("the status is %d, after\n%s", status, &stderr)
	}
}

func TestAnAbortsCodeStandsForTheStep(t *testing.T) {
	got := srun(t, Options{}, func(k fakeKeeper) {
		k.start()
		stop := &hostpb.StepStop{Exit: &api.Exit{Code: 42}, Cause: "task 0 aborted"}
		k.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Stopping{Stopping: stop}})
		k.exit(3, &api.Exit{Signal: uint32(syscall.SIGKILL)})
		k.end()
	})
	if want := (outcome{status: 42, stderr: "srun: error: task 0 aborted\nsrun: error: b: task 3: Killed\n"}); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestWaitingForOtherSteps(t *testing.T) {
	got := srun(t, Options{}, func(k fakeKeeper) {
		k.busy()
		k.start()
		k.end()
	})
	const said = `srun: Job 7 step creation temporarily disabled, retrying (Requested nodes are busy)
srun: note: step 7.9 has it
srun: Step created for StepId=7.0
`
	if got != (outcome{stderr: said}) {
		t.Errorf("got %+v", got)
	}
	got = srun(t, Options{Immediate: time.Millisecond}, fakeKeeper.busy)
	if !fault.Is(got.err, "Unable to create step for job 7: Requested nodes are busy") || got.stderr != "" {
		t.Errorf("--immediate gave %+v", got)
	}
}

func TestALostKeeperIsAnError(t *testing.T) {
	got := srun(t, Options{}, func(k fakeKeeper) {
		k.start()
		k.Close()
	})
	if !errors.Is(got.err, errLost) {
		t.Errorf("got %+v", got)
	}
}

type brokenPipe struct{}

func (brokenPipe) Write([]byte) (int, error) { return 0, syscall.EPIPE }

func TestAClosedPipeEndsTheStepSilently(t *testing.T) {
	got := srun(t, Options{Stdout: brokenPipe{}}, func(k fakeKeeper) {
		k.start()
		k.print(0, false, "y\n")
		k.await(func(in *hostpb.StepInput) bool { return in.GetStop().GetSilent() })
		k.end()
	})
	if got != (outcome{status: 128 + int(syscall.SIGPIPE)}) {
		t.Errorf("got %+v", got)
	}
}

func TestWrittenOutputIsReturnedAsCredit(t *testing.T) {
	srun(t, Options{}, func(k fakeKeeper) {
		k.start()
		for range 2 {
			k.print(3, false, strings.Repeat("x", creditBatch/2))
		}
		credit := k.await(func(in *hostpb.StepInput) bool { return in.GetConsumed() > 0 })
		if credit.GetNode() != 1 || credit.GetConsumed() != creditBatch {
			t.Errorf("got %v", credit)
		}
		k.end()
	})
}

func TestInputStaysWithinItsWindow(t *testing.T) {
	heap.Pace() // or feed would set it up inside the bubble
	for name, c := range map[string]struct {
		source io.Reader
		window int
	}{
		"in bytes":  {bytes.NewReader(make([]byte, 2*step.StdinWindow)), step.StdinWindow},
		"in pieces": {iotest.OneByteReader(bytes.NewReader(make([]byte, 2*step.StdinPieces))), step.StdinPieces},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			defer far.Close()
			go io.Copy(io.Discard, far) //nolint:errcheck // it ends with the test
			s := &remoteStep{link: wire.NewLink(wire.New(near), nil)}
			defer s.link.Close()
			client := newClient(Options{})
			client.steps = []*remoteStep{s}
			source := &countingReader{Reader: c.source}
			go client.feed(source)
			synctest.Wait()
			// One piece more has been read, and waits.
			if source.before != c.window {
				t.Errorf("%s: %d bytes were sent, want %d", name, source.before, c.window)
			}
			client.input.advance(s, uint64(c.window))
			synctest.Wait()
			if source.before != 2*c.window {
				t.Errorf("%s: %d bytes were sent once the first were taken", name, source.before)
			}
		})
	}
}

// countingReader knows how many bytes had been read before the latest call.
type countingReader struct {
	io.Reader
	before, latest int
}

func (r *countingReader) Read(p []byte) (n int, err error) {
	r.before += r.latest
	r.latest, err = r.Reader.Read(p)
	return r.latest, err
}
