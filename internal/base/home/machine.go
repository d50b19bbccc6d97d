package home

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// How the clusters of one machine find each other.

const (
	// serverLink leads to the folder of the cluster that root shares, wherever that is.
	serverLink = rootRunDir + "/server"
	// claimFile is beside each user's folders of sockets. It is locked while a cluster of that user's claims the machine.
	claimFile = "machine.lock"
)

// Shared returns the folder of the site or the lab server that every user of this machine belongs to, or "".
func Shared() string {
	if _, err := os.Stat(filepath.Join(System, settingsFile)); err == nil || errors.Is(err, fs.ErrPermission) {
		return System
	}
	return linkedServer()
}

func linkedServer() string {
	dir, err := os.Readlink(serverLink)
	if err != nil {
		return ""
	}
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return dir
}

// FindServer returns the folder for `sluice up --multi-user`. It is the system's, unless the cluster is already elsewhere.
func FindServer() (Home, error) {
	h, err := Find()
	if err != nil || os.Getenv(Variable) != "" {
		return h, err
	}
	if settings, err := h.Settings(); err != nil || settings != nil && settings.MultiUser {
		return h, err
	}
	return At(System)
}

// SetServer says whether every user's commands should find this cluster. The first to ask keeps the place.
func (h Home) SetServer(serves bool) error {
	switch linked := linkedServer(); {
	case serves && linked == "":
		_ = os.Remove(serverLink) // if it stays, Symlink says so
		return os.Symlink(h.Dir, serverLink)
	case !serves && linked == h.Dir:
		return os.Remove(serverLink)
	}
	return nil
}

// ClaimMachine shows other clusters that this one gives out the machine's CPUs, until the lock is closed.
func (h Home) ClaimMachine() (Lock, error) {
	file, err := os.OpenFile(filepath.Join(filepath.Dir(h.RunDir), claimFile), os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return Lock{}, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}); err != nil {
		return Lock{}, errors.Join(err, file.Close())
	}
	return Lock{file}, nil
}

// Claimants lists the users whose clusters claim the machine now.
func Claimants() (uids []uint32) {
	dirs, _ := filepath.Glob(userRunDir + "*") // the pattern is good
	for _, dir := range append(dirs, rootRunDir) {
		// Anybody can put a FIFO or a link there.
		file, err := os.OpenFile(filepath.Join(dir, claimFile), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
		if err != nil {
			continue
		}
		probe := unix.Flock_t{Type: unix.F_WRLCK}
		info, err := file.Stat()
		if err == nil && dir == runDirOf(owner(info)) &&
			unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &probe) == nil && probe.Type != unix.F_UNLCK {
			uids = append(uids, owner(info))
		}
		file.Close()
	}
	slices.Sort(uids)
	return uids
}

// Each user's folders of sockets are in one of these.
const (
	rootRunDir = "/run/sluice"
	userRunDir = "/tmp/sluice-"
)

func runDirOf(uid uint32) string {
	if uid == 0 {
		return rootRunDir
	}
	return userRunDir + strconv.FormatUint(uint64(uid), 10)
}

// OpenRecentCommands opens the file in which this user's commands count themselves (package resident).
func OpenRecentCommands() (*os.File, error) {
	own := Home{Owner: uint32(os.Geteuid())}
	dir := runDirOf(own.Owner)
	if err := own.ownDir(dir, 0o711); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, "recent-commands"), os.O_RDWR|os.O_CREATE, 0o600)
}
