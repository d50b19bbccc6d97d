package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/sluice-hpc/sluice/internal/home"
)

// format changes when an older Sluice could misread the folder.
const format = "1"

const logFile = "raft.db"

// store is a journal's folder.
type store struct {
	*raftboltdb.BoltStore
	snapshots *raft.FileSnapshotStore
}

func openStore(dir string, log hclog.Logger) (*store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := checkFormat(filepath.Join(dir, "format")); err != nil {
		return nil, err
	}
	bolt, err := raftboltdb.New(raftboltdb.Options{
		Path:                    filepath.Join(dir, logFile),
		MsgpackUseNewTimeFormat: true,
		BoltOptions:             &bbolt.Options{Timeout: 5 * time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return nil, fmt.Errorf("opening the log in %s: %w", dir, err)
	}
	// A snapshot that a crash cut short would keep its space for ever.
	unfinished, _ := filepath.Glob(filepath.Join(dir, "snapshots", "*.tmp"))
	for _, path := range unfinished {
		_ = os.RemoveAll(path)
	}
	// An older snapshot is of no use, as the entries after it are gone.
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, 1, log)
	if err != nil {
		bolt.Close()
		return nil, err
	}
	return &store{bolt, snapshots}, nil
}

// checkWhole refuses a log that has lost the snapshot of its dropped entries. Only a newcomer may have neither.
func (s *store) checkWhole(joining bool) error {
	first, err := s.FirstIndex()
	snapshots, listErr := s.snapshots.List()
	if err := errors.Join(err, listErr); err != nil {
		return err
	}
	if len(snapshots) == 0 && (first > 1 || first == 0 && !joining) {
		return errors.New("the log has lost its snapshot; put the folder snapshots back")
	}
	return nil
}

// Exists reports whether a folder holds a log.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, logFile))
	return !errors.Is(err, fs.ErrNotExist)
}

func checkFormat(path string) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return home.WriteFile(path, []byte(format+"\n"))
	}
	if found := strings.TrimSpace(string(data)); err == nil && found != format {
		return fmt.Errorf("%s has format %q, and this Sluice reads format %s", filepath.Dir(path), found, format)
	}
	return err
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
	store, err := openStore(o.Dir, o.raftConfig().Logger)
	if err != nil {
		return err
	}
	defer store.Close()
	if used, err := raft.HasExistingState(store, store, store.snapshots); err != nil || used {
		return errors.Join(fmt.Errorf("%s already holds a log", o.Dir), err)
	}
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
