package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

var rewriteCompatibility = flag.Bool("compatibility", false, "rewrite the generated part of docs/compatibility.md")

const (
	compatibilityPage = "../../docs/compatibility.md"
	generatedFromHere = "<!-- The rest is made from the commands' tables: " +
		"go test ./cmd/sluice -run Compatibility -compatibility -->\n"
)

func TestCompatibilityPageIsCurrent(t *testing.T) {
	page, err := os.ReadFile(compatibilityPage)
	if err != nil {
		t.Fatal(err)
	}
	preface, _, _ := strings.Cut(string(page), generatedFromHere)
	want := preface + generatedFromHere
	slurm := slices.DeleteFunc(commands(), func(c *cli.Command) bool { return !c.Slurm || c.Options == nil })
	slices.SortFunc(slurm, func(a, b *cli.Command) int { return strings.Compare(a.Name, b.Name) })
	for _, command := range slurm {
		want += describeCommand(command)
	}
	if *rewriteCompatibility {
		if err := os.WriteFile(compatibilityPage, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Errorf("docs/compatibility.md is out of date. %s", generatedFromHere)
	}
}

// supportOf lists what becomes of each of a command's options.
func supportOf(command *cli.Command) (list []options.Support) {
	tool, ok := map[string]options.Tool{"sbatch": options.Sbatch, "srun": options.Srun, "salloc": options.Salloc}[command.Name]
	if ok {
		return tool.Support()
	}
	for _, spec := range command.Options() {
		list = append(list,
			options.Support{Spec: spec, Variables: strings.Fields(spec.Variable), Absent: spec.Absent, Refused: spec.Refused})
	}
	return list
}

func describeCommand(command *cli.Command) string {
	honoured, variables := cli.Terms{Title: "Options"}, cli.Terms{Title: "Variables that stand for options"}
	var absent, text strings.Builder
	for _, option := range supportOf(command) {
		option.Value = ""
		name := strings.TrimSpace(cli.Form(option.Spec))
		switch {
		case option.Absent == "":
			honoured.Words = append(honoured.Words, strings.ReplaceAll(name, ", ", " "))
			variables.Words = append(variables.Words, option.Variables...)
		case option.Refused:
			fmt.Fprintf(&absent, "| `%s` | refused | %s |\n", name, option.Absent)
		default:
			fmt.Fprintf(&absent, "| `%s` | noted | %s |\n", name, option.Absent)
		}
	}
	slices.Sort(variables.Words)
	lists := []cli.Terms{honoured, variables}
	if command.Reference != nil {
		lists = append(lists, command.Reference()...)
	}
	fmt.Fprintf(&text, "\n## %s\n", command.Name)
	for _, terms := range lists {
		if len(terms.Words) > 0 {
			fmt.Fprintf(&text, "\n%s\n", wrapTerms(terms))
		}
	}
	if absent.Len() > 0 {
		fmt.Fprintf(&text, "\n| Option | Is | Why |\n|---|---|---|\n%s", &absent)
	}
	return text.String()
}

func wrapTerms(terms cli.Terms) string {
	const width = 130
	lines := []string{"**" + terms.Title + ":**"}
	for _, word := range terms.Words {
		if last, item := &lines[len(lines)-1], "`"+word+"`,"; len(*last)+len(item) < width {
			*last += " " + item
		} else {
			lines = append(lines, item)
		}
	}
	return strings.TrimSuffix(strings.Join(lines, "\n"), ",") + "."
}
