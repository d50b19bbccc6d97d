// Package manual writes manual pages and shell completion from the commands' own tables.
package manual

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Pages returns the command that writes a manual page for each of the commands.
func Pages(commands func() []*cli.Command) *cli.Command {
	return &cli.Command{
		Name: "manpages", Summary: "Write the manual pages into a folder.", Operands: "DIR",
		Run: func(_ context.Context, c *cli.Call) error {
			dir, err := operand(c, "the folder to write to")
			if err != nil {
				return err
			}
			all := listed(commands())
			errs := []error{os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "sluice.1"), []byte(overview(all)), 0o644)}
			for _, command := range all {
				errs = append(errs, os.WriteFile(filepath.Join(dir, pageName(command)+".1"), []byte(page(command)), 0o644))
			}
			return errors.Join(errs...)
		},
	}
}

func operand(c *cli.Call, what string) (string, error) {
	_, operands, err := c.Scan(nil, c.Args, getopt.Anywhere)
	if err != nil {
		return "", err
	}
	if len(operands) != 1 {
		return "", fmt.Errorf("%s takes one argument: %s", c.Command.Title(), what)
	}
	return operands[0], nil
}

func listed(commands []*cli.Command) []*cli.Command {
	return slices.DeleteFunc(commands, func(c *cli.Command) bool { return c.Summary == "" })
}

// pageName has a prefix, so that no page replaces one of an installed Slurm's.
func pageName(c *cli.Command) string { return "sluice-" + c.Name }

// roff makes text safe as a line of a page.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "\n", "\n"+`\&`).Replace(text)
}

func heading(w io.Writer, name, summary, synopsis string) {
	fmt.Fprintf(w, ".TH %s 1 \"\" \"Sluice %s\"\n.SH NAME\n%s \\- %s\n.SH SYNOPSIS\n%s\n",
		strings.ToUpper(name), api.Version, name, roff(summary), roff(synopsis))
}

func page(c *cli.Command) string {
	var w strings.Builder
	heading(&w, pageName(c), c.Summary, c.Title()+" [OPTIONS] "+c.Operands)
	w.WriteString(".SH OPTIONS\n")
	for _, spec := range c.Listed() {
		fmt.Fprintf(&w, ".TP\n.B %s\n%s\n", roff(strings.TrimSpace(cli.Form(spec))), roff(spec.Help))
		if spec.Variable != "" {
			fmt.Fprintf(&w, "(also %s)\n", spec.Variable)
		}
	}
	if c.Details != "" {
		fmt.Fprintf(&w, ".SH DETAILS\n.nf\n%s\n.fi\n", roff(strings.TrimSpace(c.Details)))
	}
	if c.Reference != nil {
		for _, terms := range c.Reference() {
			fmt.Fprintf(&w, ".SH %s\n%s\n", roff(strings.ToUpper(terms.Title)), roff(strings.Join(terms.Words, ", ")))
		}
	}
	w.WriteString(".SH SEE ALSO\n.BR sluice (1)\n")
	return w.String()
}

func overview(commands []*cli.Command) string {
	var w strings.Builder
	heading(&w, "sluice", "A cluster workload manager that takes Slurm's commands.", "sluice COMMAND [OPTIONS]")
	w.WriteString(".SH COMMANDS\n")
	for _, c := range commands {
		fmt.Fprintf(&w, ".TP\n.BR %s (1)\n%s\n", roff(pageName(c)), roff(c.Summary))
	}
	return w.String()
}
