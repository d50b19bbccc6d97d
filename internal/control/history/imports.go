package history

import (
	"context"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
)

// AddImported is Add for runs that ended in Slurm, with their steps. It may follow Add with the same index.
func (s *Store) AddImported(index uint64, imported []*api.JobRun) {
	runs := make([]Run, len(imported))
	var steps []*api.Step
	for i, run := range imported {
		runs[i], steps = Run{Job: run.Job}, append(steps, run.Steps...)
	}
	s.Add(index, runs, steps)
	s.imported.Add(int64(len(runs) + len(steps)))
}

// KeepUp writes the queue once imports have added much to it. They come faster than SQLite writes, so without this a
// controller that follows or replays one would hold all its rows in memory. Call it off the state's lock.
func (s *Store) KeepUp() {
	if s.imported.Load() >= 2*transactionRows {
		s.imported.Store(0)
		_ = s.flush(false) // flush logs a failure, and tries again
	}
}

// Records returns, for each of some ids, the runs whose record has that id. For an array those are not all its tasks.
func (s *Store) Records(ctx context.Context, ids []uint32) (map[uint32][]*api.Job, error) {
	const sql = `SELECT record FROM runs INDEXED BY runs_by_key WHERE family = ?1 AND id = ?1
		UNION ALL SELECT record FROM runs INDEXED BY runs_by_id WHERE id = ?1 AND id != family`
	records := map[uint32][]*api.Job{}
	return records, s.read(ctx, func(db *database) error {
		rows := rowReader{db: db}
		return db.transaction(func() (err error) {
			for i := 0; i < len(ids) && err == nil; i++ {
				err = db.each(sql, func(row *sqlite3.Stmt) error {
					j, err := rows.job(row.ColumnRawBlob(0))
					records[ids[i]] = append(records[ids[i]], j)
					return err
				}, number(ids[i]))
			}
			return err
		})
	})
}
