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
	// maxCall bounds a call, which holds a step's arguments and environment, and maxMessage what follows it.
	maxCall    = 16 << 20
	maxMessage = 64 << 20
	// maxConnections is how many calls one user may have open.
	maxConnections = 8192
	// callTimeout is how long a caller may take to say what it wants.
	callTimeout = 30 * time.Second
	// mendTimeout is how long a link through agents may be down.
	mendTimeout = 5 * time.Minute
	// A call may come before the order for its run. One that is sure of its job waits longer.
	shortPatience = 3 * time.Second
	longPatience  = 2 * time.Minute
)

// caller is who is behind a connection, by the word of the kernel or of the agent.
type caller struct {
	uid      uint32
	operator bool
	// peer is the host of another keeper, and empty for a user.
	peer    string
	relayed bool
	// job, if not 0, is the only one that the caller may ask about.
	job uint32
}

func callerOf(remote *hostpb.RemoteCaller) caller {
	if remote.Uid == nil {
		return caller{uid: ^uint32(0), peer: remote.Host, relayed: true, job: remote.JobId}
	}
	return caller{uid: *remote.Uid, operator: remote.Operator, relayed: !remote.Local, job: remote.JobId}
}

func (c caller) proto() *hostpb.RemoteCaller {
	if c.peer != "" {
		return &hostpb.RemoteCaller{Host: c.peer, JobId: c.job}
	}
	return &hostpb.RemoteCaller{Uid: &c.uid, Operator: c.operator, Local: !c.relayed, JobId: c.job}
}

type linkID struct {
	caller caller
	name   string
}

// session is a caller's link.
type session struct {
	*wire.Link
	caller caller
	mended chan struct{}
	// called is when the connection that the link is on arrived. Keeper.mu guards it.
	called time.Time
	// patient reports whether a broken link is worth more than mendTimeout. Only the receiving goroutine uses it.
	patient func() bool
}

func (s *session) awaitMend() bool {
	for s.caller.relayed {
		select {
		case <-s.mended:
			return true
		case <-time.After(mendTimeout):
			if s.patient == nil || !s.patient() {
				return false
			}
		}
	}
	return false
}

func (k *Keeper) answer(raw net.Conn) {
	conn, called := wire.New(raw), time.Now()
	conn.Limit = maxCall
	peer, err := auth.Peer(raw)
	if err != nil {
		conn.Close()
		return
	}
	own := peer.Uid == uint32(os.Geteuid())
	who := caller{uid: peer.Uid, operator: own || peer.Uid == 0}
	open := k.count(peer.Uid, 1)
	defer k.count(peer.Uid, -1)
	if open > maxConnections && !own {
		refuse(wire.NewLink(conn, nil), fault.Hintf(fault.TooManyJobs, "a user may have %d calls open to a host's keeper", maxConnections))
		return
	}

	_ = conn.SetReadDeadline(time.Now().Add(callTimeout)) // a closed connection fails below
	call := &hostpb.KeeperCall{}
	err = conn.Receive(call)
	if remote := call.GetRelayed(); remote != nil && own {
		who, own = callerOf(remote), false
		err = conn.Receive(call)
	}
	switch {
	case err != nil:
		conn.Close()
	case call.WireVersion != api.WireVersion:
		refuse(wire.NewLink(conn, nil), fault.Hintf("Incompatible versions of client and server code",
			"the keeper of %s speaks version %d, and the caller %d", k.Host, api.WireVersion, call.WireVersion))
	case own && (call.GetAgent() || call.GetSuccessor()):
		_ = conn.SetReadDeadline(time.Time{})
		k.serveAgent(conn, call.GetSuccessor())
	default:
		_ = conn.SetReadDeadline(time.Time{})
		conn.Limit = maxMessage
		if at := k.locate(who, call); at.elsewhere == nil || !putThrough(at.elsewhere, conn, who, call) {
			k.serveLink(conn, called, who, call, at)
		}
	}
}

func (k *Keeper) count(uid uint32, change int) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.connections[uid] += change
	k.calls += change
	k.exitIfDrained()
	return k.connections[uid]
}

func (k *Keeper) serveLink(conn *wire.Conn, called time.Time, who caller, call *hostpb.KeeperCall, at whereabouts) {
	id := linkID{who, call.LinkId}
	k.mu.Lock()
	s := k.links[id]
	if s != nil && called.Before(s.called) {
		// It broke while it waited for its run, and the caller's next has overtaken it.
		k.mu.Unlock()
		conn.Close()
		return
	}
	if s != nil {
		s.called = called
	}
	if s != nil || call.Resume {
		k.mu.Unlock()
		resume(s, conn)
		return
	}
	s = &session{caller: who, called: called, mended: make(chan struct{}, 1)}
	s.Link = wire.NewLink(conn, s.awaitMend)
	if who.relayed {
		k.links[id] = s
		defer func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			delete(k.links, id)
		}()
	}
	k.mu.Unlock()
	if err := at.carryOut(s, call); err != nil {
		refuse(s.Link, err)
	}
}

