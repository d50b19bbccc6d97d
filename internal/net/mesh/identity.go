package mesh

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Port is where a host listens unless told otherwise.
const Port = "7817"

// The files of a host's identity, in the state folder.
const (
	keyFile         = "site/host.key"
	certificateFile = "site/host.crt"
	rosterFile      = "site/roster.json"
)

const dialTimeout = 3 * time.Second

// Identity is what a host proves itself with, and what it knows of whom to trust.
type Identity struct {
	auth.Host
	home        home.Home
	authority   *x509.Certificate
	certificate atomic.Pointer[tls.Certificate]

	mu     sync.Mutex
	roster *hostpb.Roster
	// trusted holds a context for each host's key that has called. It ends if the key is revoked, and so do that host's calls.
	trusted map[string]trust
}

type trust struct {
	ctx context.Context
	end context.CancelFunc
}

// Key returns the host's public key, first making a pair if there is none.
func Key(h home.Home) (ed25519.PublicKey, error) {
	data, err := os.ReadFile(h.Path(keyFile))
	if errors.Is(err, fs.ErrNotExist) {
		return newKey(h.Path(keyFile))
	} else if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(data); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key.Public().(ed25519.PublicKey), nil
		}
	}
	return nil, fmt.Errorf("%s does not hold an Ed25519 key", h.Path(keyFile))
}

func newKey(path string) (ed25519.PublicKey, error) {
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return nil, err
	}
	return public, home.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

// Store keeps the credentials that were issued for Key.
func Store(h home.Home, credentials *hostpb.Credentials) error {
	if err := storeCertificate(h, credentials); err != nil {
		return err
	}
	return storeRoster(h, credentials.Roster)
}

func storeCertificate(h home.Home, credentials *hostpb.Credentials) error {
	encode := func(der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}) }
	return home.WriteFile(h.Path(certificateFile), slices.Concat(encode(credentials.Certificate), encode(credentials.Authority)))
}

func storeRoster(h home.Home, roster *hostpb.Roster) error {
	data, err := protojson.MarshalOptions{Multiline: true}.Marshal(roster)
	if err != nil {
		return err
	}
	return home.WriteFile(h.Path(rosterFile), data)
}

// Load reads what Store kept.
func Load(h home.Home) (*Identity, error) {
	id := &Identity{home: h, roster: &hostpb.Roster{}, trusted: map[string]trust{}}
	pair, err := id.loadCertificate()
	if err != nil {
		return nil, err
	}
	host, err := auth.Describe(pair.Leaf)
	if err != nil {
		return nil, err
	}
	id.Host = *host
	if id.authority, err = x509.ParseCertificate(pair.Certificate[len(pair.Certificate)-1]); err != nil {
		return nil, fmt.Errorf("%s: %w", h.Path(certificateFile), err)
	}
	data, err := os.ReadFile(h.Path(rosterFile))
	if err != nil {
		return nil, err
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, id.roster); err != nil {
		return nil, fmt.Errorf("%s: %w", h.Path(rosterFile), err)
	}
	return id, nil
}

func (id *Identity) loadCertificate() (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(id.home.Path(certificateFile), id.home.Path(keyFile))
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", id.home.Path(certificateFile), id.home.Path(keyFile), err)
	}
	id.certificate.Store(&pair)
	return &pair, nil
}

// Renew puts a new certificate in use.
func (id *Identity) Renew(credentials *hostpb.Credentials) error {
	if err := storeCertificate(id.home, credentials); err != nil {
		return err
	}
	_, err := id.loadCertificate()
	return err
}

// Cluster returns an id that all the cluster's hosts share.
func (id *Identity) Cluster() string {
	sum := sha256.Sum256(id.authority.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:8])
}

// Expiry is when the certificate ends, unless it is renewed first.
func (id *Identity) Expiry() time.Time { return id.certificate.Load().Leaf.NotAfter }

// SharesAuthority reports whether a join token is for this host's cluster.
func (id *Identity) SharesAuthority(token *hostpb.Token) bool {
	return ed25519.PublicKey(token.Authority).Equal(id.authority.PublicKey)
}

// Revoked reports whether the host has learnt that its own key is revoked.
func (id *Identity) Revoked() bool {
	return slices.ContainsFunc(id.Roster().Revoked, func(key []byte) bool { return bytes.Equal(key, id.Key) })
}

// Roster returns the latest that the host has learnt.
func (id *Identity) Roster() *hostpb.Roster {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.roster
}

// learn keeps a roster if it is later than the last, and cuts off the hosts that it revokes.
func (id *Identity) learn(roster *hostpb.Roster) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	if roster.Epoch < id.roster.Epoch || roster.Epoch == id.roster.Epoch && roster.Version <= id.roster.Version {
		return nil
	}
	id.roster = roster
	for _, key := range roster.Revoked {
		if t, ok := id.trusted[string(key)]; ok {
			t.end()
			delete(id.trusted, string(key))
		}
	}
	return storeRoster(id.home, roster)
}

// verify returns the host that a peer's certificates show, and a context that ends if it is revoked.
func (id *Identity) verify(chain []*x509.Certificate) (*auth.Host, context.Context, error) {
	host, err := auth.Verify(id.authority, chain, time.Now())
	if err != nil {
		return nil, nil, err
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	if slices.ContainsFunc(id.roster.Revoked, func(key []byte) bool { return bytes.Equal(key, host.Key) }) {
		return nil, nil, revoked(host)
	}
	t, ok := id.trusted[string(host.Key)]
	if !ok {
		t.ctx, t.end = context.WithCancel(context.Background())
		id.trusted[string(host.Key)] = t
	}
	return host, t.ctx, nil
}

func revoked(host *auth.Host) error {
	return fault.Hintf(auth.Revoked, "to bring %s back, empty its state folder and join with a new token", host.Name)
}

// checkGrant decodes a grant, if this cluster signed it.
func (id *Identity) checkGrant(signed []byte) (*hostpb.Grant, error) {
	grant := &hostpb.Grant{}
	key, _ := id.authority.PublicKey.(ed25519.PublicKey)
	if err := auth.Open(key, signed, grant); err != nil {
		return nil, fault.Hintf(fault.AccessDenied, "the job's grant is refused: %v", err)
	}
	return grant, nil
}

// clientTLS is for calling a host of this cluster. accept checks that it is the one that was meant.
func (id *Identity) clientTLS(accept func(*auth.Host) error) *tls.Config {
	config := pinned(func(chain []*x509.Certificate) error {
		host, _, err := id.verify(chain)
		if fault.Is(err, auth.Revoked) {
			return fmt.Errorf("%s was revoked", chain[0].Subject.CommonName)
		} else if err != nil {
			return err
		}
		return accept(host)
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

// dialer notices within half a minute that a silent peer has gone.
func dialer() *net.Dialer {
	return &net.Dialer{Timeout: dialTimeout, KeepAliveConfig: keepAlive}
}

var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 5 * time.Second, Count: 3}

// WithPort adds the usual port to an address that has none.
func WithPort(address string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(address, Port)
}
