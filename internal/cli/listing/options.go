// Package listing is what squeue, sinfo, scontrol, scancel and smap share: the
// calls that fetch jobs and nodes, the words and JSON that describe them, and
// the options that all of them take.
package listing

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Variable is an environment variable that stands for the option with a long name.
type Variable struct{ Name, Option string }

// WithVariables gives options their variables.
func WithVariables[T any](variables []Variable, options []cli.Option[T]) []cli.Option[T] {
	for _, variable := range variables {
		options[slices.IndexFunc(options, func(o cli.Option[T]) bool { return o.Long == variable.Option })].Variable = variable.Name
	}
	return options
}

// Parse is cli.Parse, after the variables that are set have been applied.
func Parse[T any](c *cli.Call, options []cli.Option[T], target *T) ([]string, error) {
	for _, option := range options {
		value := os.Getenv(option.Variable)
		switch {
		case value == "" || option.Value == "" && slices.Contains([]string{"0", "f", "false", "no"}, strings.ToLower(value)):
		case option.Set == nil:
			c.Notef("%s has no effect in Sluice", option.Variable)
		default:
			if err := option.Set(target, value); err != nil {
				return nil, fault.From(err).Hintf("the value comes from %s", option.Variable)
			}
		}
	}
	return cli.Parse(c, options, target, getopt.Anywhere)
}

// Accept is the Set of an option that asks for what happens anyway.
func Accept[T any](*T, string) error { return nil }

// Flag is the Set of an option that switches something on.
func Flag[T any](field func(*T) *bool) func(*T, string) error {
	return func(target *T, _ string) error {
		*field(target) = true
		return nil
	}
}

// Text is the Set of an option whose value is kept as it is.
func Text[T any](field func(*T) *string) func(*T, string) error {
	return func(target *T, value string) error {
		*field(target) = value
		return nil
	}
}

// Names is the Set of an option that takes a list. An empty one selects nothing, not everything.
func Names[T any](field func(*T) *[]string) func(*T, string) error {
	return func(target *T, value string) error {
		*field(target) = strings.Split(value, ",")
		return nil
	}
}

// CheckCluster refuses a value of -M that names any cluster but this one.
func CheckCluster(asked, cluster string) error {
	for _, name := range cli.Words(asked) {
		if !strings.EqualFold(name, cluster) && name != "all" {
			kind := "'" + asked + "' can't be reached now, or it is an invalid entry for --cluster.  " +
				"Use 'sacctmgr list clusters' to see available clusters."
			return fault.Hintf(fault.Kind(kind), "this cluster is %s", cluster).After("No cluster '" + name + "' known by database.")
		}
	}
	return nil
}

// ConfirmCluster is CheckCluster for a command that must know before it acts.
func ConfirmCluster(ctx context.Context, cluster *client.Client, asked string) error {
	if asked == "" || asked == "all" {
		return nil
	}
	answer, err := cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	return CheckCluster(asked, answer.Config.ClusterName)
}

// ReadHosts expands a host list, or those in the file that it names.
func ReadHosts(list string, file bool) ([]string, error) {
	if file {
		text, err := os.ReadFile(list)
		if err != nil {
			return nil, err
		}
		list = strings.Join(strings.Fields(strings.TrimPrefix(string(text), "\ufeff")), ",")
	}
	names, err := hostlist.Expand(list)
	if err != nil {
		return nil, fault.Hintf("Invalid hostlist", "%v", err)
	}
	return names, nil
}

// Report writes an error with no prefix but its own, as Slurm's library does.
func Report(c *cli.Call, prefix string, err error) cli.Exit {
	c.Linef("%s%v", prefix, err)
	c.Hints(err)
	return 1
}

// Table holds the options that squeue and sinfo share.
type Table struct {
	// Format and Sort are empty unless given. Named marks a Format from -O.
	Format, Sort string
	Named        bool
	Clusters     string
	Every        time.Duration

	All, Long, NoHeader, NoConvert, JSON, Verbose bool
	// formats records which of -o and -O were given.
	formats [2]bool
}