func resume(s *session, conn *wire.Conn) {
	if s == nil {
		wire.Refuse(conn)
		return
	}
	s.Attach(conn)
	select {
	case s.mended <- struct{}{}:
	default:
	}
}

func refuse(link *wire.Link, err error) {
	link.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Refused{Refused: fault.From(err).Proto()}})
	finish(link)
}

// finish ends a link once the caller has read all of it.
func finish(link *wire.Link) {
	link.Finish()
	defer time.AfterFunc(mendTimeout, link.Close).Stop()
	receiveAll(link, func(*hostpb.StepInput) {})
}

func receiveAll(link *wire.Link, handle func(*hostpb.StepInput)) {
	for {
		input := &hostpb.StepInput{}
		if link.Receive(input) != nil {
			return
		}
		handle(input)
	}
}

// whereabouts is the run that a call is about, or else why it is refused here.
type whereabouts struct {
	run     *run
	refusal error
	// elsewhere, if set, reaches another keeper of this host, which is to be asked first.
	elsewhere func() (net.Conn, error)
}

// locate waits for the job's latest run, which for another keeper's call must be at least the one that it names.
func (k *Keeper) locate(who caller, call *hostpb.KeeperCall) whereabouts {
	launch, patience := call.GetLaunch(), shortPatience
	jobID := cmp.Or(call.GetStart().GetJobId(), call.GetAttach().GetJobId(), call.GetInspect().GetJobId(), launch.GetStep().GetJobId())
	atLeast := launch.GetStep().GetRun()
	switch {
	case jobID == 0, (who.peer != "") != (launch != nil), who.job != 0 && who.job != jobID:
		return whereabouts{refusal: fault.New(fault.AccessDenied)}
	case call.Resume:
		patience = 0
	case launch != nil, call.GetStart().GetOwnJob():
		patience = longPatience
	}
	unknown := func() error { return fault.Hintf(fault.InvalidJob, "job %d is not running on %s", jobID, k.Host) }
	for timeout := time.After(patience); ; {
		k.mu.Lock()
		r, end, arrival, stage := k.latest[jobID], k.ended(jobID), k.arrival, k.stage
		inherited, below := k.inheritance.jobs[jobID]
		k.mu.Unlock()
		switch {
		case r != nil && r.id.run >= atLeast:
			return whereabouts{run: r}
		case below && inherited >= atLeast:
			return whereabouts{refusal: fault.New(fault.AlreadyDone), elsewhere: k.Predecessor.Dial}
		case end != nil && end.Id.Run >= atLeast:
			return whereabouts{refusal: fault.New(fault.AlreadyDone)}
		case stage == draining:
			return whereabouts{refusal: unknown(), elsewhere: k.DialSuccessor}
		}
		select {
		case <-arrival:
		case <-timeout:
			return whereabouts{refusal: unknown()}
		}
	}
}

// carryOut returns when the link has ended, or with a refusal to send on it.
func (at whereabouts) carryOut(s *session, call *hostpb.KeeperCall) error {
	r := at.run
	if r == nil {
		return at.refusal
	}
	if err := r.admits(s.caller); err != nil {
		return err
	}
	switch purpose := call.Purpose.(type) {
	case *hostpb.KeeperCall_Start:
		return r.serveStep(s, purpose.Start)
	case *hostpb.KeeperCall_Attach:
		return r.serveWatcher(s, purpose.Attach.GetStep())
	case *hostpb.KeeperCall_Inspect:
		return r.serveInspection(s, purpose.Inspect)
	default:
		return r.servePart(s, call.GetLaunch())
	}
}

// obeys reports whether a caller may act as the job's owner. An operator may only look.
func (r *run) obeys(who caller) bool {
	return who.uid == r.owner.GetUid() || who.uid == 0 && who.operator
}

// admits lets a job's owner and operators call on its first node, and that node's keeper on the others.
func (r *run) admits(who caller) error {
	switch {
	case who.peer != "":
		if who.peer != r.firstHost {
			return fault.Hintf(fault.AccessDenied, "%s does not manage the steps of job %d", who.peer, r.id.job)
		}
	case who.uid != r.owner.GetUid() && !who.operator:
		return fault.Hintf(fault.AccessDenied, "job %d belongs to another user", r.id.job)
	case r.firstHost != r.k.Host:
		return fault.Hintf(fault.InvalidJob, "the steps of job %d are managed on %s", r.id.job, r.firstHost)
	}
	return nil
}
