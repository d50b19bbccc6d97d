package history

import (
	"cmp"
	"context"

	"github.com/ncruces/go-sqlite3"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A run's row is never rewritten, as a peer that has it would not take it again. An amendment is a row of its own, which a
// listing lays over the run. So one can also be made while the run goes on.
//
// Neither table is in order of index, since indexes begin again after a restore.
const auditTables = `
CREATE TABLE transactions (
	at INTEGER, log_index INTEGER, position INTEGER, record BLOB, PRIMARY KEY (at, log_index, position)) WITHOUT ROWID;
CREATE TABLE amendments (
	seq INTEGER PRIMARY KEY, id INTEGER, run INTEGER, log_index INTEGER, record BLOB, UNIQUE (id, run, log_index));`

// auditFormat is the first that has those tables, and demandTable.
const auditFormat = 3

// AddAudit is Add for an entry's transactions and amendments. It may follow Add with the same index.
func (s *Store) AddAudit(index uint64, transactions []*api.Transaction, amendments []*storepb.AmendRuns) {
	entries, size := make([]entry, 0, len(transactions)+len(amendments)), 0
	for _, t := range transactions {
		entries, size = append(entries, entry{index: index, transaction: t}), size+rowOverhead+t.SizeVT()
	}
	for _, a := range amendments {
		for _, run := range a.Runs {
			entries = append(entries, entry{index: index, amended: run, amendment: a.Amendment})
		}
		size += rowOverhead*len(a.Runs) + a.Amendment.SizeVT()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.admits(index, func() int { return size }) {
		s.queue = append(s.queue, entries...)
		s.flushAfter(batchDelay)
	}
}

func (b *batch) insertRecord(sql string, m api.Message, key ...value) error {
	record, err := m.MarshalVT()
	if err != nil {
		return err
	}
	b.rows.encoded += int64(len(record))
	return b.db.run(sql, append(key, blob(record))...)
}

func (b *batch) insertTransaction(t *api.Transaction) error {
	const sql = "INSERT OR IGNORE INTO transactions VALUES (?, ?, ?, ?)"
	return b.insertRecord(sql, t, number(t.Time), number(t.Index), number(t.Position))
}

func (b *batch) insertAmendment(e entry) error {
	const sql = "INSERT OR IGNORE INTO amendments VALUES (NULL, ?, ?, ?, ?)"
	return b.insertRecord(sql, e.amendment, number(e.amended.JobId), number(e.amended.Run), number(e.index))
}

// hasAuditFormat reports whether the file has the tables of that format. An older file gets them with its first write.
func (db *database) hasAuditFormat() (bool, error) {
	version, err := db.integer("PRAGMA user_version")
	return version >= auditFormat, err
}

// Transactions yields pages of the audit trail from start to end, oldest first.
func (s *Store) Transactions(ctx context.Context, start, end int64, yield func([]*api.Transaction) error) error {
	const sql = `SELECT record FROM transactions WHERE (at, log_index, position) > (?, ?, ?) AND at <= ?
		ORDER BY at, log_index, position`
	return s.read(ctx, func(db *database) error {
		if has, err := db.hasAuditFormat(); !has {
			return err
		}
		for after := []value{number(start), number(-1), number(0)}; ; {
			var page []*api.Transaction
			size := 0
			err := db.each(sql, func(s *sqlite3.Stmt) error {
				if size += len(s.ColumnRawBlob(0)); size > exportBytes && page != nil {
					return errEnough
				}
				page = append(page, &api.Transaction{})
				return page[len(page)-1].UnmarshalVT(s.ColumnRawBlob(0))
			}, append(after, number(end))...)
			if err != nil || page == nil {
				return err
			}
			last := page[len(page)-1]
			after = []value{number(last.Time), number(last.Index), number(last.Position)}
			if err := yield(page); err != nil {
				return err
			}
		}
	})
}

// anyAmendments spares the listings of most clusters a look for each run.
func (db *database) anyAmendments() (bool, error) {
	if has, err := db.hasAuditFormat(); !has {
		return false, err
	}
	n, err := db.integer("SELECT max(seq) FROM amendments")
	return n > 0, err
}

// amended returns a run with its amendments, and leaves j alone.
func (db *database) amended(j *api.Job) (*api.Job, error) {
	var a *api.Amendment
	err := db.each("SELECT record FROM amendments WHERE id = ? AND run = ? ORDER BY seq", func(s *sqlite3.Stmt) error {
		later := &api.Amendment{}
		if err := later.UnmarshalVT(s.ColumnRawBlob(0)); err != nil {
			return err
		}
		if a = cmp.Or(a, &api.Amendment{}); later.DerivedExit != nil {
			a.DerivedExit = nil // replaced, not merged
		}
		proto.Merge(a, later)
		return nil
	}, number(j.Id), number(j.Run))
	if err != nil || a == nil {
		return j, err
	}
	j = job.Copy(j)
	q := cmp.Or(proto.CloneOf(j.Queueing), &api.Queueing{})
	q.Comment, q.AdminComment = *cmp.Or(a.Comment, &q.Comment), *cmp.Or(a.AdminComment, &q.AdminComment)
	q.Extra, q.Wckey = *cmp.Or(a.Extra, &q.Extra), *cmp.Or(a.Wckey, &q.Wckey)
	j.Queueing, j.Cause, j.DerivedExit = q, *cmp.Or(a.Cause, &j.Cause), cmp.Or(a.DerivedExit, j.DerivedExit)
	return j, nil
}

func (x *exporter) audit() error {
	if has, err := x.db.hasAuditFormat(); !has {
		return err
	}
	const transactions = "SELECT log_index, record FROM transactions" + inRange +
		"(at, log_index, position) > (?, ?, ?) ORDER BY at, log_index, position"
	const amendments = "SELECT log_index, record, seq, id, run FROM amendments" + inRange + "seq > ? ORDER BY seq"
	zero := number(0)
	err := x.table(transactions, []value{zero, zero, zero}, func(s *sqlite3.Stmt, e *hostpb.HistoryEntry) ([]value, error) {
		e.Transaction = &api.Transaction{}
		err := e.Transaction.UnmarshalVT(s.ColumnRawBlob(1))
		return []value{number(e.Transaction.Time), number(e.Index), number(e.Transaction.Position)}, err
	})
	if err != nil {
		return err
	}
	return x.table(amendments, []value{zero}, func(s *sqlite3.Stmt, e *hostpb.HistoryEntry) ([]value, error) {
		e.Amended, e.Amendment = &api.AmendedRun{JobId: uint32(s.ColumnInt64(3)), Run: uint32(s.ColumnInt64(4))}, &api.Amendment{}
		return []value{number(s.ColumnInt64(2))}, e.Amendment.UnmarshalVT(s.ColumnRawBlob(1))
	})
}