// TableOptions returns the options that fill in a Table.
func TableOptions[T any](table func(*T) *Table) []cli.Option[T] {
	flag := func(field func(*Table) *bool) func(*T, string) error {
		return Flag(func(t *T) *bool { return field(table(t)) })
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
			Spec: getopt.Spec{Long: "format", Short: 'o', Value: "FORMAT", Help: "choose columns by letter, as %[.][WIDTH]LETTER"},
			Set:  func(t *T, value string) error { return table(t).setFormat(value, false) },
		},
		{
			Spec: getopt.Spec{Long: "Format", Short: 'O', Value: "FIELDS", Help: "choose columns by name, as NAME[:[.][WIDTH][SUFFIX]],..."},
			Set:  func(t *T, value string) error { return table(t).setFormat(value, true) },
		},
		{
			Spec: getopt.Spec{Long: "sort", Short: 'S', Value: "KEYS", Help: "sort by these letters or fields; a leading - reverses one"},
			Set:  Text(func(t *T) *string { return &table(t).Sort }),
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
			Set:  func(t *T, value string) (err error) { table(t).Every, err = Interval(value); return err },
		},
		{
			Spec: getopt.Spec{Long: "clusters", Short: 'M', Aliases: []string{"cluster"}, Value: "NAMES", Help: "this cluster's name, or all"},
			Set:  Text(func(t *T) *string { return &table(t).Clusters }),
		},
		{
			Spec: getopt.Spec{Long: "verbose", Short: 'v', Help: "print the time above the header"},
			Set:  flag(func(t *Table) *bool { return &t.Verbose }),
		},
		{Spec: getopt.Spec{Long: "local"}, Set: Accept[T]},
		{Spec: getopt.Spec{Long: "federation"}, Set: Accept[T]},
	}, format.DataOptions(func(t *T) *bool { return &table(t).JSON })...)
}

func (t *Table) setFormat(value string, named bool) error {
	t.Format, t.Named = value, named
	if named {
		t.formats[1] = true
	} else {
		t.formats[0] = true
	}
	switch {
	case t.formats[0] && t.formats[1]:
		return fault.New("-O (--Format) is incompatible with -o (--format)")
	case value == "":
		return fault.New("Format option lacks specification.")
	}
	return nil
}

// Interval reads the value of --iterate.
func Interval(value string) (time.Duration, error) {
	seconds, err := strconv.ParseUint(value, 10, 31)
	if err != nil || seconds == 0 {
		return 0, fault.Hintf(fault.Kind("--iterate="+value), "the interval is a whole number of seconds, at least 1")
	}
	return time.Duration(seconds) * time.Second, nil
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
	if err := CheckCluster(t.Clusters, cluster); err != nil || t.NoHeader || t.JSON {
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

// Arrange parses a table's format and sort keys. As in Slurm, an unknown
// column is only reported, but an unknown key is the end.
func Arrange[R any](c *cli.Call, t *Table, fields format.Fields[R], noun string) (*format.Layout[R], format.Order[R], error) {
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

// HelpWords lists words, one on each line, and ends the command.
func HelpWords(c *cli.Call, words []string) error {
	fmt.Fprintln(c.Out, strings.Join(words, "\n"))
	return cli.Exit(0)
}

// HelpLetters lists the letters of -o, and ends the command.
func HelpLetters[R any](c *cli.Call, fields format.Fields[R]) error {
	var lines []string
	for _, field := range fields {
		if field.Letter != 0 && field.Name != "" {
			lines = append(lines, fmt.Sprintf("%%%c  %s", field.Letter, field.Name))
		}
	}
	slices.Sort(lines)
	return HelpWords(c, lines)
}

// Terms lists fields, with their letters, for the manual.
func Terms[R any](title string, fields format.Fields[R]) cli.Terms {
	terms := cli.Terms{Title: title}
	for _, field := range fields {
		terms.Words = append(terms.Words, field.Name+format.Either(field.Letter == 0, "", " %"+string(field.Letter)))
	}
	return terms
}
