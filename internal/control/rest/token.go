// Package rest holds what the JSON API adds to the handlers: its codec, its defaults for a job, and users' tokens.
package rest

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/apitoken"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Tokens makes and checks users' tokens for one controller.
type Tokens struct {
	replica *replica.Replica
	// site is set where the cluster is a site, whose authority signs the tokens.
	site bool
	// making is held while the secret is read or made.
	making sync.Mutex
}

// NewTokens returns the tokens of a replica's cluster.
func NewTokens(r *replica.Replica, site bool) *Tokens { return &Tokens{replica: r, site: site} }

// Files in the replica's folder.
const (
	// secretFile stands in for a site's authority on a personal or emulated cluster.
	secretFile = "api.secret"
	urlFile    = "api.url"
)

// Authority returns what signs the JSON API's tokens and certificates.
func (t *Tokens) Authority() (*apitoken.Authority, error) {
	if site := t.replica.Site(); site.GetAuthority() != nil {
		return apitoken.NewAuthority(site.Authority.Seed, site.Revoked), nil
	}
	if t.site {
		return nil, errors.New("this controller has not received the log yet")
	}
	t.making.Lock()
	defer t.making.Unlock()
	path := filepath.Join(t.replica.Dir(), secretFile)
	secret, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		secret = []byte(rand.Text())
		err = home.WriteFile(path, secret)
	}
	if err != nil {
		return nil, err
	}
	return apitoken.NewAuthority(secret, nil), nil
}

// Advertise records where this controller serves the JSON API, or with an empty URL that it does not.
func (t *Tokens) Advertise(url string) error {
	path := filepath.Join(t.replica.Dir(), urlFile)
	if url == "" {
		return os.RemoveAll(path)
	}
	return os.WriteFile(path, []byte(url), 0o600)
}

type bearerKey struct{}

// ByToken reports whether the request came through the JSON API.
func ByToken(ctx context.Context) bool { return ctx.Value(bearerKey{}) != nil }

// Authenticate makes the caller of a request that has a token the one whom it names. The leader checks
// it afresh, as the controller that relayed it is an admin host and would vouch for more than the token does.
func (t *Tokens) Authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" && apitoken.Find(r.Header) == "" {
			next.ServeHTTP(w, r)
			return
		}
		authority, err := t.Authority()
		var token *hostpb.UserToken
		if err == nil {
			token, err = authority.Check(r.Header, time.Now())
		}
		if err != nil {
			rpc.Refuse(w, r, connect.CodeUnauthenticated, err)
			return
		}
		from, _ := auth.CallerFrom(r.Context())
		who := apitoken.Caller(token)
		who.Relayed = from.Relayed
		next.ServeHTTP(w, r.WithContext(context.WithValue(auth.WithCaller(r.Context(), who), bearerKey{}, token)))
	})
}

// Issue makes a token for the caller, whose name is given, or if root asks for another user.
func (t *Tokens) Issue(ctx context.Context, name string, req *api.GetUserTokenRequest) (*api.GetUserTokenResponse, error) {
	from, _ := auth.CallerFrom(ctx)
	switch longest := int64(apitoken.MaxLife.Seconds()); {
	case ByToken(ctx):
		return nil, fault.Hintf(fault.AccessDenied, "a token cannot make another")
	case !from.Roles.Has(auth.Login | auth.Admin):
		return nil, fault.Hintf(fault.AccessDenied,
			"%s vouches for a user only while their job runs; make the token on a login host", from.Host)
	case req.Life < 1 || req.Life > longest:
		return nil, fault.Hintf(fault.BadRequest, "a token lasts from 1 to %d seconds", longest)
	}
	token := &hostpb.UserToken{
		Uid: from.UID, Gid: from.GID, Expiry: time.Now().Unix() + req.Life,
		Host: from.Host, Roles: uint32(from.Roles & (auth.Login | auth.Admin)),
	}
	if req.User != "" && req.User != name {
		other, known := users.ByName(req.User)
		if from.UID != 0 {
			return nil, fault.Hintf(fault.AccessDenied, "only root can make a token for another user")
		} else if !known {
			return nil, fault.Hintf(fault.InvalidUser, "the controller knows no user %q", req.User)
		}
		token.Uid, token.Gid, name = other.UID, other.GID, other.Name
	}
	t.replica.Read(func(s *state.State) { token.HostKey = s.Member(from.Host).GetKey() })
	authority, err := t.Authority()
	if err != nil {
		return nil, err
	}
	text, err := authority.Token(token, name, time.Now())
	return &api.GetUserTokenResponse{Token: text, Expiry: token.Expiry}, err
}

// Endpoint says where the JSON API is served, and with what certificate.
func (t *Tokens) Endpoint() (*api.Endpoint, error) {
	authority, err := t.Authority()
	if err != nil {
		return nil, err
	}
	url, _ := os.ReadFile(filepath.Join(t.replica.Dir(), urlFile)) // missing if the API is off
	certificate, err := authority.PEM()
	return &api.Endpoint{Url: string(url), Certificate: certificate}, err
}
