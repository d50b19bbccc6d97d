package conf

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

const sites = "../../../test/site-configs"

func forEachSite(t *testing.T, test func(t *testing.T, folder string, c *api.Config)) {
	paths, _ := filepath.Glob(sites + "/*/slurm.conf")
	if len(paths) == 0 {
		t.Fatal("no site configurations")
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			c, warnings, err := Load(path)
			if err != nil {
				t.Fatal(err)
			}
			for _, w := range warnings {
				if strings.Contains(w.Message, "does not know") {
					t.Error(w)
				}
			}
			test(t, filepath.Dir(path), c)
		})
	}
}

func TestSitesMatchTheirTotals(t *testing.T) {
	forEachSite(t, func(t *testing.T, folder string, c *api.Config) {
		var cpus, gpus uint64
		for _, n := range c.Nodes {
			cpus += uint64(n.Layout.Sockets * n.Layout.CoresPerSocket * n.Layout.ThreadsPerCore)
			for _, g := range n.Gres {
				if g.Name == "gpu" {
					gpus += g.Count
				}
			}
		}
		var names, chosen []string
		for _, p := range c.Partitions {
			names = append(names, p.Name)
			if p.Default {
				chosen = append(chosen, p.Name)
			}
		}
		slices.Sort(names)
		got := fmt.Sprintf("nodes %d\ncpus %d\ngpus %d\npartitions %s\ndefault %s\n",
			len(c.Nodes), cpus, gpus, strings.Join(names, ","), strings.Join(chosen, ","))
		if want, _ := os.ReadFile(folder + "/expect"); got != string(want) {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	})
}

func TestSitesLoadTheSameWhenSavedOnWindows(t *testing.T) {
	forEachSite(t, func(t *testing.T, folder string, clean *api.Config) {
		files := map[string]string{}
		entries, _ := os.ReadDir(folder)
		for _, e := range entries {
			data, _ := os.ReadFile(filepath.Join(folder, e.Name()))
			text := strings.TrimSuffix(string(data), "\n")
			if strings.HasSuffix(e.Name(), ".conf") {
				text = strings.ReplaceAll(text, " ", "\t")
			}
			files[e.Name()] = "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
		}
		if c, _, err := load(t, files); !proto.Equal(c, clean) {
			t.Errorf("the configurations differ: %v", err)
		}
	})
}

func TestEmulatedSitesNameNoHostProgramOrDevice(t *testing.T) {
	forEachSite(t, func(t *testing.T, _ string, c *api.Config) {
		Emulate(c)
		text := strings.NewReplacer(`"/tmp"`, "", loopback, "").Replace(prototext.Format(c))
		for _, trace := range []string{`"/`, "127.0.", "-eth", "localhost"} {
			if strings.Contains(text, trace) {
				t.Errorf("%s is still in the configuration", trace)
			}
		}
	})
}

// load writes files to a new folder and loads its slurm.conf. The folder is
// left out of the warnings and the error.
func load(t *testing.T, files map[string]string) (c *api.Config, warnings, fault string) {
	t.Helper()
	folder := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c, all, err := Load(filepath.Join(folder, "slurm.conf"))
	for _, w := range all {
		warnings += w.String() + "\n"
	}
	if err != nil {
		fault = err.Error()
	}
	return c, strings.ReplaceAll(warnings, folder+"/", ""), strings.ReplaceAll(fault, folder+"/", "")
}
