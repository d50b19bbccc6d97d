package journal

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/sluice-hpc/sluice/internal/base/home"
)

// What a snapshot's folder holds. Raft keeps a checksum of the state but none of the metadata, which names the cluster's
// members, so that is added here. Release 0.1.0 wrote none.
const (
	stateFile    = "state.bin"
	metaFile     = "meta.json"
	checksumFile = "meta.sum"
	// unfinished ends the name of a folder that is being written.
	unfinished = ".tmp"
)

// snapshotStore is Raft's store of snapshots, with more checks.
type snapshotStore struct {
	*raft.FileSnapshotStore
	dir string
}

func openSnapshots(dir string, log hclog.Logger) (*snapshotStore, error) {
	// An older snapshot is of no use, as the entries after it are gone.
	files, err := raft.NewFileSnapshotStoreWithLogger(dir, 1, log)
	return &snapshotStore{files, filepath.Join(dir, snapshotDir)}, err
}

func metaChecksum(m *raft.SnapshotMeta) []byte {
	text := fmt.Appendln(nil, m.Version, m.Index, m.Term, m.ConfigurationIndex)
	for _, server := range m.Configuration.Servers {
		text = fmt.Appendf(text, "%d %q %q\n", int(server.Suffrage), server.ID, server.Address)
	}
	return fmt.Appendf(nil, "%08x\n", crc32.ChecksumIEEE(text))
}

func (s *snapshotStore) Create(
	version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := s.FileSnapshotStore.Create(version, index, term, members, membersIndex, transport)
	if err != nil {
		return nil, err
	}
	meta := &raft.SnapshotMeta{
		Version: version, Index: index, Term: term, Configuration: members, ConfigurationIndex: membersIndex,
	}
	if err := home.WriteFile(filepath.Join(s.dir, sink.ID()+unfinished, checksumFile), metaChecksum(meta)); err != nil {
		return nil, errors.Join(err, sink.Cancel())
	}
	return sink, nil
}

// latest returns the newest snapshot's metadata, or nil. Raft's own List passes over what it cannot read.
func (s *snapshotStore) latest() (*raft.SnapshotMeta, error) {
	folders, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, err
	}
	var named []raft.SnapshotMeta
	for _, folder := range folders {
		m := raft.SnapshotMeta{ID: folder.Name()}
		if _, err := fmt.Sscanf(m.ID, "%d-%d-", &m.Term, &m.Index); err == nil && filepath.Ext(m.ID) != unfinished {
			named = append(named, m)
		}
	}
	if len(named) == 0 {
		return nil, nil
	}
	return s.readMeta(slices.MaxFunc(named, func(a, b raft.SnapshotMeta) int {
		return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.Index, b.Index), cmp.Compare(a.ID, b.ID))
	}))
}

// readMeta is given what the folder's name says.
func (s *snapshotStore) readMeta(named raft.SnapshotMeta) (*raft.SnapshotMeta, error) {
	path, sumPath := filepath.Join(s.dir, named.ID, metaFile), filepath.Join(s.dir, named.ID, checksumFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var stored struct {
		raft.SnapshotMeta
		CRC []byte
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	meta := &stored.SnapshotMeta
	if meta.ID != named.ID || meta.Term != named.Term || meta.Index != named.Index || meta.Version != raft.SnapshotVersionMax {
		return nil, fmt.Errorf("%s is damaged: it does not describe its folder", path)
	}
	sum, err := os.ReadFile(sumPath)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return meta, nil
	case err != nil:
		return nil, err
	case !bytes.Equal(sum, metaChecksum(meta)):
		return nil, fmt.Errorf("%s is damaged, or %s is: the checksum is wrong", path, sumPath)
	}
	return meta, nil
}

// load passes a snapshot's state to restore, once its size and checksum are found to be right.
func (s *snapshotStore) load(meta *raft.SnapshotMeta, restore func(io.Reader) error) error {
	path, metaPath := filepath.Join(s.dir, meta.ID, stateFile), filepath.Join(s.dir, meta.ID, metaFile)
	if info, err := os.Stat(path); err == nil && info.Size() != meta.Size {
		return fmt.Errorf("%s cannot be loaded: it has %d bytes, and %s says %d", path, info.Size(), metaPath, meta.Size)
	}
	_, state, err := s.Open(meta.ID)
	if err != nil {
		return fmt.Errorf("%s cannot be loaded by the checksum in %s: %w", path, metaPath, err)
	}
	defer state.Close()
	if err := restore(state); err != nil {
		return fmt.Errorf("%s cannot be loaded: %w", path, err)
	}
	return nil
}

// removeUnfinished frees the space of snapshots that a crash or a full disk cut short.
func (s *snapshotStore) removeUnfinished() {
	folders, _ := os.ReadDir(s.dir) // the next start tries again
	for _, folder := range folders {
		if filepath.Ext(folder.Name()) == unfinished {
			_ = os.RemoveAll(filepath.Join(s.dir, folder.Name()))
		}
	}
}
