// Package outfile opens the files that tasks write to, which srun and the keeper must do alike.
package outfile

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"
)

// Create opens a file with open, after making any folders that are missing. Unless keep is set, it empties the file.
// Every write goes to its end, so that several writers can share it. umask applies on top of the process's own.
func Create(open func(string, int, fs.FileMode) (*os.File, error), name string, keep bool, umask uint32) (*os.File, error) {
	// Without O_NONBLOCK, a named pipe that nobody reads would hold the caller for ever.
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND | syscall.O_NOCTTY | syscall.O_NONBLOCK
	if !keep {
		flags |= os.O_TRUNC
	}
	mask := fs.FileMode(umask & 0o777)
	file, err := open(name, flags, 0o666&^mask)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	dir, _ := path.Split(name)
	if err := os.MkdirAll(dir, 0o777&^mask); err != nil {
		return nil, err
	}
	return open(name, flags, 0o666&^mask)
}
