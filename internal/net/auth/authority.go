package auth

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// maxGenerations bounds a cluster's authorities, as every TLS handshake carries the certificates of all: 400 bytes each.
const maxGenerations = 100

// NewAuthority makes a cluster's certificate authority, whose hosts' certificates last for life.
func NewAuthority(cluster string, life time.Duration) (*storepb.Authority, error) {
	a := &storepb.Authority{CertificateLife: int64(life.Seconds())}
	template := authorityTemplate(cluster, a)
	var err error
	a.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, PublicKey(a), keyOf(a))
	return a, err
}

// Successor makes the authority that replaces another, which signs its certificate.
//
// Hosts could be told to trust both for a while, and then to drop the old one. But some host is always off, and a key that has
// leaked should be void at once. With the signature, a host that missed the change can check it whenever it comes back.
func Successor(old *storepb.Authority) (*storepb.Authority, error) {
	a := &storepb.Authority{CertificateLife: old.CertificateLife, Predecessors: Certificates(old)}
	if len(a.Predecessors) >= maxGenerations {
		return nil, fault.Hintf(fault.Disabled, "a cluster can have %d authorities in its life", maxGenerations)
	}
	parent, err := x509.ParseCertificate(old.Certificate)
	if err != nil {
		return nil, err
	}
	template := authorityTemplate(parent.Subject.CommonName, a)
	a.Certificate, err = x509.CreateCertificate(rand.Reader, template, parent, PublicKey(a), keyOf(old))
	return a, err
}

// authorityTemplate gives an authority a new key, and describes its certificate.
func authorityTemplate(cluster string, a *storepb.Authority) *x509.Certificate {
	a.Seed = make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(a.Seed) // it never fails
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: cluster}, NotBefore: time.Now().Add(-backdate), NotAfter: time.Now().AddDate(100, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
}

func keyOf(a *storepb.Authority) ed25519.PrivateKey { return ed25519.NewKeyFromSeed(a.Seed) }

// PublicKey returns the key that checks an authority's signatures.
func PublicKey(a *storepb.Authority) ed25519.PublicKey { return keyOf(a).Public().(ed25519.PublicKey) }

// Certificates returns those of an authority and its predecessors, latest first. A cluster that is no site has none.
func Certificates(a *storepb.Authority) [][]byte {
	if a == nil {
		return nil
	}
	return append([][]byte{a.Certificate}, a.Predecessors...)
}

// A Lineage is the certificates of a cluster's authority and its predecessors, latest first.
type Lineage []*x509.Certificate

// ParseLineage reads what Certificates returns.
func ParseLineage(certificates [][]byte) (Lineage, error) {
	return x509.ParseCertificates(bytes.Join(certificates, nil))
}

// Key returns the public key of the latest authority.
func (l Lineage) Key() ed25519.PublicKey {
	key, _ := l[0].PublicKey.(ed25519.PublicKey) // with no key, no signature is good
	return key
}

// Index returns the place of the authority that has a key, or -1.
func (l Lineage) Index(key ed25519.PublicKey) int {
	return slices.IndexFunc(l, func(c *x509.Certificate) bool { return key.Equal(c.PublicKey) })
}

// follow returns as much of the lineage that a peer claims as l bears out: a part of l, or l and the successors that its latest
// authority has signed for. An earlier one's word does not count, as its key may have leaked.
func (l Lineage) follow(claimed Lineage) Lineage {
	if len(claimed) == 0 || len(claimed) > maxGenerations {
		return l
	}
	if len(claimed) <= len(l) {
		return l[len(l)-len(claimed):]
	}
	for _, next := range slices.Backward(claimed[:len(claimed)-len(l)]) {
		if !next.IsCA || next.CheckSignatureFrom(l[0]) != nil {
			break
		}
		l = append(Lineage{next}, l...)
	}
	return l
}
