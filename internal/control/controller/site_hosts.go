package controller

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb/hostpbconnect"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// hostRight is the roles, any one of which lets a host call a procedure.
type hostRight struct {
	procedure string
	roles     auth.Roles
	// anyController answers it, though its state may be too old to know the caller.
	anyController bool
}

// hostRights is rights for the calls that hosts make for themselves. Only Join is open to strangers.
var hostRights = []hostRight{
	{hostpbconnect.HostsFollowProcedure, auth.AllRoles, true},
	{hostpbconnect.HostsCheckInProcedure, auth.AllRoles, false},
	{hostpbconnect.HostsLinkProcedure, auth.AllRoles, false},
	{hostpbconnect.HostsConfigureProcedure, auth.Admin, false},
	{hostpbconnect.HostsEnlistProcedure, auth.Controller, false},
	{hostpbconnect.HostsExportHistoryProcedure, auth.Controller, true},
}

// maxJoinBytes bounds what a stranger may send.
const maxJoinBytes = 64 << 10

// NetworkHandler serves the auth.Host in each request's context: the API if it speaks for an auth.Caller, and else the hosts' own service.
// Until ctx ends, it calls tell with each new roster.
func (c *Controller) NetworkHandler(ctx context.Context, tell func(*hostpb.Roster)) http.Handler {
	users, service := c.Handler(), hostService{c, &board{}}
	service.board.post(c.Roster())
	go c.watchRoster(ctx, service.board, tell)
	_, hosts := hostpbconnect.NewHostsHandler(service, connect.WithCodec(wire.Codec{}), connect.WithReadMaxBytes(MaxRequestBytes), connect.WithCompressMinBytes(math.MaxInt))
	_, strangers := hostpbconnect.NewHostsHandler(service, connect.WithReadMaxBytes(maxJoinBytes))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		next, host := hosts, auth.HostFrom(r.Context())
		if _, forUser := auth.CallerFrom(r.Context()); forUser {
			next, err = users, c.recognise(host)
		} else if r.URL.Path == hostpbconnect.HostsJoinProcedure {
			next = strangers
		} else {
			err = c.authorizeHost(host, r.URL.Path)
		}
		if err != nil {
			_ = connect.NewErrorWriter().Write(w, r, onWire(err)) // the caller has gone
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (c *Controller) authorizeHost(host *auth.Host, procedure string) error {
	i := slices.IndexFunc(hostRights, func(r hostRight) bool { return r.procedure == procedure })
	switch {
	case host == nil || i < 0:
		return fault.Hintf(fault.AccessDenied, "no host may call %s", procedure)
	case !host.Roles.Has(hostRights[i].roles):
		return fault.Hintf(fault.AccessDenied, "that takes a host with the role %v, and %s has %v", hostRights[i].roles, host.Name, host.Roles)
	case hostRights[i].anyController:
		return nil
	}
	return c.recognise(host)
}

// recognise checks a certificate against the record, which only the leader can.
func (c *Controller) recognise(host *auth.Host) (err error) {
	c.Read(func(s *state.State) {
		if m := s.Member(host.Name); c.lead == nil {
			err = journal.ErrNotLeader
		} else if !bytes.Equal(m.GetKey(), host.Key) || auth.Roles(m.Roles) != host.Roles {
			err = fault.Hintf(auth.NoCertificate, "the cluster has no record of this key for %s; empty its state folder and join again", host.Name)
		}
	})
	return err
}

// hostService is what hosts ask for themselves.
type hostService struct {
	*Controller
	board *board
}

func (c hostService) Join(ctx context.Context, req *hostpb.JoinRequest) (*hostpb.Credentials, error) {
	credentials, err := c.join(ctx, req)
	return credentials, onWire(err)
}

func (c hostService) join(ctx context.Context, req *hostpb.JoinRequest) (*hostpb.Credentials, error) {
	site, m := c.site(), req.Member
	if site.GetAuthority() == nil {
		return nil, journal.ErrNotLeader
	}
	if len(m.GetKey()) != ed25519.PublicKeySize || !validHostName(m.Name) {
		return nil, fault.Hintf(fault.BadRequest, "a host needs a key, and a name of up to 63 letters, digits, - and _")
	}
	leads := c.journal.Verify() == nil
	roles, err := auth.Redeem(c.site(), req.Token, m.Name, time.Now())
	switch {
	case !leads:
		return &hostpb.Credentials{Roster: &hostpb.Roster{Controllers: c.Roster().Controllers}}, nil
	case err != nil:
		return nil, err
	case req.Controller && !roles.Has(auth.Controller):
		return nil, fault.Hintf(auth.BadToken, "it is for the roles %v; make one with `sluice token --roles controller`", roles)
	case !req.Controller && roles.Has(auth.Controller):
		return nil, fault.Hintf(auth.BadToken, "it is for a controller; use it with `sluice controller`")
	}
	m.Roles = uint32(roles)
	if m.Address, err = seenAt(ctx, m.Address); err != nil {
		return nil, err
	}
	if err := c.ChangeSite(ctx, &storepb.SiteChange{Admit: m}); err != nil {
		return nil, err
	}
	c.log.Info("a host joined", "host", m.Name, "roles", roles, "address", m.Address)
	return c.Credentials(m.Name)
}

func validHostName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	return name != "" && len(name) < 64 && strings.Trim(name, allowed) == ""
}

// seenAt completes an address that has only a port.
func seenAt(ctx context.Context, address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || len(address) > 300 {
		return "", fault.Hintf(fault.BadRequest, "an address is HOST:PORT")
	}
	if call, ok := connect.CallInfoForHandlerContext(ctx); ok && host == "" {
		host, _, _ = net.SplitHostPort(call.Peer().Addr)
	}
	return net.JoinHostPort(host, port), nil
}

// Credentials makes a member a new certificate.
func (c *Controller) Credentials(name string) (*hostpb.Credentials, error) {
	var m *api.Member
	var authority *storepb.Authority
	c.Read(func(s *state.State) { m, authority = s.Member(name), s.Site().GetAuthority() })
	if m == nil {
		return nil, fault.New(auth.NoCertificate)
	}
	certificate, err := auth.Issue(authority, m, time.Now())
	return &hostpb.Credentials{Certificate: certificate, Authority: authority.Certificate, Address: m.Address, Roster: c.Roster()}, err
}

func (c hostService) CheckIn(ctx context.Context, req *hostpb.CheckInRequest) (*hostpb.Credentials, error) {
	host := auth.HostFrom(ctx)
	address, err := seenAt(ctx, req.Address)
	if err != nil {
		return nil, onWire(err)
	}
	credentials, err := c.Credentials(host.Name)
	if err == nil && address != credentials.Address && !host.Roles.Has(auth.Controller) {
		credentials.Address = address
		err = c.ChangeSite(ctx, &storepb.SiteChange{Admit: &api.Member{Name: host.Name, Address: address, Roles: uint32(host.Roles), Key: host.Key}})
	}
	return credentials, onWire(err)
}

// Roster returns what every host must know, as this controller has it.
func (c *Controller) Roster() (roster *hostpb.Roster) {
	c.Read(func(s *state.State) {
		roster = &hostpb.Roster{Epoch: s.Epoch(), Version: s.Site().GetVersion(), Revoked: s.Site().GetRevoked()}
		for _, m := range s.Site().GetMembers() {
			if auth.Roles(m.Roles).Has(auth.Controller) {
				roster.Controllers = append(roster.Controllers, m)
			}
		}
		if c.lead != nil {
			roster.Term = c.journal.Term()
		}
	})
	return roster
}

func (c hostService) Link(ctx context.Context, stream *connect.BidiStream[hostpb.Report, hostpb.Order]) error {
	host := auth.HostFrom(ctx)
	return onWire(c.ServeHost(ctx, host.Name, &hostLink{stream, host, c.Controller}))
}

// hostLink keeps jobs from a host that is not trusted with them, even if the configuration has a node of its name.
type hostLink struct {
	stream     *connect.BidiStream[hostpb.Report, hostpb.Order]
	host       *auth.Host
	controller *Controller
}

func (l *hostLink) check() (err error) {
	if !l.host.Roles.Has(auth.Compute) {
		l.controller.Read(func(s *state.State) {
			if len(s.NodesOf(l.host.Name)) > 0 {
				err = fault.Hintf(fault.AccessDenied, "the configuration has a node on %s, which joined without the compute role", l.host.Name)
			}
		})
	}
	return err
}

func (l *hostLink) Send(order *hostpb.Order) error {
	if err := l.check(); err != nil {
		return err
	}
	return l.stream.Send(order)
}

func (l *hostLink) Recv() (*hostpb.Report, error) {
	if err := l.check(); err != nil {
		return nil, err
	}
	return l.stream.Receive()
}

func (c hostService) Configure(ctx context.Context, req *hostpb.ConfigureRequest) (*hostpb.ConfigureResponse, error) {
	if req.Config.GetMode() != api.Mode_SITE {
		return nil, onWire(fault.Hintf(fault.BadRequest, "that is not a site's configuration"))
	}
	c.editing.Lock()
	defer c.editing.Unlock()
	_, err := c.propose(ctx, &storepb.Command{Action: &storepb.Command_Configure{Configure: req.Config}})
	if err == nil {
		err = c.ChangeSite(ctx, &storepb.SiteChange{Source: req.Source})
	}
	return &hostpb.ConfigureResponse{}, onWire(err)
}

func (c hostService) Enlist(ctx context.Context, req *hostpb.EnlistRequest) (*hostpb.EnlistResponse, error) {
	c.editing.Lock()
	defer c.editing.Unlock()
	var m *api.Member
	response := &hostpb.EnlistResponse{}
	c.Read(func(s *state.State) { m, response.Index = s.Member(auth.HostFrom(ctx).Name), s.Index() })
	if m == nil {
		return nil, onWire(fault.New(auth.Revoked))
	}
	if !req.Vote && slices.Contains(c.voters(), m.Name) {
		return response, nil
	}
	if err := c.journal.Add(journal.Member{Name: m.Name, Address: m.Address, Learner: !req.Vote}); err != nil {
		return nil, onWire(fmt.Errorf("adding %s: %w", m.Name, err))
	}
	return response, nil
}

// Votes reports whether this controller knows that it counts toward the majority.
func (c *Controller) Votes() bool { return slices.Contains(c.voters(), c.options.Journal.Self.Name) }
