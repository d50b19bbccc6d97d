// Package apitoken is how the JSON API and its callers know each other: the tokens that `scontrol token` gives users, and the
// certificates that controllers serve the API with. Package gateway is the port that uses them. Hosts and local commands have
// no use for either: package auth identifies those.
package apitoken

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// MaxLife is the longest that a token lasts.
const MaxLife = 30 * 24 * time.Hour

// Refused is the refusal of a request whose token is missing or bad.
const Refused fault.Kind = "Authentication failure"

// The headers of Slurm's REST API. The first may stand in for Authorization.
const (
	TokenHeader = "X-Slurm-User-Token"
	UserHeader  = "X-Slurm-User-Name"
)

// formerPrefix begins the tokens of release 0.1.0, which are not JWTs. Users have stored them, so they last until they expire.
const formerPrefix = "sluice-user1."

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

// SameKey reports whether two authorities come from the same secret.
func (a *Authority) SameKey(other *Authority) bool { return slices.Equal(a.key.Seed, other.key.Seed) }

func (a *Authority) private() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(a.key.Seed) }

// claims is what a token says. The user's name is under Slurm's key, for programs that read it. The numbers are what counts.
type claims struct {
	jwt.RegisteredClaims
	User    string `json:"sun"`
	UID     uint32 `json:"uid"`
	GID     uint32 `json:"gid"`
	Host    string `json:"host"`
	Roles   uint32 `json:"roles"`
	HostKey []byte `json:"host_key,omitempty"`
}

// secret is the key of tokens. It is not the seed itself, which also signs certificates.
func (a *Authority) secret() []byte {
	sum := sha256.Sum256(slices.Concat([]byte("sluice JWT\x00"), a.key.Seed))
	return sum[:]
}

// Token returns a JWT for the user with that name.
func (a *Authority) Token(token *hostpb.UserToken, user string, now time.Time) (string, error) {
	return jwt.NewWithClaims(jwt.SigningMethodHS256, claims{
		RegisteredClaims: jwt.RegisteredClaims{
			IssuedAt: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(time.Unix(token.Expiry, 0)),
		},
		User: user, UID: token.Uid, GID: token.Gid, Host: token.Host, Roles: token.Roles, HostKey: token.HostKey,
	}).SignedString(a.secret())
}

// open returns what a token says, if this authority signed it.
func (a *Authority) open(text string) (*hostpb.UserToken, error) {
	if encoded, old := strings.CutPrefix(text, formerPrefix); old {
		token := &hostpb.UserToken{}
		data, err := base64.RawURLEncoding.DecodeString(encoded)
		return token, cmp.Or(err, auth.Open(auth.PublicKey(a.key), data, token))
	}
	var c claims
	// Check tests the expiry, of either form of token.
	_, err := jwt.ParseWithClaims(text, &c, func(*jwt.Token) (any, error) { return a.secret(), nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Alg()}), jwt.WithoutClaimsValidation())
	token := &hostpb.UserToken{Uid: c.UID, Gid: c.GID, Host: c.Host, Roles: c.Roles, HostKey: c.HostKey}
	if c.ExpiresAt != nil {
		token.Expiry = c.ExpiresAt.Unix()
	}
	return token, err
}

// Find returns the token that a request has, unchecked, or nothing.
func Find(header http.Header) string {
	if text := header.Get(TokenHeader); text != "" {
		return text
	}
	if scheme, text, _ := strings.Cut(header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(text)
	}
	return ""
}

// Check returns a request's token, if it is this cluster's and still good. Root's token becomes that of the user in UserHeader.
func (a *Authority) Check(header http.Header, now time.Time) (*hostpb.UserToken, error) {
	text := Find(header)
	if text == "" {
		return nil, fault.Hintf(Refused,
			"send the header \"Authorization: Bearer TOKEN\", with what follows SLURM_JWT= in the output of `scontrol token`")
	}
	token, err := a.open(text)
	switch {
	case err != nil:
		return nil, fault.Hintf(Refused, "the token is cut short, altered, or from another cluster")
	case now.Unix() >= token.Expiry:
		return nil, Expired(token)
	case slices.ContainsFunc(a.revoked, func(key []byte) bool { return bytes.Equal(key, token.HostKey) }):
		return nil, fault.Hintf(Refused, "the token was made on %s, which has been revoked", token.Host)
	}
	if name := header.Get(UserHeader); name != "" {
		return ActAs(token, name)
	}
	return token, nil
}

// ActAs returns a token as it speaks for the user with that name. Only root's speaks for another user, as only root could
// make a token for them.
func ActAs(token *hostpb.UserToken, name string) (*hostpb.UserToken, error) {
	user, known := users.ByName(name)
	switch {
	case known && user.UID == token.Uid:
		return token, nil
	case token.Uid != 0 || !auth.Roles(token.Roles).Has(auth.Admin):
		return nil, fault.Hintf(Refused, "the token is not that of %.40q, and only root's can act for another user", name)
	case !known:
		return nil, fault.Hintf(Refused, "the controller knows no user %.40q", name)
	}
	other := proto.CloneOf(token)
	other.Uid, other.Gid = user.UID, user.GID
	return other, nil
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
