package history

import (
	"cmp"
	"crypto/sha256"
	"errors"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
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
	return cmp.Or(cmp.Compare(k.family, o.family), cmp.Compare(k.task, o.task), cmp.Compare(k.id, o.id), cmp.Compare(k.run, o.run))
}

func (k key) values() []value {
	return []value{number(k.family), number(k.task), number(k.id), number(k.run)}
}

func (db *database) commit(entries []entry, applied uint64, durable bool) (err error) {
	if durable {
		if err := db.Exec("PRAGMA synchronous=FULL"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, db.Exec("PRAGMA synchronous=NORMAL")) }()
	}
	return db.transaction(func() error {
		if err := db.insert(entries); err != nil {
			return err
		}
		// Counting commits changes a page every time, without which nothing would be synced.
		return db.run("UPDATE progress SET applied = ?, commits = commits + 1", number(applied))
	})
}

// batch gathers what many runs have in common, so that it is written once.
type batch struct {
	*database
	record  []byte
	scripts map[*byte]*script
	usage   map[bucket]int64
	load    load
}

type script struct {
	text     []byte
	hash     [sha256.Size]byte
	lastUsed int64
}

func (db *database) insert(entries []entry) error {
	b := batch{database: db, scripts: map[*byte]*script{}, usage: map[bucket]int64{}, load: load{}}
	for _, e := range entries {
		insert := b.insertRun
		if e.step != nil {
			insert = b.insertStep
		} else if e.event != nil {
			insert = b.insertEvent
		}
		if err := insert(e); err != nil {
			return err
		}
	}
	for _, s := range b.scripts {
		if err := db.run(`INSERT INTO scripts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET last_used = ?2 WHERE last_used < ?2`,
			blob(s.hash[:]), number(s.lastUsed), blob(s.text)); err != nil {
			return err
		}
	}
	if err := db.addLoad(b.load); err != nil {
		return err
	}
	return db.addUsage(b.usage)
}

func (b *batch) encode(m api.Message) (err error) {
	b.record, err = api.Append(b.record[:0], m)
	return err
}

func (b *batch) insertStep(e entry) error {
	if err := b.encode(e.step); err != nil {
		return err
	}
	return b.run("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?)",
		number(e.step.JobId), number(e.step.Run), number(e.step.Id), number(e.index), blob(b.record))
}

func (b *batch) insertRun(e entry) error {
	j, k := e.Job, keyOf(e.Job)
	if e.Whole != nil {
		j = e.Whole(j)
	}
	if err := b.encode(j); err != nil {
		return err
	}
	err := b.run("INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		number(k.family), number(k.task), number(k.id), number(k.run), number(j.Owner.GetUid()),
		number(j.SubmitTime), number(j.EndTime), number(e.index), blob(b.keep(e.Script, j.EndTime)), blob(b.record))
	if err == nil && b.Changes() > 0 {
		spread(j, b.usage)
		b.load.add(j, j.EndTime)
	}
	return err
}

// keep returns a script's hash. An array's tasks share one slice, which is hashed once.
func (b *batch) keep(text []byte, now int64) []byte {
	if len(text) == 0 {
		return nil
	}
	s := b.scripts[&text[0]]
	if s == nil {
		s = &script{text: text, hash: sha256.Sum256(text)}
		b.scripts[&text[0]] = s
	}
	s.lastUsed = max(s.lastUsed, now)
	return s.hash[:]
}
