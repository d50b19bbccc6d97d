package leader

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

func TestAnOutboxIsStuckOnlyIfFullAndUnmoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := &outbox{}
		o.last(runBytes)
		time.Sleep(2 * outboxPatience)
		if o.stuck() {
			t.Error("one waiting order counts as stuck")
		}
		for range 2 * outboxBytes / runBytes {
			o.last(runBytes)
		}
		if !o.stuck() {
			t.Error("a full outbox that has not moved is not stuck")
		}
		if d := o.take(); d.bytes > orderBytes || !o.full() || o.stuck() {
			t.Errorf("after an order of %d bytes has left, full is %v and stuck is %v", d.bytes, o.full(), o.stuck())
		}
	})
}

func TestALaunchThatIsOutOfDateBecomesAnEnd(t *testing.T) {
	drafted := &hostpb.Run{Job: &api.Job{Id: 7, Run: 2, State: api.JobState_RUNNING}}
	sent := withPayload(state.New(), "h", drafted).Job
	if sent.Id != 7 || sent.Run != 2 || job.Active(sent) || !sent.Completing || !job.Active(drafted.Job) {
		t.Errorf("%v is sent as %v", drafted, sent)
	}
}

func TestASlowWatcherIsDroppedAndHoldsNothingUp(t *testing.T) {
	l := &Leader{changes: changeLog{feeds: map[*Feed]bool{}}}
	slow, quick := l.OpenFeed(), l.OpenFeed()
	for id := range uint32(feedQueue + 1) {
		l.changes.add(&api.Job{Id: id})
		if jobs, err := quick.Next(t.Context()); err != nil || len(jobs) != 1 || jobs[0].Id != id {
			t.Fatalf("change %d came as %v, %v", id, jobs, err)
		}
	}
	if _, err := slow.Next(t.Context()); !fault.Is(err, fault.TooManyJobs) || len(l.changes.jobs) > feedQueue {
		t.Errorf("the slow watcher got %v, with %d changes kept", err, len(l.changes.jobs))
	}
	slow.Close()
	if len(l.changes.jobs) > 0 {
		t.Errorf("%d changes are kept that everyone has read", len(l.changes.jobs))
	}
}

// orderLog is a link that keeps what it is sent.
type orderLog struct {
	Link
	orders []*hostpb.Order
}

func (l *orderLog) Send(order *hostpb.Order) error {
	l.orders = append(l.orders, order)
	return nil
}

func TestTasksWithLongArgumentsFillManyOrders(t *testing.T) {
	const tasks, argumentBytes = 100, 100_000
	d, program := &draft{order: &hostpb.Order{}}, &api.Program{Arguments: []string{strings.Repeat("x", argumentBytes)}}
	for id := range uint32(tasks) {
		d.add(&hostpb.Run{Job: &api.Job{Id: id, Program: program}}, false, nil)
	}
	link, sent := &orderLog{}, 0
	if err := (&Leader{}).send(&session{name: "h"}, d, link); err != nil {
		t.Fatal(err)
	}
	for _, order := range link.orders {
		sent += len(order.Runs)
		if size := proto.Size(order); size > orderBytes+2*argumentBytes {
			t.Errorf("an order has %d bytes", size)
		}
	}
	if sent != tasks {
		t.Errorf("%d runs were sent", sent)
	}
}
