package keeper

import (
	"cmp"
	"net"
	"os"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// callTimeout is how long a caller may take to say what it wants.
	callTimeout = 30 * time.Second
	// reconnectTimeout is how long a link through agents may be down.
	reconnectTimeout = 5 * time.Minute
	// A call may arrive before the order for its run, and then waits for it. Another keeper, or an srun that has just been
	// given the job, knows that the order is coming, and so waits longer. Any other caller may have mistyped the job's id.
	shortRunWait = 3 * time.Second
	longRunWait  = 2 * time.Minute
)

// caller is who is behind a connection. The kernel says so for a process on this host, and the agent for one on another.
type caller struct {
	uid      uint32
	operator bool
	// peer is the host of another keeper, and empty for a user.
	peer string
	// relayed means that the call passes through agents, so its connection breaks when one restarts.
	relayed bool
	// job, if not 0, is the only one that the caller may ask about.
	job uint32
	// run is the one that another keeper's grant is for.
	run uint32
	// log, if set, is a file that the caller may read, and all that they may do.
	log *hostpb.LogFile
}

func callerOf(remote *hostpb.RemoteCaller) caller {
	if remote.Uid == nil {
		return caller{uid: ^uint32(0), peer: remote.Host, relayed: true, job: remote.JobId, run: remote.Run, log: remote.Log}
	}
	return caller{uid: *remote.Uid, operator: remote.Operator, relayed: !remote.Local, job: remote.JobId, log: remote.Log}
}

func (c caller) proto() *hostpb.RemoteCaller {
	if c.peer != "" {
		return &hostpb.RemoteCaller{Host: c.peer, JobId: c.job, Run: c.run}
	}
	return &hostpb.RemoteCaller{Uid: &c.uid, Operator: c.operator, Local: !c.relayed, JobId: c.job}
}

type linkID struct {
	caller caller
	name   string
}

// session is a caller's link, which outlives a connection that breaks if the caller is relayed.
type session struct {
	*wire.Link
	caller      caller
	reconnected chan struct{}
	// called is when the connection that the link is on arrived. Keeper.mu guards it.
	called time.Time
	// keepWaiting, if set, is asked each time that reconnectTimeout has passed. Only the receiving goroutine uses it.
	keepWaiting func() bool
}

// awaitReconnect is called when the connection breaks. A local caller's breaks only if the caller has died.
func (s *session) awaitReconnect() bool {
	for s.caller.relayed {
		select {
		case <-s.reconnected:
			return true
		case <-time.After(reconnectTimeout):
			if s.keepWaiting == nil || !s.keepWaiting() {
				return false
			}
		}
	}
	return false
}

// answer serves one connection to the keeper's socket.
func (k *Keeper) answer(raw net.Conn) {
	conn, called := wire.New(raw), time.Now()
	conn.Limit = maxCall
	peer, err := auth.Peer(raw)
	if err != nil {
		conn.Close()
		return
	}
	k.countCalls(1)
	defer k.countCalls(-1)
	_ = conn.SetReadDeadline(time.Now().Add(callTimeout)) // a closed connection fails below

	// The agent and a successor run as the keeper's own user. Only they may give orders, or speak for another caller.
	own := peer.Uid == uint32(os.Geteuid())
	who := caller{uid: peer.Uid, operator: own || peer.Uid == 0}
	call := &hostpb.KeeperCall{}
	if own {
		err = conn.Receive(call)
	}
	if remote := call.GetRelayed(); remote != nil {
		who, own = callerOf(remote), false
	}
	if !own {
		var release func()
		if release, err = k.reserve(who, conn); err == nil {
			defer release()
			err = conn.Receive(call)
		}
	}
	switch {
	case fault.Is(err, fault.TooManyJobs):
		_ = conn.Skip() // if the connection has failed, so does the refusal
		refuseCall(conn, err)
	case err != nil:
		conn.Close()
	case call.WireVersion != api.WireVersion && call.WireVersion != api.ContainerWireVersion:
		refuseCall(conn, fault.Hintf("Incompatible versions of client and server code",
			"the keeper of %s speaks version %d, and the caller %d", k.Host, api.WireVersion, call.WireVersion))
	case own && call.GetHealth():
		k.tellHealth(conn)
	case own && (call.GetAgent() || call.GetSuccessor()):
		_ = conn.SetReadDeadline(time.Time{})
		k.serveAgent(conn, call.GetSuccessor())
	case who.log != nil || call.GetReadLog() != nil:
		k.serveLog(conn, who, call.GetReadLog())
	case call.GetAdopt() != nil:
		_ = conn.SetReadDeadline(time.Time{})
		k.serveAdoption(conn, who, call.GetAdopt())
	default:
		_ = conn.SetReadDeadline(time.Time{})
		k.serveCall(conn, called, who, call)
	}
}

