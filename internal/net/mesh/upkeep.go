package mesh

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// retry repeats a call to the leader until it succeeds or ctx ends.
func (c *Controllers) retry(ctx context.Context, what string, call func(context.Context, *controller) error) error {
	var backoff rpc.Backoff
	told := false
	for {
		if leader := c.awaitLeader(ctx); leader == nil {
			return ctx.Err()
		}
		err := c.withLeader(ctx, call)
		if err == nil {
			return nil
		}
		if !told && isRefusal(err) {
			told = true
			c.log.Warn(what, "error", ErrorText(err))
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// KeepCertified renews the host's certificate now, each time that about a third of its life has passed,
// and when the authority is rotated.
func (c *Controllers) KeepCertified(ctx context.Context, address string) {
	for {
		_ = c.retry(ctx, "the certificate was not renewed", func(ctx context.Context, r *controller) error {
			credentials, err := r.hosts.CheckIn(ctx, &hostpb.CheckInRequest{Address: address})
			if err == nil {
				err = c.id.Renew(credentials)
			}
			return err
		}) // only the end of ctx stops it
		select {
		case <-time.After(c.id.Life/4 + rand.N(c.id.Life/8+1)):
		case <-c.id.rotated:
		case <-ctx.Done():
			return
		}
	}
}

// Enlist adds this controller to the cluster. It is first only sent the log, and gets a vote once caughtUp has returned, as a
// voter that is far behind could stall every commit.
func (c *Controllers) Enlist(ctx context.Context, caughtUp func(index uint64) error) error {
	var index uint64
	enlist := func(vote bool) error {
		return c.retry(ctx, "this controller was not added", func(ctx context.Context, r *controller) error {
			response, err := r.hosts.Enlist(ctx, &hostpb.EnlistRequest{Vote: vote})
			index = response.GetIndex()
			return err
		})
	}
	if err := enlist(false); err != nil {
		return err
	}
	if err := caughtUp(index); err != nil {
		return err
	}
	return enlist(true)
}

// FetchHistory gets the history that a snapshot does not hold from any other controller. It keeps trying for as long as there
// is one.
func (c *Controllers) FetchHistory(request *hostpb.ExportHistoryRequest, take func(*hostpb.HistoryPage) error) error {
	var backoff rpc.Backoff
	isSelf := func(m *api.Member) bool { return m.Name == c.id.Name }
	for told := false; ; told = true {
		others := slices.DeleteFunc(slices.Clone(c.id.Roster().Controllers), isSelf)
		if len(others) == 0 {
			c.log.Warn("some history is missing, and no other controller can supply it",
				"after", request.After, "up_to", request.UpTo)
			return nil
		}
		for _, m := range others {
			err := c.fetchHistoryFrom(m.Address, request, take)
			if err == nil {
				return nil
			} else if !told {
				c.log.Warn("waiting for history", "from", m.Name, "error", ErrorText(err))
			}
		}
		if err := backoff.Wait(c.ctx); err != nil {
			return err
		}
	}
}

func (c *Controllers) fetchHistoryFrom(
	address string, request *hostpb.ExportHistoryRequest, take func(*hostpb.HistoryPage) error,
) error {
	r := newController(address, c.id.clientTLS(isController))
	defer r.transport.CloseIdleConnections()
	stream, err := r.hosts.ExportHistory(c.ctx, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
		if err := take(stream.Msg()); err != nil {
			return err
		}
	}
	return stream.Err()
}
