// Package sbcast copies a file to the nodes of a job.
package sbcast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/tools/bcast"
)

// Command is sbcast.
var Command = &cli.Command{
	Name: "sbcast", Slurm: true, Summary: "Copy a file to every node of a job.", Operands: "SOURCE DEST",
	Details: "DEST appears on a node whole or not at all. It may be a folder.",
	Options: func() []getopt.Spec { return cli.Specs(broadcastOptions()) },
	Run:     broadcast,
}

// deniedStatus is what Slurm's sbcast exits with for another user's job.
const deniedStatus cli.Exit = 255

// Receive is sbcast's end on a node.
var Receive = &cli.Command{Name: bcast.ReceiveCommand, Run: receive}

func broadcastOptions() []cli.Option[bcast.Options] {
	tuning := func(spec getopt.Spec) cli.Option[bcast.Options] {
		spec.Absent = "the file is streamed as it is, through the tree that TreeWidth sets"
		return cli.Option[bcast.Options]{Spec: spec}
	}
	return []cli.Option[bcast.Options]{
		{
			Spec: getopt.Spec{Long: "force", Short: 'f', Variable: "SBCAST_FORCE", Help: "Replace DEST if it exists."},
			Set:  cli.Flag(func(t *bcast.Options) *bool { return &t.Force }),
		},
		{
			Spec: getopt.Spec{Long: "jobid", Short: 'j', Value: "JOB[.STEP]", Help: "Copy to the nodes of this job or step."},
			Set:  cli.Text(func(t *bcast.Options) *string { return &t.Job }),
		},
		{
			Spec: getopt.Spec{
				Long: "preserve", Short: 'p', Variable: "SBCAST_PRESERVE", Help: "Keep the file's time of modification.",
			},
			Set: cli.Flag(func(t *bcast.Options) *bool { return &t.Preserve }),
		},
		cli.Switch("verbose", 'v', "Name the nodes.", func(t *bcast.Options) *bool { return &t.Verbose }),
		{Spec: getopt.Spec{
			Long: "send-libs", Value: "yes|no", Optional: true, Absent: "copy each library with an sbcast of its own",
			Refused: true,
		}},
		{Spec: getopt.Spec{Long: "exclude", Value: "PATHS", Absent: "no libraries are sent"}},
		tuning(getopt.Spec{Long: "compress", Short: 'C', Value: "LIBRARY", Optional: true}),
		tuning(getopt.Spec{Long: "treewidth", Short: 'F', Aliases: []string{"fanout"}, Value: "NUMBER"}),
		tuning(getopt.Spec{Long: "size", Short: 's', Value: "SIZE"}),
		tuning(getopt.Spec{Long: "timeout", Short: 't', Value: "SECONDS"}),
	}
}

func broadcast(ctx context.Context, c *cli.Call) error {
	o := bcast.OptionsFromEnvironment()
	operands, err := cli.Parse(c, broadcastOptions(), &o, getopt.Anywhere)
	switch {
	case err != nil:
		return err
	case len(operands) != 2:
		return fmt.Errorf("Need two file names, have %d names", len(operands))
	case o.Job == "":
		return errors.New("Need a job id to run this command.  Run from within a Slurm job or use the --jobid option.")
	}
	status, err := bcast.Send(ctx, client.New(), operands[0], operands[1], o)
	if err != nil && strings.HasSuffix(err.Error(), string(fault.InvalidUser)) {
		_ = c.Fail("", err)
		return deniedStatus
	} else if err != nil {
		return err
	}
	return cli.Exit(status)
}

func receive(_ context.Context, c *cli.Call) error {
	dest, err := bcast.Receive(strings.Join(c.Args, " "), os.Stdin)
	if dest == "" {
		return errors.New("only sbcast runs this")
	}
	if err == nil {
		return nil
	}
	c.Linef("sbcast: error: REQUEST_FILE_BCAST(%s): %s", os.Getenv("SLURMD_NODENAME"), fault.Strerror(err))
	errno, _ := errors.AsType[syscall.Errno](err)
	if errno == syscall.EEXIST {
		c.Linef("sbcast: hint: --force replaces %s", dest)
	}
	return cli.Exit(cmp.Or(errno, 1))
}
