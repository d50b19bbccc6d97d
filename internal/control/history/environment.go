package history

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/ncruces/go-sqlite3"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A retry needs the job's environment, which may hold secrets. So one is kept only for a job whose last run did not complete,
// only for a while, and in tables of its own that no listing reads.
//
// A row of environments refers to each of its two parts. A small part, such as the one variable that sets a job of a sweep
// apart, is its own reference: to file a million of those under their hashes would take longer than to write their runs.
// Any other is in variables, and its reference is its hash.
const environmentTables = `
CREATE TABLE environments (id INTEGER PRIMARY KEY, run INTEGER, ended INTEGER, common BLOB, own BLOB);
CREATE TABLE variables (hash BLOB PRIMARY KEY, data BLOB)`

// smallPart is the most bytes of a part that is its own reference.
const smallPart = 128

// references are to the two parts of an environment. One that is as long as a hash is a hash.
type references [2]string

// environmentFormat is the first that has those tables.
const environmentFormat = 2

// defaultEnvironmentRetention is in seconds.
const defaultEnvironmentRetention = 7 * 24 * 3600

// Environment returns a job's environment in two parts, each an encoded storepb.Environment. Many jobs may have the first in
// common, and it is hashed once if they return the same slice. Runs with the same environment should have the same pointer to
// one of these, which is then called once for an array's. No two are called at once.
type Environment func() (common, own []byte)

