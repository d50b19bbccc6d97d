package history

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"github.com/ncruces/go-sqlite3"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	purgeInterval = time.Hour
	// purgeRows keeps each deletion short, so that batches get their turn.
	purgeRows = 2000
	// pageBytes ends a page of an export early.
	pageBytes = 1 << 20
)

// Retain has runs purged, now and every hour, once they ended that many seconds ago. 0 keeps them all.
func (s *Store) Retain(seconds int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seconds != s.retention {
		s.retention = seconds
		s.purgeAfter(0)
	}
}

// purgeAfter needs mu.
func (s *Store) purgeAfter(delay time.Duration) {
	if s.purge != nil {
		s.purge.Stop()
	}
	retention := s.retention
	if retention <= 0 || s.closed {
		return
	}
	s.purge = time.AfterFunc(delay, func() {
		if err := s.Purge(time.Now().Unix() - retention); err != nil && !errors.Is(err, errClosed) {
			slog.Error("cannot purge job history", "error", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.purgeAfter(purgeInterval)
	})
}

// Purge deletes the runs that ended before a time, with their steps and scripts. Totals of usage and nodes' events stay.
func (s *Store) Purge(before int64) error {
	const oldest = "FROM runs INDEXED BY runs_by_end WHERE ended < ? ORDER BY ended, submitted, seq LIMIT ?"
	err := s.flush(false)
	for deleted := int64(purgeRows); deleted == purgeRows && err == nil; {
		err = s.write(func(db *database) error {
			return db.transaction(func() error {
				if err := db.run("DELETE FROM steps WHERE (id, run) IN (SELECT id, run "+oldest+")", number(before), number(purgeRows)); err != nil {
					return err
				}
				err := db.run("DELETE FROM runs WHERE seq IN (SELECT seq "+oldest+")", number(before), number(purgeRows))
				deleted = db.Changes()
				return err
			})
		})
	}
	if err != nil {
		return err
	}
	return s.write(func(db *database) error { return db.run("DELETE FROM scripts WHERE last_used < ?", number(before)) })
}

// Backup copies everything Added so far to a new file that Open can read. Writes go on meanwhile.
func (s *Store) Backup(ctx context.Context, path string) error {
	if err := createPrivate(path); err != nil {
		return err
	}
	// Pages get checksums only in a file whose header asks for them already, which rules out VACUUM INTO.
	target, err := connect(path, "")
	if err != nil {
		return err
	}
	if err := errors.Join(target.EnableChecksums("main"), target.close()); err != nil {
		return err
	}
	return s.read(ctx, func(db *database) error { return db.Backup("main", uri(path)) })
}

var errPageFull = errors.New("the page is full")

// Export yields what the log ended after one index and up to another, for a peer to Import.
func (s *Store) Export(ctx context.Context, after, upTo uint64, yield func(*hostpb.HistoryPage) error) error {
	const inRange = " WHERE log_index > ? AND log_index <= ? AND "
	window := []value{number(min(after, math.MaxInt64)), number(min(upTo, math.MaxInt64))}
	return s.read(ctx, func(db *database) error {
		var step struct{ id, run, step int64 }
		err := db.export("SELECT log_index, record, id, run, step FROM steps"+inRange+"(id, run, step) > (?, ?, ?) ORDER BY id, run, step",
			func() []value { return append(window, number(step.id), number(step.run), number(step.step)) },
			func(s *sqlite3.Stmt, e *hostpb.HistoryEntry) proto.Message {
				step.id, step.run, step.step, e.Step = s.ColumnInt64(2), s.ColumnInt64(3), s.ColumnInt64(4), &api.Step{}
				return e.Step
			}, yield)
		if err != nil {
			return err
		}
		var event struct {
			node      string
			at, index int64
		}
		err = db.export("SELECT log_index, record, node, at FROM events"+inRange+"(node, at, log_index) > (?, ?, ?) ORDER BY node, at, log_index",
			func() []value { return append(window, text(event.node), number(event.at), number(event.index)) },
			func(s *sqlite3.Stmt, e *hostpb.HistoryEntry) proto.Message {
				event.node, event.at, event.index, e.Event = s.ColumnText(2), s.ColumnInt64(3), s.ColumnInt64(0), &api.NodeEvent{}
				return e.Event
			}, yield)
		if err != nil {
			return err
		}
		var seq int64
		return db.export("SELECT log_index, record, seq, text FROM runs LEFT JOIN scripts ON hash = script"+inRange+"seq > ? ORDER BY seq",
			func() []value { return append(window, number(seq)) },
			func(s *sqlite3.Stmt, e *hostpb.HistoryEntry) proto.Message {
				seq, e.Script, e.Job = s.ColumnInt64(2), s.ColumnBlob(3, nil), &api.Job{}
				return e.Job
			}, yield)
	})
}

// export runs a statement again for each page. begin notes how far it got, and returns the record to fill.
func (db *database) export(sql string, values func() []value, begin func(*sqlite3.Stmt, *hostpb.HistoryEntry) proto.Message, yield func(*hostpb.HistoryPage) error) error {
	for {
		page, size := &hostpb.HistoryPage{}, 0
		err := db.each(sql, func(s *sqlite3.Stmt) error {
			if size > pageBytes {
				return errPageFull
			}
			e := &hostpb.HistoryEntry{Index: uint64(s.ColumnInt64(0))}
			record := begin(s, e)
			page.Entries, size = append(page.Entries, e), size+len(s.ColumnRawBlob(1))+len(e.Script)
			return proto.Unmarshal(s.ColumnRawBlob(1), record)
		}, values()...)
		if err != nil && !errors.Is(err, errPageFull) || len(page.Entries) == 0 {
			return err
		}
		if err := yield(page); err != nil {
			return err
		}
	}
}

// Import writes a page of a peer's Export, skipping what the store holds. It
// leaves the applied index alone: Add the gap's last index once it is filled.
func (s *Store) Import(page *hostpb.HistoryPage) error {
	var entries []entry
	for _, e := range page.GetEntries() {
		if e.GetJob() != nil || e.GetStep() != nil || e.GetEvent() != nil {
			entries = append(entries, entry{e.Index, Run{Job: e.Job, Script: e.Script}, e.Step, e.Event})
		}
	}
	return s.write(func(db *database) error {
		return db.transaction(func() error { return db.insert(entries) })
	})
}
