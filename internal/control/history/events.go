package history

import (
	"context"
	"math"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
)

func (b *batch) insertEvent(e entry) error {
	record, err := e.event.MarshalVT()
	if err != nil {
		return err
	}
	b.rows.encoded += int64(len(record))
	return b.db.run("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)",
		text(e.event.Node), number(e.event.Start), number(e.index), blob(record))
}

// Events calls visit for the events that were in force at some time from start to end, by node and then time.
// Each ends where its node's next begins. visit must not wait for anything.
func (s *Store) Events(ctx context.Context, start, end int64, visit func(*api.NodeEvent)) error {
	// Events are never purged, so this hops from node to node and reads only the window of each.
	const nodes = `WITH RECURSIVE nodes(name) AS (
			SELECT min(node) FROM events
			UNION ALL SELECT (SELECT min(node) FROM events WHERE node > name) FROM nodes WHERE name IS NOT NULL)
		SELECT name FROM nodes WHERE name IS NOT NULL`
	return s.read(ctx, func(db *database) error {
		return db.each(nodes, func(s *sqlite3.Stmt) error { return db.eventsOf(s.ColumnText(0), start, end, visit) })
	})
}

func (db *database) eventsOf(node string, start, end int64, visit func(*api.NodeEvent)) error {
	const fromLastBefore = `SELECT record FROM events WHERE node = ?1
		AND at >= coalesce((SELECT max(at) FROM events WHERE node = ?1 AND at < ?2), ?3) ORDER BY at, log_index`
	// last waits for the next event, which is its end.
	var last *api.NodeEvent
	err := db.each(fromLastBefore, func(s *sqlite3.Stmt) error {
		next := &api.NodeEvent{}
		if err := next.UnmarshalVT(s.ColumnRawBlob(0)); err != nil {
			return err
		}
		if last != nil && next.Start >= start {
			last.End = next.Start
			visit(last)
		}
		if next.Start > end {
			last = nil
			return errEnough
		}
		last = next
		return nil
	}, text(node), number(start), number(int64(math.MinInt64)))
	if last != nil && err == nil {
		last.End = 0
		visit(last)
	}
	return err
}
