// Package cluster holds the commands that start, stop and describe a cluster on this host.
package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/systemd"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/daemon"
	"github.com/sluice-hpc/sluice/internal/host/agent"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Up is `sluice up`.
var Up = &cli.Command{
	Name: "up", Summary: "Start a personal or emulated cluster, or a queue for pilots, in the background.",
	Details: "With no options, a cluster starts as it was last configured. " +
		"One that runs another copy of Sluice changes to this one. " + home.Variable + " names its state folder.",
	Options: func() []getopt.Spec { return cli.Specs(upOptions) }, Run: up,
}

type upFlags struct {
	home.Shape
	detect, atBoot bool
	queue          queueFlags
}

var upOptions = append([]cli.Option[upFlags]{
	{Spec: getopt.Spec{Long: "config", Value: "FILE", Help: "read this slurm.conf"},
		Set: func(f *upFlags, path string) (err error) { f.Config, err = filepath.Abs(path); return err }},
	{Spec: getopt.Spec{Long: "detect", Help: "forget the last --config, and use this machine's hardware"},
		Set: func(f *upFlags, _ string) error { f.detect = true; return nil }},
	{Spec: getopt.Spec{Long: "emulate", Help: "host every node of the file on this machine"},
		Set: func(f *upFlags, _ string) error { f.Emulate = true; return nil }},
	{Spec: getopt.Spec{Long: "multi-user", Help: "admit other users, and run each job as its submitter (needs root)"},
		Set: func(f *upFlags, _ string) error { f.MultiUser = true; return nil }},
	{Spec: getopt.Spec{Long: "at-boot", Help: "have systemd start the cluster of --multi-user at every boot"},
		Set: func(f *upFlags, _ string) error { f.atBoot = true; return nil }},
	{Spec: getopt.Spec{Long: "api", Value: "PORT", Help: "serve the JSON API on this port of loopback; 0 picks one"},
		Set: func(f *upFlags, port string) error { f.API = port; return nil }},
	{Spec: getopt.Spec{Long: "metrics", Value: "PORT", Help: "serve /metrics and /healthz on this port of loopback"},
		Set: func(f *upFlags, port string) error { f.Metrics = port; return nil }},
}, queueOptions...)

// shapeOver returns the shape to run in, given the one that the folder records.
func (f upFlags) shapeOver(stored home.Shape) home.Shape {
	shape := f.Shape
	switch shape {
	case home.Shape{}:
		shape = stored
	case home.Shape{API: f.API, Metrics: f.Metrics}: // asking for a port leaves the rest as it was
		shape = stored
		shape.API, shape.Metrics = f.API, f.Metrics
	case home.Shape{Pilots: true}:
		shape.API, shape.Metrics = stored.API, stored.Metrics
	}
	if shape.Pilots {
		shape.Queue = f.queue.over(stored.Queue)
	}
	if f.detect {
		shape.Config, shape.Emulate = "", false
	}
	return shape
}

// parse reads the options of a command that takes no operand, and finds the state folder.
func parse[T any](c *cli.Call, options []cli.Option[T], target *T) (home.Home, error) {
	if _, err := parseOperands(c, options, target, 0); err != nil {
		return home.Home{}, err
	}
	return home.Find()
}

func parseOperands[T any](c *cli.Call, options []cli.Option[T], target *T, count int) ([]string, error) {
	operands, err := cli.Parse(c, options, target, getopt.Anywhere)
	switch {
	case err != nil:
		return nil, err
	case len(operands) > count:
		return nil, fmt.Errorf("unexpected argument %q", operands[count])
	case len(operands) < count:
		return nil, fmt.Errorf("%s needs a %s", c.Command.Title(), c.Command.Operands)
	}
	return operands, nil
}

