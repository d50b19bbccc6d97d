package pmi

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/spawn"
)

// scratchName starts the name of every scratch folder; the cluster's id, our pid and a random word follow.
const scratchName = "sluice-mpi."

// scratchBase is in memory where possible, because ranks map their shared segments from it.
var scratchBase = sync.OnceValue(func() string {
	if unix.Access("/dev/shm", unix.W_OK) == nil {
		return "/dev/shm"
	}
	return os.TempDir()
})

func makeScratch(user *spawn.User, prefix string) (string, error) {
	dir := filepath.Join(scratchBase(), prefix+rand.Text()[:12])
	return dir, spawn.AsUser(user, func() error { return os.Mkdir(dir, 0o700) })
}

func removeScratch(user *spawn.User, dir string, leftovers []string) {
	// What the user has made impossible to remove is the user's to keep.
	_ = spawn.AsUser(user, func() error {
		for _, path := range leftovers {
			_ = os.Remove(path)
		}
		return os.RemoveAll(dir)
	})
}

// sweepScratch removes, each as its owner, the folders made by processes that are gone.
func sweepScratch(prefix string) {
	entries, _ := os.ReadDir(scratchBase())
	for _, entry := range entries {
		rest, ours := strings.CutPrefix(entry.Name(), prefix)
		maker, _, _ := strings.Cut(rest, ".")
		pid, err := strconv.Atoi(maker)
		if !ours || err != nil || pid <= 0 || !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			continue
		}
		if info, err := entry.Info(); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			removeScratch(&spawn.User{UID: stat.Uid, GID: stat.Gid}, filepath.Join(scratchBase(), entry.Name()), nil)
		}
	}
}
