package service

import (
	"context"
	"math"
	"net/http"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/membership"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb/hostpbconnect"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// maxJoinBytes bounds what a host with no certificate may send.
const maxJoinBytes = 64 << 10

// NetworkHandler serves the auth.Host in each request's context: the API if it speaks for an auth.Caller,
// and else the hosts' own service. Until ctx ends, it calls tell with each new roster.
func (srv *Server) NetworkHandler(ctx context.Context, tell func(*hostpb.Roster)) http.Handler {
	forUsers, service := srv.Handler(), hostService{srv, srv.members.Publish(ctx, tell)}
	fromHosts := newIntake(func(ctx context.Context) string { return auth.HostFrom(ctx).Name })
	_, hosts := hostpbconnect.NewHostsHandler(service,
		connect.WithCodec(wire.Codec{}), connect.WithInterceptors(fromHosts), connect.WithCompressMinBytes(math.MaxInt))
	hosts = fromHosts.Wrap(hosts)
	_, joining := hostpbconnect.NewHostsHandler(service, connect.WithReadMaxBytes(maxJoinBytes))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		next, host := hosts, auth.HostFrom(r.Context())
		if _, forUser := auth.CallerFrom(r.Context()); forUser {
			next, err = forUsers, srv.members.Recognise(host)
		} else if r.URL.Path == hostpbconnect.HostsJoinProcedure {
			next = joining
		} else {
			err = authorizeHost(host, r.URL.Path, srv.members.Recognise)
		}
		if err != nil {
			_ = connect.NewErrorWriter().Write(w, r, onWire(err)) // the caller has gone
			return
		}
		next.ServeHTTP(w, r)
	})
}

// hostService is what hosts ask for themselves.
type hostService struct {
	server  *Server
	rosters *membership.Rosters
}

func (h hostService) Join(ctx context.Context, req *hostpb.JoinRequest) (*hostpb.Credentials, error) {
	credentials, err := h.server.members.Join(ctx, req)
	if fault.Is(err, membership.NameInUse) {
		return nil, rpc.EncodeError(connect.CodeUnavailable, err)
	}
	return credentials, onWire(err)
}

func (h hostService) CheckIn(ctx context.Context, req *hostpb.CheckInRequest) (*hostpb.Credentials, error) {
	credentials, err := h.server.members.CheckIn(ctx, auth.HostFrom(ctx), req)
	return credentials, onWire(err)
}

func (h hostService) Enlist(ctx context.Context, req *hostpb.EnlistRequest) (*hostpb.EnlistResponse, error) {
	response, err := h.server.members.Enlist(auth.HostFrom(ctx).Name, req)
	return response, onWire(err)
}

func (h hostService) Configure(ctx context.Context, req *hostpb.ConfigureRequest) (*hostpb.ConfigureResponse, error) {
	if req.Config.GetMode() != api.Mode_SITE || h.server.replica.Config().Pilots {
		return nil, onWire(fault.Hintf(fault.BadRequest, "that is not a site's configuration"))
	}
	h.server.configuring.Lock()
	defer h.server.configuring.Unlock()
	l, err := h.server.candidate.Leader()
	if err == nil {
		entry, _ := users.Lookup(req.Uid) // its number will do
		by := origin{uid: req.Uid, name: entry.Name, host: auth.HostFrom(ctx).Name}
		err = l.Configure(admit.Actor{Audit: by.auditor(apiconnect.SluiceReconfigureProcedure, nil)}, req.Config)
	}
	if err == nil {
		err = l.ChangeSite(admit.Actor{}, &storepb.SiteChange{Source: req.Source})
	}
	return &hostpb.ConfigureResponse{}, onWire(err)
}

func (h hostService) Follow(ctx context.Context, _ *hostpb.FollowRequest, stream *connect.ServerStream[hostpb.Roster]) error {
	for {
		roster, changed := h.rosters.Latest()
		if err := stream.Send(roster); err != nil {
			return err
		}
		if err := await(ctx, changed); err != nil {
			return onWire(err)
		}
	}
}

func (h hostService) ExportHistory(
	ctx context.Context, req *hostpb.ExportHistoryRequest, stream *connect.ServerStream[hostpb.HistoryPage],
) error {
	waiting, cancel := context.WithTimeout(ctx, membership.PeerPatience)
	defer cancel()
	r := h.server.replica
	caughtUp := func(s *state.State) bool { return max(s.Index(), r.History().Applied()) >= req.UpTo }
	if err := r.Await(waiting, caughtUp); err != nil {
		return onWire(journal.ErrNotLeader)
	}
	return onWire(r.History().Export(ctx, req.After, req.UpTo, stream.Send))
}

func (h hostService) Link(ctx context.Context, stream *connect.BidiStream[hostpb.Report, hostpb.Order]) error {
	host := auth.HostFrom(ctx)
	return onWire(h.server.candidate.ServeHost(ctx, host.Name, &hostLink{stream, host, h.server.replica}))
}

// hostLink keeps jobs from a host that is not trusted with them, even if the configuration has a node of its name.
type hostLink struct {
	stream  *connect.BidiStream[hostpb.Report, hostpb.Order]
	host    *auth.Host
	replica *replica.Replica
}

func (l *hostLink) check() (err error) {
	if !l.host.Roles.Has(auth.Compute) {
		l.replica.Read(func(s *state.State) {
			if len(s.NodesOf(l.host.Name)) > 0 {
				err = fault.Hintf(fault.AccessDenied, "the configuration has a node on %s, which joined without the compute role",
					l.host.Name)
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
