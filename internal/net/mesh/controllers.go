package mesh

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb/hostpbconnect"
)

// leaderPatience is how long a call waits here for an election, before its client is told to try again.
const leaderPatience = time.Second

// Controllers is a host's view of the controllers.
//
// Asking a leader whether it still leads would not do, since one that is cut off
// says nothing, and frequent pings would keep thousands of idle hosts busy. So a host holds
// a quiet stream to every controller, and whichever wins an election says so at once.
type Controllers struct {
	id    *Identity
	log   *slog.Logger
	ctx   context.Context
	seeds []string

	mu      sync.Mutex
	remotes map[string]*remote
	leader  *reign
	// elected is closed when leader changes.
	elected chan struct{}
}

// remote is a controller at one address.
type remote struct {
	address   string
	transport *http.Transport
	hosts     hostpbconnect.HostsClient
	drop      context.CancelFunc
	// roster is what it last said on a stream that is still open, or else failure is why there is none.
	roster  *hostpb.Roster
	failure error
}

// reign lasts while one controller is taken for the leader.
type reign struct {
	*remote
	ctx context.Context
	end context.CancelFunc
}

// Follow follows the roster's controllers, and any at the seeds' addresses, until ctx ends.
func Follow(ctx context.Context, id *Identity, seeds []string, log *slog.Logger) *Controllers {
	c := &Controllers{id: id, log: log, ctx: ctx, seeds: seeds, remotes: map[string]*remote{}, elected: make(chan struct{})}
	c.Learn(id.Roster())
	return c
}

// Learn takes a roster into account.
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
	for address, r := range c.remotes {
		if !slices.Contains(addresses, address) {
			r.drop()
			delete(c.remotes, address)
		}
	}
	for _, address := range addresses {
		if c.remotes[address] == nil {
			ctx, drop := context.WithCancel(c.ctx)
			r := newRemote(address, c.id.clientTLS(isController))
			r.drop, c.remotes[address] = drop, r
			go c.follow(ctx, r)
		}
	}
	c.elect()
}

func newRemote(address string, config *tls.Config) *remote {
	r := &remote{address: address, transport: &http.Transport{
		TLSClientConfig: config, DialContext: dialer().DialContext, TLSHandshakeTimeout: 10 * time.Second,
		ForceAttemptHTTP2: true, DisableCompression: true,
		HTTP2: &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 5 * time.Second},
	}}
	r.hosts = hostpbconnect.NewHostsClient(r, "https://"+address, connect.WithAcceptCompression("gzip", nil, nil))
	return r
}

func (r *remote) Do(request *http.Request) (*http.Response, error) {
	rpc.SetWireVersion(request)
	return r.transport.RoundTrip(request)
}

func (c *Controllers) follow(ctx context.Context, r *remote) {
	defer r.transport.CloseIdleConnections()
	for backoff := (rpc.Backoff{}); ; {
		stream, err := r.hosts.Follow(ctx, &hostpb.FollowRequest{})
		if err == nil {
			for stream.Receive() {
				c.heard(r, stream.Msg(), nil)
				c.Learn(stream.Msg())
			}
			err = cmp.Or(stream.Err(), errors.New("it hung up"))
			stream.Close()
		}
		if ctx.Err() != nil {
			return
		}
		c.heard(r, nil, err)
		if backoff.Wait(ctx) != nil {
			return
		}
	}
}

func (c *Controllers) heard(r *remote, roster *hostpb.Roster, failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if failure != nil && (r.failure == nil || isRefusal(failure) != isRefusal(r.failure)) {
		c.log.Warn("no contact with a controller", "address", r.address, "error", ErrorText(failure))
	}
	r.roster, r.failure = roster, failure
	c.elect()
}

// elect picks the controller that says it leads in the latest term, and ends every call to the one before.
func (c *Controllers) elect() {
	var best *remote
	if c.leader != nil && c.remotes[c.leader.address] == c.leader.remote {
		best = c.leader.remote // so that it stays, if a seed is another address of the same controller
	}
	for _, r := range c.remotes {
		if r.roster.GetTerm() != 0 && (best == nil || best.roster.GetTerm() == 0 ||
			cmp.Or(cmp.Compare(r.roster.Epoch, best.roster.Epoch), cmp.Compare(r.roster.Term, best.roster.Term)) > 0) {
			best = r
		}
	}
	if best != nil && (best.roster.GetTerm() == 0 || best.roster.Epoch < c.id.Roster().Epoch) {
		best = nil
	}
	if c.leader != nil && c.leader.remote == best || c.leader == nil && best == nil {
		return
	}
	if c.leader != nil {
		c.leader.end()
	}
	if c.leader = nil; best != nil {
		c.leader = &reign{remote: best}
		c.leader.ctx, c.leader.end = context.WithCancel(c.ctx)
	}
	close(c.elected)
	c.elected = make(chan struct{})
}

// awaitLeader returns the leader, or nil if ctx ends first.
func (c *Controllers) awaitLeader(ctx context.Context) *reign {
	for {
		c.mu.Lock()
		leader, elected := c.leader, c.elected
		c.mu.Unlock()
		if leader != nil {
			return leader
		}
		select {
		case <-elected:
		case <-ctx.Done():
			return nil
		}
	}
}

// withLeader makes one attempt at a call, whose context ends if the leader changes. Its errors are as rpc.EncodeError makes them.
func (c *Controllers) withLeader(ctx context.Context, call func(context.Context, *remote) error) error {
	waiting, cancel := context.WithTimeout(ctx, leaderPatience)
	leader := c.awaitLeader(waiting)
	cancel()
	if leader == nil {
		return cmp.Or(c.CheckLeader(), unavailable(errors.New("a leader is being elected")))
	}
	ctx, cancel = context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(leader.ctx, cancel)()
	err := call(ctx, leader.remote)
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
	return fault.Is(err, auth.Mismatch) || fault.Is(err, auth.Expired) || connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeUnavailable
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

// CheckLeader says why there is no leader, or returns nil if there is one.
func (c *Controllers) CheckLeader() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leader != nil {
		return nil
	}
	outage := fault.Hintf(fault.Unreachable, "no controller leads, which takes a majority of the %d", len(c.id.Roster().Controllers))
	var refused error
	heard := false
	for _, address := range slices.Sorted(maps.Keys(c.remotes)) {
		switch r := c.remotes[address]; {
		case r.failure == nil:
			heard = true
		case isRefusal(r.failure):
			refused = r.failure
			fallthrough
		default:
			outage = outage.Hintf("%s: %s", address, ErrorText(r.failure))
		}
	}
	if refused != nil && !heard {
		return rpc.EncodeError(connect.CodePermissionDenied, refusalIn(refused))
	}
	return rpc.EncodeError(connect.CodeUnavailable, outage)
}
