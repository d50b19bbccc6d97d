package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
)

// FirstCommit is release 0.1.0.
const FirstCommit = "d805604"

// buildFirstRelease keeps the program in the user's cache, as the commit never changes.
var buildFirstRelease = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	program := filepath.Join(cache, "sluice-test", FirstCommit, "sluice")
	if _, err := os.Stat(program); !errors.Is(err, fs.ErrNotExist) {
		return program, err
	}
	// Several test packages may build it at once, so it is renamed into place.
	const script = `
		mkdir -p "${2%/*}"; source=$(mktemp -d); trap 'rm -r "$source"' EXIT
		git -c safe.directory="$PWD" archive "$1" | tar -x -C "$source"
		CGO_ENABLED=0 GOFLAGS=-trimpath go -C "$source" build -ldflags=-s -o "$2.$$" ./cmd/sluice
		mv "$2.$$" "$2"`
	compile := exec.Command("bash", "-eo", "pipefail", "-c", script, "bash", FirstCommit, program)
	compile.Dir = Root()
	if out, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return program, nil
})

// FirstRelease returns the program of release 0.1.0, which it builds from the repository's history.
func FirstRelease(t testing.TB) string {
	t.Helper()
	program, err := buildFirstRelease()
	if err != nil {
		t.Fatalf("building commit %s, which a shallow clone lacks: %v", FirstCommit, err)
	}
	return program
}

// ThisRelease returns the program that is built from this tree.
func ThisRelease(t testing.TB) string {
	t.Helper()
	return filepath.Join(Bin(t), "sluice")
}

// Install makes a program the cluster's `sluice` and Slurm commands. As a package manager would,
// it replaces the file that an earlier call installed, also for running jobs, and restarts nothing.
func (c *Cluster) Install(program string) {
	c.t.Helper()
	dir := filepath.Join(filepath.Dir(c.Dir), "bin")
	if path := "PATH=" + dir + ":" + os.Getenv("PATH"); !slices.Contains(c.Env, path) {
		c.Env = append(c.Env, path)
		c.Run(`install -D "$1" "$2/sluice"; "$2/sluice" link "$2"`, program, dir)
		return
	}
	c.Run(`install "$1" "$2/new"; mv "$2/new" "$2/sluice"`, program, dir)
}
