package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/home"
)

// What a journal's folder holds.
const (
	formatFile   = "format"
	logFile      = "raft.db"
	snapshotDir  = "snapshots"
	progressFile = "progress"
	reserveFile  = "reserve"
)

// format changes when an older Sluice could misread the folder. One of oldFormat is laid out alike, and gets the new mark.
const format, oldFormat = "2", "1"

// ErrInUse means that another process has the folder open.
var ErrInUse = errors.New("a controller has it open; stop that first")

// folder is a journal's files, open for writing.
type folder struct {
	file      *os.File
	logs      *logStore
	snapshots *snapshotStore
}

// openFolder passes the latest snapshot, if there is one, to restore. If anything is refused, nothing has been written.
func openFolder(o Options, log hclog.Logger, restore func(io.Reader) error) (_ *folder, err error) {
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return nil, err
	}
	stored, err := readFormat(o.Dir)
	if err != nil {
		return nil, err
	}
	marked := stored != ""
	path := filepath.Join(o.Dir, logFile)
	if info, err := os.Stat(path); (marked || o.Reached > 0) && (err != nil || info.Size() == 0) {
		return nil, fmt.Errorf("%s is missing or empty", path)
	}
	file, err := lockLog(path, os.O_CREATE)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			file.Close()
		}
	}()
	snapshots, err := openSnapshots(o.Dir, log)
	if err != nil {
		return nil, err
	}
	latest, err := snapshots.latest()
	if err != nil {
		return nil, err
	}
	var covered uint64
	if latest != nil {
		covered = latest.Index
	}
	found, err := inspect(o, file, covered, marked)
	if err != nil {
		return nil, err
	}
	if latest != nil {
		if err := snapshots.load(latest, restore); err != nil {
			return nil, err
		}
	}
	snapshots.removeUnfinished()
	logs, err := openLogStore(found, o)
	if err != nil {
		return nil, err
	}
	if found.pages != nil && len(found.pages.corrected) > 0 {
		o.Log.Warn("a flipped bit in a meta page of the log was corrected; check the disk", "file", path)
	}
	if found.pages != nil && found.pages.torn {
		o.Log.Warn("a meta page of the log is unreadable, as after a power cut during a commit; the other is used",
			"file", path, "last_entry", found.last)
	}
	return &folder{file, logs, snapshots}, nil
}

func (f *folder) close() error { return errors.Join(f.logs.close(), f.file.Close()) }

// lockLog opens the log's file and takes the lock that bbolt would.
func lockLog(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lock(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func lock(file *os.File) error {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrInUse
	}
	if err != nil {
		return fmt.Errorf("%s cannot be opened: %w", file.Name(), err)
	}
	return nil
}

// readFormat returns the folder's mark, or "" if it has none, and refuses one that this release cannot read.
func readFormat(dir string) (string, error) {
	path := filepath.Join(dir, formatFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	found := strings.TrimSpace(string(data))
	if err == nil && found != format && found != oldFormat {
		return "", fmt.Errorf("%s has format %.20q, and this Sluice reads formats %s and %s", path, found, oldFormat, format)
	}
	return found, err
}

// mark records the folder's format once its log exists, so that a marked folder with no log is known to have lost it.
func mark(dir string) error {
	if found, err := readFormat(dir); err != nil || found == format {
		return err
	}
	return home.WriteFile(filepath.Join(dir, formatFile), []byte(format+"\n"))
}

// Exists reports whether a folder holds a log.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, logFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// Export is a snapshot that can found another journal.
type Export struct {
	// Index is that of the last entry in it.
	Index uint64
	Size  int64
	io.ReadCloser
}

// Export takes a snapshot of everything applied so far.
func (j *Journal[R]) Export() (Export, error) {
	if err := j.snapshot(); err != nil {
		return Export{}, err
	}
	list, err := j.folder.snapshots.List()
	if err != nil || len(list) == 0 {
		return Export{}, errors.Join(errors.New("there is no snapshot"), err)
	}
	meta, data, err := j.folder.snapshots.Open(list[0].ID)
	if err != nil {
		return Export{}, err
	}
	return Export{Index: meta.Index, Size: meta.Size, ReadCloser: data}, nil
}

// Import founds a journal in an empty folder from an export, with o.Self as its only member.
func Import(o Options, index uint64, data io.Reader) error {
	o = o.withDefaults()
	if Exists(o.Dir) {
		return fmt.Errorf("%s already holds a log", o.Dir)
	}
	folder, err := openFolder(o, o.raftConfig().Logger, func(io.Reader) error { return nil })
	if err != nil {
		return err
	}
	defer folder.close() // the snapshot is synced by itself
	_, transport := raft.NewInmemTransport("")
	sink, err := folder.snapshots.Create(raft.SnapshotVersionMax, index, 1, o.Self.alone(), index, transport)
	if err != nil {
		return err
	}
	if _, err := io.Copy(sink, data); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}
