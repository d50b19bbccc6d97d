package history

import (
	"cmp"
	"crypto/sha256"
	"errors"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// manyTasks is added to the first task of a record that stands for several, which are listed last.
const manyTasks = job.MaxTaskID + 1

// key identifies a run, and orders listings.
type key struct{ family, task, id, run uint32 }

func keyOf(j *api.Job) key {
	k := key{job.Family(j), j.Array.GetTaskId() + j.Component.GetOffset(), j.Id, j.Run}
	if waiting := j.Array.GetWaiting(); len(waiting) > 0 {
		k.task = manyTasks + waiting[0].First
	}
	return k
}

func (k key) compare(o key) int {
	return cmp.Or(cmp.Compare(k.family, o.family), cmp.Compare(k.task, o.task),
		cmp.Compare(k.id, o.id), cmp.Compare(k.run, o.run))
}

func (k key) values() []value {
	return []value{number(k.family), number(k.task), number(k.id), number(k.run)}
}

// commitSome writes the first entries, up to a number of bytes, in one transaction, and returns how many. If that is all
// of them, the file is complete up to the index applied.
func (db *database) commitSome(entries []entry, applied uint64, bytes int64) (written int, err error) {
	err = db.change(func() (err error) {
		if written, err = db.insert(entries[:min(len(entries), transactionRows)], bytes); err != nil {
			return err
		}
		if written < len(entries) {
			applied = entries[written-1].index
		}
		return db.run("UPDATE progress SET applied = ?", number(applied))
	})
	return written, err
}

// sync records the applied index in a commit that waits for the disk, and so takes all earlier commits with it.
func (db *database) sync(applied uint64) error {
	if err := db.Exec("PRAGMA synchronous=FULL"); err != nil {
		return err
	}
	err := db.change(func() error {
		// Counting commits changes a page every time, without which nothing would be synced.
		return db.run("UPDATE progress SET applied = ?, commits = commits + 1", number(applied))
	})
	return errors.Join(err, db.Exec("PRAGMA synchronous=NORMAL"))
}

// batch gathers what many runs have in common, so that it is written once.
type batch struct {
	db      *database
	rows    *rowWriter
	scripts map[*byte]*script
	usage   map[bucket]int64
	load    load
	demand  demand
	// environments has those of arrays that have been stored, and variables the parts, by their first bytes.
	environments map[*Environment]references
	variables    map[*byte]string
}

type script struct {
	text     []byte
	hash     hash
	lastUsed int64
}

// insert stops after the entry with which it passes a number of bytes, and returns how many it took.
func (db *database) insert(entries []entry, bytes int64) (taken int, err error) {
	b := batch{db: db, rows: newRowWriter(db), scripts: map[*byte]*script{}, usage: map[bucket]int64{}, load: load{}}
	b.environments, b.variables, b.demand = map[*Environment]references{}, map[*byte]string{}, newDemand()
	for ; taken < len(entries) && b.rows.encoded <= bytes; taken++ {
		switch e := entries[taken]; {
		case e.step != nil:
			err = b.insertStep(e)
		case e.event != nil:
			err = b.insertEvent(e)
		case e.transaction != nil:
			err = b.insertTransaction(e.transaction)
		case e.amended != nil:
			err = b.insertAmendment(e)
		default:
			err = b.insertRun(e)
		}
		if err != nil {
			return 0, err
		}
	}
	return taken, b.finish()
}

func (b *batch) finish() error {
	const addScript = "INSERT INTO scripts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET last_used = ?2 WHERE last_used < ?2"
	for _, s := range b.scripts {
		if err := b.db.run(addScript, blob(s.hash[:]), number(s.lastUsed), blob(s.text)); err != nil {
			return err
		}
	}
	if err := b.db.addUses(b.rows.uses); err != nil {
		return err
	}
	if err := b.db.addLoad(b.load); err != nil {
		return err
	}
	if err := b.db.addDemand(b.demand); err != nil {
		return err
	}
	return b.db.addUsage(b.usage)
}

func (b *batch) insertStep(e entry) error {
	row := &storepb.HistoryRow{Step: e.step}
	if err := b.rows.encode(row); err != nil {
		return err
	}
	err := b.db.run("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?)",
		number(e.step.JobId), number(e.step.Run), number(e.step.Id), number(e.index), blob(b.rows.record))
	if err == nil && b.db.Changes() > 0 {
		b.rows.use(row)
	}
	return err
}

func (b *batch) insertRun(e entry) error {
	j, k := e.whole(), keyOf(e.Job)
	row := &storepb.HistoryRow{Job: j}
	if err := b.rows.encode(row); err != nil {
		return err
	}
	err := b.db.run("INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		number(k.family), number(k.task), number(k.id), number(k.run), number(j.Owner.GetUid()),
		number(j.SubmitTime), number(j.EndTime), number(e.index), blob(b.keepScript(e.Script, j.EndTime)), blob(b.rows.record))
	if err == nil && b.db.Changes() > 0 {
		b.rows.use(row)
		spread(j, b.usage)
		b.load.add(j, j.EndTime)
		b.demand.add(j, j.EndTime)
		return b.keepEnvironment(j, e.Environment)
	}
	return err
}

// keepScript returns a script's hash. An array's tasks share one slice, which is hashed once.
func (b *batch) keepScript(text []byte, now int64) []byte {
	if len(text) == 0 {
		return nil
	}
	s := b.scripts[&text[0]]
	if s == nil {
		s = &script{text: text, hash: sha256.Sum256(text)}
		b.scripts[&text[0]] = s
		b.rows.encoded += int64(len(text))
	}
	s.lastUsed = max(s.lastUsed, now)
	return s.hash[:]
}
