package listopt

import (
	"fmt"

	"github.com/sluice-hpc/sluice/internal/cli"
)

// Setting is a line of what --verbose writes before a listing: a name, and a value. The first name has the blanks that set
// the width of all.
type Setting [2]string

// Typed is the last value of an option, or else unset.
func Typed(c *cli.Call, long, unset string) string {
	if values := c.Values(long); len(values) > 0 {
		return values[len(values)-1]
	}
	return unset
}

// Describe answers --verbose with the settings, under Slurm's names, and then how often the option was given.
func (t *Table) Describe(c *cli.Call, settings []Setting) {
	if !t.Verbose || t.JSON {
		return
	}
	const rule = "-----------------------------"
	width := len(settings[0][0])
	fmt.Fprintln(c.Out, rule)
	for _, s := range settings {
		fmt.Fprintf(c.Out, "%-*s= %s\n", width, s[0], s[1])
	}
	fmt.Fprintf(c.Out, "%-*s= %d\n%s\n\n", width, "verbose", len(c.Values("verbose")), rule)
}
