package mesh

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb/hostpbconnect"
)

// electionWait is how long a call waits here for an election, before its client is told to try again.
const electionWait = time.Second

// A controller that is short of CPU answers late. To hang up on it would only add a handshake to its load, so a host is patient
// with the process. It is not with the network: the controller's kernel acknowledges at once, however busy that is.
const (
	networkPatience   = 15 * time.Second
	pingInterval      = 30 * time.Second
	pingPatience      = time.Minute
	handshakePatience = 5 * time.Minute
	// hastyPatience is for the handshake of a call that another controller could answer as well.
	hastyPatience = 10 * time.Second
)

func controllerDialer() *net.Dialer {
	return &net.Dialer{
		Timeout: dialTimeout,
		// Three probes of a quiet connection fit in networkPatience.
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 9 * time.Second, Interval: 2 * time.Second, Count: 3},
		Control: func(_, _ string, socket syscall.RawConn) error {
			return socket.Control(func(fd uintptr) {
				// Where this is refused, the pings remain.
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(networkPatience.Milliseconds()))
			})
		},
	}
}

// Controllers is a host's view of the controllers, and of which one leads.
//
// A host could ask a controller who leads, and keep to the answer until a call fails. But a leader that is cut off says
// nothing, so its callers would hang, and pings frequent enough to notice would keep thousands of idle hosts busy. So a host
// keeps a quiet stream open to every controller, and whichever wins an election says so at once.
type Controllers struct {
	id    *Identity
	log   *slog.Logger
	ctx   context.Context
	seeds []string
	// own is this host's controller, if it has one.
	own atomic.Pointer[ownController]

	mu        sync.Mutex
	byAddress map[string]*controller
	leader    *leadership
	// leaderChanged is closed when leader changes.
	leaderChanged chan struct{}
}

// controller is the connection to one address.
type controller struct {
	address   string
	transport *http.Transport
	hosts     hostpbconnect.HostsClient
	drop      context.CancelFunc
	// roster is what it last said on a stream that is still open. If there is no such stream, failure says why.
	roster  *hostpb.Roster
	failure error
}

// leadership lasts while this host takes one controller for the leader. Calls to it end with ctx.
type leadership struct {
	*controller
	ctx context.Context
	end context.CancelFunc
}

// Follow follows the roster's controllers, and any at the seeds' addresses, until ctx ends.
func Follow(ctx context.Context, id *Identity, seeds []string, log *slog.Logger) *Controllers {
	c := &Controllers{
		id: id, log: log, ctx: ctx, seeds: seeds, byAddress: map[string]*controller{}, leaderChanged: make(chan struct{}),
	}
	c.Learn(id.Roster())
	return c
}

// Seek follows the controllers at these addresses, in place of the seeds before.
func (c *Controllers) Seek(seeds []string) {
	c.mu.Lock()
	c.seeds = seeds
	c.mu.Unlock()
	c.Learn(c.id.Roster())
}

// AwaitLeader reports whether there is one before ctx ends.
func (c *Controllers) AwaitLeader(ctx context.Context) bool { return c.awaitLeader(ctx) != nil }

