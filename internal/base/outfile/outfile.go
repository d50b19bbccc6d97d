// Package outfile opens the files that tasks write to, which srun and a step's helper must do alike.
package outfile

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"
)

// Create opens a file, after making any folders that are missing. Unless keep is set, it empties the file. Every write goes to
// its end, so that several writers can share it. As a shell does, it waits for a named pipe to have a reader.
func Create(name string, keep bool) (*os.File, error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND | syscall.O_NOCTTY
	if !keep {
		flags |= os.O_TRUNC
	}
	file, err := os.OpenFile(name, flags, 0o666)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	dir, _ := path.Split(name)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	return os.OpenFile(name, flags, 0o666)
}