func (k *Keeper) countCalls(change int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.calls += change
	k.exitIfDrained()
}

// serveCall serves a call about a run, or passes it to the other keeper that has the run during an upgrade.
func (k *Keeper) serveCall(conn *wire.Conn, called time.Time, who caller, call *hostpb.KeeperCall) {
	at := k.locate(who, call)
	if at.elsewhere != nil {
		if forwarded := forwardCall(at.elsewhere, conn, who, call); forwarded {
			return
		}
	}
	refusal := at.refusal
	if refusal == nil {
		refusal = at.run.checkCaller(who, call)
	}
	conn.Limit = maxMessage
	s := k.openSession(conn, called, who, call)
	if s == nil {
		return
	}
	defer k.closeSession(linkID{who, call.LinkId})
	if refusal == nil {
		refusal = at.run.dispatch(s, call)
	} else if who.peer == "" { // a keeper sends on without waiting for the answer
		conn.Limit = maxIgnored
	}
	if refusal != nil {
		refuse(s.Link, refusal)
	}
}

// openSession starts a session on conn. If the call is a reconnection, it deals with that and returns nil.
func (k *Keeper) openSession(conn *wire.Conn, called time.Time, who caller, call *hostpb.KeeperCall) *session {
	id := linkID{who, call.LinkId}
	k.mu.Lock()
	s := k.links[id]
	if s != nil && called.Before(s.called) {
		// This connection broke while it waited in locate, and the caller's next one has overtaken it.
		k.mu.Unlock()
		conn.Close()
		return nil
	}
	if s != nil {
		s.called = called
	}
	if s != nil || call.Resume {
		k.mu.Unlock()
		resume(s, conn)
		return nil
	}
	defer k.mu.Unlock()
	s = &session{caller: who, called: called, reconnected: make(chan struct{}, 1)}
	s.Link = wire.NewLink(conn, s.awaitReconnect)
	if who.relayed {
		k.links[id] = s
	}
	return s
}

func (k *Keeper) closeSession(id linkID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.links, id)
}

// resume moves a session to the connection with which its caller has come back.
func resume(s *session, conn *wire.Conn) {
	if s == nil {
		wire.Refuse(conn)
		return
	}
	s.Attach(conn)
	s.wake()
}

// wake ends the wait for a reconnection, once there has been one or the link is closed.
func (s *session) wake() {
	select {
	case s.reconnected <- struct{}{}:
	default:
	}
}

func refuseCall(conn *wire.Conn, err error) {
	conn.Limit = maxIgnored
	refuse(wire.NewLink(conn, nil), err)
}

func refuse(link *wire.Link, err error) {
	link.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Refused{Refused: fault.From(err).Proto()}})
	finish(link)
}

// finish ends a link once the caller has read all of it.
func finish(link *wire.Link) {
	link.Finish()
	timeout := time.AfterFunc(reconnectTimeout, link.Close)
	defer timeout.Stop()
	receiveAll(link, func(*hostpb.StepInput) {})
}

func receiveAll(link *wire.Link, handle func(*hostpb.StepInput)) {
	for {
		input := &hostpb.StepInput{}
		if err := link.Receive(input); err != nil {
			return
		}
		handle(input)
	}
}

// location is the run that a call is about, or else why the call is refused.
type location struct {
	run     *run
	refusal error
	// elsewhere, if set, reaches the host's other keeper during an upgrade. The refusal stands only if that one has gone.
	elsewhere func() (net.Conn, error)
}

