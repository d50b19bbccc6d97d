package mesh

import (
	"context"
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

// Join redeems a token at whichever controller leads, starting from those at the addresses, or if there are none
// from those that the token names. The token is shown only to a controller of the cluster that made it.
func Join(ctx context.Context, addresses []string, request *hostpb.JoinRequest, log *slog.Logger) (*hostpb.Credentials, error) {
	token, err := auth.ParseToken(request.Token)
	if err != nil {
		return nil, err
	}
	if len(addresses) == 0 {
		addresses = token.Controllers
	}
	if len(addresses) == 0 {
		return nil, fault.Hintf(auth.BadToken, "it names no controller, so give one with --join")
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	verify := func(chain []*x509.Certificate) error { return verifyByToken(token, chain) }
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

// verifyByToken checks a controller's chain, of whose authority only the key in the token is known.
func verifyByToken(token *hostpb.Token, chain []*x509.Certificate) error {
	lineage := auth.Lineage(chain[min(1, len(chain)-1):])
	if err := lineage.CheckToken(token); err != nil {
		return err
	}
	// Only the first of the lineage is known to be genuine, and Verify relies on no other for a chain of the same length.
	host, err := lineage.Verify(chain, time.Now())
	if err != nil {
		return err
	}
	return isController(host)
}
