package mesh

import (
	"slices"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// repeating is a keeper that takes any order, and always has the same report.
type repeating struct {
	Link
	report *hostpb.Report
}

func (k repeating) Send(*hostpb.Order) error      { return nil }
func (k repeating) Recv() (*hostpb.Report, error) { return k.report, nil }

func TestAnOrderThatCrossesItsRunsEndLeavesNoNote(t *testing.T) {
	runs := Runs{Home: home.Home{RunDir: t.TempDir()}, Host: "n1"}
	if err := runs.Create(); err != nil {
		t.Fatal(err)
	}
	link := runs.Watch(repeating{report: &hostpb.Report{Sequence: 1, Ends: []*hostpb.RunEnd{{Id: &hostpb.RunId{JobId: 7}}}}})
	order := func(run uint32, want ...uint32) {
		t.Helper()
		here := &api.Allocation{Shares: []*api.Share{{Host: "n1"}}}
		j := &api.Job{Id: 7, Run: run, State: api.JobState_RUNNING, Allocation: here}
		if err := link.Send(&hostpb.Order{Runs: []*hostpb.Run{{Job: j}}}); err != nil || !slices.Equal(runs.Jobs(), want) {
			t.Errorf("after an order for run %d, there are notes of %v, %v", run, runs.Jobs(), err)
		}
	}
	order(0, 7)
	if _, err := link.Recv(); err != nil {
		t.Fatal(err)
	}
	order(0)
	order(1, 7)

	// That order never reached the keeper.
	_, err := runs.Watch(repeating{report: &hostpb.Report{Hello: &hostpb.Hello{}}}).Recv()
	if err != nil || len(runs.Jobs()) > 0 {
		t.Errorf("after the next hello, there are notes of %v, %v", runs.Jobs(), err)
	}
}
