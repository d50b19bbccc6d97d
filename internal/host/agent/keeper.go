package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Keeper is the agent's side of the host's keeper, which outlives it.
type Keeper struct {
	Home home.Home
	// Cluster is an id that all the cluster's hosts share, and no other cluster has.
	Cluster, Host string
	Log           *slog.Logger
	// Pilot is as in the keeper's options.
	Pilot bool
	// Failed, if set, is told when a keeper gives up by itself.
	Failed func(error)
}

// Link is a connection to the keeper that carries orders and reports.
type Link struct{ conn *wire.Conn }

// Send passes on an order.
func (l Link) Send(order *hostpb.Order) error { return l.conn.Send(order) }

// Recv waits for a report.
func (l Link) Recv() (*hostpb.Report, error) {
	report := &hostpb.Report{}
	return report, l.conn.Receive(report)
}

// Run hands serve a new link each time that it returns, until ctx ends. It starts a keeper whenever none answers.
func (k *Keeper) Run(ctx context.Context, serve func(context.Context, Link) error) {
	succeeding, err := k.upgrade(ctx)
	if err != nil {
		k.Log.Warn("the keeper goes on with its old program", "error", err)
	}
	rpc.Relink(ctx, k.Log, func() error {
		err := k.link(ctx, serve)
		if err != nil && succeeding {
			succeeding = false
			return nil // the old keeper drops the link when its successor is ready, which is no failure
		}
		return err
	})
}

func (k *Keeper) link(ctx context.Context, serve func(context.Context, Link) error) error {
	if err := k.Start(ctx); err != nil {
		return err
	}
	return k.Link(ctx, serve)
}

// Link hands serve one link to a keeper that runs.
func (k *Keeper) Link(ctx context.Context, serve func(context.Context, Link) error) error {
	conn, err := rpc.Keeper(k.Home).Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	frames := wire.New(conn)
	call := &hostpb.KeeperCall{WireVersion: api.WireVersion, Purpose: &hostpb.KeeperCall_Agent{Agent: true}}
	if err := frames.Send(call); err != nil {
		return err
	}
	return serve(ctx, Link{frames})
}

// Start starts a keeper unless one runs. The socket is bound here and handed to it, so calls can be made as soon as this
// returns.
func (k *Keeper) Start(ctx context.Context) error {
	if rpc.Keeper(k.Home).Answers() {
		return nil
	}
	// A keeper may be alive though its socket was deleted. The new one will report its jobs as lost, so they must not run on.
	if err := k.Stop(); err != nil {
		return err
	}
	process, err := k.spawn(ctx, k.Home.KeeperSocket())
	if err != nil {
		return err
	}
	go k.watch(process, k.Failed)
	return k.Home.NoteKeeper(process.Pid)
}

// upgrade starts a successor if the running keeper's binary is not ours. The successor gets a socket under another name, and
// moves it into place itself once it is ready. So if it fails, the old keeper still serves, and if the agent dies meanwhile,
// the upgrade still completes.
func (k *Keeper) upgrade(ctx context.Context) (started bool, err error) {
	if !rpc.Keeper(k.Home).Answers() || !home.RunsAnotherProgram(k.Pid()) {
		return false, nil
	}
	process, err := k.spawn(ctx, fmt.Sprintf("%s.%d", k.Home.KeeperSocket(), os.Getpid()), "--succeed")
	if err == nil {
		go k.watch(process, nil)
	}
	return err == nil, err
}

func (k *Keeper) spawn(ctx context.Context, socket string, flags ...string) (*home.Process, error) {
	listener, err := rpc.Listen(socket)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	args := append([]string{"keeper", "--cluster", k.Cluster, "--host", k.Host}, flags...)
	if k.Pilot {
		args = append(args, "--pilot")
	}
	return k.Home.Detach(ctx, home.KeeperLog, file, args...)
}

func (k *Keeper) watch(process *home.Process, failed func(error)) {
	for _, note := range process.Notes {
		k.Log.Warn(note)
	}
	err := process.Wait()
	if err == nil {
		return
	}
	exit, isChild := errors.AsType[*exec.ExitError](err)
	if isChild { // systemd logs the failure of a service
		k.Log.Warn("the keeper ended", "error", err)
	}
	if failed != nil && (!isChild || exit.Exited()) {
		failed(fmt.Errorf("the keeper ended (%w); see %s", err, process.Log))
	}
}

// Pid returns the keeper's process, or 0 if none runs.
func (k *Keeper) Pid() int { return k.Home.KeeperPid() }

// Stop ends the keeper and any that still drain, and with them whatever they run.
func (k *Keeper) Stop() error { return k.Home.EndKeepers(k.Home.KeeperPids()) }
