// Package images builds container images from this machine's own files, and serves them with Debian's docker-registry.
package images

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Entry is one member of a layer: a folder if its path ends in a slash, a link if it has a target, and otherwise a program.
type Entry struct{ Path, Content, Target string }

// Layer packs the entries as they are, whatever their paths.
func Layer(entries ...Entry) v1.Layer {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, e := range entries {
		header := &tar.Header{
			Name: e.Path, Mode: 0o755, Size: int64(len(e.Content)), ModTime: time.Unix(1e9, 0), Linkname: e.Target,
		}
		if e.Target != "" {
			header.Typeflag = tar.TypeSymlink
		}
		must(0, archive.WriteHeader(header))
		must(io.WriteString(archive, e.Content))
	}
	must(0, archive.Close())
	return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(packed.Bytes())), nil
	}, tarball.WithCompressedCaching))
}

// must is for what only a fault in the test can make fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Host returns the machine's files, and the libraries that they load, each at its own path.
func Host(paths ...string) (entries []Entry) {
	out, _ := exec.Command("ldd", paths...).Output() // it fails for a file that is no program
	for _, match := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(string(out), -1) {
		paths = append(paths, match[1])
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		entries = append(entries, Entry{Path: path[1:], Content: string(must(os.ReadFile(path)))})
	}
	return entries
}

// Shell has sh and a few commands, and a file /etc/image that no host has.
func Shell() v1.Layer {
	var paths []string
	for name := range strings.FieldsSeq("sh bash true cat ls id sleep chown readlink grep") {
		paths = append(paths, "/bin/"+name)
	}
	return Layer(append(Host(paths...), Entry{Path: "tmp/"}, Entry{Path: "etc/image", Content: "inside\n"},
		Entry{Path: "etc/passwd", Content: "root:x:0:0::/root:/bin/sh\n"}, Entry{Path: "etc/group", Content: "root:x:0:\n"})...)
}

// OpenMPI has a program that was built with Debian's Open MPI, as /opt/mpi-program, and the plugins that it needs for shared
// memory and TCP.
func OpenMPI(program string) v1.Layer {
	var paths []string
	//nolint:misspell // scoll is the name of an Open MPI framework.
	unwanted := regexp.MustCompile(`ucx|uct|ofi|psm|openib|usnic|verbs|romio|mca_(io|fs|fcoll|fbtl|sharedfp|spml|scoll|atomic)_`)
	for _, pattern := range []string{"/usr/lib/*/openmpi/lib/openmpi3", "/usr/lib/*/pmix2/lib/pmix"} {
		for _, dir := range must(filepath.Glob(pattern)) {
			must(0, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
				if strings.HasSuffix(path, ".so") && !unwanted.MatchString(path) {
					paths = append(paths, path)
				}
				return err
			}))
		}
	}
	entries := Host(append(paths, program)...)
	entries[slices.IndexFunc(entries, func(e Entry) bool { return "/"+e.Path == program })].Path = "opt/mpi-program"
	return Layer(entries...)
}

// New returns an image for this machine.
func New(settings v1.Config, layers ...v1.Layer) v1.Image {
	config := &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: settings, RootFS: v1.RootFS{Type: "layers"}}
	return must(mutate.AppendLayers(must(mutate.ConfigFile(empty.Image, config)), layers...))
}
