package container

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// format is what an image's file holds.
type format int

const (
	unknownFormat format = iota
	squashFormat
	sifFormat
	tarFormat
)

// formatOf goes by the first bytes, as users name their files as they please.
func formatOf(path string) format {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return unknownFormat
	}
	defer file.Close()
	head := make([]byte, 512)
	_, _ = file.ReadAt(head, 0) // what is missing matches nothing
	switch {
	case bytes.HasPrefix(head, []byte("hsqs")):
		return squashFormat
	case bytes.HasPrefix(head[32:], []byte("SIF_MAGIC")):
		return sifFormat
	case bytes.HasPrefix(head[257:], []byte("ustar")):
		return tarFormat
	}
	return unknownFormat
}

// fromFile uses a folder where it is, and unpacks a file into the cache.
func (im *importer) fromFile() (*image, error) {
	path := im.hostPath(im.ref.Path)
	info, err := os.Stat(path)
	// The cache must not stand in for a file that the user may no longer read.
	if err = cmp.Or(err, unix.Access(path, unix.R_OK)); err != nil {
		return nil, err
	}
	if info.IsDir() {
		return &image{root: path, settings: enrootSettings(path)}, nil
	}
	stat := info.Sys().(*syscall.Stat_t)
	key := hashOf(fmt.Sprint(path, stat.Ino, stat.Size, stat.Mtim, stat.Ctim))
	return im.get(imageKind, key, func(d *draft, root string) (v1.Config, error) {
		unpack := unpackArchive
		switch formatOf(path) {
		case tarFormat:
		case squashFormat:
			unpack = im.unpackSquash
		default:
			return v1.Config{}, errors.New("it is not a squashfs, a SIF file, or a tar file from `docker save`")
		}
		if im.Peers.self == im.Peers.first {
			im.notice(fmt.Sprintf("importing %s (%s)", path, byteSize(info.Size())))
		}
		return unpack(path, d, root)
	})
}

func unpackArchive(path string, d *draft, root string) (v1.Config, error) {
	archive, err := tarball.ImageFromPath(path, nil)
	if err != nil {
		return v1.Config{}, fmt.Errorf("it is not one image as `docker save` writes it: %w", err)
	}
	config, err := archive.ConfigFile()
	if err != nil {
		return v1.Config{}, err
	}
	if err := cmp.Or(checkPlatform(config), os.Mkdir(root, 0o755)); err != nil {
		return v1.Config{}, err
	}
	for i, digest := range config.RootFS.DiffIDs {
		var content io.ReadCloser
		layer, err := archive.LayerByDiffID(digest)
		if err == nil {
			content, err = layer.Uncompressed()
		}
		if err == nil {
			err = applyLayer(root, content, digest, d.grow)
			content.Close()
		}
		if err != nil {
			return v1.Config{}, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return config.Config, nil
}

func (im *importer) unpackSquash(path string, d *draft, root string) (v1.Config, error) {
	program, err := findProgram("squashfs-tools", "unsquashfs")
	if err != nil {
		return v1.Config{}, err
	}
	// The listing gives the size, so that there is room before anything is written.
	listing, err := im.run([]string{program, "-lls", path})
	if err != nil {
		return v1.Config{}, err
	}
	for line := range strings.Lines(listing) {
		var mode, owner string
		var size int64
		_, _ = fmt.Sscan(line, &mode, &owner, &size) // a line with no size counts for one block
		if err := d.grow(size); err != nil {
			return v1.Config{}, err
		}
	}
	// Its default buffers, of 512 MiB, would not fit in a small job. A user cannot make the devices in /dev.
	_, err = im.run([]string{
		program, "-quiet", "-no-progress", "-no-xattrs", "-data-queue", "16", "-frag-queue", "16",
		"-dest", root, "-excludes", path, "dev",
	})
	if err != nil {
		return v1.Config{}, err
	}
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return os.Chmod(path, folderMode(info.Mode()))
		}
		return os.Chmod(path, fileMode(info.Mode()))
	})
	return enrootSettings(root), err
}

// enrootSettings reads what Enroot leaves in an image that it imports: the variables in /etc/environment, and in /etc/rc a
// script that goes to the working directory and runs the entrypoint.
func enrootSettings(root string) (settings v1.Config) {
	for line := range strings.Lines(readInRoot(root, "/etc/environment")) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && name != "" && name[0] != '#' {
			settings.Env = append(settings.Env, name+"="+unquote(value))
		}
	}
	for line := range strings.Lines(readInRoot(root, "/etc/rc")) {
		settings.Entrypoint = []string{"/bin/sh", "/etc/rc"}
		if rest, ok := strings.CutPrefix(line, `cd "/`); ok {
			dir, _, _ := strings.Cut(rest, `"`)
			settings.WorkingDir = "/" + dir
		}
	}
	return settings
}

func unquote(value string) string {
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return value[1 : n-1]
	}
	return value
}

// readBundle takes a bundle's files, variables, working directory, mounts and hooks. Its user, namespaces and limits are the
// job's.
func readBundle(dir string) (*image, error) {
	var spec specs.Spec
	data, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &spec); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	if spec.Root == nil || spec.Root.Path == "" {
		return nil, errors.New("config.json has no root.path")
	}
	img := &image{root: absolute(dir, spec.Root.Path), readOnly: spec.Root.Readonly, hooks: spec.Hooks}
	if _, err := os.Stat(img.root); err != nil {
		return nil, err
	}
	img.keepsChanges = !img.readOnly && unix.Access(img.root, unix.W_OK) == nil
	if spec.Process != nil {
		img.settings = v1.Config{Env: spec.Process.Env, WorkingDir: spec.Process.Cwd}
	}
	for _, mount := range spec.Mounts {
		top, _, _ := strings.Cut(strings.TrimPrefix(filepath.Clean(mount.Destination), "/"), "/")
		switch {
		case slices.Contains(kernelFolders, "/"+top):
		case mount.Type == "bind" || slices.Contains(mount.Options, "bind") || slices.Contains(mount.Options, "rbind"):
			img.mounts = append(img.mounts, bindMount(absolute(dir, mount.Source), mount.Destination, mount.Options...))
		default:
			img.mounts = append(img.mounts, mount)
		}
	}
	return img, nil
}

func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}
