package controller

import (
	"context"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

func (c hostService) ExportHistory(ctx context.Context, req *hostpb.ExportHistoryRequest, stream *connect.ServerStream[hostpb.HistoryPage]) error {
	waiting, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	if err := c.Await(waiting, func(s *state.State) bool { return max(s.Index(), c.history.Applied()) >= req.UpTo }); err != nil {
		return onWire(journal.ErrNotLeader)
	}
	return onWire(c.history.Export(ctx, req.After, req.UpTo, stream.Send))
}

// Backfill passes take the pages of another controller's history.
type Backfill func(request *hostpb.ExportHistoryRequest, take func(*hostpb.HistoryPage) error) error

// fillHistory fetches from a peer what ended between the last entry that was applied here and a snapshot.
func (c *Controller) fillHistory(backfill Backfill, upTo uint64) error {
	after := c.history.Applied()
	if after >= upTo {
		return nil
	}
	if backfill == nil {
		c.log.Warn("some history is missing, as "+HistoryFile+" is older than the log", "after", after, "up_to", upTo)
		return nil
	}
	// The last entry may have been added only in part.
	if err := backfill(&hostpb.ExportHistoryRequest{After: max(after, 1) - 1, UpTo: upTo}, c.history.Import); err != nil {
		return err
	}
	c.history.Add(upTo, nil, nil)
	return c.history.Sync()
}
