// Package tmpdir gives each job a folder of its own in a place that all users share, such as /tmp or /dev/shm, and removes it
// however the job ends.
//
// A job's folder has the same path on each of its hosts, so that a script can sbcast to $TMPDIR and srun from it:
//
//	/tmp/sluice-tmp-1a2b3c4d/    the keeper's, so that no user can take a name in it first
//	  77/                        job 77's, which only its owner may enter
//
// A keeper holds a shared lock on each folder that is in use. A folder without one is a dead keeper's, and the next removes it.
// The lock also keeps systemd-tmpfiles from ageing the files of a long job.
package tmpdir

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const prefix = "sluice-tmp-"

// OfAJob reports whether a path is in some job's folder.
func OfAJob(path string) bool { return strings.Contains(path, "/"+prefix) }

// Folders makes the folders of one cluster's jobs. It is safe for concurrent use.
type Folders struct {
	name string
	mu   sync.Mutex
	// swept holds the parents that we have used.
	swept map[string]bool
}

// New takes the cluster's id.
func New(cluster string) *Folders {
	return &Folders{name: fmt.Sprintf("%s%08x", prefix, crc32.ChecksumIEEE([]byte(cluster))), swept: map[string]bool{}}
}

// Sweep removes what dead keepers left in a place, in the background. Only the first call for a place does anything.
func (f *Folders) Sweep(place string) {
	parent := filepath.Join(place, f.name)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.swept[parent] {
		return
	}
	f.swept[parent] = true
	if !isOurs(parent) {
		return
	}
	entries, _ := os.ReadDir(parent) // what cannot be listed cannot be removed
	for _, entry := range entries {
		if folder, err := open(filepath.Join(parent, entry.Name())); err == nil {
			if aside := folder.setAside(); aside != "" {
				go func() { _ = removeAll(aside) }() // what stays is tried again by the next keeper
			}
		}
	}
}

// Close removes the parents that are empty.
func (f *Folders) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for parent := range f.swept {
		_ = unix.Rmdir(parent) // another keeper may be using it
	}
}

// Folder is one job's.
type Folder struct {
	Path string
	fd   int
}

// Make makes a job's folder in a place, which it makes too if need be.
func (f *Folders) Make(place string, job, uid, gid uint32) (*Folder, error) {
	f.Sweep(place)
	parent := filepath.Join(place, f.name)
	if err := f.claim(parent); err != nil {
		return nil, err
	}
	path := filepath.Join(parent, strconv.FormatUint(uint64(job), 10))
	// It exists if two of the job's hosts share the place.
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	folder, err := open(path)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(folder.fd, unix.LOCK_SH|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.ENOLCK) {
		err = nil // the owner holds it, or the file system has no locks
	}
	if err == nil && os.Geteuid() == 0 {
		err = unix.Fchown(folder.fd, int(uid), int(gid))
	}
	if err != nil {
		return nil, errors.Join(&fs.PathError{Op: "take", Path: path, Err: err}, folder.Remove())
	}
	return folder, nil
}

// claim makes the parent. Its name is no secret, so a user may have taken it; root then moves that out of the way.
func (f *Folders) claim(parent string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if isOurs(parent) {
		return nil
	}
	_ = os.Rename(parent, fmt.Sprintf("%s.%d", parent, time.Now().UnixNano())) // usually there is nothing to move
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	if !isOurs(parent) {
		return fmt.Errorf("%s belongs to another user", parent)
	}
	return nil
}

func isOurs(dir string) bool {
	var stat unix.Stat_t
	return unix.Lstat(dir, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR && int(stat.Uid) == os.Geteuid()
}

func open(path string) (*Folder, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &Folder{Path: path, fd: fd}, nil
}

// unused takes the lock for itself alone, which fails while another keeper has the folder.
func (f *Folder) unused() bool {
	return !errors.Is(unix.Flock(f.fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// setAside frees the name of an unused folder, as its job may be about to run here again. It returns the new path.
func (f *Folder) setAside() string {
	defer unix.Close(f.fd)
	aside := filepath.Join(filepath.Dir(f.Path), fmt.Sprint("old.", time.Now().UnixNano()))
	if !f.unused() || os.Rename(f.Path, aside) != nil {
		return ""
	}
	return aside
}

// CloseIfGone reports whether something else has removed the folder, as systemd does in /dev/shm when the owner logs out.
func (f *Folder) CloseIfGone() bool {
	if _, err := os.Lstat(f.Path); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	unix.Close(f.fd)
	return true
}

// Remove removes the folder and all that is in it, unless another of the job's hosts still uses it.
func (f *Folder) Remove() error {
	defer unix.Close(f.fd)
	if !f.unused() {
		return nil
	}
	return removeAll(f.Path)
}

// removeAll follows no links, so root may call it on a user's folder. An ordinary user must first make read-only folders
// writable, such as those of Go's module cache.
func removeAll(path string) error {
	if unix.Rmdir(path) == nil {
		return nil
	}
	err := os.RemoveAll(path)
	if !errors.Is(err, fs.ErrPermission) || os.Geteuid() == 0 {
		return err
	}
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700) // RemoveAll says what could not be done
		}
		return nil
	})
	return os.RemoveAll(path)
}
