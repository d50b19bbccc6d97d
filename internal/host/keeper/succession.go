package keeper

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// A keeper cannot hand over its tasks, as only their parent learns how they end. So after
// an upgrade two run side by side. The successor takes the socket and every new run. It stands
// in for the agent toward its predecessor, and passes on the orders, reports and calls for the
// old runs, so everybody else still sees one keeper. The predecessor exits after its last run.

// Predecessor is the keeper that served the host until now.
type Predecessor struct {
	Dial func() (net.Conn, error)
	// AwaitExit returns once its process has gone, and those of any keepers before it.
	AwaitExit func(pid int)
}

// inheritance is what a successor knows of its predecessor. Keeper.mu guards it.
type inheritance struct {
	link   *wire.Conn
	pid    int
	orders queue[*hostpb.Order]
	// jobs holds the number of each job's run there, for as long as the predecessor lives.
	jobs map[uint32]uint32
	// runs holds its runs whose ends the controller has not acknowledged. The value says whether it has reported the end to us.
	runs map[runID]bool
}

// inherit links to the predecessor in the agent's place. It takes over its incarnation too, as a new one would tell the
// controller that the old runs are lost.
func (k *Keeper) inherit() error {
	raw, err := k.Predecessor.Dial()
	if err != nil {
		return err
	}
	link, first := wire.New(raw), &hostpb.Report{}
	call := &hostpb.KeeperCall{WireVersion: api.WireVersion, Purpose: &hostpb.KeeperCall_Successor{Successor: true}}
	timeout := time.AfterFunc(callTimeout, func() { link.Close() })
	defer timeout.Stop()
	if err = link.Send(call); err == nil {
		err = link.Receive(first)
	}
	if err != nil || first.Hello.GetHost() == nil {
		return errors.Join(errors.New("the running keeper takes no successor"), err, link.Close())
	}
	old := &k.inheritance
	old.link, old.pid = link, int(first.Hello.Pid)
	old.jobs, old.runs = map[uint32]uint32{}, map[runID]bool{}
	for _, id := range first.Hello.Runs {
		old.jobs[id.JobId] = max(old.jobs[id.JobId], id.Run)
		old.runs[runID{id.JobId, id.Run}] = false
	}
	k.host.Incarnation = first.Hello.Host.Incarnation
	return nil
}

// relayPredecessor makes the predecessor's reports ours, until it has gone.
func (k *Keeper) relayPredecessor() {
	old := &k.inheritance
	link := old.link
	old.orders.serve(func(order *hostpb.Order) { _ = link.Send(order) }) // Receive fails too
	old.orders.push(&hostpb.Order{})                                     // any order tells it that we have the socket
	for {
		k.reports.awaitSpaceToAdopt()
		report := &hostpb.Report{}
		if err := link.Receive(report); err != nil {
			break
		}
		if report.Sequence == 0 { // a heartbeat
			continue
		}
		k.mu.Lock()
		for _, end := range report.Ends {
			if id := (runID{end.Id.GetJobId(), end.Id.GetRun()}); k.inherited(id) {
				old.runs[id] = true
			}
		}
		k.reports.adopt(report)
		k.mu.Unlock()
		old.orders.push(&hostpb.Order{Acknowledged: report.Sequence})
	}
	link.Close()
	k.Predecessor.AwaitExit(old.pid)
	if err := cgroup.Sweep(k.cgroupOptions()); err != nil {
		slog.Warn("what the old keeper left was not cleared away", "error", err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	old.link, old.jobs = nil, nil
	for id, ended := range old.runs {
		if !ended {
			// The predecessor died with this run. Drop the link, and say Hello without the run and as a new incarnation, from
			// which the controller knows that the run is lost.
			delete(old.runs, id)
			k.host = proto.CloneOf(k.host)
			k.host.Incarnation = rand.Text()
			k.reports.detach(nil)
			if k.stage != serving {
				k.exit() // our own successor has had our Hello, and learns of the loss only if we go too
			}
		}
	}
	k.exitIfDrained()
}

func (k *Keeper) inherited(id runID) bool {
	_, ok := k.inheritance.runs[id]
	return ok
}

// forwardOrder sends the predecessor what an order says of its runs, and takes those runs out of the order.
func (k *Keeper) forwardOrder(order *hostpb.Order) {
	share := &hostpb.Order{Config: order.Config, Complete: order.Complete}
	var ours []*hostpb.Run
	for _, ordered := range order.Runs {
		if k.inherited(runID{ordered.Job.GetId(), ordered.Job.GetRun()}) {
			share.Runs = append(share.Runs, ordered)
		} else {
			ours = append(ours, ordered)
		}
	}
	order.Runs = ours
	for _, signal := range order.Signals {
		if k.inherited(runID{signal.JobId, signal.Run}) {
			share.Signals = append(share.Signals, signal)
		}
	}
	if k.inheritance.link != nil && proto.Size(share) > 0 {
		k.inheritance.orders.push(share)
	}
}

// forwardCall joins a caller to another keeper until either hangs up. It reports whether that keeper was still there.
func forwardCall(dial func() (net.Conn, error), conn *wire.Conn, who caller, call *hostpb.KeeperCall) bool {
	raw, err := dial()
	if err != nil {
		return false
	}
	other := wire.New(raw)
	if err := errors.Join(other.Send(relayedCall(who)), other.Send(call)); err != nil {
		other.Close()
		return false
	}
	wire.Splice(conn, other)
	return true
}

// relayedCall goes before a call that is made for another.
func relayedCall(who caller) *hostpb.KeeperCall {
	return &hostpb.KeeperCall{WireVersion: api.WireVersion, Purpose: &hostpb.KeeperCall_Relayed{Relayed: who.proto()}}
}

// stage is how far a keeper is on its way out.
type stage int

const (
	serving stage = iota
	// yielding means that a successor is linked, and is about to take the socket.
	yielding
	// draining means that it has, and this keeper only sees its last runs out.
	draining
)

// exitIfDrained ends a keeper that has nothing left but its successor's link. It needs mu.
func (k *Keeper) exitIfDrained() {
	if k.stage == draining && len(k.runs)+len(k.inheritance.runs) == 0 && k.inheritance.link == nil && k.calls == 1 {
		k.exit()
	}
}
