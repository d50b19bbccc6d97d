package container

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// maxLinks is how many symbolic links the kernel follows in one path.
const maxLinks = 40

var errEscapes = errors.New("it leads outside the image")

// inRoot returns where a path leads for a process whose root is the given folder. The end of it may be missing, but a link
// must lead to something in the image.
func inRoot(root, path string) (string, error) {
	links := 0
	at, err := resolve(root, "/", path, &links)
	return root + at, err
}

func resolve(root, at, path string, links *int) (string, error) {
	if filepath.IsAbs(path) {
		at = "/"
	}
	for name := range strings.SplitSeq(path, "/") {
		if name == ".." && at == "/" {
			return "", errEscapes
		}
		next := filepath.Join(at, name)
		if next == at {
			continue
		}
		target, err := os.Readlink(root + next)
		if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.ENOENT) {
			at = next
			continue
		} else if err != nil {
			return "", err
		}
		if *links++; *links > maxLinks {
			return "", syscall.ELOOP
		}
		if at, err = resolve(root, at, target, links); err != nil {
			return "", err
		}
		if _, err := os.Lstat(root + at); err != nil {
			return "", fmt.Errorf("%w, through a link to %q", errEscapes, target)
		}
	}
	return at, nil
}

// readInRoot returns the text of an image's file, or "" if there is none.
func readInRoot(root, path string) string {
	const most = 1 << 20
	path, err := inRoot(root, path)
	if info, missing := os.Stat(path); err != nil || missing != nil || !info.Mode().IsRegular() || info.Size() > most {
		return ""
	}
	text, _ := os.ReadFile(path)
	return string(text)
}

// removeTree is os.RemoveAll for a tree that may have folders which are closed to their owner.
func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll says what is wrong
		}
		return nil
	})
	return os.RemoveAll(dir)
}

// treeSize is what a tree counts for in the cache.
func treeSize(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				bytes += max(info.Size(), blockSize)
			}
		}
		return nil
	})
	return bytes
}

// Every file of an image is the user's. Root could read any of them, and write in any folder, so the user must be able to.
// The set-id bits would only let others act as the user.
func fileMode(mode fs.FileMode) fs.FileMode   { return mode.Perm() | 0o400 }
func folderMode(mode fs.FileMode) fs.FileMode { return mode&(fs.ModePerm|fs.ModeSticky) | 0o700 }

// writeFile makes a new file. Its time matters, as Python compares that of a module with the one in its compiled copy.
func writeFile(path string, content io.Reader, mode fs.FileMode, modified time.Time) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Chmod(fileMode(mode)), file.Close(), os.Chtimes(path, modified, modified))
}

// copyTree copies an image's files to a new folder, and calls grow before each. Where the file system can, they share their
// blocks.
func copyTree(from, to string, grow func(bytes int64) error) error {
	if strings.HasPrefix(to, strings.TrimSuffix(from, "/")+"/") {
		return fmt.Errorf("%s cannot be copied into itself", from)
	}
	copies := map[[2]uint64]string{} // of the files that have several names
	return fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		source, target, stat := filepath.Join(from, name), filepath.Join(to, name), info.Sys().(*syscall.Stat_t)
		if first, ok := copies[[2]uint64{stat.Dev, stat.Ino}]; ok {
			return os.Link(first, target)
		}
		if err := grow(info.Size()); err != nil {
			return err
		}
		switch info.Mode().Type() {
		case fs.ModeDir:
			return cmp.Or(os.Mkdir(target, 0o700), os.Chmod(target, folderMode(info.Mode())))
		case fs.ModeSymlink:
			link, err := os.Readlink(source)
			return cmp.Or(err, os.Symlink(link, target))
		case 0:
			if stat.Nlink > 1 {
				copies[[2]uint64{stat.Dev, stat.Ino}] = target
			}
			file, err := os.Open(source)
			if err != nil {
				return fmt.Errorf("copying the image: %w", err)
			}
			defer file.Close()
			return writeFile(target, file, info.Mode(), info.ModTime())
		}
		return nil
	})
}
