package history

import (
	"context"
	"math"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
)

// Ended yields the runs that the log ended after one index and up to another, in order, each with its entry's index.
// Those that ran in Slurm are left out, as its own hooks have had them.
// No transaction is open while yield runs. Its cost grows with the runs since the first index, and not with all of history.
func (s *Store) Ended(ctx context.Context, after, upTo uint64, yield func(index uint64, j *api.Job) error) error {
	type ended struct {
		index uint64
		job   *api.Job
	}
	first, last := number(min(after, math.MaxInt64)), number(min(upTo, math.MaxInt64))
	return s.read(ctx, func(db *database) error {
		// The rows are in the log's order, so the newest that is too old is near the table's end.
		var seq int64
		const before = "SELECT seq FROM runs WHERE log_index BETWEEN 1 AND ? ORDER BY seq DESC LIMIT 1"
		err := db.each(before, func(row *sqlite3.Stmt) error {
			seq = row.ColumnInt64(0)
			return nil
		}, first)
		const next = "SELECT seq, log_index, record FROM runs " +
			"WHERE seq > ? AND log_index > ? AND log_index <= ? ORDER BY seq LIMIT ?"
		for rows := (rowReader{db: db}); err == nil; {
			var page []ended
			err = db.each(next, func(row *sqlite3.Stmt) error {
				j, err := rows.job(row.ColumnRawBlob(2))
				seq, page = row.ColumnInt64(0), append(page, ended{uint64(row.ColumnInt64(1)), j})
				return err
			}, number(seq), first, last, number(pageRows))
			for i := 0; i < len(page) && err == nil; i++ {
				if !page[i].job.RanInSlurm {
					err = yield(page[i].index, page[i].job)
				}
			}
			if len(page) < pageRows {
				break
			}
		}
		return err
	})
}
