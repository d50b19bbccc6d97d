// Package keep is the hidden command that runs a host's keeper.
package keep

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/getopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/hardware"
	"github.com/sluice-hpc/sluice/internal/heap"
	"github.com/sluice-hpc/sluice/internal/home"
	"github.com/sluice-hpc/sluice/internal/keeper"
)

// Command returns `sluice keeper`, which the agent starts with a listening socket
// as descriptor 3. Jobs find Slurm's commands among all on their PATH.
func Command(all func() []*cli.Command) *cli.Command {
	return &cli.Command{Name: "keeper", Run: func(ctx context.Context, c *cli.Call) error {
		opts := keeper.Options{Commands: []string{"sluice"}}
		for _, command := range all() {
			if command.Slurm {
				opts.Commands = append(opts.Commands, command.Name)
			}
		}
		if _, err := cli.Parse(c, options(), &opts, getopt.Anywhere); err != nil {
			return err
		}
		return serve(ctx, opts)
	}}
}

func options() []cli.Option[keeper.Options] {
	return []cli.Option[keeper.Options]{
		{Spec: getopt.Spec{Long: "cluster", Value: "ID"}, Set: func(o *keeper.Options, value string) error { o.Cluster = value; return nil }},
		{Spec: getopt.Spec{Long: "host", Value: "NAME"}, Set: func(o *keeper.Options, value string) error { o.Host = value; return nil }},
	}
}

func serve(ctx context.Context, opts keeper.Options) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	// Tasks inherit a signal that is ignored, but not one that is handled.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	// Each job's files get that job's umask.
	syscall.Umask(0)
	heap.Pace()

	socket := home.Inherited()
	listener, err := net.FileListener(socket)
	if err != nil {
		return fmt.Errorf("only an agent can start a keeper: %w", err)
	}
	socket.Close()
	h, errHome := home.Find()
	machine, errMachine := hardware.Local()
	executable, errExecutable := os.Executable()
	if err := errors.Join(errHome, errMachine, errExecutable); err != nil {
		return err
	}
	opts.Machine, opts.Executable = machine, executable
	opts.Home, opts.Bin, opts.Spool = h.Dir, h.BinDir(), filepath.Join(h.RunDir, "spool")
	opts.DialNode = client.At(h).DialNode
	h.StartWhenAsked()
	k, err := keeper.New(opts)
	if err != nil {
		return err
	}
	k.Serve(ctx, listener)
	return nil
}
