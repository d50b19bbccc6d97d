// Package backup writes and reads the archive of `sluice backup` and `sluice restore`.
package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A backup is a tar archive of these, in this order, with the configuration's files after the first,
// and the history before the last.
const (
	backupHead   = "sluice-backup"
	backupConfig = "config/"
	backupState  = "state"
	// backupSum holds the SHA-256 of the name and contents of every other.
	backupSum = "sha256"
)

const (
	// The formats differ only in that of the snapshot, which an older release must not be given.
	oldestVersion, backupVersion = 1, 2
	backupHeading                = "format %d\nindex %d\n"
)

// Write writes a backup of a replica, which goes on working meanwhile.
func Write(ctx context.Context, r *replica.Replica, to io.Writer) error {
	site := r.Site()
	export, err := r.Journal().Export()
	if err != nil {
		return err
	}
	defer export.Close()
	past, size, err := copyHistory(ctx, r)
	if err != nil {
		return err
	}
	defer past.Close()
	out := bufio.NewWriterSize(to, 1<<20)
	archive, sum := tar.NewWriter(out), sha256.New()
	add := func(name string, size int64, data io.Reader) {
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: time.Now()})
		}
		if err == nil {
			_, err = io.Copy(archive, summed(sum, name, data))
		}
	}
	head := fmt.Sprintf(backupHeading, backupVersion, export.Index)
	add(backupHead, int64(len(head)), strings.NewReader(head))
	for name, data := range site.Source.GetFiles() {
		add(backupConfig+name, int64(len(data)), bytes.NewReader(data))
	}
	add(backupState, export.Size, export)
	add(replica.HistoryFile, size, past)
	add(backupSum, sha256.Size, bytes.NewReader(sum.Sum(nil)))
	// An archive that lacks a file must not be given the ending of a whole one.
	if err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return out.Flush()
}

func summed(sum hash.Hash, name string, data io.Reader) io.Reader {
	sum.Write([]byte(name))
	return io.TeeReader(data, sum)
}

// copyHistory returns a copy that is gone once it is closed.
func copyHistory(ctx context.Context, r *replica.Replica) (*os.File, int64, error) {
	file, err := os.CreateTemp(r.Dir(), "backup-")
	if err != nil {
		return nil, 0, err
	}
	defer os.Remove(file.Name())
	if err := r.History().Backup(ctx, file.Name()); err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	info, err := file.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}

// Unpack fills a new controller's folders from a backup, and returns the configuration's files. Open it, and call Restored.
func Unpack(options replica.Options, backup io.Reader) (files map[string][]byte, err error) {
	archive, sum := tar.NewReader(backup), sha256.New()
	if head, err := archive.Next(); err != nil || head.Name != backupHead {
		return nil, errors.New("it is not a backup that `sluice backup` made")
	}
	var version, index uint64
	_, err = fmt.Fscanf(summed(sum, backupHead, archive), backupHeading, &version, &index)
	if version < oldestVersion || version > backupVersion {
		return nil, fmt.Errorf("it has format %d, and this Sluice reads formats %d to %d", version, oldestVersion, backupVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	files = map[string][]byte{}
	for path := filepath.Join(options.Dir, replica.HistoryFile); ; {
		entry, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, io.ErrUnexpectedEOF
		case err != nil:
		case entry.Name == backupState:
			err = journal.Import(options.Journal, index, summed(sum, entry.Name, archive))
		case entry.Name == replica.HistoryFile:
			err = home.WriteFrom(path, summed(sum, entry.Name, archive))
		case entry.Name == backupSum:
			if stored, _ := io.ReadAll(archive); !bytes.Equal(stored, sum.Sum(nil)) {
				return nil, errors.New("it is damaged: its checksum is wrong")
			}
			return files, rewindHistory(path, index)
		default:
			files[filepath.Base(entry.Name)], err = io.ReadAll(summed(sum, entry.Name, archive))
		}
		if err != nil {
			return nil, err
		}
	}
}

func rewindHistory(path string, index uint64) error {
	store, err := history.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(store.Rewind(index), store.Close())
}

// Restored starts a new epoch with self as the only controller. The others are revoked, as their logs are of the old one.
func Restored(ctx context.Context, r *replica.Replica, l *leader.Leader, self *api.Member, source *api.ConfigSource) error {
	change := &storepb.SiteChange{Admit: self, Source: source}
	for _, m := range r.Site().Members {
		if m.Name == self.Name {
			self.Roles |= m.Roles
		}
		if m.Name == self.Name || auth.Roles(m.Roles).Has(auth.Controller) {
			change.Revoke = append(change.Revoke, m.Name)
		}
	}
	if err := l.Restore(uint64(time.Now().Unix())); err != nil {
		return err
	}
	return l.ChangeSite(admit.Actor{}, change)
}
