// Package disk shares out the free space of the disk that holds a controller's state.
//
// As the disk fills, what matters least stops first. New jobs are refused below JobFloor. History stops writing below
// HistoryFloor, as it can be made again from the log. The rest is left for the log and its snapshots.
package disk

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// Space is a disk's size, and how much of it an ordinary user may still fill, in bytes.
type Space struct{ Free, Size int64 }

// Measure returns the space of the disk that holds a folder.
func Measure(dir string) (Space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return Space{}, fmt.Errorf("%s: %w", dir, err)
	}
	return Space{Free: int64(stat.Bavail) * stat.Bsize, Size: int64(stat.Blocks) * stat.Bsize}, nil
}

// JobFloor is the free space below which no job is taken: 256 MiB, or a quarter of a small disk.
func (s Space) JobFloor() int64 { return min(256<<20, s.Size/4) }

// HistoryFloor is the free space below which history is not written.
func (s Space) HistoryFloor() int64 { return s.JobFloor() / 2 }

// IsFull reports whether an error means that a disk or a quota is full.
func IsFull(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || fault.Is(err, fault.DiskFull)
}

// Full is the refusal for a lack of space in a folder. The consequence completes "..., so".
func Full(dir, consequence string) error {
	space, _ := Measure(dir) // if even that fails, no space is free
	hint := fmt.Sprintf("the controller's disk %s has %d MiB free, so %s; make room in %s",
		mountPoint(dir), space.Free>>20, consequence, dir)
	// A refusal's own text is Slurm's bare words, which would tell the reader of a log too little.
	return fmt.Errorf("%w: %s", fault.Hintf(fault.DiskFull, "%s", hint), hint)
}

// mountPoint returns the topmost folder above dir that is on the same device.
func mountPoint(dir string) string {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		var here, above unix.Stat_t
		if unix.Stat(dir, &here) != nil || unix.Stat(parent, &above) != nil || here.Dev != above.Dev {
			break
		}
	}
	return dir
}
