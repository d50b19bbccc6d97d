package controller

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/apitoken"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Files in Options.Dir.
const (
	// secretFile stands in for a site's authority on a personal or emulated cluster.
	secretFile = "api.secret"
	urlFile    = "api.url"
)

// Authority returns what signs the JSON API's tokens and certificates.
func (c *Controller) Authority() (*apitoken.Authority, error) {
	if site := c.site(); site.GetAuthority() != nil {
		return apitoken.NewAuthority(site.Authority.Seed, site.Revoked), nil
	}
	if c.options.Sign != nil {
		return nil, errors.New("this controller has not received the log yet")
	}
	c.editing.Lock()
	defer c.editing.Unlock()
	path := filepath.Join(c.options.Dir, secretFile)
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
func (c *Controller) Advertise(url string) error {
	path := filepath.Join(c.options.Dir, urlFile)
	if url == "" {
		return os.RemoveAll(path)
	}
	return os.WriteFile(path, []byte(url), 0o600)
}

type bearerKey struct{}

// byToken reports whether the request came through the JSON API.
func byToken(ctx context.Context) bool { return ctx.Value(bearerKey{}) != nil }

// withTokens makes the caller of a request that has a token the one whom it names. The leader checks
// it afresh, as the controller that relayed it is an admin host and would vouch for more than the token does.
func (c *Controller) withTokens(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := r.Header.Get("Authorization")
		if header == "" {
			next.ServeHTTP(w, r)
			return
		}
		authority, err := c.Authority()
		var token *hostpb.UserToken
		if err == nil {
			token, err = authority.Check(header, time.Now())
		}
		if err != nil {
			_ = connect.NewErrorWriter().Write(w, r, client.Wire(connect.CodeUnauthenticated, err)) // the caller has gone
			return
		}
		from, _ := auth.CallerFrom(r.Context())
		who := apitoken.Caller(token)
		who.Relayed = from.Relayed
		next.ServeHTTP(w, r.WithContext(context.WithValue(auth.WithCaller(r.Context(), who), bearerKey{}, token)))
	})
}

// tokenService gives users the means to call the JSON API.
type tokenService struct{ *Controller }

func (c tokenService) GetUserToken(ctx context.Context, req *api.GetUserTokenRequest) (*api.GetUserTokenResponse, error) {
	from, _ := auth.CallerFrom(ctx)
	switch longest := int64(apitoken.MaxLife.Seconds()); {
	case byToken(ctx):
		return nil, fault.Hintf(fault.AccessDenied, "a token cannot make another")
	case !from.Roles.Has(auth.Login | auth.Admin):
		return nil, fault.Hintf(fault.AccessDenied, "%s vouches for a user only while their job runs; make the token on a login host", from.Host)
	case req.Life < 1 || req.Life > longest:
		return nil, fault.Hintf(fault.BadRequest, "a token lasts from 1 to %d seconds", longest)
	}
	token := &hostpb.UserToken{Uid: from.UID, Gid: from.GID, Expiry: time.Now().Unix() + req.Life, Host: from.Host, Roles: uint32(from.Roles & (auth.Login | auth.Admin))}
	if req.User != "" && req.User != caller(ctx).Owner.User {
		other, known := users.ByName(req.User)
		if from.UID != 0 {
			return nil, fault.Hintf(fault.AccessDenied, "only root can make a token for another user")
		} else if !known {
			return nil, fault.Hintf(fault.InvalidUser, "the controller knows no user %q", req.User)
		}
		token.Uid, token.Gid = other.UID, other.GID
	}
	c.Read(func(s *state.State) { token.HostKey = s.Member(from.Host).GetKey() })
	authority, err := c.Authority()
	if err != nil {
		return nil, err
	}
	return &api.GetUserTokenResponse{Token: authority.Token(token), Expiry: token.Expiry}, nil
}

func (c tokenService) GetEndpoint(context.Context, *api.GetEndpointRequest) (*api.Endpoint, error) {
	authority, err := c.Authority()
	if err != nil {
		return nil, err
	}
	url, _ := os.ReadFile(filepath.Join(c.options.Dir, urlFile)) // missing if the API is off
	certificate, err := authority.PEM()
	return &api.Endpoint{Url: string(url), Certificate: certificate}, err
}
