package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Tunnels joins a process on one host to the keeper of another, through both
// agents. The controller signs who may call, and carries none of the traffic.
type Tunnels struct {
	Controllers *Controllers
	Runs        Runs

	mu sync.Mutex
	// cached holds the grants that the leader last gave, so that their owners can start steps while there is no leader.
	cached map[uint32][]byte
}

// maxCached bounds Tunnels.cached, which starts again when it is full.
const maxCached = 4096

func (t *Tunnels) cacheGrant(jobID uint32, grant []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cached == nil || len(t.cached) == maxCached {
		t.cached = map[uint32][]byte{}
	}
	t.cached[jobID] = grant
}

func (t *Tunnels) cachedGrant(jobID uint32) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.cached[jobID]
}

// Outbound opens a tunnel for a process of this host.
func (t *Tunnels) Outbound(w http.ResponseWriter, r *http.Request) {
	remote, err := t.dial(w, r)
	if err != nil {
		refuse(w, r, connect.CodeOf(err), err)
		return
	}
	defer remote.Close()
	if local, err := rpc.AcceptUpgrade(w); err == nil {
		wire.Relay(local, remote)
	}
}

func (t *Tunnels) dial(w http.ResponseWriter, r *http.Request) (net.Conn, error) {
	id, asked := t.Controllers.id, &hostpb.TunnelRequest{}
	if err := readUpgrade(w, r, asked); err != nil {
		return nil, err
	}
	request, err := t.vouchFor(r.Context(), asked)
	if err != nil {
		return nil, err
	}
	grant, err := id.checkGrant(request.Grant)
	if err != nil {
		return nil, err
	}
	// A user reaches the first host, and a keeper the host of the node that it names.
	i := slices.IndexFunc(grant.Hosts, func(h *hostpb.GrantHost) bool {
		return request.Uid != nil || h.Name == asked.Node || slices.Contains(h.Nodes, asked.Node)
	})
	if i < 0 {
		return nil, fault.Hintf(fault.InvalidNode, "job %d has no node %s", grant.JobId, asked.Node)
	}
	target := grant.Hosts[i]
	return id.upgrade(r.Context(), target.Address, func(host *auth.Host) error {
		if host.Name != target.Name {
			return fmt.Errorf("%s answers at %s, where %s should", host.Name, target.Address, target.Name)
		}
		return nil
	}, rpc.TunnelPath, request)
}

// vouchFor makes the request to the other agent: who calls, and a grant that allows it. A keeper brings its own. For a user it
// is the one kept for a run here, or else one from the leader, or while there is no leader, the last that it gave.
func (t *Tunnels) vouchFor(ctx context.Context, asked *hostpb.TunnelRequest) (*hostpb.TunnelRequest, error) {
	caller, _ := auth.CallerFrom(ctx)
	if asked.Log != nil {
		request := &hostpb.TunnelRequest{Uid: &caller.UID}
		return request, t.Controllers.withLeader(ctx, func(ctx context.Context, leader *controller) error {
			response, err := leader.site().GetGrant(ctx, &api.GetGrantRequest{Log: asked.Log})
			request.Grant, request.Operator = response.GetGrant(), response.GetOperator()
			return err
		})
	}
	if asked.JobId == 0 {
		if caller.UID != t.Runs.Home.Owner {
			return nil, fault.Hintf(fault.AccessDenied, "only the keeper may call another keeper")
		}
		return &hostpb.TunnelRequest{Grant: asked.Grant}, nil
	}
	owned := func(signed []byte) bool {
		grant, err := t.Controllers.id.checkGrant(signed)
		return err == nil && grant.Uid == caller.UID
	}
	request := &hostpb.TunnelRequest{Uid: &caller.UID, Grant: t.Runs.Grant(asked.JobId)}
	if owned(request.Grant) {
		return request, nil
	}
	err := t.Controllers.withLeader(ctx, func(ctx context.Context, leader *controller) error {
		response, err := leader.site().GetGrant(ctx, &api.GetGrantRequest{JobId: asked.JobId})
		if grant := response.GetGrant(); grant != nil {
			t.cacheGrant(asked.JobId, grant)
		}
		request.Grant, request.Operator = t.cachedGrant(asked.JobId), response.GetOperator()
		return err
	})
	if connect.CodeOf(err) == connect.CodeUnavailable {
		request.Grant = t.cachedGrant(asked.JobId)
		if owned(request.Grant) {
			return request, nil
		}
	}
	return request, err
}

// Inbound is the far end of Outbound: it joins another host's agent to this host's keeper.
func (t *Tunnels) Inbound(w http.ResponseWriter, r *http.Request) {
	keeper, err := t.admit(w, r)
	if err != nil {
		refuse(w, r, connect.CodeOf(err), err)
		return
	}
	defer keeper.Close()
	if remote, err := rpc.AcceptUpgrade(w); err == nil {
		stop := context.AfterFunc(r.Context(), func() { remote.Close() }) // as when the other host is revoked
		defer stop()
		wire.Relay(keeper, remote)
	}
}

// admit checks a request for a tunnel, connects to the keeper, and tells that who calls.
func (t *Tunnels) admit(w http.ResponseWriter, r *http.Request) (net.Conn, error) {
	id, from, request := t.Controllers.id, auth.HostFrom(r.Context()), &hostpb.TunnelRequest{}
	if _, forUser := auth.CallerFrom(r.Context()); forUser {
		return nil, fault.Hintf(fault.AccessDenied, "only an agent may open a tunnel")
	}
	if err := readUpgrade(w, r, request); err != nil {
		return nil, err
	}
	grant, err := id.checkGrant(request.Grant)
	if err != nil {
		return nil, err
	}
	if err := auth.Admit(grant, request, from, id.Name); err != nil {
		return nil, err
	}
	if grant.Log != nil {
		if time.Now().Unix() > grant.Log.Expiry {
			return nil, fault.Hintf(fault.AccessDenied, "the grant for the log has expired; is the clock of %s right?", id.Name)
		}
	} else if known, err := id.checkGrant(t.Runs.Grant(grant.JobId)); err == nil && known.Run > grant.Run {
		return nil, fault.Hintf(fault.AccessDenied, "the grant is for an earlier run of job %d", grant.JobId)
	}
	keeper, err := rpc.Keeper(t.Runs.Home).Dial()
	if err != nil {
		return nil, unavailable(fmt.Errorf("the keeper of %s: %w", id.Name, err))
	}
	caller := &hostpb.RemoteCaller{
		Uid: request.Uid, Operator: request.Operator, Host: from.Name, JobId: grant.JobId, Run: grant.Run, Log: grant.Log,
	}
	preface := &hostpb.KeeperCall{WireVersion: api.WireVersion, Purpose: &hostpb.KeeperCall_Relayed{Relayed: caller}}
	if err := wire.New(keeper).Send(preface); err != nil {
		return nil, unavailable(errors.Join(err, keeper.Close()))
	}
	return keeper, nil
}
