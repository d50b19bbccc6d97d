package keeper

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// pastSize is how many ends one generation of Keeper.past holds.
	pastSize = 1 << 13
	// idleHeartbeat keeps a node's load fresh where nobody waits for heartbeats.
	idleHeartbeat = time.Minute
)

// serveAgent takes orders from a link to the controller until it breaks or is replaced. A successor's link is never replaced.
func (k *Keeper) serveAgent(conn *wire.Conn, successor bool) {
	conn.Limit = wire.MaxFrame
	k.mu.Lock()
	if k.stage != serving {
		k.mu.Unlock()
		conn.Close()
		return
	}
	if successor {
		k.stage = yielding
		defer func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.stage = serving
		}()
	}
	hello := &hostpb.Hello{WireVersion: api.WireVersion, Host: k.host, Pid: uint32(os.Getpid())}
	for id := range k.runs {
		hello.Runs = append(hello.Runs, id.proto())
	}
	for id := range k.inheritance.runs {
		hello.Runs = append(hello.Runs, id.proto())
	}
	k.reports.attach(conn, hello)
	k.mu.Unlock()
	defer k.reports.detach(conn)

	stopBeats := func() {}
	defer func() { stopBeats() }()
	for {
		order := &hostpb.Order{}
		if conn.Receive(order) != nil || !k.obey(conn, order) {
			return
		}
		if order.Config != nil {
			stopBeats()
			stopBeats = every(heartbeatInterval(order.Config), func(context.Context) { k.reports.beat() })
		}
	}
}

func heartbeatInterval(config *api.Config) time.Duration {
	if timeout := config.NodePolicy.GetTimeout(); config.Mode == api.Mode_SITE && timeout > 0 {
		return min(idleHeartbeat, seconds(timeout)/4)
	}
	return idleHeartbeat
}

// every calls fn now, and then at each interval if that is not 0, until it is stopped.
func every(interval time.Duration, fn func(context.Context)) (stop context.CancelFunc) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for ticks := time.Tick(interval); ; {
			fn(ctx)
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
		}
	}()
	return stop
}

// obey carries out an order, and reports whether its link is still to be trusted.
func (k *Keeper) obey(conn *wire.Conn, order *hostpb.Order) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closing || !k.reports.attached(conn) {
		return false
	}
	if order.Index > 0 {
		if cmp.Or(cmp.Compare(order.Epoch, k.epoch), cmp.Compare(order.Index, k.index)) < 0 {
			slog.Warn("dropping a link to a controller that is behind", "epoch", order.Epoch, "index", order.Index, "seen", k.index)
			return false
		}
		k.epoch, k.index = order.Epoch, order.Index
	}
	if k.stage == yielding {
		k.stage = draining
		k.stopHealth()
		k.wakeCallers()
	}
	if k.Predecessor != nil {
		k.passDown(order)
	}
	if order.Config != nil {
		k.configure(order.Config)
	}
	for _, ordered := range order.Runs {
		k.follow(ordered)
	}
	if order.Complete {
		k.endOthers(order.Runs)
	}
	for _, signal := range order.Signals {
		if r := k.runs[runID{signal.JobId, signal.Run}]; r != nil {
			r.signal(signal)
		}
	}
	for _, end := range k.reports.acknowledge(order.Acknowledged) {
		k.forget(end)
	}
	k.exitIfDrained()
	return true
}

func (k *Keeper) configure(config *api.Config) {
	s := k.newSite(config)
	old := k.site.Swap(s)
	if k.stage == serving && !proto.Equal(old.launch, s.launch) {
		k.stopHealth()
		k.stopHealth = every(seconds(max(0, s.launch.HealthCheckInterval)), k.checkHealth)
	}
}

// follow starts a run that is new, and passes on a change to one that is not.
func (k *Keeper) follow(ordered *hostpb.Run) {
	j := ordered.Job
	id := runID{j.GetId(), j.GetRun()}
	if r := k.runs[id]; r != nil {
		r.update(ordered)
		return
	}
	if end := k.ended(id.job); end != nil && end.Id.Run >= id.run {
		k.reports.end(&hostpb.RunEnd{Id: id.proto(), State: end.State, Exit: end.Exit, Reason: end.Reason, Cause: end.Cause, Elapsed: end.Elapsed}, nil)
		return
	}
	r := newRun(k, ordered)
	k.runs[id], k.latest[id.job] = r, r
	delete(k.inheritance.jobs, id.job)
	k.wakeCallers()
	r.update(ordered)
	launch := job.Active(j) && !j.Completing
	k.running.Go(func() { r.serve(ordered, launch) })
}

func (k *Keeper) wakeCallers() {
	close(k.arrival)
	k.arrival = make(chan struct{})
}

func (k *Keeper) endOthers(runs []*hostpb.Run) {
	wanted := make(map[runID]bool, len(runs))
	for _, ordered := range runs {
		wanted[runID{ordered.Job.GetId(), ordered.Job.GetRun()}] = true
	}
	for id, r := range k.runs {
		if !wanted[id] {
			cause := "the controller no longer has this run on " + k.Host
			r.halt(&hostpb.StepStop{State: api.JobState_CANCELLED, Cause: cause}, &hostpb.RunEnd{State: api.JobState_CANCELLED, Cause: cause})
		}
	}
}

func (k *Keeper) forget(end *hostpb.RunEnd) {
	id := runID{end.Id.JobId, end.Id.Run}
	r := k.runs[id]
	if r == nil && !k.inherited(id) {
		return
	}
	delete(k.runs, id)
	delete(k.inheritance.runs, id)
	if k.latest[id.job] == r {
		delete(k.latest, id.job)
	}
	// One that drains must know every run that its successor may send a caller for.
	if len(k.past[0]) >= pastSize && k.stage == serving {
		k.past = [2]map[uint32]*hostpb.RunEnd{{}, k.past[0]}
	}
	k.past[0][id.job] = end
}

func (k *Keeper) ended(jobID uint32) *hostpb.RunEnd {
	return cmp.Or(k.past[0][jobID], k.past[1][jobID])
}
