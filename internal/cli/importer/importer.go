// Package importer is `sluice import`.
package importer

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/tools/importer"
)

// Command is sluice import.
var Command = &cli.Command{
	Name: "import", Summary: "Bring the accounts, history and waiting jobs of a running Slurm.",
	Details: `It can be interrupted, and repeated to bring what is new. It names all that it could not bring, and then
exits with 1. Only --waiting changes anything in Slurm, and not when this cluster is emulated.`,
	Options: func() []getopt.Spec { return cli.Specs(table) },
	Run:     run,
}

type options = importer.Options

var table = []cli.Option[options]{
	{Spec: getopt.Spec{Long: "slurm-bin", Value: "DIR",
		Help: "the folder of Slurm's commands, if they are not first on the PATH"},
		Set: func(o *options, dir string) (err error) { o.Slurm.Bin, err = filepath.Abs(dir); return err }},
	{Spec: getopt.Spec{Long: "slurm-conf", Value: "FILE", Help: "the slurm.conf for those commands"},
		Set: func(o *options, path string) (err error) { o.Slurm.Conf, err = filepath.Abs(path); return err }},
	cli.Switch("waiting", 0, "also hold each waiting batch job in Slurm, and queue it here", func(o *options) *bool {
		return &o.Waiting
	}),
	{Spec: getopt.Spec{Long: "since", Value: "TIME", Help: "leave out the jobs that ended earlier, as in now-2days"},
		Set: func(o *options, text string) (err error) {
			o.Since, err = units.ParsePastTime(text, time.Now())
			return err
		}},
	cli.Switch("dry-run", 0, "say what would come, and change nothing", func(o *options) *bool { return &o.DryRun }),
}

func run(ctx context.Context, c *cli.Call) error {
	var o options
	operands, err := cli.Parse(c, table, &o, getopt.Anywhere)
	if err != nil {
		return err
	} else if len(operands) > 0 {
		return fault.Hintf(fault.Kind(fmt.Sprintf("unexpected argument %q", operands[0])), "import takes only options")
	}
	r := &report{call: c, dryRun: o.DryRun, terminal: term.IsTerminal(int(os.Stderr.Fd()))}
	err = importer.Run(ctx, client.New(), o, r)
	r.clear()
	if err == nil && r.left {
		return cli.Exit(1)
	}
	return err
}

// report prints an import's news. On a terminal, a last line shows its progress.
type report struct {
	call             *cli.Call
	dryRun, terminal bool
	left             bool
	// shown is when the line of progress was written, and zero while there is none.
	shown time.Time
}

func (r *report) clear() {
	if !r.shown.IsZero() {
		fmt.Fprint(r.call.Err, "\r\x1b[K")
		r.shown = time.Time{}
	}
}

func (r *report) Progress(line string) {
	if r.terminal && time.Since(r.shown) > time.Second/10 {
		fmt.Fprint(r.call.Err, "\r\x1b[K", line)
		r.shown = time.Now()
	}
}

func (r *report) Brought(line string) {
	r.clear()
	fmt.Fprintln(r.call.Out, format.Either(r.dryRun, "Would bring", "Brought"), line)
	_ = r.call.Out.Flush() // the error sticks, and the command reports it
}

func (r *report) Left(what, why string) {
	r.clear()
	r.left = true
	r.call.Errorf("cannot bring %s: %s", what, why)
}

func (r *report) Note(line string) {
	r.clear()
	r.call.Notef("%s", line)
}