// Learn keeps a roster if it is newer than the last, and follows the controllers that it lists.
func (c *Controllers) Learn(roster *hostpb.Roster) {
	if err := c.id.learn(roster); err != nil {
		c.log.Warn("the list of controllers was not saved", "error", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	addresses := slices.Clone(c.seeds)
	for _, m := range c.id.Roster().Controllers {
		addresses = append(addresses, m.Address)
	}
	for address, r := range c.byAddress {
		if !slices.Contains(addresses, address) {
			r.drop()
			delete(c.byAddress, address)
		}
	}
	for _, address := range addresses {
		if c.byAddress[address] == nil {
			ctx, drop := context.WithCancel(c.ctx)
			r := newController(address, c.id.clientTLS(isController))
			r.drop, r.transport.TLSHandshakeTimeout = drop, handshakePatience
			c.byAddress[address] = r
			go c.follow(ctx, r)
		}
	}
	c.chooseLeader()
}

func newController(address string, config *tls.Config) *controller {
	r := &controller{address: address, transport: &http.Transport{
		TLSClientConfig: config, DialContext: controllerDialer().DialContext, TLSHandshakeTimeout: hastyPatience,
		ForceAttemptHTTP2: true, DisableCompression: true,
		HTTP2: &http.HTTP2Config{SendPingTimeout: pingInterval, PingTimeout: pingPatience},
	}}
	r.hosts = hostpbconnect.NewHostsClient(r, "https://"+address, connect.WithAcceptCompression("gzip", nil, nil))
	return r
}

func (r *controller) Do(request *http.Request) (*http.Response, error) {
	rpc.SetWireVersion(request)
	return r.transport.RoundTrip(request)
}

// follow keeps a stream open to one controller, on which that sends the roster whenever it or the leader changes.
func (c *Controllers) follow(ctx context.Context, r *controller) {
	defer r.transport.CloseIdleConnections()
	var backoff rpc.Backoff
	for {
		stream, err := r.hosts.Follow(ctx, &hostpb.FollowRequest{})
		if err == nil {
			for stream.Receive() {
				c.noteAnswer(r, stream.Msg(), nil)
				c.Learn(stream.Msg())
			}
			err = cmp.Or(stream.Err(), errors.New("it hung up"))
			stream.Close()
		}
		if ctx.Err() != nil {
			return
		}
		c.noteAnswer(r, nil, err)
		if err := backoff.Wait(ctx); err != nil {
			return
		}
	}
}

func (c *Controllers) noteAnswer(r *controller, roster *hostpb.Roster, failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if failure != nil && (r.failure == nil || isRefusal(failure) != isRefusal(r.failure)) {
		c.log.Warn("no contact with a controller", "address", r.address, "error", ErrorText(failure))
	}
	r.roster, r.failure = roster, failure
	c.chooseLeader()
}

// chooseLeader picks the controller that says it leads in the latest term, and ends every call to the one before.
func (c *Controllers) chooseLeader() {
	var current, best *controller
	if c.leader != nil {
		current = c.leader.controller
	}
	if current != nil && c.byAddress[current.address] == current {
		best = current // a seed may be another address of the same controller, and a tie must not break its calls
	}
	for _, r := range c.byAddress {
		if r.leads() && (best == nil || !best.leads() || r.isLaterThan(best)) {
			best = r
		}
	}
	// A controller from before a restore may still think that it leads.
	if best != nil && (!best.leads() || best.roster.Epoch < c.id.Roster().Epoch) {
		best = nil
	}
	if best == current {
		return
	}
	if c.leader != nil {
		c.leader.end()
	}
	c.leader = nil
	if best != nil {
		c.leader = &leadership{controller: best}
		c.leader.ctx, c.leader.end = context.WithCancel(c.ctx)
	}
	close(c.leaderChanged)
	c.leaderChanged = make(chan struct{})
}

func (r *controller) leads() bool { return r.roster.GetTerm() != 0 }

func (r *controller) isLaterThan(other *controller) bool {
	return cmp.Or(cmp.Compare(r.roster.Epoch, other.roster.Epoch), cmp.Compare(r.roster.Term, other.roster.Term)) > 0
}

// awaitLeader returns the leader, or nil if ctx ends first.
func (c *Controllers) awaitLeader(ctx context.Context) *leadership {
	for {
		c.mu.Lock()
		leader, leaderChanged := c.leader, c.leaderChanged
		c.mu.Unlock()
		if leader != nil {
			return leader
		}
		select {
		case <-leaderChanged:
		case <-ctx.Done():
			return nil
		}
	}
}

// withLeader makes one attempt at a call, whose context ends if the leader changes. Its errors are as rpc.EncodeError makes them.
func (c *Controllers) withLeader(ctx context.Context, call func(context.Context, *controller) error) error {
	waiting, cancel := context.WithTimeout(ctx, electionWait)
	leader := c.awaitLeader(waiting)
	cancel()
	if leader == nil {
		return cmp.Or(c.CheckLeader(), unavailable(errors.New("a leader is being elected")))
	}
	ctx, cancel = context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(leader.ctx, cancel)
	defer stop()
	err := call(ctx, leader.controller)
	if err != nil && !connect.IsWireError(err) {
		return unavailable(fmt.Errorf("the controller at %s: %s", leader.address, ErrorText(err)))
	}
	return err
}

func unavailable(cause error) error {
	return rpc.EncodeError(connect.CodeUnavailable, fault.Hintf(fault.Unreachable, "%v", cause))
}

// isRefusal reports whether a controller turned this host away, or this host the controller, so that waiting will not help.
func isRefusal(err error) bool {
	if fault.Is(err, auth.Mismatch) || fault.Is(err, auth.Expired) || fault.Is(err, auth.BadToken) {
		return true
	}
	return connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeUnavailable
}

func refusalIn(err error) *fault.Error {
	if refusal, ok := errors.AsType[*fault.Error](err); ok {
		return refusal
	}
	return rpc.DecodeError(err)
}

// ErrorText writes an error and its hints on one line.
func ErrorText(err error) string {
	refusal := refusalIn(err)
	return strings.Join(append([]string{refusal.Error()}, refusal.Hints...), ": ")
}

// CheckLeader returns nil if there is a leader, and otherwise an error that says why not.
func (c *Controllers) CheckLeader() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leader != nil {
		return nil
	}
	outage := fault.Hintf(fault.Unreachable, "no controller leads, which takes a majority of the %d",
		len(c.id.Roster().Controllers))
	var refused error
	reached := false
	for _, address := range slices.Sorted(maps.Keys(c.byAddress)) {
		switch r := c.byAddress[address]; {
		case r.failure == nil:
			reached = true
		case isRefusal(r.failure):
			refused = r.failure
			fallthrough
		default:
			outage = outage.Hintf("%s: %s", address, ErrorText(r.failure))
		}
	}
	if refused != nil && !reached {
		return rpc.EncodeError(connect.CodePermissionDenied, refusalIn(refused))
	}
	return rpc.EncodeError(connect.CodeUnavailable, outage)
}
