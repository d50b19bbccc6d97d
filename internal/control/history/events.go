package history

import (
	"context"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
)

func (b *batch) insertEvent(e entry) error {
	if err := b.encode(e.event); err != nil {
		return err
	}
	return b.run("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)", text(e.event.Node), number(e.event.Start), number(e.index), blob(b.record))
}

// Events calls visit for the events that were in force at some time from start to end, by node and then time.
// Each ends where its node's next begins. visit must not wait for anything.
func (s *Store) Events(ctx context.Context, start, end int64, visit func(*api.NodeEvent)) error {
	const spans = `SELECT record, until FROM (
		SELECT node, at, log_index, record, lead(at) OVER (PARTITION BY node ORDER BY at, log_index) AS until FROM events)
		WHERE at <= ?2 AND (until IS NULL OR until >= ?1) ORDER BY node, at, log_index`
	return s.read(ctx, func(db *database) error {
		return db.each(spans, func(s *sqlite3.Stmt) error {
			event := &api.NodeEvent{}
			if err := event.UnmarshalVT(s.ColumnRawBlob(0)); err != nil {
				return err
			}
			event.End = s.ColumnInt64(1)
			visit(event)
			return nil
		}, number(start), number(end))
	})
}
