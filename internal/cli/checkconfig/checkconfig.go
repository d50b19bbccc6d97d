// Package checkconfig is `sluice check-config`, which loads a configuration,
// starts nothing, and reports what it holds and what is not honoured.
package checkconfig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/jobsubmit"
)

// Command is `sluice check-config`.
var Command = &cli.Command{
	Name:     "check-config",
	Summary:  "Check a slurm.conf, and list the settings that have no effect",
	Operands: "FILE",
	Details:  "FILE is a slurm.conf or its folder. The files beside it are read too. A job_submit.lua is loaded; nothing starts.",
	Options:  func() []getopt.Spec { return cli.Specs(table()) },
	Run:      run,
}

type options struct{ settings, strict bool }

func table() []cli.Option[options] {
	return []cli.Option[options]{
		{
			Spec: getopt.Spec{Long: "settings", Help: "also list the values in force, with the defaults"},
			Set:  func(o *options, _ string) error { o.settings = true; return nil },
		},
		{
			Spec: getopt.Spec{Long: "strict", Help: "fail if there is a warning"},
			Set:  func(o *options, _ string) error { o.strict = true; return nil },
		},
	}
}

func run(ctx context.Context, c *cli.Call) error {
	var o options
	operands, err := cli.Parse(c, table(), &o, getopt.Anywhere)
	if err != nil {
		return err
	}
	if len(operands) != 1 {
		return errors.New("name one file: sluice check-config /etc/slurm/slurm.conf")
	}
	path := operands[0]
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "slurm.conf")
	}
	config, all, err := conf.Load(path)
	if err != nil {
		return err
	}
	quiet := jobsubmit.New(slog.New(slog.DiscardHandler), func(*api.Config) []string { return os.Environ() })
	// Its modules may be beside it, as under --emulate.
	trial := &api.Config{ClusterName: config.ClusterName, Mode: api.Mode_EMULATED, Hooks: config.Hooks}
	if err := quiet.Check(ctx, trial); err != nil {
		return err
	}
	summarise(c.Out, config)
	if o.settings {
		fmt.Fprintln(c.Out, "\nSettings:")
		for _, s := range config.Settings {
			fmt.Fprintln(c.Out, printable.Text("  "+s.Key+"="+s.Value))
		}
	}
	list(c.Out, "Not needed", all, true)
	if warnings := list(c.Out, "Warnings", all, false); o.strict && warnings > 0 {
		return errors.New("there are warnings, and --strict was given")
	}
	return nil
}

// list writes the warnings of one kind, and returns how many there are.
func list(out io.Writer, heading string, all []conf.Warning, routine bool) int {
	warnings := slices.DeleteFunc(slices.Clone(all), func(w conf.Warning) bool { return w.Routine != routine })
	if len(warnings) > 0 {
		fmt.Fprintf(out, "\n%s:\n", heading)
	}
	for _, w := range warnings {
		fmt.Fprintln(out, printable.Text("  "+w.String()))
	}
	return len(warnings)
}

func summarise(out io.Writer, c *api.Config) {
	var cpus int
	var gpus uint64
	var detected []string
	for _, n := range c.Nodes {
		cpus += node.CPUs(n.Layout)
		for _, g := range n.Gres {
			if g.Name == "gpu" {
				gpus += g.Count
			}
		}
		if n.DetectCpus {
			detected = append(detected, n.Name)
		}
	}
	fmt.Fprintf(out, "Cluster %s: %s, %s, %s\n",
		c.ClusterName, format.Counted(len(c.Nodes), "node"), format.Counted(cpus, "CPU"), format.Counted(gpus, "GPU"))
	if len(detected) > 0 {
		fmt.Fprintf(out, "Counted as 1 CPU each until their agents report: %s\n", hostlist.Fold(detected))
	}
	for _, t := range c.Topologies {
		if t.Name != "" {
			fmt.Fprintln(out, printable.Text("Topology "+t.Name+": "+describe(t)))
		}
	}
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "\nPARTITION\tSTATE\tTIMELIMIT\tNODES\tNODELIST")
	for _, p := range c.Partitions {
		name := p.Name
		if p.Default {
			name += "*"
		}
		nodes, _ := hostlist.Count(p.Nodes) // Load folded it
		state := strings.ToLower(strings.TrimPrefix(p.State.String(), "PARTITION_"))
		fmt.Fprintf(columns, "%s\t%s\t%s\t%d\t%s\n", name, state, units.Compact(p.MaxTime), nodes, p.Nodes)
	}
	_ = columns.Flush() // the error sticks in the command's output
}

func describe(t *api.Topology) string {
	switch {
	case len(t.Switches) > 0:
		return fmt.Sprintf("a tree of %d switches", len(t.Switches))
	case len(t.Blocks) > 0:
		return format.Counted(len(t.Blocks), "block")
	case len(t.Toruses) == 0:
		return "flat"
	}
	shapes := make([]string, len(t.Toruses))
	for i, torus := range t.Toruses {
		shapes[i] = "torus " + strings.ReplaceAll(strings.Trim(fmt.Sprint(torus.Dims), "[]"), " ", "x")
	}
	return strings.Join(shapes, ", ")
}
