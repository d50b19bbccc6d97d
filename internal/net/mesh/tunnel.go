package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"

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

	// lent holds the grants that the leader last gave, for their owners' use while there is no leader.
	mu   sync.Mutex
	lent map[uint32][]byte
}

// maxLent bounds Tunnels.lent, which starts again when it is full.
const maxLent = 4096

// recall returns a job's last grant, after replacing it with fresh if that is not nil.
func (t *Tunnels) recall(jobID uint32, fresh []byte) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	if fresh != nil {
		if t.lent == nil || len(t.lent) == maxLent {
			t.lent = map[uint32][]byte{}
		}
		t.lent[jobID] = fresh
	}
	return t.lent[jobID]
}

// Outbound serves this host's processes.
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
	grant, err := id.open(request.Grant)
	if err != nil {
		return nil, err
	}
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

// vouchFor returns what to tell the other agent of the caller.
func (t *Tunnels) vouchFor(ctx context.Context, asked *hostpb.TunnelRequest) (*hostpb.TunnelRequest, error) {
	caller, _ := auth.CallerFrom(ctx)
	if asked.JobId == 0 {
		if caller.UID != t.Runs.Home.Owner {
			return nil, fault.Hintf(fault.AccessDenied, "only the keeper may call another keeper")
		}
		return &hostpb.TunnelRequest{Grant: asked.Grant}, nil
	}
	owned := func(signed []byte) bool {
		grant, err := t.Controllers.id.open(signed)
		return err == nil && grant.Uid == caller.UID
	}
	request := &hostpb.TunnelRequest{Uid: &caller.UID, Grant: t.Runs.Grant(asked.JobId)}
	if owned(request.Grant) {
		return request, nil
	}
	err := t.Controllers.withLeader(ctx, func(ctx context.Context, leader *remote) error {
		response, err := leader.site().GetGrant(ctx, &api.GetGrantRequest{JobId: asked.JobId})
		request.Grant, request.Operator = t.recall(asked.JobId, response.GetGrant()), response.GetOperator()
		return err
	})
	if connect.CodeOf(err) == connect.CodeUnavailable {
		if request.Grant = t.recall(asked.JobId, nil); owned(request.Grant) {
			return request, nil
		}
	}
	return request, err
}

// Inbound serves other hosts' agents.
func (t *Tunnels) Inbound(w http.ResponseWriter, r *http.Request) {
	keeper, err := t.admit(w, r)
	if err != nil {
		refuse(w, r, connect.CodeOf(err), err)
		return
	}
	defer keeper.Close()
	if remote, err := rpc.AcceptUpgrade(w); err == nil {
		defer context.AfterFunc(r.Context(), func() { remote.Close() })()
		wire.Relay(keeper, remote)
	}
}

func (t *Tunnels) admit(w http.ResponseWriter, r *http.Request) (net.Conn, error) {
	id, from, request := t.Controllers.id, auth.HostFrom(r.Context()), &hostpb.TunnelRequest{}
	if _, forUser := auth.CallerFrom(r.Context()); forUser {
		return nil, fault.Hintf(fault.AccessDenied, "only an agent may open a tunnel")
	}
	if err := readUpgrade(w, r, request); err != nil {
		return nil, err
	}
	grant, err := id.open(request.Grant)
	if err != nil {
		return nil, err
	}
	if err := auth.Admit(grant, request, from, id.Name); err != nil {
		return nil, err
	}
	if known, err := id.open(t.Runs.Grant(grant.JobId)); err == nil && known.Run > grant.Run {
		return nil, fault.Hintf(fault.AccessDenied, "the grant is for an earlier run of job %d", grant.JobId)
	}
	keeper, err := rpc.Keeper(t.Runs.Home).Dial()
	if err != nil {
		return nil, unavailable(fmt.Errorf("the keeper of %s: %w", id.Name, err))
	}
	caller := &hostpb.RemoteCaller{Uid: request.Uid, Operator: request.Operator, Host: from.Name, JobId: grant.JobId}
	if err := wire.New(keeper).Send(&hostpb.KeeperCall{WireVersion: api.WireVersion, Purpose: &hostpb.KeeperCall_Relayed{Relayed: caller}}); err != nil {
		return nil, unavailable(errors.Join(err, keeper.Close()))
	}
	return keeper, nil
}
