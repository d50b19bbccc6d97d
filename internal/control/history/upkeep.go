package history

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/internal/control/disk"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const (
	purgeInterval = time.Hour
	// purgeRows keeps each deletion short, so that batches get their turn.
	purgeRows = 2000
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
	if s.purgeTimer != nil {
		s.purgeTimer.Stop()
	}
	retention := s.retention
	if retention <= 0 || s.closed {
		return
	}
	s.purgeTimer = time.AfterFunc(delay, func() {
		if err := s.Purge(time.Now().Unix() - retention); err != nil && !errors.Is(err, errClosed) {
			slog.Error("cannot purge job history", "error", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.purgeAfter(purgeInterval)
	})
}

// Purge deletes the runs that ended before a time, with their steps and scripts.
// Totals of usage, nodes' events and the audit trail stay.
func (s *Store) Purge(before int64) error {
	if err := s.flush(false); err != nil {
		return err
	}
	for deleted := purgeRows; deleted == purgeRows; {
		err := s.write(func(db *database) error {
			return db.change(func() (err error) {
				deleted, err = db.purgeSome(before)
				return err
			})
		})
		if err != nil {
			return err
		}
	}
	return s.write(func(db *database) error { return db.run("DELETE FROM scripts WHERE last_used < ?", number(before)) })
}

// purgeSome deletes up to purgeRows of the oldest runs, and returns how many.
func (db *database) purgeSome(before int64) (deleted int, err error) {
	const oldest = "FROM runs INDEXED BY runs_by_end WHERE ended < ? ORDER BY ended, submitted, seq LIMIT ?"
	uses := map[hash]int64{}
	release := func(s *sqlite3.Stmt) error {
		row := &storepb.HistoryRow{} // a bare record has no field of these, and so no parts
		err := row.UnmarshalVT(s.ColumnRawBlob(0))
		countUses(uses, row, -1)
		return err
	}
	const amendments = "DELETE FROM amendments WHERE (id, run) IN (SELECT id, run " + oldest + ")"
	if err := db.run(amendments, number(before), number(purgeRows)); err != nil {
		return 0, err
	}
	for _, sql := range []string{
		"DELETE FROM steps WHERE (id, run) IN (SELECT id, run " + oldest + ") RETURNING record",
		"DELETE FROM runs WHERE seq IN (SELECT seq " + oldest + ") RETURNING record",
	} {
		if err := db.each(sql, release, number(before), number(purgeRows)); err != nil {
			return 0, err
		}
	}
	deleted = int(db.Changes())
	return deleted, db.addUses(uses)
}

// checkRoomForCopy refuses a backup that would take the space which is kept for the log.
func (s *Store) checkRoomForCopy(dir string) error {
	info, err := os.Stat(s.path)
	if err != nil {
		return err
	}
	space, err := disk.Measure(dir)
	if err == nil && space.Free-info.Size() < space.HistoryFloor() {
		return disk.Full(dir, fmt.Sprintf("the %d MiB of job history cannot be copied for a backup", info.Size()>>20))
	}
	return err
}

// Backup copies everything Added so far to a new file that Open can read. Writes go on meanwhile.
func (s *Store) Backup(ctx context.Context, path string) error {
	if err := s.checkRoomForCopy(filepath.Dir(path)); err != nil {
		return err
	}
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
	if err := s.read(ctx, func(db *database) error { return db.Backup("main", uri(path)) }); err != nil {
		return err
	}
	return eraseEnvironmentsIn(path)
}
