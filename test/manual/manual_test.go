// Package manual checks that the manual's sessions print what it says, that its other examples work, and that its links
// lead somewhere.
package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

var (
	session = regexp.MustCompile("(?s)```console\n(.*?)```")
	prompt  = regexp.MustCompile(`(?m)^\$ `)
	// A reader takes longer to type these than a job takes to get there, so they are repeated until it has.
	looks = regexp.MustCompile(`^(squeue|sacct|sluice why) `)
)

// shows reports whether output is as the manual has it, where "..." stands for anything.
func shows(output, want string) bool {
	tidy := func(text string) string {
		return regexp.MustCompile(`(?m) +$`).ReplaceAllString(strings.TrimSpace(text), "")
	}
	pattern := strings.ReplaceAll(regexp.QuoteMeta(tidy(want)), `\.\.\.`, ".*")
	return regexp.MustCompile("(?s)^" + pattern + "$").MatchString(tidy(output))
}

// pages returns the README and the manual, by their paths from the top of the repository.
func pages() []string {
	paths, _ := fs.Glob(os.DirFS(harness.Root()), "docs/*.md")
	return append(paths, "README.md")
}

// newCluster returns one whose folder has what the manual's reader finds at the top of the source.
func newCluster(t *testing.T) *harness.Cluster {
	c := harness.New(t)
	c.Run(`cp -r "$1/examples" .; ln -s "$1/test" .`, harness.Root())
	return c
}

// TestSessions types each page's console blocks, in order, on a cluster of its own.
func TestSessions(t *testing.T) {
	for _, page := range pages() {
		blocks := session.FindAllStringSubmatch(read(t, filepath.Join(harness.Root(), page)), -1)
		if len(blocks) == 0 {
			continue
		}
		t.Run(filepath.Base(page), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			if page == "README.md" {
				c.Run("srun hostname") // as the block before its session has
			}
			for _, block := range blocks {
				typeSession(t, c, block[1])
			}
		})
	}
}

func typeSession(t *testing.T, c *harness.Cluster, session string) {
	for _, exchange := range prompt.Split(session, -1)[1:] {
		command, want, _ := strings.Cut(exchange, "\n")
		for deadline := time.Now().Add(harness.Patience); ; time.Sleep(20 * time.Millisecond) {
			if got := c.Run("exec 2>&1; " + command); shows(got, want) {
				break
			} else if !looks.MatchString(command) || time.Now().After(deadline) {
				t.Fatalf("$ %s\n%s\nThe manual has:\n%s", command, got, want)
			}
		}
	}
}

func anchors(page string) (names []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

func TestLinks(t *testing.T) {
	readme := filepath.Join(harness.Root(), "README.md")
	pages, _ := filepath.Glob(filepath.Join(harness.Root(), "docs", "*.md"))
	for _, page := range pages {
		if !strings.Contains(read(t, readme), "(docs/"+filepath.Base(page)) {
			t.Errorf("the README does not list %s", page)
		}
	}
	link := regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`)
	for _, page := range append(pages, readme, filepath.Join(harness.Root(), "CHANGELOG.md")) {
		for _, match := range link.FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil || match[2] != "" && !slices.Contains(anchors(read(t, target)), match[2]) {
				t.Errorf("%s: %s leads nowhere", page, match[0])
			}
		}
	}
}
