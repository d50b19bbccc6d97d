package history

import (
	"context"
	"math"
	"path/filepath"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// exportBytes ends a page of an export.
const exportBytes = 1 << 20

// exporter sends the tables one after another. It runs each statement again for each page, from the key of the last row
// sent, so that a slow peer keeps no transaction open. Each statement selects a row's log index and record first.
type exporter struct {
	db    *database
	rows  rowReader
	yield func(*hostpb.HistoryPage) error
	// after and upTo are the range of log indexes.
	after, upTo value
}

const inRange = " WHERE log_index > ? AND log_index <= ? AND "

// Export yields what the log ended after one index and up to another, for a peer to Import.
func (s *Store) Export(ctx context.Context, after, upTo uint64, yield func(*hostpb.HistoryPage) error) error {
	return s.read(ctx, func(db *database) error {
		x := &exporter{db: db, rows: rowReader{db: db}, yield: yield}
		x.after, x.upTo = number(min(after, math.MaxInt64)), number(min(upTo, math.MaxInt64))
		if err := x.steps(); err != nil {
			return err
		}
		if err := x.events(); err != nil {
			return err
		}
		if err := x.audit(); err != nil {
			return err
		}
		return x.runs()
	})
}

func (x *exporter) steps() error {
	const sql = "SELECT log_index, record FROM steps" + inRange + "(id, run, step) > (?, ?, ?) ORDER BY id, run, step"
	return x.table(sql, []value{number(0), number(0), number(0)}, func(s *sqlite3.Stmt, e *hostpb.HistoryEntry) ([]value, error) {
		step, err := x.rows.step(s.ColumnRawBlob(1))
		e.Step = step
		return []value{number(step.GetJobId()), number(step.GetRun()), number(step.GetId())}, err
	})
}

func (x *exporter) events() error {
	const sql = "SELECT log_index, record FROM events" + inRange +
		"(node, at, log_index) > (?, ?, ?) ORDER BY node, at, log_index"
	return x.table(sql, []value{text(""), number(0), number(0)}, func(s *sqlite3.Stmt, e *hostpb.HistoryEntry) ([]value, error) {
		e.Event = &api.NodeEvent{}
		err := e.Event.UnmarshalVT(s.ColumnRawBlob(1))
		return []value{text(e.Event.Node), number(e.Event.Start), number(e.Index)}, err
	})
}

func (x *exporter) runs() error {
	const sql = "SELECT log_index, record, seq, text FROM runs LEFT JOIN scripts ON hash = script" + inRange +
		"seq > ? ORDER BY seq"
	return x.table(sql, []value{number(0)}, func(s *sqlite3.Stmt, e *hostpb.HistoryEntry) (key []value, err error) {
		e.Script = s.ColumnBlob(3, nil)
		if e.Job, err = x.rows.job(s.ColumnRawBlob(1)); err == nil && e.Job.State != api.JobState_COMPLETED {
			e.Environment, err = x.environment(e.Job)
		}
		return []value{number(s.ColumnInt64(2))}, err
	})
}

func (x *exporter) environment(j *api.Job) ([][]byte, error) {
	refs, kept, err := x.db.environmentOf(j, 1)
	if !kept {
		return nil, err
	}
	return x.db.variablesOf(refs)
}

// table sends the rows after a key. fill completes an entry from a row, and returns the row's key.
func (x *exporter) table(sql string, key []value, fill func(*sqlite3.Stmt, *hostpb.HistoryEntry) ([]value, error)) error {
	for {
		page, size := &hostpb.HistoryPage{}, 0
		err := x.db.each(sql, func(s *sqlite3.Stmt) (err error) {
			if size > exportBytes {
				return errEnough
			}
			e := &hostpb.HistoryEntry{Index: uint64(s.ColumnInt64(0))}
			key, err = fill(s, e)
			page.Entries = append(page.Entries, e)
			size += e.SizeVT()
			return err
		}, append([]value{x.after, x.upTo}, key...)...)
		if err != nil || len(page.Entries) == 0 {
			return err
		}
		if err := x.yield(page); err != nil {
			return err
		}
	}
}

// Import writes a page of a peer's Export, skipping what the store holds. It leaves the applied index alone: Add the gap's
// last index once it is filled.
func (s *Store) Import(page *hostpb.HistoryPage) error {
	var entries []entry
	for _, e := range page.GetEntries() {
		if e.GetJob() != nil || e.GetStep() != nil || e.GetEvent() != nil || e.GetTransaction() != nil || e.GetAmended() != nil {
			run := Run{Job: e.Job, Script: e.Script}
			if len(e.Environment) == 2 {
				run.Environment = new(Environment(func() (_, _ []byte) { return e.Environment[0], e.Environment[1] }))
			}
			entries = append(entries, entry{e.Index, run, e.Step, e.Event, e.Transaction, e.Amended, e.Amendment})
		}
	}
	return s.write(func(db *database) error {
		if _, err := roomIn(filepath.Dir(s.path)); err != nil {
			return err
		}
		return db.change(func() error {
			_, err := db.insert(entries, math.MaxInt64)
			return err
		})
	})
}