func up(ctx context.Context, c *cli.Call) error {
	var flags upFlags
	h, err := parse(c, upOptions, &flags)
	if err == nil && flags.MultiUser {
		h, err = home.FindServer()
	} else if err == nil && flags.Pilots {
		h, err = findQueue(h)
	}
	switch {
	case flags.MultiUser && os.Geteuid() != 0:
		return errors.New("--multi-user needs root, to run jobs as their submitters")
	case err != nil:
		return err
	case flags.Emulate && flags.Config == "":
		return errors.New("--emulate needs --config, for the nodes to host")
	case flags.detect && flags.Config != "":
		return errors.New("--detect and --config exclude each other")
	case !h.Mine() && os.Getenv(home.Variable) == "":
		return fault.Hintf(fault.Kind(fmt.Sprintf("this machine's cluster, in %s, belongs to uid %d", h.Dir, h.Owner)),
			"submit to it, or set %s to a folder for a separate one", home.Variable)
	}
	lock, err := h.LockStart()
	if err != nil {
		return err
	}
	defer lock.Close()
	settings, err := h.Settings()
	if elsewhere, ok := errors.AsType[*home.ElsewhereError](err); ok && flags.Pilots {
		settings, err = moveQueue(c, h, elsewhere.Settings, flags.queue.force)
	}
	if err != nil {
		return err
	}
	shape := flags.shapeOver(cmp.Or(settings, &home.Settings{}).Shape)
	if err := prepareQueue(h, settings, shape, flags); err != nil {
		return err
	}
	if flags.atBoot && (!shape.MultiUser || !hasUnits(h)) {
		return fmt.Errorf("--at-boot needs --multi-user, systemd, and the state folder %s", home.System)
	}
	if settings != nil && client.At(h).Answers() {
		err = refresh(ctx, c, h, settings, shape, flags.Shape == home.Shape{} || flags.Pilots)
	} else {
		err = start(ctx, c, h, shape)
	}
	if err == nil && flags.atBoot {
		err = errors.Join(installUnits(ctx), systemd.Control(ctx, "enable", home.ServerUnit))
	}
	if err != nil {
		return err
	}
	return h.SetUnasked(false)
}

func start(ctx context.Context, c *cli.Call, h home.Home, shape home.Shape) error {
	encoded, err := json.Marshal(shape)
	if err != nil {
		return err
	}
	notes, err := h.Start(ctx, "--shape", string(encoded))
	c.Notes(notes)
	if err != nil || !shape.MultiUser {
		return err
	}
	noteIfHidden(c)
	if !hasUnits(h) {
		return nil
	}
	// That start could tell this command of any mistake. The server's unit, which takes over, can restart it after a crash.
	if err := installUnits(ctx); err != nil {
		return err
	}
	return restart(ctx, h)
}

// restart replaces the daemon, and leaves the keeper and its jobs alone.
func restart(ctx context.Context, h home.Home) error {
	err := endDaemon(ctx, h)
	if err == nil {
		_, err = h.Start(ctx)
	}
	if err == nil {
		_, err = agentPid(ctx, h) // it answers once its nodes are ready
	}
	return err
}

func endDaemon(ctx context.Context, h home.Home) error {
	pid, err := agentPid(ctx, h)
	if err != nil {
		return err
	}
	return home.End(pid, syscall.SIGTERM)
}

// refresh is `up` on a cluster that runs. It puts in force what a start would read.
func refresh(ctx context.Context, c *cli.Call, h home.Home, running *home.Settings, asked home.Shape, asBefore bool) error {
	if pid, err := agentPid(ctx, h); err == nil && !running.Site && home.RunsAnotherProgram(pid) {
		c.Notef("the cluster ran another copy of Sluice, and goes on with this one; running jobs are not disturbed")
		if err := restart(ctx, h); err != nil {
			return err
		}
	}
	if asBefore && running.Site {
		return nil
	}
	if asked != running.Shape && asked.Pilots { // a queue has no nodes of its own, so no job depends on its shape
		if err := endDaemon(ctx, h); err != nil {
			return err
		}
		return start(ctx, c, h, asked)
	}
	if asked != running.Shape {
		return fault.Hintf(fault.Kind("a cluster with other options already runs in "+h.Dir),
			"stop it with `sluice down`, or set %s to another folder", home.Variable)
	}
	if now := home.GPUSelection(); len(now) > 0 && !running.Emulate && !slices.Equal(now, running.GPUSelection) {
		c.Notef("%s has no effect on a cluster that runs; use `sluice down` first", strings.Join(now, " "))
	}
	response, err := client.At(h).Sluice().Reconfigure(ctx, &api.ReconfigureRequest{IfChanged: asBefore})
	c.Notes(response.GetNotes())
	return err
}

// noteIfHidden warns if other users' jobs could not run this program.
func noteIfHidden(c *cli.Call) {
	program, _ := os.Executable()
	for path := program; path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && info.Mode()&0o001 == 0 {
			c.Notef("other users cannot reach %s because of the permissions of %s; install it in a folder such as /usr/local/bin",
				program, path)
			return
		}
	}
}

// Down is `sluice down`.
var Down = &cli.Command{
	Name: "down", Summary: "Stop every process of Sluice's on this host. The queue is kept.",
	Options: func() []getopt.Spec { return cli.Specs(downOptions) }, Run: down,
}

var downOptions = []cli.Option[api.DownRequest]{
	{Spec: getopt.Spec{Long: "cancel", Help: "cancel the jobs that are running"},
		Set: func(r *api.DownRequest, _ string) error { r.Cancel = true; return nil }},
}

