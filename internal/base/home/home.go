// Package home owns a cluster's state folder on this host: where it is, what it
// holds, where its sockets live, and how its processes are started.
package home

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// Variable names the state folder in the environment.
const Variable = "SLUICE_HOME"

// System is the state folder of a site's host, or of a lab server.
const System = "/var/lib/sluice"

// Home is a state folder, which need not exist yet.
type Home struct {
	Dir string
	// Owner is the user whose processes serve it.
	Owner uint32
	// RunDir holds the sockets. It is short and local, which Dir need not be.
	RunDir string
}

// Find returns the folder that SLUICE_HOME names, or else the one that the machine's users share, or else this user's.
func Find() (Home, error) {
	if dir := os.Getenv(Variable); dir != "" {
		return At(dir)
	}
	if dir := Shared(); dir != "" {
		return At(dir)
	}
	own, err := userFolder()
	if err != nil {
		return Home{}, err
	}
	host, err := os.Hostname()
	if err != nil {
		return Home{}, err
	}
	if queue := filepath.Join(own, queueFolder); !holdsCluster(filepath.Join(own, host)) && holdsCluster(queue) {
		return At(queue)
	}
	return At(filepath.Join(own, host))
}

// queueFolder is where a user's queue for pilots is, beside the personal cluster of each host. No host has such a name.
const queueFolder = "+pilots"

// FindQueue returns the folder for a queue whose nodes are those of pilots. It is the same on every host that shares the home.
func FindQueue() (Home, error) {
	if dir := os.Getenv(Variable); dir != "" {
		return At(dir)
	}
	return DefaultQueue()
}

// DefaultQueue is FindQueue, whatever SLUICE_HOME says.
func DefaultQueue() (Home, error) {
	own, err := userFolder()
	if err != nil {
		return Home{}, err
	}
	return At(filepath.Join(own, queueFolder))
}

func userFolder() (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		user, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%w: set it, or %s", err, Variable)
		}
		state = filepath.Join(user, ".local", "state")
	}
	return filepath.Join(state, "sluice"), nil
}

func holdsCluster(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, settingsFile))
	return err == nil
}

// HoldsCluster reports whether a cluster has ever been started in the folder.
func (h Home) HoldsCluster() bool { return holdsCluster(h.Dir) }

// FindSite returns the folder for a site's daemon, which is never a personal one.
func FindSite() (Home, error) { return At(cmp.Or(os.Getenv(Variable), System)) }

// At returns the home in a folder.
func At(dir string) (Home, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Home{}, err
	}
	h := Home{Dir: resolve(dir)}
	switch info, err := os.Stat(h.Dir); {
	case err == nil && info.IsDir():
		h.Owner = owner(info)
	case err == nil:
		return Home{}, fmt.Errorf("the state folder %s is a file", h.Dir)
	case errors.Is(err, fs.ErrNotExist):
		h.Owner = uint32(os.Geteuid())
	case errors.Is(err, fs.ErrPermission):
		h.Owner = 0 // only root's clusters admit other users
	default:
		return Home{}, err
	}
	sum := sha256.Sum256([]byte(h.Dir))
	h.RunDir = filepath.Join(runDirOf(h.Owner), hex.EncodeToString(sum[:8]))
	return h, nil
}

// resolve follows as many links as it can, so that every spelling of a folder finds the same sockets.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

func owner(info fs.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }

// Mine reports whether this process's user owns the folder.
func (h Home) Mine() bool { return h.Owner == uint32(os.Geteuid()) }

// IsSystem reports whether this is the System folder.
func (h Home) IsSystem() bool { return h.Dir == resolve(System) }

// Path names something in the state folder.
func (h Home) Path(name string) string { return filepath.Join(h.Dir, name) }

// AgentSocket is where commands call.
func (h Home) AgentSocket() string { return filepath.Join(h.RunDir, "agent.sock") }

// KeeperSocket is where the keeper listens.
func (h Home) KeeperSocket() string { return filepath.Join(h.RunDir, "keeper.sock") }

// BinDir holds links to the commands, for the PATH of jobs.
func (h Home) BinDir() string { return filepath.Join(h.RunDir, "bin") }

// RunsDir holds a file for each run here (see mesh.Runs). It exists only on a site's host, where a job's first node may be
// elsewhere.
func (h Home) RunsDir() string { return filepath.Join(h.RunDir, "runs") }

// FirstMark is a file that exists while this host of a site has the job's first node. By it srun knows, without asking the
// agent, that it can call the keeper here. Any user can look for it.
func (h Home) FirstMark(jobID uint32) string {
	return filepath.Join(h.RunsDir(), strconv.FormatUint(uint64(jobID), 10)+".first")
}

// Create makes the state folder if it is missing.
func (h Home) Create() error {
	if !h.Mine() {
		return fmt.Errorf("the state folder %s belongs to another user (uid %d)", h.Dir, h.Owner)
	}
	return os.MkdirAll(h.Dir, 0o711)
}

// KeepRunDir keeps systemd-tmpfiles from ageing the folder for sockets, until the result is closed. It leaves a locked one alone.
func (h Home) KeepRunDir() (io.Closer, error) {
	dir, err := os.Open(h.RunDir)
	if err != nil {
		return nil, err
	}
	_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) // whoever holds it instead protects it as well
	return dir, nil
}

// CreateRunDir makes the folder for sockets. Other users can enter it only if it is shared.
func (h Home) CreateRunDir(shared bool) error {
	mode := fs.FileMode(0o700)
	if shared {
		mode = 0o711
	}
	if err := h.ownDir(filepath.Dir(h.RunDir), 0o711); err != nil {
		return err
	}
	return h.ownDir(h.RunDir, mode)
}

// RemoveRunDir clears away what a cluster that has been stopped has outside its state folder.
func (h Home) RemoveRunDir() error { return errors.Join(h.SetServer(false), os.RemoveAll(h.RunDir)) }

// ownDir makes a folder in a place such as /tmp, where another user could have put a folder or a link first.
func (h Home) ownDir(path string, mode fs.FileMode) error {
	if err := os.Mkdir(path, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() || owner(info) != h.Owner {
		return fmt.Errorf("%s is not a folder of uid %d, so it cannot hold the cluster's sockets", path, h.Owner)
	}
	return os.Chmod(path, mode)
}

// WriteFile replaces a file whole or not at all, also if the power fails. Only its owner can read it.
func WriteFile(path string, data []byte) error { return WriteFrom(path, bytes.NewReader(data)) }

// WriteFrom is WriteFile for all that a reader holds.
func WriteFrom(path string, data io.Reader) error { return write(path, data, 0o600) }

// WritePublic is WriteFile for a file that anybody may read.
func WritePublic(path string, data []byte) error { return write(path, bytes.NewReader(data), 0o644) }

func write(path string, data io.Reader, mode fs.FileMode) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path))
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.Copy(file, data)
	if err := errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
