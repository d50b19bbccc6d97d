// Package apitoken is how the JSON API and its callers know each other: the tokens that `scontrol token` gives users, and the
// certificates that controllers serve the API with. Package gateway is the port that uses them. Hosts and local commands have
// no use for either: package auth identifies those.
package apitoken

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// MaxLife is the longest that a token lasts.
const MaxLife = 30 * 24 * time.Hour

// Refused is the refusal of a request whose token is missing or bad.
const Refused fault.Kind = "Authentication failure"

const tokenPrefix = "sluice-user1."

// Authority signs tokens and certificates. Its key is not the one that hosts
// trust, so neither a host nor the API can pass for the other.
type Authority struct {
	key     *storepb.Authority
	revoked [][]byte
}

// NewAuthority derives the authority from a secret that every controller of the cluster has. revoked holds hosts' keys.
func NewAuthority(secret []byte, revoked [][]byte) *Authority {
	seed := sha256.Sum256(slices.Concat([]byte("sluice JSON API\x00"), secret))
	return &Authority{&storepb.Authority{Seed: seed[:]}, revoked}
}

func (a *Authority) private() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(a.key.Seed) }

// Token signs a token, and writes it as one word.
func (a *Authority) Token(token *hostpb.UserToken) string {
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(auth.Sign(a.key, token))
}

// Check returns the token in an Authorization header, if it is this cluster's and still good.
func (a *Authority) Check(header string, now time.Time) (*hostpb.UserToken, error) {
	scheme, text, _ := strings.Cut(header, " ")
	encoded, ours := strings.CutPrefix(strings.TrimSpace(text), tokenPrefix)
	if !ours || !strings.EqualFold(scheme, "Bearer") {
		return nil, fault.Hintf(Refused,
			"send the header \"Authorization: Bearer TOKEN\", with what follows SLURM_JWT= in the output of `scontrol token`")
	}
	token := &hostpb.UserToken{}
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err == nil {
		err = auth.Open(auth.PublicKey(a.key), data, token)
	}
	switch {
	case err != nil:
		return nil, fault.Hintf(Refused, "the token is cut short, altered, or from another cluster")
	case now.Unix() >= token.Expiry:
		return nil, Expired(token)
	case slices.ContainsFunc(a.revoked, func(key []byte) bool { return bytes.Equal(key, token.HostKey) }):
		return nil, fault.Hintf(Refused, "the token was made on %s, which has been revoked", token.Host)
	}
	return token, nil
}

// Expired is the refusal of a token that has run out.
func Expired(token *hostpb.UserToken) error {
	return fault.Hintf(Refused, "the token expired at %s; `scontrol token` makes another",
		time.Unix(token.Expiry, 0).UTC().Format(time.RFC3339))
}

// Caller is who a token speaks for.
func Caller(token *hostpb.UserToken) auth.Caller {
	return auth.Caller{UID: token.Uid, GID: token.Gid, Host: token.Host, Roles: auth.Roles(token.Roles)}
}
