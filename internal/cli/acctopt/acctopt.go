// Package acctopt holds the options that shape the tables of the accounting commands (sacct, sacctmgr, sreport, sshare
// and sstat): -n, -p, -P, --json and --yaml.
package acctopt

import (
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Table holds -n, -p and -P.
type Table struct {
	format.Style
	NoHeader, JSON bool
}

// TableOptions returns the options that fill in a Table.
func TableOptions[T any](table func(*T) *Table) []cli.Option[T] {
	parsable := func(trailing bool) func(*T, string) error {
		return func(t *T, _ string) error {
			table(t).Parsable, table(t).Trailing = true, trailing
			return nil
		}
	}
	return []cli.Option[T]{
		cli.Switch("noheader", 'n', "leave out the header", func(t *T) *bool { return &table(t).NoHeader }),
		{Spec: getopt.Spec{Long: "parsable", Short: 'p', Help: "end each value with |"}, Set: parsable(true)},
		{Spec: getopt.Spec{Long: "parsable2", Short: 'P', Help: "put | between values"}, Set: parsable(false)},
	}
}

// PlainOptions is TableOptions with a --verbose that has no effect, for sacctmgr, sreport and sshare.
func PlainOptions[T any](table func(*T) *Table) []cli.Option[T] {
	return append(TableOptions(table),
		cli.Option[T]{Spec: getopt.Spec{Long: "verbose", Short: 'v', Absent: "there is nothing more to show"}})
}

// JSONOptions returns --json and --yaml.
func JSONOptions[T any](table func(*T) *Table) []cli.Option[T] {
	return cli.DataOptions(func(t *T) *bool { return &table(t).JSON })
}