// locate finds the latest run of the call's job, and waits a while if its order has yet to come. Another keeper names the run
// that it means, and an earlier one will not do.
func (k *Keeper) locate(who caller, call *hostpb.KeeperCall) location {
	launch, wait := call.GetLaunch(), shortRunWait
	jobID := cmp.Or(
		call.GetStart().GetJobId(), call.GetAttach().GetJobId(), call.GetInspect().GetJobId(), launch.GetStep().GetJobId(),
		call.GetAwaitSteps().GetJobId())
	atLeast := launch.GetStep().GetRun()
	switch {
	case jobID == 0, (who.peer != "") != (launch != nil), who.job != 0 && who.job != jobID:
		// Only a keeper may launch tasks, and it may do nothing else.
		return location{refusal: fault.New(fault.AccessDenied)}
	case call.Resume:
		wait = 0
	case launch != nil, call.GetStart().GetOwnJob():
		wait = longRunWait
	}
	unknown := func() error { return fault.Hintf(fault.InvalidJob, "job %d is not running on %s", jobID, k.Host) }
	timeout := time.After(wait)
	for {
		k.mu.Lock()
		r, end, arrival, stage := k.latest[jobID], k.ended(jobID), k.arrival, k.stage
		inheritedRun, inherited := k.inheritance.jobs[jobID]
		far, adoptable := k.farBranches[branchOf(launch)]
		k.mu.Unlock()
		switch {
		case adoptable: // though the run may have ended here, the manager has yet to hear how the tasks did
			return location{run: far.run}
		case r != nil && r.id.run >= atLeast:
			return location{run: r}
		case inherited && inheritedRun >= atLeast:
			return location{refusal: fault.New(fault.AlreadyDone), elsewhere: k.Predecessor.Dial}
		case end != nil && end.Id.Run >= atLeast:
			return location{refusal: fault.New(fault.AlreadyDone)}
		case stage == draining:
			return location{refusal: unknown(), elsewhere: k.DialSuccessor}
		}
		select {
		case <-arrival:
		case <-timeout:
			return location{refusal: unknown()}
		}
	}
}

// dispatch carries out a call. It returns when the link has ended, or with a refusal to send on it.
func (r *run) dispatch(s *session, call *hostpb.KeeperCall) error {
	switch purpose := call.Purpose.(type) {
	case *hostpb.KeeperCall_Start:
		return r.serveStep(s, purpose.Start)
	case *hostpb.KeeperCall_Attach:
		return r.serveAttach(s, purpose.Attach.GetStep())
	case *hostpb.KeeperCall_Inspect:
		return r.serveInspection(s, purpose.Inspect)
	case *hostpb.KeeperCall_AwaitSteps:
		return r.serveAwait(s, purpose.AwaitSteps.Step)
	default:
		return r.serveLocalStep(s, call.GetLaunch())
	}
}

// controlledBy reports whether a caller may act as the job's owner. An operator may only look.
func (r *run) controlledBy(who caller) bool {
	return who.uid == r.owner.GetUid() || who.uid == 0 && who.operator
}

// checkCaller lets a job's owner and operators call on its first node, and inspect any node from its own host. It lets the first
// node's keeper call on the others, and any keeper with a grant for this run pass that call on.
func (r *run) checkCaller(who caller, call *hostpb.KeeperCall) error {
	switch {
	case who.peer != "":
		relays := call.GetLaunch().GetManager() == r.firstHost && who.job == r.id.job && who.run == r.id.run
		if who.peer != r.firstHost && !relays || r.firstHost == r.k.Host {
			return fault.Hintf(fault.AccessDenied, "%s does not manage the steps of job %d", who.peer, r.id.job)
		}
	case who.uid != r.owner.GetUid() && !who.operator:
		return fault.Hintf(fault.AccessDenied, "job %d belongs to another user", r.id.job)
	case r.firstHost != r.k.Host && (call.GetInspect() == nil || who.relayed):
		return fault.Hintf(fault.InvalidJob, "the steps of job %d are managed on %s", r.id.job, r.firstHost)
	}
	return nil
}
