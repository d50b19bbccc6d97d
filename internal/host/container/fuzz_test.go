package container

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// The layers are in the words of pack.
func FuzzLayers(f *testing.F) {
	for _, seed := range []string{"a/b=1 c->a | c/.wh.b d=>c", "a->.. a/file=x", "a->/ | a/.wh..wh..opq", "a/ b->a/../.. b/x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, layers string) {
		if len(layers) > 60 || strings.Count(layers, "..") > 4 || strings.ContainsFunc(layers, func(r rune) bool {
			return r < ' ' || r > '~'
		}) || strings.Contains(layers, "/=") {
			return // tar could not hold it, or a fault could reach further than this test's folder
		}
		top := t.TempDir()
		around := top + strings.Repeat("/d", 16)
		check(t, os.MkdirAll(around, 0o755))
		check(t, os.WriteFile(around+"/file", []byte("kept"), 0o600))
		before := listing(t, top)
		// So an absolute path is within it too.
		inside := strings.NewReplacer(" /", " "+around+"/", "|/", "|"+around+"/", ">/", ">"+around+"/").Replace(" " + layers)
		_ = unpack(t, around+"/root", inside)
		check(t, removeTree(around+"/root"))
		if got := listing(t, top); got != before {
			t.Errorf("it left %q outside", got)
		}
	})
}

func FuzzDescriptions(f *testing.F) {
	f.Add(`{"layers": [{"size": 1}]}`, `{"os": "linux", "rootfs": {"diff_ids": ["sha256:`+hashOf("")+`"]}}`)
	f.Fuzz(func(t *testing.T, manifest, config string) {
		d, err := parseDescription(&hostpb.ImageDescription{Manifest: []byte(manifest), Config: []byte(config)})
		if err == nil && len(d.manifest.Layers) != len(d.config.RootFS.DiffIDs) {
			t.Errorf("a layer has no digest: %v", d.manifest)
		}
	})
}

// Each text stands in turn for a CDI file, a bundle's config.json, Enroot's two files and its logins.
func FuzzFiles(f *testing.F) {
	f.Add("kind: a.example/gpu\ndevices:\n- containerEdits: {deviceNodes: [{path: /dev/null}], env: [A=1]}\ncontainerEdits:\n" +
		"  mounts: [{hostPath: /, containerPath: /l, options: [ro]}]\n  hooks: [{hookName: createContainer, path: /h}]")
	f.Add(`{"root": {"path": "."}, "process": {"cwd": "/"}, "mounts": [{"destination": "/a", "source": "b", "type": "bind"}]}`)
	f.Add("A='b'\ncd \"/work\"\nmachine r.example login ada password $KEY")
	f.Add("kind: a.example/gpu\ndevices: [null]\ncontainerEdits: {mounts: [null], hooks: [null]}")
	registry, _ := name.NewRegistry("r.example")
	f.Fuzz(func(t *testing.T, text string) {
		dir := t.TempDir()
		check(t, os.Mkdir(dir+"/etc", 0o755))
		for _, file := range []string{"etc/gpu.yaml", "config.json", "etc/environment", "etc/rc"} {
			check(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
		}
		_ = addGPUs(&specs.Spec{Process: &specs.Process{}, Mounts: []specs.Mount{{Destination: "/dev"}}}, []string{dir + "/etc"})
		if img, err := readBundle(dir); err == nil && !filepath.IsAbs(img.root) {
			t.Errorf("the bundle's root is %q", img.root)
		}
		if settings := enrootSettings(dir); settings.WorkingDir != "" && !filepath.IsAbs(settings.WorkingDir) {
			t.Errorf("the working directory is %q", settings.WorkingDir)
		}
		if login, err := (netrc{text: text}).Resolve(registry); login == nil || err != nil {
			t.Errorf("got %v, %v", login, err)
		}
	})
}
