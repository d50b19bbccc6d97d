// Package manual checks that the manual's sessions print what it says, and that its links lead somewhere.
package manual

import (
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

// pagesWithSessions each have their console blocks typed, in order, on a cluster of their own.
var pagesWithSessions = []string{
	"accounts.md", "automation.md", "compatibility.md", "configuration.md", "farm.md", "first-jobs.md", "from-slurm.md",
	"gpus.md",
	"hooks.md", "jobs.md", "limits.md", "personal.md", "queue.md", "scheduling.md", "steps.md", "watching.md",
}

func TestSessions(t *testing.T) {
	for _, page := range pagesWithSessions {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			c.Run(`ln -s "$1/examples" "$1/test" .`, harness.Root())
			blocks := session.FindAllStringSubmatch(read(t, filepath.Join(harness.Root(), "docs", page)), -1)
			if len(blocks) == 0 {
				t.Fatal("it has no session")
			}
			for _, block := range blocks {
				for _, exchange := range prompt.Split(block[1], -1)[1:] {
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
		})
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
