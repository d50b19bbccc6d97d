package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/sluice-hpc/sluice/internal/base/home"
)

// What a journal's folder holds.
const (
	formatFile  = "format"
	logFile     = "raft.db"
	snapshotDir = "snapshots"
)

// store is a journal's folder.
type store struct {
	checked
	snapshots *raft.FileSnapshotStore
}

// openStore passes the latest snapshot, if there is one, to restore. If anything is refused, nothing has been written.
func openStore(o Options, log hclog.Logger, restore func(io.ReadCloser) error) (*store, error) {
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return nil, err
	}
	// An older snapshot is of no use, as the entries after it are gone.
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(o.Dir, 1, log)
	if err != nil {
		return nil, err
	}
	latest, err := inspect(o, snapshots)
	if err != nil {
		return nil, err
	}
	if latest != nil {
		_, data, err := snapshots.Open(latest.ID)
		if err == nil {
			err = errors.Join(restore(data), data.Close())
		}
		if err != nil {
			return nil, fmt.Errorf("%s cannot be loaded: %w", filepath.Join(o.Dir, snapshotDir, latest.ID, "state.bin"), err)
		}
	}
	// A snapshot that a crash cut short would keep its space for ever.
	unfinished, _ := filepath.Glob(filepath.Join(o.Dir, snapshotDir, "*.tmp"))
	for _, path := range unfinished {
		_ = os.RemoveAll(path)
	}
	bolt, err := openBolt(filepath.Join(o.Dir, logFile), false)
	return &store{bolt, snapshots}, err
}

func openBolt(path string, readOnly bool) (_ checked, err error) {
	defer survive(path, &err)
	bolt, err := raftboltdb.New(raftboltdb.Options{
		Path: path, MsgpackUseNewTimeFormat: true,
		BoltOptions: &bbolt.Options{ReadOnly: readOnly, Timeout: 5 * time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return checked{}, fmt.Errorf("%s cannot be opened: %w", path, err)
	}
	return checked{bolt}, nil
}

// mark records the folder's format once its log exists, so that a marked folder with no log is known to have lost it.
func mark(dir string) error {
	if marked, err := checkFormat(dir); marked {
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
	list, err := j.store.snapshots.List()
	if err != nil || len(list) == 0 {
		return Export{}, errors.Join(errors.New("there is no snapshot"), err)
	}
	meta, data, err := j.store.snapshots.Open(list[0].ID)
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
	store, err := openStore(o, o.raftConfig().Logger, io.ReadCloser.Close)
	if err != nil {
		return err
	}
	defer store.Close()
	_, transport := raft.NewInmemTransport("")
	sink, err := store.snapshots.Create(raft.SnapshotVersionMax, index, 1, o.Self.alone(), index, transport)
	if err != nil {
		return err
	}
	if _, err := io.Copy(sink, data); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}
