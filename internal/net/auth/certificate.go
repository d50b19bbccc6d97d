package auth

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// backdate lets a host whose clock is behind accept a new certificate.
const backdate = 24 * time.Hour

// The refusals of a host.
const (
	NoCertificate fault.Kind = "This host has not joined the cluster"
	Mismatch      fault.Kind = "Cluster mismatch"
	Expired       fault.Kind = "A host's certificate is not valid now"
	Revoked       fault.Kind = "This host was revoked"
	BadToken      fault.Kind = "The join token was refused"
	Outdated      fault.Kind = "A host has yet to renew its certificate"
)

// ParseRoles reads a comma-separated list of roles. A controller holds the authority's key, so it is an admin host too.
func ParseRoles(text string) (roles Roles, err error) {
	for name := range strings.SplitSeq(text, ",") {
		bit := slices.Index(RoleNames, name)
		if bit < 0 {
			return 0, fault.Hintf(fault.Kind(fmt.Sprintf("unknown role %q", name)), "the roles are %s",
				strings.Join(RoleNames, ", "))
		}
		roles |= 1 << bit
	}
	if roles.Has(Controller) {
		roles |= Admin
	}
	return roles, nil
}

// Issue makes a member's certificate.
func Issue(a *storepb.Authority, m *api.Member, now time.Time) ([]byte, error) {
	parent, err := x509.ParseCertificate(a.Certificate)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: m.Name, OrganizationalUnit: Roles(m.Roles).Names()},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(time.Duration(a.CertificateLife) * time.Second),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	return x509.CreateCertificate(rand.Reader, template, parent, ed25519.PublicKey(m.Key), keyOf(a))
}

// Host is what a certificate says.
type Host struct {
	Name  string
	Roles Roles
	Key   ed25519.PublicKey
	// Life is how long the certificate lasts in all.
	Life time.Duration
	// Generation numbers the authority that signed it, from 1 for the cluster's first. Only Verify sets it.
	Generation int
}

// Describe reads a certificate without checking it.
func Describe(certificate *x509.Certificate) (*Host, error) {
	roles, err := ParseRoles(strings.Join(certificate.Subject.OrganizationalUnit, ","))
	key, ok := certificate.PublicKey.(ed25519.PublicKey)
	if err != nil || !ok {
		return nil, fault.Hintf(NoCertificate, "its certificate is not that of a Sluice host")
	}
	return &Host{
		Name: certificate.Subject.CommonName, Roles: roles, Key: key,
		Life: certificate.NotAfter.Sub(certificate.NotBefore) - backdate,
	}, nil
}

// Verify returns the host that a TLS peer's certificates show it to be, or says why they do not.
// The authority that vouches for it may have been replaced, which the caller can tell by Host.Generation.
func (l Lineage) Verify(chain []*x509.Certificate, now time.Time) (*Host, error) {
	if len(chain) == 0 {
		return nil, fault.Hintf(NoCertificate,
			"it has no certificate; join with `sluice agent --join ADDRESS` and a token from `sluice token`")
	}
	leaf, roots := chain[0], x509.NewCertPool()
	issuer := l.follow(chain[1:])
	roots.AddCert(issuer[0])
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now})
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return nil, fault.Hintf(Expired,
			"that of %s is good from %s to %s, and the clock that checked it says %s; set the clock, "+
				"or revoke the host and join again",
			leaf.Subject.CommonName, stamp(leaf.NotBefore), stamp(leaf.NotAfter), stamp(now))
	} else if err != nil {
		return nil, fault.Hintf(Mismatch, "the certificate of %s comes from another cluster (named %s), not from this one (%s)",
			leaf.Subject.CommonName, leaf.Issuer.CommonName, l[0].Subject.CommonName)
	}
	host, err := Describe(leaf)
	if err == nil {
		host.Generation = len(issuer)
	}
	return host, err
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

type hostKey struct{}

// WithHost returns a context that carries the host at the other end of a connection.
func WithHost(ctx context.Context, host *Host) context.Context {
	return context.WithValue(ctx, hostKey{}, host)
}

// HostFrom returns that host, or nil.
func HostFrom(ctx context.Context) *Host {
	host, _ := ctx.Value(hostKey{}).(*Host)
	return host
}
