package container

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"
)

// A layer deletes a file of those below it with an empty one that has this prefix, and all of a folder's with the other.
const (
	whiteoutPrefix = ".wh."
	opaqueMark     = ".wh..wh..opq"
)

var errCorrupt = errors.New("it is corrupt")

// applyLayer unpacks a layer over those below it, and checks it against the digest of its uncompressed bytes.
func applyLayer(root string, layer io.Reader, want v1.Hash, grow func(bytes int64) error) error {
	plain, err := decompress(layer)
	if err != nil {
		return fmt.Errorf("%w: %w", errCorrupt, err)
	}
	defer plain.Close()
	hash := sha256.New()
	hashed := io.TeeReader(plain, hash)
	u := unpacker{root: root, grow: grow, own: map[string]bool{}}
	for archive := tar.NewReader(hashed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("%w: %w", errCorrupt, err)
		}
		if err := u.add(header, archive); err != nil {
			return fmt.Errorf("%q: %w", header.Name, err)
		}
	}
	// An archive ends with a little padding. Without a bound, a layer could keep a node busy decompressing more of it.
	const maxPadding = 64 << 20
	if _, err := io.Copy(io.Discard, io.LimitReader(hashed, maxPadding)); err != nil {
		return fmt.Errorf("%w: %w", errCorrupt, err)
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want.Hex {
		return fmt.Errorf("%w: its digest is sha256:%s, and the image says %s", errCorrupt, got, want)
	}
	return nil
}

// decompress goes by the content, as registries and archives often give the wrong media type.
func decompress(layer io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(layer, 256<<10)
	switch magic, _ := buffered.Peek(4); {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		return gzip.NewReader(buffered)
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// unpacker writes one layer's files. Nobody else writes under its root, so a path that has been resolved stays safe.
type unpacker struct {
	root string
	grow func(bytes int64) error
	// own holds the paths that this layer has made, and their folders. Its whiteouts do not apply to them.
	own map[string]bool
}

// locate returns where an entry goes. A link in its place is not followed, as the entry replaces it.
func (u *unpacker) locate(name string) (dir, base string, err error) {
	dir, base = filepath.Split(strings.TrimRight(name, "/"))
	if base == ".." {
		return "", "", errEscapes
	}
	dir, err = inRoot(u.root, dir)
	return filepath.Clean(dir), base, err
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	dir, base, err := u.locate(header.Name)
	if err != nil || base == "" || base == "." || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	if base == opaqueMark {
		return u.deleteBelow(dir)
	}
	if hidden, ok := strings.CutPrefix(base, whiteoutPrefix); ok {
		if hidden == "" || hidden == "." || hidden == ".." {
			return errEscapes
		}
		return u.delete(filepath.Join(dir, hidden))
	}
	if err := u.grow(header.Size); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	path := filepath.Join(dir, base)
	for p := path; p != u.root && !u.own[p]; p = filepath.Dir(p) {
		u.own[p] = true
	}
	return u.create(path, header, content)
}

func (u *unpacker) create(path string, header *tar.Header, content io.Reader) error {
	mode := header.FileInfo().Mode()
	if old, err := os.Lstat(path); err == nil && old.IsDir() && header.Typeflag == tar.TypeDir {
		return os.Chmod(path, folderMode(mode))
	} else if err == nil {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return cmp.Or(os.Mkdir(path, 0o700), os.Chmod(path, folderMode(mode)))
	case tar.TypeSymlink:
		return os.Symlink(header.Linkname, path)
	case tar.TypeLink:
		dir, base, err := u.locate(header.Linkname)
		if err != nil {
			return err
		}
		return os.Link(filepath.Join(dir, base), path)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		return nil // a container has the host's /dev
	}
	return writeFile(path, content, mode, header.ModTime)
}

// delete removes what the layers below have at a path.
func (u *unpacker) delete(path string) error {
	if u.own[path] {
		return u.deleteBelow(path)
	}
	return os.RemoveAll(path)
}

func (u *unpacker) deleteBelow(dir string) error {
	if info, _ := os.Lstat(dir); info == nil || !info.IsDir() {
		return nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = cmp.Or(err, u.delete(filepath.Join(dir, entry.Name())))
	}
	return err
}
