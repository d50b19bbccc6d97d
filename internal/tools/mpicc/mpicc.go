// Package mpicc owns Sluice's C sources. It hands them to the user's own MPI
// compiler, and keeps the results in the user's cache folder.
package mpicc

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

//go:embed c
var sources embed.FS

// Compiler is $MPICC, or else mpicc.
func Compiler() string { return cmp.Or(os.Getenv("MPICC"), "mpicc") }

// Sources returns a folder that holds our headers and sources.
func Sources() (string, error) {
	folder, _ := fs.Sub(sources, "c")
	entries, _ := fs.ReadDir(folder, ".")
	var all []byte
	for _, entry := range entries {
		content, _ := fs.ReadFile(folder, entry.Name())
		all = append(all, content...)
	}
	return cached("include-%x", all, func(path string) error { return os.CopyFS(path, folder) })
}

// cached returns the path of what build makes for key. It appears whole or not at all.
func cached(pattern string, key []byte, build func(path string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(key)
	path := filepath.Join(cache, "sluice", fmt.Sprintf(pattern, sum[:8]))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	draft := path + "." + rand.Text()
	defer os.RemoveAll(draft)
	if err := build(draft); err != nil {
		return "", err
	}
	_ = os.Rename(draft, path) // another process may have been first
	_, err = os.Stat(path)
	return path, err
}

// Counter returns the message counter, built for the MPI library that program
// links. For a program that links none, such as a script, it is built with
// Compiler, and guessed is true.
func Counter(program string) (library string, guessed bool, err error) {
	wanted := linkedMPI(program)
	if wanted == "" {
		library, err = buildCounter(Compiler())
		return library, true, err
	}
	// Built for another library, the counter would crash the program.
	for _, compiler := range []string{filepath.Join(wanted, "../../bin/mpicc"), Compiler(), "mpicc.openmpi", "mpicc.mpich"} {
		if library, failure := buildCounter(compiler); failure == nil && linkedMPI(library) == wanted {
			return library, false, nil
		}
	}
	return "", false, fault.Hintf(fault.Kind("no MPI compiler here builds for "+wanted),
		"load that library's module, or set MPICC to its mpicc")
}

func buildCounter(compiler string) (string, error) {
	compiler, err := exec.LookPath(compiler)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(compiler)
	if err != nil {
		return "", err
	}
	folder, err := Sources()
	if err != nil {
		return "", err
	}
	resolved, _ := filepath.EvalSymlinks(compiler)
	key := fmt.Append(nil, folder, compiler, resolved, info.ModTime().UnixNano())
	return cached("traffic-%x.so", key, func(path string) error {
		cmd := exec.Command(compiler, "-std=gnu11", "-O2", "-shared",
			"-fPIC", "-pthread", "-o", path, folder+"/traffic.c", "-ldl")
		out, err := cmd.CombinedOutput()
		if err != nil {
			return fmt.Errorf("building the message counter with %s: %w\n%s", compiler, err, bytes.TrimSpace(out))
		}
		return nil
	})
}

// linkedMPI returns the real path of the MPI library that a program would load, or "".
func linkedMPI(program string) string {
	path, _ := exec.LookPath(program)
	listing, _ := exec.Command("ldd", cmp.Or(path, program)).Output() // it fails on a script
	for line := range strings.Lines(string(listing)) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), " => ")
		if strings.HasPrefix(name, "libmpi.so") || strings.HasPrefix(name, "libmpich.so") {
			location, _, _ := strings.Cut(rest, " (0x")
			resolved, _ := filepath.EvalSymlinks(location)
			return resolved
		}
	}
	return ""
}
