package manual

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

var (
	fenced   = regexp.MustCompile("(?s)```(\\w*)\n(.*?) *```")
	indented = regexp.MustCompile(`\n\n((?:    .*\n)+)`)
)

// examplesOf returns a page's blocks, but for its sessions.
func examplesOf(page string) (blocks []string) {
	for _, match := range fenced.FindAllStringSubmatch(page, -1) {
		if match[1] != "console" {
			blocks = append(blocks, match[2])
		}
	}
	for _, match := range indented.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
		blocks = append(blocks, regexp.MustCompile(`(?m)^    `).ReplaceAllString(match[1], ""))
	}
	return blocks
}

// A recipe is an entry of examples.txt, whose head explains the form.
type recipe struct{ page, start, script, want string }

func recipes(t *testing.T) (all []recipe) {
	for _, entry := range regexp.MustCompile(`(?m)^== `).Split(read(t, "examples.txt"), -1)[1:] {
		head, body, _ := strings.Cut(entry, "\n")
		page, start, _ := strings.Cut(head, ": ")
		script, want, _ := strings.Cut(body, "\n--\n")
		all = append(all, recipe{page, start, script, want})
	}
	return all
}

func (r recipe) runs() bool { return !strings.HasPrefix(r.script, "# ") }

// prelude has what the recipes use. The example is in the file `example`.
const prelude = `printf %s "$1" >example
lab() { { cat examples/lab.conf; printf '%s\n' "$@"; } >slurm.conf; sluice up --emulate --config slurm.conf; }
program() { printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
with() { sed -i "$1" example; }
sacctmgr() { command sacctmgr -iQ "$@"; }
program job.sh true
`

func TestExamples(t *testing.T) {
	unused := recipes(t)
	for _, page := range pages() {
		name := filepath.Base(page)
		if name == "architecture.md" || name == "contributing.md" || name == "performance.md" {
			continue // their commands are the tests and the benchmarks themselves
		}
		for _, example := range examplesOf(read(t, filepath.Join(harness.Root(), page))) {
			i := slices.IndexFunc(unused, func(r recipe) bool {
				return r.page == name && strings.HasPrefix(strings.TrimSpace(example), r.start)
			})
			if i < 0 {
				t.Errorf("%s: make this a console block, or give it a recipe in examples.txt:\n%s", page, example)
				continue
			}
			r := unused[i]
			if unused = slices.Delete(unused, i, i+1); r.runs() {
				t.Run(name, func(t *testing.T) { r.run(t, example) })
			}
		}
	}
	for _, r := range unused {
		t.Errorf("%s has no example that begins %q", r.page, r.start)
	}
}

func (r recipe) run(t *testing.T, example string) {
	t.Parallel()
	script := r.script
	if line, rest, _ := strings.Cut(script, "\n"); strings.HasPrefix(line, "needs ") {
		harness.NeedPrograms(t, strings.Fields(line)[1:]...)
		script = rest
	}
	if got := newCluster(t).Run(prelude+script, example); r.want == "" || !shows(got, r.want) {
		t.Errorf("%s\nprinted:\n%s\nexamples.txt has:\n%s", example, got, r.want)
	}
}
