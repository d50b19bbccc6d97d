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
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// recentEndsSize is how many ends one generation of Keeper.recentEnds holds.
const recentEndsSize = 1 << 13

// serveAgent takes orders from the agent's link to the leader, until that breaks or a new one replaces it. A successor's link
// is served the same way, but once there is one, no other is accepted.
func (k *Keeper) serveAgent(conn *wire.Conn, successor bool) {
	conn.Limit = wire.MaxFrame
	k.mu.Lock()
	if k.stage != serving || successor && k.shuttingDown {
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
		if err := conn.Receive(order); err != nil {
			return
		}
		for _, ordered := range order.Runs {
			if err := step.FillIn(ordered); err != nil {
				slog.Warn("dropping a link whose order makes no sense", "error", err)
				return
			}
		}
		if current := k.applyOrder(conn, order); !current {
			return
		}
		if order.Config != nil {
			stopBeats()
			stopBeats = every(node.Heartbeat(order.Config), func(context.Context) { k.reports.beat() })
		}
	}
}

// every calls fn now, and then at each interval if that is not 0, until it is stopped.
func every(interval time.Duration, fn func(context.Context)) (stop context.CancelFunc) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		ticks := time.Tick(interval)
		for {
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

// applyOrder brings the keeper in line with an order. It returns false, and does nothing, if the link must be dropped: another
// has replaced it, or it leads to a controller that knows less than the last one did.
func (k *Keeper) applyOrder(conn *wire.Conn, order *hostpb.Order) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closing || !k.reports.attached(conn) {
		return false
	}
	if order.Index > 0 {
		if cmp.Or(cmp.Compare(order.Epoch, k.epoch), cmp.Compare(order.Index, k.index)) < 0 {
			slog.Warn("dropping a link to a controller that is behind",
				"epoch", order.Epoch, "index", order.Index, "seen", k.index)
			return false
		}
		k.epoch, k.index = order.Epoch, order.Index
	}
	if k.stage == yielding { // the successor's first order shows that it has the socket
		k.stage = draining
		k.stopHealth()
		k.wakeCallers()
	}
	if k.Predecessor != nil {
		k.forwardOrder(order)
	}
	if order.Config != nil {
		k.configure(order.Config)
	}
	k.adoptFaults(order.Troubles)
	k.reports.ordered()
	for _, ordered := range order.Runs {
		k.applyRun(ordered)
	}
	if order.Complete {
		k.endOthers(order.Runs)
	}
	for _, signal := range order.Signals {
		if r := k.runs[runID{signal.JobId, signal.Run}]; r != nil {
			r.signal(signal)
		}
	}
	for _, notification := range order.Notifications {
		k.applyNotification(notification)
	}
	k.reboot(order.Reboot)
	ends, relieved := k.reports.acknowledge(order.Acknowledged)
	for _, end := range ends {
		k.forget(end)
	}
	if relieved {
		for _, r := range k.runs {
			r.mu.Lock()
			r.admitWaiting()
			r.mu.Unlock()
		}
	}
	k.exitIfDrained()
	return true
}

func (k *Keeper) configure(config *api.Config) {
	if err := k.cgroups.Configure(cgroupPolicy(config, k.Machine)); err != nil {
		slog.Warn("cannot change the limits of all jobs together", "error", err)
	}
	cfg := k.newConfig(config)
	old := k.config.Swap(cfg)
	k.gpus.surveyAgain()
	if k.stage == serving {
		go k.checkNodes(cfg)
	}
	if k.stage == serving && !proto.Equal(old.policy, cfg.policy) {
		k.stopHealth()
		k.stopHealth = every(seconds(max(0, cfg.policy.HealthCheckInterval)), k.checkHealth)
	}
}

// applyRun starts a run that is new, and passes on a change to one that is not.
func (k *Keeper) applyRun(ordered *hostpb.Run) {
	j := ordered.Job
	id := runID{j.GetId(), j.GetRun()}
	// A host joins a run again only once the leader has the end of its last time in it.
	joined := job.LastJoined(j.GetAllocation(), k.Host)
	if r := k.runs[id]; r != nil && joined <= r.joined {
		r.update(ordered)
		return
	}
	if end := k.ended(id.job); end != nil && cmp.Or(cmp.Compare(end.Id.Run, id.run), cmp.Compare(end.Joined, joined)) >= 0 {
		// The order was on its way as the end was acknowledged. Say again how the run ended, and start nothing.
		again := proto.CloneOf(end)
		again.Id, again.Joined = id.proto(), joined
		k.reports.end(again, nil)
		return
	}
	if k.shuttingDown {
		end := &hostpb.RunEnd{Id: id.proto(), State: api.JobState_NODE_FAIL, Cause: node.ShutDownCause(k.Host), Joined: joined}
		end.Unstarted = j.GetAllocation() != nil && job.FirstHost(j) == k.Host
		k.reports.end(end, nil)
		return
	}
	r := newRun(k, ordered)
	r.joined = joined
	k.runs[id], k.latest[id.job] = r, r
	delete(k.inheritance.jobs, id.job)
	k.wakeCallers()
	r.update(ordered)
	// A job may be cancelled before its first order arrives. The leader still waits for this host to report the end.
	launch := job.Active(j) && !j.Completing
	k.running.Go(func() { r.serve(ordered, launch) })
}

// wakeCallers has the calls that wait in locate look again.
func (k *Keeper) wakeCallers() {
	close(k.arrival)
	k.arrival = make(chan struct{})
}

// endOthers kills the runs that a complete order lacks. The controller has given them up, and may have given their nodes away.
func (k *Keeper) endOthers(runs []*hostpb.Run) {
	wanted := make(map[runID]bool, len(runs))
	for _, ordered := range runs {
		wanted[runID{ordered.Job.GetId(), ordered.Job.GetRun()}] = true
	}
	for id, r := range k.runs {
		if !wanted[id] {
			cause := "the controller no longer has this run on " + k.Host
			stop := &hostpb.StepStop{State: api.JobState_CANCELLED, Cause: cause}
			r.halt(stop, &hostpb.RunEnd{State: api.JobState_CANCELLED, Cause: cause})
		}
	}
}

// forget drops a run whose end the controller has acknowledged.
func (k *Keeper) forget(end *hostpb.RunEnd) {
	id := runID{end.Id.JobId, end.Id.Run}
	r := k.runs[id]
	if r == nil && !k.inherited(id) || r != nil && end.Joined < r.joined {
		return
	}
	delete(k.runs, id)
	delete(k.inheritance.runs, id)
	if k.latest[id.job] == r {
		delete(k.latest, id.job)
	}
	// A successor goes on forwarding calls about our runs for as long as we live. If we had forgotten one, we would forward the
	// call back, and round it would go. So a keeper that is draining forgets no end.
	if len(k.recentEnds[0]) >= recentEndsSize && k.stage == serving {
		k.recentEnds = [2]map[uint32]*hostpb.RunEnd{{}, k.recentEnds[0]}
	}
	k.recentEnds[0][id.job] = end
}

func (k *Keeper) ended(jobID uint32) *hostpb.RunEnd {
	return cmp.Or(k.recentEnds[0][jobID], k.recentEnds[1][jobID])
}
