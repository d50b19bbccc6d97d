package history

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/ncruces/go-sqlite3"
)

const (
	schemaVersion = 1 + len(migrations)
	applicationID = 0x536c6369
	busyTimeout   = 10 * time.Second
)

// schema is format 1. A run's family, task, id and run are its key, in the order of listings.
const schema = `
CREATE TABLE progress (applied INTEGER NOT NULL, commits INTEGER NOT NULL);
INSERT INTO progress VALUES (0, 0);
CREATE TABLE runs (
	seq INTEGER PRIMARY KEY, family INTEGER, task INTEGER, id INTEGER, run INTEGER,
	uid INTEGER, submitted INTEGER, ended INTEGER, log_index INTEGER, script BLOB, record BLOB);
CREATE UNIQUE INDEX runs_by_key ON runs (family, task, id, run);
CREATE INDEX runs_by_id ON runs (id) WHERE id != family;
CREATE INDEX runs_by_end ON runs (ended, submitted);
CREATE INDEX runs_by_user ON runs (uid, ended, submitted);
CREATE TABLE steps (
	id INTEGER, run INTEGER, step INTEGER, log_index INTEGER, record BLOB,
	PRIMARY KEY (id, run, step)) WITHOUT ROWID;
CREATE TABLE scripts (hash BLOB PRIMARY KEY, last_used INTEGER, text BLOB);
CREATE TABLE usage (
	period INTEGER, tres TEXT, start INTEGER, account TEXT, user TEXT, seconds INTEGER,
	PRIMARY KEY (period, tres, start, account, user)) WITHOUT ROWID;
CREATE TABLE events (node TEXT, at INTEGER, log_index INTEGER, record BLOB, PRIMARY KEY (node, at, log_index)) WITHOUT ROWID;
CREATE TABLE load (at INTEGER PRIMARY KEY, cpus INTEGER, gpus INTEGER);
`

// migrations lead from each format to the next. They only add, as a file may hold millions of rows.
var migrations = [...]string{
	// Format 2: a record may be a storepb.HistoryRow, whose large fields are parts, and environments are kept.
	`CREATE TABLE parts (hash BLOB PRIMARY KEY, uses INTEGER, data BLOB);` + environmentTables,
	// Format 3: the audit trail, amendments to runs, and what jobs waited for.
	auditTables + demandTable,
}

// errEnough ends a statement early, and is no failure.
var errEnough = errors.New("no more rows are wanted")

// database is a connection that keeps its prepared statements. One goroutine uses it at a time.
type database struct {
	*sqlite3.Conn
	statements map[string]*sqlite3.Stmt
	// version is the file's format. Only the writer knows it.
	version int
	// erasedInLog is set while the write-ahead log may hold environments that have been erased.
	erasedInLog bool
}

// value is a statement's parameter.
type value func(s *sqlite3.Stmt, position int) error

func number[N int | int32 | int64 | uint32 | uint64](n N) value {
	return func(s *sqlite3.Stmt, position int) error { return s.BindInt64(position, int64(n)) }
}

func text(t string) value {
	return func(s *sqlite3.Stmt, position int) error { return s.BindText(position, t) }
}

func blob(b []byte) value {
	return func(s *sqlite3.Stmt, position int) error { return s.BindBlob(position, b) }
}

// uri gives the write-ahead log the file's own mode, as the scripts in it are private.
func uri(path string) string {
	escaped := strings.ReplaceAll(url.QueryEscape(path), "+", "%20")
	return "file:" + escaped + "?modeof=" + escaped
}

func connect(path, setup string) (*database, error) {
	conn, err := sqlite3.Open(uri(path))
	if err != nil {
		return nil, err
	}
	db := &database{Conn: conn, statements: map[string]*sqlite3.Stmt{}}
	if err = conn.BusyTimeout(busyTimeout); err == nil {
		err = conn.Exec(setup)
	}
	if err != nil {
		return nil, errors.Join(err, db.close())
	}
	return db, nil
}

func createPrivate(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

func (db *database) close() error {
	for _, s := range db.statements {
		_ = s.Close() // it would only repeat the statement's last error
	}
	return db.Close()
}

// each runs a statement and calls row, if it is not nil, for each result.
func (db *database) each(sql string, row func(*sqlite3.Stmt) error, values ...value) (err error) {
	s := db.statements[sql]
	if s == nil {
		if s, _, err = db.PrepareFlags(sql, sqlite3.PREPARE_PERSISTENT); err != nil {
			return err
		}
		db.statements[sql] = s
	}
	for i, bind := range values {
		if err := bind(s, i+1); err != nil {
			return err
		}
	}
	for err == nil && s.Step() {
		if row != nil {
			err = row(s)
		}
	}
	if failure := s.Reset(); failure != nil {
		return failure
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (db *database) run(sql string, values ...value) error { return db.each(sql, nil, values...) }

func (db *database) integer(sql string, values ...value) (n int64, err error) {
	err = db.each(sql, func(s *sqlite3.Stmt) error {
		n = s.ColumnInt64(0)
		return nil
	}, values...)
	return n, err
}

func (db *database) transaction(body func() error) error {
	err := db.run("BEGIN")
	if err == nil {
		err = body()
	}
	if err == nil {
		err = db.run("COMMIT")
	}
	if err != nil && !db.GetAutocommit() {
		err = errors.Join(err, db.run("ROLLBACK"))
	}
	return err
}

// change is a transaction that writes. It first migrates the file, which Open does not do, because a start that is refused
// must leave every file as it was.
func (db *database) change(body func() error) error {
	err := db.transaction(func() error {
		for version := db.version; version < schemaVersion; version++ {
			if err := db.Exec(fmt.Sprintf("%s; PRAGMA user_version=%d", migrations[version-1], version+1)); err != nil {
				return err
			}
		}
		return body()
	})
	if err == nil {
		db.version = schemaVersion
	}
	return err
}

func (db *database) create() error {
	if err := db.EnableChecksums("main"); err != nil {
		return err
	}
	if err := db.Exec("PRAGMA journal_mode=WAL"); err != nil {
		return err
	}
	db.version = schemaVersion
	return db.Exec(fmt.Sprintf("BEGIN; %s %s; PRAGMA application_id=%d; PRAGMA user_version=%d; COMMIT",
		schema, strings.Join(migrations[:], ";"), applicationID, schemaVersion))
}

// prepare makes the tables of a new file, checks those of an old one, and returns the applied index.
func (db *database) prepare() (uint64, error) {
	const describe = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
	var application, tables int
	if err := db.each(describe, func(s *sqlite3.Stmt) error {
		application, db.version, tables = s.ColumnInt(0), s.ColumnInt(1), s.ColumnInt(2)
		return nil
	}); err != nil {
		return 0, err
	}
	switch {
	case tables == 0:
		return 0, db.create()
	case application != applicationID:
		return 0, errors.New("it is some other program's database")
	case db.version < 1 || db.version > schemaVersion:
		return 0, fmt.Errorf("it has format %d, and this version of Sluice reads formats 1 to %d", db.version, schemaVersion)
	}
	// A copy that another program made may not be in WAL mode.
	if err := db.Exec("PRAGMA journal_mode=WAL"); err != nil {
		return 0, err
	}
	applied, err := db.integer("SELECT applied FROM progress")
	return uint64(applied), err
}
