package launch

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// coveredFolders holds the host's own /tmp and the like, by path, once the job's private folders are mounted over them.
type coveredFolders map[string]int

// find returns the host's folder that a path is in, and the rest of the path.
func (c coveredFolders) find(path string) (folder, rest string, ok bool) {
	for folder := range c {
		if rest, ok := strings.CutPrefix(path, folder+"/"); ok {
			return folder, strings.TrimLeft(rest, "/"), true
		}
	}
	return "", "", false
}

// hostPath returns a path that leads where this one does on the host.
func (c coveredFolders) hostPath(path string) string {
	if folder, rest, ok := c.find(path); ok {
		return descriptorPath(c[folder]) + "/" + rest
	}
	return path
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// isolate sets up the helper's namespaces, which its tasks inherit. wanted is nil if it has none of its own.
func isolate(wanted *hostpb.Isolation, user *spawn.User, workDir string) (coveredFolders, error) {
	if wanted == nil {
		return nil, nil
	}
	// An emulated node works without its name, which a security module may refuse it.
	if wanted.Hostname != "" {
		_ = unix.Sethostname([]byte(wanted.Hostname))
	}
	// What the host mounts later, such as a home folder, must show here, and nothing of ours may show there.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		if len(wanted.PrivateFolders) > 0 {
			return nil, fmt.Errorf("cannot give the job private folders: mount: %w", err)
		}
		return nil, nil
	}
	if wanted.HostsFile != "" {
		_ = bind(wanted.HostsFile, "/etc/hosts")
	}
	covered, err := mountPrivate(wanted.PrivateFolders)
	if err != nil {
		return nil, err
	}
	for _, path := range wanted.Kept {
		// The job may have put something else at that path, and then it only harms itself.
		_ = covered.reveal(path, nil)
	}
	// What the job writes to its working directory would otherwise go to /tmp, and be lost. If there is no such folder, the
	// tasks will say so.
	_ = covered.reveal(filepath.Clean(workDir), user)
	return covered, nil
}

func bind(source, target string) error {
	return unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

func mountPrivate(folders []*hostpb.PrivateFolder) (coveredFolders, error) {
	covered := coveredFolders{}
	for _, folder := range folders {
		// A source is often under /tmp itself, and so out of sight once that is mounted.
		source := covered.hostPath(folder.Source)
		fd, err := unix.Open(folder.Path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = bind(source, folder.Path)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot give the job a private %s: %w", folder.Path, err)
		}
		covered[folder.Path] = fd
	}
	return covered, nil
}

// reveal mounts a folder of the host's at its own path, if a private folder hides it. It is opened with the user's rights, so
// that a job cannot name one that is closed to it.
func (c coveredFolders) reveal(path string, user *spawn.User) error {
	folder, rest, hidden := c.find(path)
	if !hidden {
		return nil
	}
	source := -1
	err := spawn.AsUser(user, func() (err error) {
		source, err = unix.Openat(c[folder], rest, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(source)
	target, err := makeMountPoint(folder, strings.Split(rest, "/"))
	if err != nil {
		return err
	}
	defer unix.Close(target)
	return bind(descriptorPath(source), descriptorPath(target))
}

// makeMountPoint makes a folder inside a private one. An earlier step of the job may have left links there. If root followed
// one, it would mount the user's files over any folder that they chose, such as /etc.
func makeMountPoint(top string, names []string) (int, error) {
	if slices.Contains(names, "..") {
		return -1, unix.EINVAL
	}
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	fd, err := unix.Open(top, flags, 0)
	for _, name := range names {
		if err != nil {
			break
		}
		parent := fd
		if err = unix.Mkdirat(parent, name, 0o755); err == nil || errors.Is(err, unix.EEXIST) {
			fd, err = unix.Openat(parent, name, flags|unix.O_NOFOLLOW, 0)
		}
		unix.Close(parent)
	}
	return fd, err
}
