package mesh

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// joinTimeout covers controllers that are being started at the same time.
const joinTimeout = time.Minute

// Join redeems a token at whichever controller leads, starting from those at the
// addresses. The token is shown only to a controller of the cluster that made it.
func Join(ctx context.Context, addresses []string, request *hostpb.JoinRequest, log *slog.Logger) (*hostpb.Credentials, error) {
	token, err := auth.ParseToken(request.Token)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	verify := func(chain []*x509.Certificate) error { return verifyByKey(token.Authority, chain) }
	failure := errors.New("no controller leads")
	var backoff rpc.Backoff
	for first := true; ; first = false {
		// A controller that does not lead answers with the others' addresses, so the list grows.
		for i := 0; i < len(addresses); i++ {
			r := newController(addresses[i], pinned(verify))
			credentials, err := r.hosts.Join(ctx, request)
			r.transport.CloseIdleConnections()
			switch {
			case len(credentials.GetCertificate()) > 0:
				return credentials, nil
			case isRefusal(err):
				return nil, refusalIn(err)
			case err != nil && ctx.Err() == nil:
				failure = fmt.Errorf("%s: %s", addresses[i], ErrorText(err))
			}
			for _, m := range credentials.GetRoster().GetControllers() {
				if !slices.Contains(addresses, m.Address) {
					addresses = append(slices.Clip(addresses), m.Address)
				}
			}
		}
		if first {
			log.Info("waiting to join", "for", joinTimeout, "cause", failure)
		}
		if err := backoff.Wait(ctx); err != nil {
			return nil, fault.Hintf(fault.Unreachable, "%v", failure)
		}
	}
}

// verifyByKey checks a controller's chain, of whose authority only the key is known.
func verifyByKey(key ed25519.PublicKey, chain []*x509.Certificate) error {
	authority := chain[len(chain)-1]
	if !key.Equal(authority.PublicKey) {
		return fault.Hintf(auth.Mismatch, "%s belongs to another cluster (named %s) than the token does",
			chain[0].Subject.CommonName, chain[0].Issuer.CommonName)
	}
	host, err := auth.Verify(authority, chain, time.Now())
	if err != nil {
		return err
	}
	return isController(host)
}