func agentOf(h home.Home) apiconnect.AgentClient {
	c := client.At(h)
	return apiconnect.NewAgentClient(c.HTTP(), client.URL, c.Options())
}

func agentPid(ctx context.Context, h home.Home) (int, error) {
	status, err := agentOf(h).GetAgent(ctx, &api.GetAgentRequest{})
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(status.Processes, func(p *api.Daemon) bool { return p.Role == "agent" })
	return int(status.Processes[i].Pid), nil
}

func down(ctx context.Context, c *cli.Call) error {
	request := &api.DownRequest{}
	h, err := parse(c, downOptions, request)
	if err != nil {
		return err
	}
	if _, err := os.Stat(h.Dir); h.Mine() && err == nil {
		lock, err := h.LockStart()
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	if !client.At(h).Answers() {
		if stopped, err := reviveToStop(ctx, h, request.Cancel); stopped || err != nil {
			return err
		}
	}
	pid, err := agentPid(ctx, h)
	if err != nil {
		return err
	}
	return home.AwaitExit(pid, func() error {
		_, err := agentOf(h).Down(ctx, request)
		return err
	})
}

// reviveToStop starts a daemon that has died, if it left a keeper, as only the daemon knows whether jobs run there.
func reviveToStop(ctx context.Context, h home.Home, cancel bool) (stopped bool, err error) {
	if !h.Mine() {
		return false, fmt.Errorf("no agent answers for %s, which belongs to uid %d", h.Dir, h.Owner)
	}
	keeper := &agent.Keeper{Home: h}
	settings, err := h.Settings()
	// A keeper that will not stop must keep its socket, or it could not be found again.
	stop := func(markDown bool) error {
		if err := keeper.Stop(); err != nil {
			return err
		}
		if markDown {
			if err := h.SetDown(true); err != nil {
				return err
			}
		}
		return h.RemoveRunDir()
	}
	kept := keeper.Pid() != 0
	switch {
	case err != nil:
		return false, err
	case settings == nil && kept && !cancel:
		return false, fault.Hintf("the state folder is gone, but its keeper may still run jobs", "add --cancel to end them")
	case settings == nil:
		return true, stop(false)
	case settings.Site && kept && !cancel:
		return false, fault.Hintf("this host's keeper runs but its agent does not",
			"start the agent first, or add --cancel to end any jobs here")
	case !kept, settings.Site:
		if lock, err := h.LockState(); err == nil {
			defer lock.Close()
			return true, stop(true)
		} else if settings.Site {
			return false, err
		}
	}
	if _, err = h.Start(ctx); err == nil || !kept {
		return false, err
	}
	if !cancel {
		return false, fault.From(err).Hintf("the keeper may still run jobs; add --cancel to end them")
	}
	return true, stop(true)
}

// Daemon is the process of a personal or emulated cluster. Other commands start it.
var Daemon = &cli.Command{Name: "daemon", Run: runDaemon}

type daemonFlags struct {
	shape *home.Shape
	once  bool
	// foreground is for the unit of a lab server, which has no command to answer.
	foreground bool
}

var daemonOptions = []cli.Option[daemonFlags]{
	{Spec: getopt.Spec{Long: "shape", Value: "JSON"}, Set: func(f *daemonFlags, text string) error {
		return json.Unmarshal([]byte(text), &f.shape)
	}},
	{Spec: getopt.Spec{Long: "once"}, Set: func(f *daemonFlags, _ string) error { f.once = true; return nil }},
	{Spec: getopt.Spec{Long: "foreground"}, Set: func(f *daemonFlags, _ string) error { f.foreground = true; return nil }},
}

func runDaemon(ctx context.Context, c *cli.Call) error {
	var flags daemonFlags
	h, err := parse(c, daemonOptions, &flags)
	if err != nil {
		return err
	}
	if flags.foreground {
		return runServer(ctx, c)
	}
	starter, err := home.FromStarter()
	if err != nil {
		return err
	}
	if flags.once {
		conn, err := net.FileConn(starter)
		starter.Close()
		if err != nil {
			return err
		}
		return daemon.Once(ctx, h, conn)
	}
	tell := func(outcome home.Outcome) {
		_ = json.NewEncoder(starter).Encode(outcome) // it has gone, or has been told
		starter.Close()
	}
	err = daemon.Local(ctx, h, flags.shape, func(notes []string) { tell(home.Outcome{Notes: notes}) })
	if err != nil {
		tell(home.Outcome{Refusal: fault.From(err)})
	}
	return err
}
