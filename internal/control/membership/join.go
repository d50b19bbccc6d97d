package membership

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// NameInUse refuses a host that would take the place of one that may still be alive. The host asks again.
const NameInUse fault.Kind = "A host of that name may still be alive"

// NewToken records a join token, and returns its text.
func (r *Registry) NewToken(by admit.Actor, req *api.GetTokenRequest) (string, error) {
	switch _, err := hostlist.Expand(req.Hosts); {
	case req.Roles == 0 || req.Roles > uint32(auth.AllRoles) || req.Life <= 0:
		return "", fault.Hintf(fault.BadRequest, "a token needs roles and a time to live")
	case req.Rejoin && auth.Roles(req.Roles).Has(auth.Controller):
		return "", fault.Hintf(fault.BadRequest, "a controller cannot rejoin, as it would have forgotten its part of the log")
	case req.Dynamic && !auth.Roles(req.Roles).Has(auth.Compute):
		return "", fault.Hintf(fault.BadRequest, "only a host with the compute role can register a node")
	case err != nil:
		return "", fault.Hintf(fault.InvalidNode, "%v", err)
	}
	l, err := r.candidate.Leader()
	if err != nil {
		return "", err
	}
	record := &api.HostToken{
		Id: strings.ToLower(rand.Text()[:10]), Roles: req.Roles, Expiry: time.Now().Unix() + req.Life,
		Hosts: req.Hosts, Rejoin: req.Rejoin, Dynamic: req.Dynamic,
	}
	// A call that is repeated makes another token. Nobody has the text of the first.
	by.Key = ""
	if err := l.AddToken(by, record); err != nil {
		return "", err
	}
	token := &hostpb.Token{Id: record.Id, Roles: record.Roles, Expiry: record.Expiry, Hosts: record.Hosts}
	for _, m := range r.Roster().Controllers {
		token.Controllers = append(token.Controllers, m.Address)
	}
	return auth.TokenText(r.replica.Site().Authority, token), nil
}

// Join admits a host that has a token. A controller that does not lead only names the others.
func (r *Registry) Join(ctx context.Context, req *hostpb.JoinRequest) (*hostpb.Credentials, error) {
	m := &api.Member{Name: req.Member.GetName(), Key: req.Member.GetKey()}
	if r.replica.Site().GetAuthority() == nil {
		return nil, journal.ErrNotLeader
	}
	if len(m.Key) != ed25519.PublicKeySize || !validHostName(m.Name) {
		return nil, fault.Hintf(fault.BadRequest, "a host needs a key, and a name of up to 63 letters, digits, - and _")
	}
	leads := r.replica.Journal().Verify() == nil
	token, err := auth.Redeem(r.replica.Site(), req.Token, m.Name, time.Now())
	roles := auth.Roles(token.GetRoles())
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
	m.Roles, m.Token = token.Roles, token.Id
	r.replica.Read(func(s *state.State) { m.Dynamic = s.HostToken(token.Id).GetDynamic() })
	if m.Address, err = seenAt(ctx, req.Member.Address); err != nil {
		return nil, err
	}
	if err := r.succeed(m, callerIP(ctx)); err != nil {
		return nil, err
	}
	joiner := admit.Actor{Audit: func(*storepb.Result, admit.Owners) []*api.Transaction {
		info := "Roles=" + roles.String() + " Address=" + m.Address + " Token=" + m.Token
		return []*api.Transaction{{Action: "Add Hosts", Actor: "root", Host: m.Name, ByToken: true, Where: m.Name, Info: info}}
	}}
	if err := r.candidate.ChangeSiteFor(ctx, joiner, &storepb.SiteChange{Admit: m}); err != nil {
		return nil, err
	}
	r.log.Info("a host joined", "host", m.Name, "roles", roles, "address", m.Address)
	return r.Credentials(m.Name, m.Key)
}

func validHostName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	return name != "" && len(name) < 64 && strings.Trim(name, allowed) == ""
}

// succeed makes m the successor of the member with its name, if there is one and m's token is for rejoining.
//
// The old host may be cut off and not dead, and its jobs would run twice if the new one's word were taken that they are gone.
// So the new one must call from the old one's address, or wait until the cluster has given the old one up and has no run there.
//
// The old key is not revoked, as every host would be sent every key at every boot of a diskless one. It gets nothing from the
// leader, which knows members by their keys, and so no grant to call another host with.
func (r *Registry) succeed(m *api.Member, from string) (err error) {
	connected := r.candidate.Connected(m.Name)
	r.replica.Read(func(s *state.State) {
		old := s.Member(m.Name)
		if old == nil {
			return
		}
		if bytes.Equal(old.Key, m.Key) { // the answer to its last call was lost
			m.FormerKeys = old.FormerKeys
			return
		}
		if !s.HostToken(m.Token).GetRejoin() {
			return
		}
		was, _, _ := net.SplitHostPort(old.Address)
		switch {
		case old.Roles != m.Roles:
			err = fault.Hintf(auth.BadToken, "it is for the roles %v, and %s has %v",
				auth.Roles(m.Roles), m.Name, auth.Roles(old.Roles))
		case connected:
			err = fault.Hintf(NameInUse, "%s is connected, from %s", m.Name, was)
		case was != from && (!s.Silent(m.Name) && s.Powered(m.Name) || len(s.LaunchedOn(m.Name)) > 0):
			err = fault.Hintf(NameInUse, "%s was at %s; from another address it can rejoin once its node is down, "+
				"and no job waits to hear from it", m.Name, was)
		default:
			now := time.Now().Unix()
			m.FormerKeys = slices.DeleteFunc(slices.Clone(old.FormerKeys), func(k *api.FormerKey) bool { return k.Expiry < now })
			m.FormerKeys = append(m.FormerKeys, &api.FormerKey{Key: old.Key, Expiry: now + s.Site().Authority.CertificateLife})
		}
	})
	return err
}