// RetainEnvironments has environments erased once their jobs ended that many seconds ago. It takes the values of
// AccountingPolicy.environment_retention.
func (s *Store) RetainEnvironments(seconds int64) {
	if seconds == 0 {
		seconds = defaultEnvironmentRetention
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if seconds != s.environmentRetention {
		s.environmentRetention = seconds
		s.eraseAfter(0)
	}
}

// oldestEnvironment is the earliest end of a job whose environment may still be kept. It needs mu.
func (s *Store) oldestEnvironment() int64 {
	if s.environmentRetention < 0 {
		return math.MaxInt64
	}
	return time.Now().Unix() - s.environmentRetention
}

// eraseAfter needs mu.
func (s *Store) eraseAfter(delay time.Duration) {
	if s.eraseTimer != nil {
		s.eraseTimer.Stop()
	}
	if s.closed {
		return
	}
	s.eraseTimer = time.AfterFunc(delay, func() {
		s.mu.Lock()
		before := s.oldestEnvironment()
		s.mu.Unlock()
		err := s.write(func(db *database) error { return db.eraseEnvironments(before) })
		if err != nil && !errors.Is(err, errClosed) {
			slog.Error("cannot erase the environments of old jobs", "error", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		next := purgeInterval
		if s.environmentRetention > 0 && s.environmentRetention < int64(purgeInterval/time.Second) {
			next = time.Duration(s.environmentRetention) * time.Second
		}
		s.eraseAfter(next)
	})
}

// eraseEnvironments leaves no trace in the files of the environments of jobs that ended before a time.
//
// To delete a row is not enough. secure_delete zeroes it, but not the copies that were left in the gaps of pages as it moved
// among them. So the rows that stay are set apart while all the tables' pages are freed, and the write-ahead log is then emptied.
func (db *database) eraseEnvironments(before int64) error {
	if db.version < environmentFormat {
		return nil
	}
	due, err := db.integer("SELECT EXISTS (SELECT 1 FROM environments WHERE ended < ?)", number(before))
	if err != nil {
		return err
	}
	if due > 0 {
		db.erasedInLog = true
		err = db.change(func() error {
			return db.Exec(fmt.Sprintf(`CREATE TABLE staying AS SELECT * FROM environments WHERE ended >= %d;
				DELETE FROM environments; INSERT INTO environments SELECT * FROM staying; DROP TABLE staying;
				CREATE TABLE staying AS SELECT * FROM variables
					WHERE hash IN (SELECT common FROM environments UNION SELECT own FROM environments);
				DELETE FROM variables; INSERT INTO variables SELECT * FROM staying; DROP TABLE staying`, before))
		})
	}
	if err != nil || !db.erasedInLog {
		return err
	}
	busy, err := db.integer("PRAGMA wal_checkpoint(TRUNCATE)")
	db.erasedInLog = err != nil || busy != 0
	return err
}

// eraseEnvironmentsIn keeps a backup, which may last for years, from holding any.
func eraseEnvironmentsIn(path string) error {
	db, err := connect(path, writerSetup)
	if err != nil {
		return err
	}
	version, err := db.integer("PRAGMA user_version")
	if db.version = int(version); err == nil {
		err = db.eraseEnvironments(math.MaxInt64)
	}
	return errors.Join(err, db.close())
}

// keepEnvironment stores a run's environment in place of any earlier run's. A run that has none leaves that one to be erased.
func (b *batch) keepEnvironment(j *api.Job, environment *Environment) (err error) {
	if environment == nil {
		if j.Run == 0 {
			return nil
		}
		return b.db.run("UPDATE environments SET ended = 0 WHERE id = ? AND run < ?", number(j.Id), number(j.Run))
	}
	refs, stored := b.environments[environment]
	if !stored {
		common, own := (*environment)()
		for i, part := range [...][]byte{common, own} {
			if refs[i], err = b.keepVariables(part); err != nil {
				return err
			}
		}
		if j.Array != nil {
			b.environments[environment] = refs
		}
	}
	b.rows.encoded += int64(len(refs[0]) + len(refs[1]))
	const sql = `INSERT INTO environments VALUES (?1, ?2, ?3, ?4, ?5)
		ON CONFLICT DO UPDATE SET run = ?2, ended = ?3, common = ?4, own = ?5 WHERE run < ?2`
	return b.db.run(sql, number(j.Id), number(j.Run), number(j.EndTime), blob([]byte(refs[0])), blob([]byte(refs[1])))
}

// keepVariables stores a part of an environment if it is not small, and returns its reference.
func (b *batch) keepVariables(part []byte) (reference string, err error) {
	if len(part) <= smallPart && len(part) != sha256.Size {
		return string(part), nil
	}
	if reference, stored := b.variables[&part[0]]; stored {
		return reference, nil
	}
	sum := sha256.Sum256(part)
	b.variables[&part[0]] = string(sum[:])
	b.rows.encoded += int64(len(part))
	return string(sum[:]), b.db.run("INSERT OR IGNORE INTO variables VALUES (?, ?)", blob(sum[:]), blob(part))
}

// environmentOf finds a run's environment, if that is kept and its job ended no sooner than oldest.
func (db *database) environmentOf(j *api.Job, oldest int64) (refs references, kept bool, err error) {
	if version, err := db.integer("PRAGMA user_version"); err != nil || version < environmentFormat {
		return refs, false, err
	}
	err = db.each("SELECT common, own FROM environments WHERE id = ? AND run = ? AND ended >= ?", func(s *sqlite3.Stmt) error {
		refs, kept = references{string(s.ColumnRawBlob(0)), string(s.ColumnRawBlob(1))}, true
		return nil
	}, number(j.Id), number(j.Run), number(oldest))
	return refs, kept, err
}

// variablesOf returns the encoded parts of an environment, or none if it has been erased meanwhile.
func (db *database) variablesOf(refs references) (parts [][]byte, err error) {
	for i, reference := range refs {
		if len(reference) != sha256.Size {
			parts = append(parts, []byte(reference))
			continue
		}
		err := db.each("SELECT data FROM variables WHERE hash = ?", func(s *sqlite3.Stmt) error {
			parts = append(parts, s.ColumnBlob(0, nil))
			return nil
		}, blob([]byte(reference)))
		if err != nil || len(parts) == i {
			return nil, err
		}
	}
	return parts, nil
}

// Payloads passes take the script and the environment of each of some ended runs, or nil for one that is not kept.
// Runs that have the same get the same pointer.
func (s *Store) Payloads(ctx context.Context, jobs []*api.Job, take func(i int, script *string, env *storepb.Environment)) error {
	s.mu.Lock()
	oldest := s.oldestEnvironment()
	s.mu.Unlock()
	return s.read(ctx, func(db *database) error {
		r := payloadReader{db, map[string]*string{}, map[references]*storepb.Environment{}}
		for i, j := range jobs {
			script, err := r.script(j)
			if err != nil {
				return err
			}
			env, err := r.environment(j, oldest)
			if err != nil {
				return err
			}
			take(i, script, env)
		}
		return nil
	})
}

// payloadReader remembers what it has read, by its hashes.
type payloadReader struct {
	db           *database
	scripts      map[string]*string
	environments map[references]*storepb.Environment
}

func (r payloadReader) script(j *api.Job) (script *string, err error) {
	const sql = "SELECT script FROM runs WHERE (family, task, id, run) = (?, ?, ?, ?) AND script IS NOT NULL"
	err = r.db.each(sql, func(run *sqlite3.Stmt) error {
		hash := run.ColumnBlob(0, nil)
		if script = r.scripts[string(hash)]; script != nil {
			return nil
		}
		return r.db.each("SELECT text FROM scripts WHERE hash = ?", func(s *sqlite3.Stmt) error {
			script = new(string(s.ColumnRawBlob(0)))
			r.scripts[string(hash)] = script
			return nil
		}, blob(hash))
	}, keyOf(j).values()...)
	return script, err
}

func (r payloadReader) environment(j *api.Job, oldest int64) (*storepb.Environment, error) {
	refs, kept, err := r.db.environmentOf(j, oldest)
	if env := r.environments[refs]; !kept || env != nil {
		return env, err
	}
	parts, err := r.db.variablesOf(refs)
	if err != nil || parts == nil {
		return nil, err
	}
	env := &storepb.Environment{}
	r.environments[refs] = env
	return env, proto.Unmarshal(append(parts[0], parts[1]...), env) // joined messages are their merger
}
