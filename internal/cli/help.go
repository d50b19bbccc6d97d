package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// helpColumn is where the text about an option begins.
const helpColumn = 32

// Title is what a user types to run the command.
func (c *Command) Title() string {
	if c.Slurm {
		return c.Name
	}
	return "sluice " + c.Name
}

// Listed returns the options that help, the manual page and completion show.
func (c *Command) Listed() []getopt.Spec {
	var specs, listed []getopt.Spec
	if c.Options != nil {
		specs = c.Options()
	}
	for _, spec := range c.withStandard(specs) {
		if spec.Help != "" {
			listed = append(listed, spec)
		}
	}
	return listed
}

// Help writes the command's help to standard output.
func (c *Call) Help() {
	command := c.Command
	usage := strings.TrimSpace(command.Title() + " [OPTIONS] " + command.Operands)
	fmt.Fprintf(c.Out, "Usage: %s\n%s\n\n", usage, command.Summary)
	for _, spec := range command.Listed() {
		form := "  " + Form(spec)
		if len(form) >= helpColumn {
			fmt.Fprintln(c.Out, form)
			form = ""
		}
		fmt.Fprintf(c.Out, "%-*s%s\n", helpColumn, form, spec.Help)
	}
	if command.Details != "" {
		fmt.Fprintf(c.Out, "\n%s\n", strings.TrimSpace(command.Details))
	}
}

// Form writes an option as help shows it, such as "-t, --time=MINUTES".
func Form(spec getopt.Spec) string {
	short := "    "
	if spec.Short != 0 {
		short = fmt.Sprintf("-%c, ", spec.Short)
	}
	switch {
	case spec.Long == "":
		return strings.TrimSpace(short[:2] + " " + spec.Value)
	case spec.Value == "":
		return short + "--" + spec.Long
	case spec.Optional:
		return short + "--" + spec.Long + "[=" + spec.Value + "]"
	}
	return short + "--" + spec.Long + "=" + spec.Value
}

// HelpWords lists words, one on each line, and ends the command.
func HelpWords(c *Call, words []string) error {
	fmt.Fprintln(c.Out, strings.Join(words, "\n"))
	return Exit(0)
}

// HelpLetters lists the letters of -o, and ends the command.
func HelpLetters[R any](c *Call, fields format.Fields[R]) error {
	var lines []string
	for _, field := range fields {
		if field.Letter != 0 && field.Name != "" {
			lines = append(lines, fmt.Sprintf("%%%c  %s", field.Letter, field.Name))
		}
	}
	slices.Sort(lines)
	return HelpWords(c, lines)
}

// FieldTerms lists fields, with their letters, for the manual.
func FieldTerms[R any](title string, fields format.Fields[R]) Terms {
	terms := Terms{Title: title}
	for _, field := range fields {
		terms.Words = append(terms.Words, field.Name+format.Either(field.Letter == 0, "", " %"+string(field.Letter)))
	}
	return terms
}

// HelpFields lists names in four columns, and ends the command.
func HelpFields(c *Call, names []string) error {
	for line := range slices.Chunk(names, 4) {
		for i, name := range line {
			fmt.Fprintf(c.Out, "%s%-19s", format.Either(i > 0, " ", ""), name)
		}
		fmt.Fprintln(c.Out)
	}
	return Exit(0)
}
