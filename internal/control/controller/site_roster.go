package controller

import (
	"context"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// board holds the latest roster, so that thousands of hosts can wait for the next without being woken by every commit.
type board struct {
	mu      sync.Mutex
	roster  *hostpb.Roster
	changed chan struct{}
}

func (b *board) latest() (*hostpb.Roster, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.roster, b.changed
}

// post leaves the hosts alone if only the version differs, as it does whenever one of them joins.
func (b *board) post(roster *hostpb.Roster) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if old := b.roster; old != nil {
		if proto.Equal(roster, &hostpb.Roster{Epoch: old.Epoch, Version: roster.Version, Controllers: old.Controllers, Revoked: old.Revoked, Term: old.Term}) {
			return
		}
		close(b.changed)
	}
	b.roster, b.changed = roster, make(chan struct{})
}

// watchRoster posts each roster, and tells the caller of it, until ctx ends.
func (c *Controller) watchRoster(ctx context.Context, b *board, tell func(*hostpb.Roster)) {
	var site *storepb.SiteRecord
	var lead *leadership
	for {
		err := c.Await(ctx, func(s *state.State) bool {
			same := s.Site() == site && c.lead == lead
			site, lead = s.Site(), c.lead
			return !same
		})
		if err != nil {
			return
		}
		roster := c.Roster()
		tell(roster)
		b.post(roster)
	}
}

func (c hostService) Follow(ctx context.Context, _ *hostpb.FollowRequest, stream *connect.ServerStream[hostpb.Roster]) error {
	for {
		roster, changed := c.board.latest()
		if err := stream.Send(roster); err != nil {
			return err
		}
		if err := await(ctx, changed); err != nil {
			return onWire(err)
		}
	}
}
