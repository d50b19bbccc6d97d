// Package ledger is what the accounting commands share: their calls, and the
// options that shape their tables.
package ledger

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/heap"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Accounts returns the service of the cluster that the environment names.
func Accounts() apiconnect.AccountsClient {
	c := client.New()
	return apiconnect.NewAccountsClient(c.HTTP(), client.URL, c.Options())
}

// History returns the service of the cluster that the environment names.
func History() apiconnect.HistoryClient {
	c := client.New()
	return apiconnect.NewHistoryClient(c.HTTP(), client.URL, c.Options())
}

// Runs streams the answer to a query. An error comes last.
func Runs(ctx context.Context, q *api.ListRunsRequest) iter.Seq2[*api.ListRunsResponse, error] {
	heap.Pace()
	return client.Stream(ctx, History().ListRuns, q)
}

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
		{Spec: getopt.Spec{Long: "noheader", Short: 'n', Help: "leave out the header"}, Set: listing.Flag(func(t *T) *bool { return &table(t).NoHeader })},
		{Spec: getopt.Spec{Long: "parsable", Short: 'p', Help: "end each value with |"}, Set: parsable(true)},
		{Spec: getopt.Spec{Long: "parsable2", Short: 'P', Help: "put | between values"}, Set: parsable(false)},
	}
}

// PlainOptions returns the options of a command that has only its table to show.
func PlainOptions[T any](table func(*T) *Table) []cli.Option[T] {
	return append(TableOptions(table), cli.Option[T]{Spec: getopt.Spec{Long: "verbose", Short: 'v', Absent: "there is nothing more to show"}})
}

// JSONOptions returns --json and --yaml.
func JSONOptions[T any](table func(*T) *Table) []cli.Option[T] {
	return format.DataOptions(func(t *T) *bool { return &table(t).JSON })
}

// AssociationJSON names an association.
func AssociationJSON(cluster string, a *api.Association) listing.Object {
	return listing.Object{"id": a.Id, "cluster": cluster, "account": a.Account, "user": a.User, "partition": a.Partition}
}

// Column returns a field of a table. A negative width justifies it to the left.
func Column[T any](name string, width int, text func(T) string) format.Field[T] {
	return format.Field[T]{Name: name, Width: width, Text: text}
}

// Headed is Column for a field whose header is not its name.
func Headed[T any](name, header string, width int, text func(T) string) format.Field[T] {
	return format.Field[T]{Name: name, Header: header, Width: width, Text: text}
}

// HelpFields lists names in four columns, and ends the command.
func HelpFields(c *cli.Call, names []string) error {
	for line := range slices.Chunk(names, 4) {
		for i, name := range line {
			fmt.Fprintf(c.Out, "%s%-19s", format.Either(i > 0, " ", ""), name)
		}
		fmt.Fprintln(c.Out)
	}
	return cli.Exit(0)
}

// ParseTime reads one end of a window, and reports a bad one as Slurm does.
func ParseTime(c *cli.Call, text string, now time.Time) (int64, error) {
	t, err := units.ParsePastTime(text, now)
	if err != nil {
		c.Linef("%v", err)
		c.Hintf("write such as 2026-01-31, 2026-01-31T14:00, 14:00, today or now-2days")
		return 0, cli.Exit(1)
	}
	return t.Unix(), nil
}

// Midnight is when the day of t began.
func Midnight(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, t.Location())
}
