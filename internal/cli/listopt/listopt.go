// Package listopt holds the options that squeue, sinfo and sprio share: -o, -O, --sort, --iterate and their kin.
package listopt

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Table holds the options that squeue and sinfo share.
type Table struct {
	// Format and Sort are empty unless given. Named marks a Format from -O.
	Format, Sort string
	Named        bool
	Clusters     string
	Every        time.Duration

	All, Long, NoHeader, NoConvert, JSON, Verbose bool
	// sawLetters and sawNames record that -o and -O were given, which exclude each other.
	sawLetters, sawNames bool
}

// TableOptions returns the options that fill in a Table.
func TableOptions[T any](table func(*T) *Table) []cli.Option[T] {
	flag := func(field func(*Table) *bool) func(*T, string) error {
		return cli.Flag(func(t *T) *bool { return field(table(t)) })
	}
	return append([]cli.Option[T]{
		{
			Spec: getopt.Spec{Long: "all", Short: 'a', Help: "include hidden partitions"},
			Set:  flag(func(t *Table) *bool { return &t.All }),
		},
		{
			Spec: getopt.Spec{Long: "hide", Help: "leave out hidden partitions (the default)"},
			Set:  func(t *T, _ string) error { table(t).All = false; return nil },
		},
		{
			Spec: getopt.Spec{
				Long: "format", Short: 'o', Value: "FORMAT", Help: "choose columns by letter, as %[.][WIDTH]LETTER",
			},
			Set: func(t *T, value string) error { return table(t).setFormat(value, false) },
		},
		{
			Spec: getopt.Spec{
				Long: "Format", Short: 'O', Value: "FIELDS", Help: "choose columns by name, as NAME[:[.][WIDTH][SUFFIX]],...",
			},
			Set: func(t *T, value string) error { return table(t).setFormat(value, true) },
		},
		{
			Spec: getopt.Spec{
				Long: "sort", Short: 'S', Value: "KEYS", Help: "sort by these letters or fields; a leading - reverses one",
			},
			Set: cli.Text(func(t *T) *string { return &table(t).Sort }),
		},
		{
			Spec: getopt.Spec{Long: "long", Short: 'l', Help: "show more columns"},
			Set:  flag(func(t *Table) *bool { return &t.Long }),
		},
		{
			Spec: getopt.Spec{Long: "noheader", Short: 'h', Help: "leave out the header"},
			Set:  flag(func(t *Table) *bool { return &t.NoHeader }),
		},
		{
			Spec: getopt.Spec{Long: "noconvert", Help: "keep sizes in megabytes"},
			Set:  flag(func(t *Table) *bool { return &t.NoConvert }),
		},
		{
			Spec: getopt.Spec{Long: "iterate", Short: 'i', Value: "SECONDS", Help: "print again at this interval"},
			Set:  func(t *T, value string) (err error) { table(t).Every, err = cli.Interval(value); return err },
		},
		{
			Spec: getopt.Spec{
				Long: "clusters", Short: 'M', Aliases: []string{"cluster"}, Value: "NAMES", Help: "this cluster's name, or all",
			},
			Set: cli.Text(func(t *T) *string { return &table(t).Clusters }),
		},
		{
			Spec: getopt.Spec{Long: "verbose", Short: 'v', Help: "list the options in force, and the time"},
			Set:  flag(func(t *Table) *bool { return &t.Verbose }),
		},
		{Spec: getopt.Spec{Long: "local"}, Set: cli.Accept[T]},
		{Spec: getopt.Spec{Long: "federation"}, Set: cli.Accept[T]},
	}, cli.DataOptions(func(t *T) *bool { return &table(t).JSON })...)
}

func (t *Table) setFormat(value string, named bool) error {
	t.Format, t.Named = value, named
	if named {
		t.sawNames = true
	} else {
		t.sawLetters = true
	}
	switch {
	case t.sawLetters && t.sawNames:
		return fault.New("-O (--Format) is incompatible with -o (--format)")
	case value == "":
		return fault.New("Format option lacks specification.")
	}
	return nil
}

// Repeat calls show once or, with --iterate, until it fails.
func (t *Table) Repeat(ctx context.Context, c *cli.Call, show func() error) error {
	for {
		if err := show(); err != nil || t.Every == 0 {
			return err
		}
		fmt.Fprintln(c.Out)
		if err := c.Out.Flush(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(t.Every):
		}
	}
}

// Banner checks -M, and writes the lines that come before the header.
func (t *Table) Banner(c *cli.Call, cluster string) error {
	if err := cli.CheckCluster(t.Clusters, cluster); err != nil || t.NoHeader || t.JSON {
		return err
	}
	if t.Long || t.Verbose || t.Every > 0 {
		fmt.Fprintln(c.Out, time.Now().Format("Mon Jan 02 15:04:05 2006"))
	}
	if t.Clusters != "" {
		fmt.Fprintln(c.Out, "CLUSTER:", cluster)
	}
	return nil
}

// Parse turns a table's format and sort keys into a layout and an order. noun is what the rows are, for messages.
// As in Slurm, an unknown column is reported and left out, but an unknown sort key is an error.
func Parse[R any](c *cli.Call, t *Table, fields format.Fields[R], noun string) (*format.Layout[R], format.Order[R], error) {
	parse := fields.Letters
	if t.Named {
		parse = fields.Long
	}
	layout, unknown := parse(t.Format)
	for _, name := range unknown {
		kind := fault.Kind("Invalid " + noun + " format specification: " + name)
		c.Errorf("%s", kind)
		if t.Named {
			c.Hints(fault.Unknown(kind, "field", name, fields.Names()))
		}
	}
	order, unknown := fields.Order(t.Sort)
	if len(unknown) > 0 {
		return nil, nil, fault.New(fault.Kind("Invalid sort specification: " + unknown[0]))
	}
	return layout, order, nil
}
