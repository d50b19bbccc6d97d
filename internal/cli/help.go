package cli

import (
	"fmt"
	"strings"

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

// Listed returns the options that help shows.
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
