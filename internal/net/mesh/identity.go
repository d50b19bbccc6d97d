package mesh

import (
	"bytes"
	"cmp"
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
	certificate atomic.Pointer[tls.Certificate]
	// rotated tells KeepCertified that the authority has been replaced.
	rotated chan struct{}
	backlog *backlog

	mu     sync.Mutex
	roster *hostpb.Roster
	// lineage is the roster's or the certificate's, whichever is later.
	lineage auth.Lineage
	// trusted holds a context for each host's key that is calling. It ends if the key is revoked, and so do that host's calls.
	trusted map[string]*trust
}

type trust struct {
	host *auth.Host
	ctx  context.Context
	end  context.CancelFunc
	// calls counts those that it is kept for, as hosts come and go.
	calls int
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
	var text []byte
	for _, der := range append([][]byte{credentials.Certificate, credentials.Authority}, credentials.Predecessors...) {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return home.WriteFile(h.Path(certificateFile), text)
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
	id := &Identity{home: h, roster: &hostpb.Roster{}, trusted: map[string]*trust{}, rotated: make(chan struct{}, 1)}
	id.backlog = newBacklog()
	pair, err := id.loadCertificate()
	if err != nil {
		return nil, err
	}
	host, err := auth.Describe(pair.Leaf)
	if err != nil {
		return nil, err
	}
	id.Host = *host
	data, err := os.ReadFile(h.Path(rosterFile))
	if err != nil {
		return nil, err
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, id.roster); err != nil {
		return nil, fmt.Errorf("%s: %w", h.Path(rosterFile), err)
	}
	if err := id.learnLineage(id.roster.Authorities); err != nil {
		return nil, fmt.Errorf("%s: %w", h.Path(rosterFile), err)
	}
	return id, nil
}

func (id *Identity) loadCertificate() (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(id.home.Path(certificateFile), id.home.Path(keyFile))
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", id.home.Path(certificateFile), id.home.Path(keyFile), err)
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	if err := id.learnLineage(pair.Certificate[1:]); err != nil || len(id.lineage) == 0 {
		return nil, fmt.Errorf("%s: %w", id.home.Path(certificateFile), cmp.Or(err, errors.New("it lacks its authority")))
	}
	id.certificate.Store(&pair)
	return &pair, nil
}

func (id *Identity) authorities() auth.Lineage {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.lineage
}

// Renew puts a new certificate in use, unless a controller whose log is behind has made it with an authority that was replaced.
func (id *Identity) Renew(credentials *hostpb.Credentials) error {
	if 1+len(credentials.Predecessors) < len(id.authorities()) {
		return errors.New("the controller has yet to hear that the authority was rotated")
	}
	if err := storeCertificate(id.home, credentials); err != nil {
		return err
	}
	_, err := id.loadCertificate()
	return err
}

// Cluster returns an id that all the cluster's hosts share. It comes from the first authority, and so never changes.
func (id *Identity) Cluster() string {
	lineage := id.authorities()
	sum := sha256.Sum256(lineage[len(lineage)-1].RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:8])
}

// Expiry is when the certificate ends, unless it is renewed first.
func (id *Identity) Expiry() time.Time { return id.certificate.Load().Leaf.NotAfter }

// SharesAuthority reports whether a join token is for this host's cluster.
func (id *Identity) SharesAuthority(token *hostpb.Token) bool {
	return id.authorities().Index(token.Authority) >= 0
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
