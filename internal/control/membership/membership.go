// Package membership keeps who belongs to a site: hosts joining and being revoked, their certificates,
// the roster that every host follows, and which controllers vote.
package membership

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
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

// Join admits a host that has a token. A controller that does not lead only names the others.
func (r *Registry) Join(ctx context.Context, req *hostpb.JoinRequest) (*hostpb.Credentials, error) {
	site, m := r.replica.Site(), req.Member
	if site.GetAuthority() == nil {
		return nil, journal.ErrNotLeader
	}
	if len(m.GetKey()) != ed25519.PublicKeySize || !validHostName(m.Name) {
		return nil, fault.Hintf(fault.BadRequest, "a host needs a key, and a name of up to 63 letters, digits, - and _")
	}
	leads := r.replica.Journal().Verify() == nil
	roles, err := auth.Redeem(r.replica.Site(), req.Token, m.Name, time.Now())
	switch {
	case !leads:
		return &hostpb.Credentials{Roster: &hostpb.Roster{Controllers: r.Roster().Controllers}}, nil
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
	joiner := admit.Actor{Audit: func(*storepb.Result, admit.Owners) []*api.Transaction {
		info := "Roles=" + roles.String() + " Address=" + m.Address
		return []*api.Transaction{{Action: "Add Hosts", Actor: "root", Host: m.Name, ByToken: true, Where: m.Name, Info: info}}
	}}
	if err := r.candidate.ChangeSiteFor(ctx, joiner, &storepb.SiteChange{Admit: m}); err != nil {
		return nil, err
	}
	r.log.Info("a host joined", "host", m.Name, "roles", roles, "address", m.Address)
	return r.Credentials(m.Name)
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
func (r *Registry) Credentials(name string) (*hostpb.Credentials, error) {
	var m *api.Member
	var authority *storepb.Authority
	r.replica.Read(func(s *state.State) { m, authority = s.Member(name), s.Site().GetAuthority() })
	if m == nil {
		return nil, fault.New(auth.NoCertificate)
	}
	certificate, err := auth.Issue(authority, m, time.Now())
	return &hostpb.Credentials{
		Certificate: certificate, Authority: authority.Certificate, Address: m.Address, Roster: r.Roster(),
	}, err
}

// CheckIn renews a host's certificate, and records where it now is.
func (r *Registry) CheckIn(ctx context.Context, host *auth.Host, req *hostpb.CheckInRequest) (*hostpb.Credentials, error) {
	address, err := seenAt(ctx, req.Address)
	if err != nil {
		return nil, err
	}
	credentials, err := r.Credentials(host.Name)
	if err == nil && address != credentials.Address && !host.Roles.Has(auth.Controller) {
		credentials.Address = address
		moved := &api.Member{Name: host.Name, Address: address, Roles: uint32(host.Roles), Key: host.Key}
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
		for _, share := range j.Allocation.GetShares() {
			if hosts[share.Host] == nil {
				hosts[share.Host] = &hostpb.GrantHost{Name: share.Host, Address: s.Member(share.Host).GetAddress()}
				grant.Hosts = append(grant.Hosts, hosts[share.Host])
			}
			hosts[share.Host].Nodes = append(hosts[share.Host].Nodes, share.Node)
		}
	})
	return auth.Sign(authority, grant)
}
