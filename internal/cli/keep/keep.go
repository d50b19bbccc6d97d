// Package keep is the hidden command that runs a host's keeper.
package keep

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/base/heap"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/host/hardware"
	"github.com/sluice-hpc/sluice/internal/host/keeper"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command returns `sluice keeper`, which the agent starts with a listening socket as descriptor 3. all lists Sluice's
// commands: the keeper puts links to Slurm's on each job's PATH.
func Command(all func() []*cli.Command) *cli.Command {
	return &cli.Command{Name: "keeper", Run: func(ctx context.Context, c *cli.Call) error {
		opts := flags{Options: keeper.Options{Commands: []string{"sluice"}}}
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

type flags struct {
	keeper.Options
	succeed bool
}

func options() []cli.Option[flags] {
	return []cli.Option[flags]{
		{Spec: getopt.Spec{Long: "cluster", Value: "ID"}, Set: func(f *flags, value string) error {
			f.Cluster = value
			return nil
		}},
		{Spec: getopt.Spec{Long: "host", Value: "NAME"}, Set: func(f *flags, value string) error { f.Host = value; return nil }},
		{Spec: getopt.Spec{Long: "pilot"}, Set: func(f *flags, _ string) error { f.Pilot = true; return nil }},
		{Spec: getopt.Spec{Long: "succeed"}, Set: func(f *flags, _ string) error { f.succeed = true; return nil }},
	}
}

func serve(ctx context.Context, opts flags) error {
	// SIGINT kills the jobs at once. SIGTERM is what a host sends as it goes down.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT)
	defer stop()
	parent, terminated := os.Getppid(), make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	// The keeper must survive these signals. It handles them and does nothing, since tasks would inherit signal.Ignore.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	// The keeper applies each job's own umask to the files that it creates for it.
	syscall.Umask(0)
	proc.Shield()
	heap.Pace()

	socket, err := home.FromStarter()
	if err != nil {
		return err
	}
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
	slog.SetDefault(h.Logger(home.KeeperLog))
	machine.GpuSelection = home.GPUSelection()
	opts.Machine, opts.Executable = machine, executable
	opts.Home = h.Dir
	opts.Bin = h.BinDir()
	opts.Spool = filepath.Join(h.RunDir, "spool")
	opts.DialNode = client.At(h).DialNode
	opts.DialSuccessor = client.At(h).DialKeeper
	// Jobs may outlive the agent for weeks.
	runDir, err := h.KeepRunDir()
	if err != nil {
		return err
	}
	defer runDir.Close()
	h.StartWhenAsked()
	if opts.Pilot { // nothing would start its agent again, and nothing else may end it
		go func() {
			_ = home.AwaitExit(parent, func() error { return nil })
			terminated <- syscall.SIGTERM
		}()
	}
	var k *keeper.Keeper
	if opts.succeed {
		k, err = succeed(h, opts.Options, listener.Addr().String())
	} else {
		k, err = keeper.New(opts.Options)
	}
	if err != nil {
		return err
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	go func() {
		<-terminated
		k.Shutdown()
		end()
	}()
	k.Serve(ctx, listener)
	return nil
}

// succeed starts a keeper that takes over from a running one, as after an upgrade. The old keeper must stay reachable until
// its jobs end, so its socket gets a second name before this one's is renamed over it.
func succeed(h home.Home, opts keeper.Options, socket string) (k *keeper.Keeper, err error) {
	aside := socket + ".old"
	defer func() {
		if err != nil {
			_, _ = os.Remove(socket), os.Remove(aside)
		}
	}()
	if err := os.Link(h.KeeperSocket(), aside); err != nil {
		return nil, err
	}
	opts.Predecessor = &keeper.Predecessor{
		Dial: func() (net.Conn, error) { return net.Dial("unix", aside) },
		AwaitExit: func(pid int) {
			_ = home.AwaitExit(pid, func() error { return nil })
			// Keepers older than the predecessor were reached only through it, so they are ended too.
			pids := h.KeeperPids()
			if err := h.EndKeepers(pids[slices.Index(pids, os.Getpid())+1:]); err != nil {
				slog.Warn("an old keeper was not ended", "error", err)
			}
		},
	}
	if k, err = keeper.New(opts); err != nil {
		return nil, err
	}
	if err := h.NoteKeeper(os.Getpid()); err != nil {
		return nil, err
	}
	return k, os.Rename(socket, h.KeeperSocket())
}
