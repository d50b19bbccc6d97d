package container

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pack makes a layer from words such as dir/, file=text, link->target and name=>other, which is a hard link.
func pack(t *testing.T, words string) []byte {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for word := range strings.FieldsSeq(words) {
		header, content := &tar.Header{Mode: 0o4000}, ""
		if name, target, ok := strings.Cut(word, "->"); ok {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeSymlink
		} else if name, target, ok := strings.Cut(word, "=>"); ok {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeLink
		} else {
			header.Name, content, _ = strings.Cut(word, "=")
		}
		header.Size = int64(len(content))
		check(t, archive.WriteHeader(header))
		_, err := archive.Write([]byte(content))
		check(t, err)
	}
	check(t, archive.Close())
	return packed.Bytes()
}

func unbounded(int64) error { return nil }

func digestOf(layer []byte) v1.Hash { return v1.Hash{Algorithm: "sha256", Hex: hashOf(string(layer))} }

// unpack applies layers that are separated by bars.
func unpack(t *testing.T, root, layers string) error {
	check(t, os.Mkdir(root, 0o755))
	for words := range strings.SplitSeq(layers, "|") {
		layer := pack(t, words)
		if err := applyLayer(root, bytes.NewReader(layer), digestOf(layer), unbounded); err != nil {
			return err
		}
	}
	return nil
}

// listing describes a tree in the words of pack.
func listing(t *testing.T, root string) string {
	var words []string
	check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		check(t, err)
		path := filepath.Join(root, name)
		if target, err := os.Readlink(path); err == nil {
			words = append(words, name+"->"+target)
		} else if !entry.IsDir() {
			text, err := os.ReadFile(path)
			check(t, err)
			words = append(words, name+"="+string(text))
		} else if name != "." {
			words = append(words, name+"/")
		}
		if info, err := entry.Info(); err != nil || info.Mode()&fs.ModeSetuid != 0 || info.Mode()&0o400 == 0 {
			t.Errorf("%s: %v, %v", name, info.Mode(), err)
		}
		return nil
	}))
	return strings.Join(words, " ")
}

func TestLayersAreAppliedInOrder(t *testing.T) {
	for layers, want := range map[string]string{
		"./ a/b=1 /c=2 | a/b=3":                      "a/ a/b=3 c=2",
		"a/b=1 c=2 | .wh.a .wh.none":                 "c=2",
		"a/b/c=1 a/d=2 | a/b/e=3 a/.wh..wh..opq a/f": "a/ a/b/ a/b/e=3 a/f=",
		"a=1 | a=2 .wh.a":                            "a=2",
		"a/b=1 | a=2 | a/ a/c=3":                     "a/ a/c=3",
		"a=1 b=>a | a=2":                             "a=2 b=1",
		"a=1 b->a | b=2":                             "a=1 b=2",
		"run/ var/run->/run | var/run/a/b=1":         "run/ run/a/ run/a/b=1 var/ var/run->/run",
		"usr/lib/ lib->usr/lib | lib/a=1 | .wh.lib":  "usr/ usr/lib/ usr/lib/a=1",
		"a->/etc/passwd":                             "a->/etc/passwd",
	} {
		root := t.TempDir() + "/root"
		check(t, unpack(t, root, layers))
		check(t, copyTree(root, root+".copy", unbounded))
		if got, copied := listing(t, root), listing(t, root+".copy"); got != want || copied != want {
			t.Errorf("%s: got %q and a copy %q, want %q", layers, got, copied, want)
		}
	}
}

func TestALayerTouchesNothingOutsideItsImage(t *testing.T) {
	for _, layers := range []string{
		"../file=x", "a/../../file=x", "../", "a->.. a/file=x", "a->TOP | a/file=x", "a->TOP a/.wh.file", "a->TOP a/.wh..wh..opq",
		"a=>../file", "a->TOP b=>a/file", "a=>TOP/file", ".wh...", "../.wh.file", "a->b b->a a/file=x",
	} {
		top := t.TempDir()
		check(t, os.WriteFile(top+"/file", []byte("kept"), 0o600))
		if err := unpack(t, top+"/root", strings.ReplaceAll(layers, "TOP", top)); err == nil {
			t.Errorf("%s was accepted", layers)
		}
		check(t, removeTree(top+"/root"))
		if got := listing(t, top); got != "file=kept" {
			t.Errorf("%s left %q outside", layers, got)
		}
	}
}

func TestALayerIsCheckedAgainstItsDigest(t *testing.T) {
	layer := pack(t, "a=right")
	encoder, err := zstd.NewWriter(nil)
	check(t, err)
	check(t, applyLayer(t.TempDir(), bytes.NewReader(encoder.EncodeAll(layer, nil)), digestOf(layer), unbounded))
	for _, spoilt := range [][]byte{pack(t, "a=wrong"), layer[:100], nil, {0x1f, 0x8b, 0}} {
		if err := applyLayer(t.TempDir(), bytes.NewReader(spoilt), digestOf(layer), unbounded); !errors.Is(err, errCorrupt) {
			t.Errorf("%d bytes: got %v", len(spoilt), err)
		}
	}
}
