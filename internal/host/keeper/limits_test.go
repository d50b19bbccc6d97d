package keeper

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

var longText = strings.Repeat("x", maxText)

func TestAReportIsBoundedInRecordsAndInBytes(t *testing.T) {
	for _, text := range []string{"", longText} {
		r := newReporter()
		const count = 2500
		for i := range int32(count) {
			r.step(1, &api.Step{Id: i, Name: text, SubmitLine: text})
		}
		for range count {
			r.trouble("a", text+text, false)
		}
		r.seal()
		var steps, troubles int
		for _, kept := range r.kept {
			if len(kept.Steps)+len(kept.Troubles) > maxItems || kept.SizeVT() > maxReportBytes+binary.MaxVarintLen64 {
				t.Errorf("a report has %d steps, %d troubles and %d bytes", len(kept.Steps), len(kept.Troubles), kept.SizeVT())
			}
			for _, s := range kept.Steps {
				if int(s.Id) != steps {
					t.Fatalf("step %d comes in place of %d", s.Id, steps)
				}
				steps++
			}
			troubles += len(kept.Troubles)
		}
		r.acknowledge(r.sequence)
		if steps != count || troubles != count || r.backlog[1]+r.backlog[noUser] != 0 {
			t.Errorf("%d steps and %d troubles were reported, which leaves %v", steps, troubles, r.backlog)
		}
	}
}

func TestTextInAReportIsCut(t *testing.T) {
	g := newRig(t, nil, "a")
	j := g.job(api.JobKind_INTERACTIVE, "a")
	g.run(j, "")
	long := strings.Repeat("€", 1<<20)
	<-g.srun(t.Context(), user(0, false), "true", strings.NewReader(""), io.Discard,
		func(spec *hostpb.StepSpec) { spec.Name, spec.Program.SubmitLine = long, long })
	g.change(j, api.JobState_COMPLETED)
	g.end("a")
	steps := g.hosts["a"].seen.Steps
	if len(steps) != 2 {
		t.Fatalf("%d records", len(steps))
	}
	for _, text := range []string{steps[0].Name, steps[1].SubmitLine} {
		if len(text) != maxText-maxText%len("€") || !utf8.ValidString(text) {
			t.Errorf("a text of %d bytes ends in %q", len(text), text[len(text)-4:])
		}
	}

	j = g.job(api.JobKind_BATCH, "a")
	j.Id = 8
	g.order("a", &hostpb.Order{Runs: []*hostpb.Run{{Job: j, Script: []byte("#!/" + strings.Repeat("x", 100_000))}}})
	if end := g.end("a"); end.State != api.JobState_FAILED || len(end.Cause) != maxText {
		t.Errorf("the run ended as %v, with a cause of %d bytes", end.State, len(end.Cause))
	}
}

// call opens a link to the keeper of a, and returns it with its first event.
func (g *rig) call(call *hostpb.KeeperCall) (*wire.Link, *hostpb.StepEvent) {
	dial := func(context.Context) (net.Conn, error) { return g.tunnel("a", user(0, false)) }
	link, err := wire.Call(g.Context(), dial, call, func(time.Duration) bool { return false })
	g.check(err)
	first := &hostpb.StepEvent{}
	g.check(link.Receive(first))
	return link, first
}

func startCall(argv ...string) *hostpb.KeeperCall {
	return &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Start{Start: &hostpb.StepSpec{JobId: 7, OwnJob: true, Argv: argv}}}
}

func TestStepsWaitWhileTheirUsersRecordsPileUp(t *testing.T) {
	g := newRig(t, nil, "a")
	reports, owner := g.hosts["a"].keeper.reports, uint32(os.Geteuid())
	for !reports.backlogged(owner) {
		reports.step(owner, &api.Step{Name: longText, SubmitLine: longText})
	}
	if reports.backlogged(owner + 1) {
		t.Error("another user must wait too")
	}
	g.run(g.job(api.JobKind_INTERACTIVE, "a"), "")
	link, event := g.call(startCall("true"))
	if hints := event.GetWaiting().GetHints(); len(hints) != 1 || !strings.Contains(hints[0], "64 MiB of records") {
		t.Fatalf("the answer is %v", event)
	}
	g.order("a", &hostpb.Order{Acknowledged: math.MaxUint64})
	g.check(link.Receive(event))
	if event.GetAllocated() == nil {
		t.Errorf("after the acknowledgement comes %v", event)
	}
}

func TestOneUsersCallsAreBoundedInAll(t *testing.T) {
	g := newRig(t, nil, "a")
	k, ref := g.hosts["a"].keeper, &hostpb.StepRef{JobId: 7}
	g.run(g.job(api.JobKind_INTERACTIVE, "a"), "")
	operator := user(1, true)
	openBytes := func() int {
		k.mu.Lock()
		defer k.mu.Unlock()
		return k.open[*operator.Uid].bytes
	}
	// These are the largest calls, each still on its way.
	var slow []net.Conn
	for range maxCallBytes / maxCall {
		conn, err := net.Dial("unix", g.hosts["a"].socket)
		g.check(err)
		defer conn.Close()
		g.check(wire.New(conn).Send(&hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Relayed{Relayed: operator}}))
		g.check(binary.Write(conn, binary.BigEndian, uint32(maxCall)))
		slow = append(slow, conn)
	}
	g.await("the calls to be counted", func() bool { return openBytes() == maxCallBytes })
	_, err := stepio.Inspect(t.Context(), g.dialer(operator), ref)
	if !fault.Is(err, fault.TooManyJobs) || !strings.Contains(fault.From(err).Hints[0], "1024 MiB") {
		t.Errorf("one call more gave %v", err)
	}
	if _, err := stepio.Inspect(t.Context(), g.dialer(user(2, true)), ref); err != nil {
		t.Errorf("another user's gave %v", err)
	}
	slow[0].Close()
	g.await("a call to be released", func() bool { return openBytes() < maxCallBytes })
	if _, err := stepio.Inspect(t.Context(), g.dialer(operator), ref); err != nil {
		t.Errorf("after one had ended, a call gave %v", err)
	}
}

func TestInputInTinyPiecesIsBoundedByTheirNumber(t *testing.T) {
	g := newRig(t, nil, "a")
	g.run(g.job(api.JobKind_INTERACTIVE, "a"), "")
	link, event := g.call(startCall("/bin/sleep", "600"))
	world := step.World([]*hostpb.StepAllocation{event.GetAllocated()})[0]
	link.Send(&hostpb.StepInput{Input: &hostpb.StepInput_Start{Start: world}})
	// The first piece fills the task's pipe. With the rest, it is far below the window in bytes.
	link.Send(&hostpb.StepInput{Input: &hostpb.StepInput_Stdin{Stdin: slices.Repeat([]byte("x"), 2<<20)}})
	for range 2 * step.StdinPieces {
		link.Send(&hostpb.StepInput{Input: &hostpb.StepInput_Stdin{Stdin: []byte("x")}})
	}
	giveUp := time.AfterFunc(timeout, link.Close)
	for link.Receive(event) == nil { // until the keeper hangs up
	}
	if inTime := giveUp.Stop(); !inTime {
		t.Error("the caller was not dropped")
	}
}
