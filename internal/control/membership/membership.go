// Package membership keeps who belongs to a site: hosts joining and being revoked, their certificates,
// the roster that every host follows, and which controllers vote.
package membership

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Registry answers for a site's members, from one controller's copy of the record.
type Registry struct {
	replica   *replica.Replica
	candidate *leader.Candidate
	log       *slog.Logger
	// editing is held while the members of the log are read and then changed.
	editing sync.Mutex
}

// New returns the registry of a controller.
func New(r *replica.Replica, candidate *leader.Candidate, log *slog.Logger) *Registry {
	return &Registry{replica: r, candidate: candidate, log: log}
}

func (r *Registry) leads() bool {
	_, err := r.candidate.Leader()
	return err == nil
}

// Recognise checks a certificate against the record, which only the leader can.
func (r *Registry) Recognise(host *auth.Host) (err error) {
	r.replica.Read(func(s *state.State) {
		if m := s.Member(host.Name); !r.leads() {
			err = journal.ErrNotLeader
		} else if !bytes.Equal(m.GetKey(), host.Key) || auth.Roles(m.Roles) != host.Roles {
			err = fault.Hintf(auth.NoCertificate,
				"the cluster has no record of this key for %s; empty its state folder and join again", host.Name)
		}
	})
	return err
}

// seenAt completes an address that has only a port.
func seenAt(ctx context.Context, address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || len(address) > 300 {
		return "", fault.Hintf(fault.BadRequest, "an address is HOST:PORT")
	}
	return net.JoinHostPort(cmp.Or(host, callerIP(ctx)), port), nil
}

func callerIP(ctx context.Context) (ip string) {
	if call, ok := connect.CallInfoForHandlerContext(ctx); ok {
		ip, _, _ = net.SplitHostPort(call.Peer().Addr)
	}
	return ip
}

// Credentials makes a new certificate for a member, if it still has that key.
func (r *Registry) Credentials(name string, key []byte) (*hostpb.Credentials, error) {
	var m *api.Member
	var authority *storepb.Authority
	r.replica.Read(func(s *state.State) { m, authority = s.Member(name), s.Site().GetAuthority() })
	if m == nil || !bytes.Equal(m.Key, key) {
		return nil, fault.New(auth.NoCertificate)
	}
	certificate, err := auth.Issue(authority, m, time.Now())
	return &hostpb.Credentials{
		Certificate: certificate, Authority: authority.Certificate, Predecessors: authority.Predecessors,
		Address: m.Address, Roster: r.Roster(),
	}, err
}

// CheckIn renews a host's certificate, and records where it now is.
func (r *Registry) CheckIn(ctx context.Context, host *auth.Host, req *hostpb.CheckInRequest) (*hostpb.Credentials, error) {
	address, err := seenAt(ctx, req.Address)
	if err != nil {
		return nil, err
	}
	credentials, err := r.Credentials(host.Name, host.Key)
	if err == nil && address != credentials.Address && !host.Roles.Has(auth.Controller) {
		credentials.Address = address
		moved := &api.Member{}
		r.replica.Read(func(s *state.State) { proto.Merge(moved, s.Member(host.Name)) })
		if !bytes.Equal(moved.Key, host.Key) {
			return nil, fault.New(auth.NoCertificate)
		}
		moved.Address = address
		err = r.candidate.ChangeSite(ctx, &storepb.SiteChange{Admit: moved})
	}
	return credentials, err
}

// Grant signs the grant of a job's run.
func Grant(r *replica.Replica, j *api.Job) []byte {
	grant := &hostpb.Grant{JobId: j.Id, Run: j.Run, Uid: j.Owner.Uid}
	var authority *storepb.Authority
	r.Read(func(s *state.State) {
		authority = s.Site().Authority
		hosts := map[string]*hostpb.GrantHost{}
		add := func(name string) {
			if hosts[name] == nil {
				hosts[name] = &hostpb.GrantHost{Name: name, Address: s.Member(name).GetAddress()}
				grant.Hosts = append(grant.Hosts, hosts[name])
			}
		}
		add(job.FirstHost(j))
		for _, share := range j.Allocation.GetShares() {
			add(share.Host)
			hosts[share.Host].Nodes = append(hosts[share.Host].Nodes, share.Node)
		}
	})
	return auth.Sign(authority, grant)
}
