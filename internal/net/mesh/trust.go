package mesh

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// learn keeps a roster if it is later than the last, and cuts off the hosts that it revokes.
func (id *Identity) learn(roster *hostpb.Roster) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	if roster.Epoch < id.roster.Epoch || roster.Epoch == id.roster.Epoch && roster.Version <= id.roster.Version {
		return nil
	}
	id.roster = roster
	known := len(id.lineage)
	err := id.learnLineage(roster.Authorities)
	if len(id.lineage) > known {
		select {
		case id.rotated <- struct{}{}:
		default:
		}
	}
	for _, key := range roster.Revoked {
		if t, ok := id.trusted[string(key)]; ok {
			t.end()
			delete(id.trusted, string(key))
		}
	}
	return errors.Join(err, storeRoster(id.home, roster))
}

// learnLineage keeps the authorities' certificates if they go further than those that the host has.
// It then cuts off whoever was let in as a controller on an earlier one's word alone. Other hosts' steps are left connected.
func (id *Identity) learnLineage(certificates [][]byte) error {
	if len(certificates) <= len(id.lineage) {
		return nil
	}
	lineage, err := auth.ParseLineage(certificates)
	if err != nil {
		return err
	}
	id.lineage = lineage
	for key, t := range id.trusted {
		if t.host.Roles.Has(auth.Controller) && id.isOutdated(t.host) {
			t.end()
			delete(id.trusted, key)
		}
	}
	return nil
}

// isOutdated reports whether only an authority that was replaced vouches for a host.
// The roster vouches for controllers by their keys. Else they could refuse each other, and have no leader to renew at.
func (id *Identity) isOutdated(host *auth.Host) bool {
	return host.Generation < len(id.lineage) && !slices.ContainsFunc(id.roster.Controllers, func(m *api.Member) bool {
		return m.Name == host.Name && bytes.Equal(m.Key, host.Key) && auth.Roles(m.Roles) == host.Roles
	})
}

// checkCurrent refuses an outdated host. A host of the cluster renews within moments, so the refusal is one to retry.
func (id *Identity) checkCurrent(host *auth.Host) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.isOutdated(host) {
		return fault.Hintf(auth.Outdated, "that of %s is from before the cluster's authority was rotated", host.Name)
	}
	return nil
}

// verify returns the host that a peer's certificates show.
func (id *Identity) verify(chain []*x509.Certificate) (*auth.Host, error) {
	host, err := id.authorities().Verify(chain, time.Now())
	if err != nil {
		return nil, err
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.isRevoked(host) {
		return nil, revoked(host)
	}
	return host, nil
}

func (id *Identity) isRevoked(host *auth.Host) bool {
	return slices.ContainsFunc(id.roster.Revoked, func(key []byte) bool { return bytes.Equal(key, host.Key) })
}

// trustFor returns a context that ends if a host is revoked before done is called.
func (id *Identity) trustFor(host *auth.Host) (_ context.Context, done func()) {
	id.mu.Lock()
	defer id.mu.Unlock()
	key := string(host.Key)
	t := id.trusted[key]
	if t == nil {
		t = &trust{host: host}
		t.ctx, t.end = context.WithCancel(context.Background())
		id.trusted[key] = t
	}
	if t.calls == 0 && id.isRevoked(host) { // since its connection was verified
		t.end()
	}
	t.calls++
	return t.ctx, func() {
		id.mu.Lock()
		defer id.mu.Unlock()
		if t.calls--; t.calls == 0 && id.trusted[key] == t {
			delete(id.trusted, key)
		}
	}
}

func revoked(host *auth.Host) error {
	return fault.Hintf(auth.Revoked, "to bring %s back, empty its state folder and join with a new token", host.Name)
}

// checkGrant decodes a grant, if this cluster's authority signed it.
// Just after a rotation, one of the two hosts may not have heard of it. So the refusal is one to retry.
func (id *Identity) checkGrant(signed []byte) (*hostpb.Grant, error) {
	grant := &hostpb.Grant{}
	if err := auth.Open(id.authorities().Key(), signed, grant); err != nil {
		return nil, unavailable(fmt.Errorf("the job's grant is refused: %w", err))
	}
	return grant, nil
}

// clientTLS is for calling a host of this cluster. accept checks that it is the one that was meant.
func (id *Identity) clientTLS(accept func(*auth.Host) error) *tls.Config {
	config := pinned(func(chain []*x509.Certificate) error {
		host, err := id.verify(chain)
		if fault.Is(err, auth.Revoked) {
			return fmt.Errorf("%s was revoked", chain[0].Subject.CommonName)
		} else if err != nil {
			return err
		}
		return cmp.Or(id.checkCurrent(host), accept(host))
	})
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return id.certificate.Load(), nil
	}
	return config
}

// pinned checks a server with verify alone. Hosts are known by the cluster's own authority and names, so TLS's usual check, of
// a DNS name against the system's authorities, is turned off.
func pinned(verify func([]*x509.Certificate) error) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error { return verify(state.PeerCertificates) },
	}
}

func isController(host *auth.Host) error {
	if !host.Roles.Has(auth.Controller) {
		return fmt.Errorf("%s is not a controller", host.Name)
	}
	return nil
}
