package keeper

import (
	"net"
	"os"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/auth"
	"github.com/sluice-hpc/sluice/internal/fault"
	"github.com/sluice-hpc/sluice/internal/wire"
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

type linkID struct {
	caller caller
	name   string
}

// session is a caller's link.
type session struct {
	*wire.Link
	caller caller
	mended chan struct{}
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
	conn := wire.New(raw)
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
	call := &api.KeeperCall{}
	err = conn.Receive(call)
	if remote := call.GetRelayed(); remote != nil && own {
		who = caller{uid: remote.GetUid(), operator: remote.Operator, relayed: true, job: remote.JobId}
		if remote.Uid == nil {
			who = caller{uid: ^uint32(0), peer: remote.Host, relayed: true, job: remote.JobId}
		}
		err = conn.Receive(call)
	}
	switch {
	case err != nil:
		conn.Close()
	case call.WireVersion != api.WireVersion:
		refuse(wire.NewLink(conn, nil), fault.Hintf("Incompatible versions of client and server code",
			"the keeper of %s speaks version %d, and the caller %d", k.Host, api.WireVersion, call.WireVersion))
	case call.GetAgent() && own && !who.relayed:
		_ = conn.SetReadDeadline(time.Time{})
		k.serveAgent(conn)
	default:
		_ = conn.SetReadDeadline(time.Time{})
		conn.Limit = maxMessage
		k.serveLink(conn, who, call)
	}
}

func (k *Keeper) count(uid uint32, change int) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.connections[uid] += change
	return k.connections[uid]
}

func (k *Keeper) serveLink(conn *wire.Conn, who caller, call *api.KeeperCall) {
	id := linkID{who, call.LinkId}
	k.mu.Lock()
	s := k.links[id]
	if s != nil || call.Resume {
		k.mu.Unlock()
		resume(s, conn)
		return
	}
	s = &session{caller: who, mended: make(chan struct{}, 1)}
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
	if err := k.carryOut(s, call); err != nil {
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
	link.Send(&api.StepEvent{Event: &api.StepEvent_Refused{Refused: fault.From(err).Proto()}})
	finish(link)
}

// finish ends a link once the caller has read all of it.
func finish(link *wire.Link) {
	link.Finish()
	defer time.AfterFunc(mendTimeout, link.Close).Stop()
	receiveAll(link, func(*api.StepInput) {})
}

func receiveAll(link *wire.Link, handle func(*api.StepInput)) {
	for {
		input := &api.StepInput{}
		if link.Receive(input) != nil {
			return
		}
		handle(input)
	}
}

// carryOut returns when the link has ended, or with a refusal to send on it.
func (k *Keeper) carryOut(s *session, call *api.KeeperCall) error {
	jobID, runNumber, patience := uint32(0), uint32(0), shortPatience
	var serve func(*run) error
	switch purpose := call.Purpose.(type) {
	case *api.KeeperCall_Start:
		jobID, serve = purpose.Start.GetJobId(), func(r *run) error { return r.serveStep(s, purpose.Start) }
		if purpose.Start.GetOwnJob() {
			patience = longPatience
		}
	case *api.KeeperCall_Attach:
		jobID, serve = purpose.Attach.GetJobId(), func(r *run) error { return r.serveWatcher(s, purpose.Attach.GetStep()) }
	case *api.KeeperCall_Inspect:
		jobID, serve = purpose.Inspect.GetJobId(), func(r *run) error { return r.serveInspection(s, purpose.Inspect) }
	case *api.KeeperCall_Launch:
		jobID, runNumber, patience = purpose.Launch.GetStep().GetJobId(), purpose.Launch.GetStep().GetRun(), longPatience
		serve = func(r *run) error { return r.servePart(s, purpose.Launch) }
	}
	fromPeer := s.caller.peer != ""
	if serve == nil || fromPeer != (call.GetLaunch() != nil) || s.caller.job != 0 && s.caller.job != jobID {
		return fault.New(fault.AccessDenied)
	}
	r, err := k.awaitRun(jobID, runNumber, patience)
	if err != nil {
		return err
	}
	if err := r.admits(s.caller); err != nil {
		return err
	}
	return serve(r)
}

// awaitRun returns a job's latest run, which must have at least the given number.
func (k *Keeper) awaitRun(jobID, atLeast uint32, patience time.Duration) (*run, error) {
	for timeout := time.After(patience); ; {
		k.mu.Lock()
		r, end, arrival := k.latest[jobID], k.ended(jobID), k.arrival
		k.mu.Unlock()
		if r != nil && r.id.run >= atLeast {
			return r, nil
		}
		if end != nil && end.Id.Run >= atLeast {
			return nil, fault.New(fault.AlreadyDone)
		}
		select {
		case <-arrival:
		case <-timeout:
			return nil, fault.Hintf(fault.InvalidJob, "job %d is not running on %s", jobID, k.Host)
		}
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
