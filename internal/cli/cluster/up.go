// Package cluster holds the commands that start, stop and describe a cluster on this host.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/daemon"
	"github.com/sluice-hpc/sluice/internal/host/agent"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Up is `sluice up`.
var Up = &cli.Command{
	Name: "up", Summary: "Start a personal or emulated cluster in the background.",
	Details: "With no options, a cluster starts as it was last configured. " +
		"One that runs another copy of Sluice changes to this one. " + home.Variable + " names its state folder.",
	Options: func() []getopt.Spec { return cli.Specs(upOptions) }, Run: up,
}

var upOptions = []cli.Option[home.Shape]{
	{Spec: getopt.Spec{Long: "config", Value: "FILE", Help: "read this slurm.conf"},
		Set: func(s *home.Shape, path string) (err error) { s.Config, err = filepath.Abs(path); return err }},
	{Spec: getopt.Spec{Long: "emulate", Help: "host every node of the file on this machine"},
		Set: func(s *home.Shape, _ string) error { s.Emulate = true; return nil }},
	{Spec: getopt.Spec{Long: "multi-user", Help: "admit other users, and run each job as its submitter (needs root)"},
		Set: func(s *home.Shape, _ string) error { s.MultiUser = true; return nil }},
	{Spec: getopt.Spec{Long: "api", Value: "PORT", Help: "serve the JSON API on this port of loopback; 0 picks one"},
		Set: func(s *home.Shape, port string) error { s.API = port; return nil }},
	{Spec: getopt.Spec{Long: "metrics", Value: "PORT", Help: "serve /metrics and /healthz on this port of loopback"},
		Set: func(s *home.Shape, port string) error { s.Metrics = port; return nil }},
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
	var shape home.Shape
	h, err := parse(c, upOptions, &shape)
	switch {
	case err != nil:
		return err
	case shape.Emulate && shape.Config == "":
		return errors.New("--emulate needs --config, for the nodes to host")
	case shape.MultiUser && os.Geteuid() != 0:
		return errors.New("--multi-user needs root, to run jobs as their submitters")
	}
	lock, err := h.LockStart()
	if err != nil {
		return err
	}
	defer lock.Close()
	settings, err := h.Settings()
	if err != nil {
		return err
	}
	if settings != nil && shape != (home.Shape{}) && shape == (home.Shape{API: shape.API, Metrics: shape.Metrics}) {
		// Asking for a port leaves the rest as it was.
		shape.Config = settings.Config
		shape.Emulate = settings.Emulate
		shape.MultiUser = settings.MultiUser
	}
	if settings != nil && client.At(h).Answers() {
		return refresh(ctx, c, h, settings, shape)
	}
	if settings != nil && shape == (home.Shape{}) {
		shape = settings.Shape
	}
	encoded, err := json.Marshal(shape)
	if err != nil {
		return err
	}
	notes, err := h.Start("--shape", string(encoded))
	c.Notes(notes)
	if err == nil && shape.MultiUser {
		noteIfHidden(c)
	}
	return err
}

// refresh is `up` on a cluster that runs. It puts in force what a start would read.
func refresh(ctx context.Context, c *cli.Call, h home.Home, running *home.Settings, asked home.Shape) error {
	if pid, err := agentPid(ctx, h); err == nil && !running.Site && home.RunsAnotherProgram(pid) {
		c.Notef("the cluster ran another copy of Sluice, and goes on with this one; running jobs are not disturbed")
		if err := home.End(pid, syscall.SIGTERM); err != nil {
			return err
		}
		if _, err := h.Start(); err != nil {
			return err
		}
	}
	asBefore := asked == home.Shape{}
	if asBefore && running.Site {
		return nil
	}
	if !asBefore && asked != running.Shape {
		return fault.Hintf(fault.Kind("a cluster with other options already runs in "+h.Dir),
			"stop it with `sluice down`, or set %s to another folder", home.Variable)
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
		if stopped, err := reviveToStop(h, request.Cancel); stopped || err != nil {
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
func reviveToStop(h home.Home, cancel bool) (stopped bool, err error) {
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
		return os.RemoveAll(h.RunDir)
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
	if _, err = h.Start(); err == nil || !kept {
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
}

var daemonOptions = []cli.Option[daemonFlags]{
	{Spec: getopt.Spec{Long: "shape", Value: "JSON"}, Set: func(f *daemonFlags, text string) error {
		return json.Unmarshal([]byte(text), &f.shape)
	}},
	{Spec: getopt.Spec{Long: "once"}, Set: func(f *daemonFlags, _ string) error { f.once = true; return nil }},
}

func runDaemon(ctx context.Context, c *cli.Call) error {
	var flags daemonFlags
	h, err := parse(c, daemonOptions, &flags)
	if err != nil {
		return err
	}
	starter := home.Inherited()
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
