package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/systemd"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// slurmConf shows that this host is part of a cluster that somebody administers.
const slurmConf = "/etc/slurm/slurm.conf"

// keeperStartTimeout is how long a keeper has to start the cluster, before a command does so itself and learns why it fails.
const keeperStartTimeout = 5 * time.Second

// startAndSend sends a request when connecting to the agent has failed with cause. It starts the cluster first, if it may.
func (c *Client) startAndSend(request *http.Request, call *call, cause error) (*http.Response, error) {
	if err := c.mayStart(cause); err != nil {
		return nil, err
	}
	lock, err := c.home.LockStart()
	if err != nil {
		return nil, permanently(err)
	}
	defer lock.Close()
	conn, err := c.DialAgent() // another command may have started it while we waited for the lock
	if err != nil {
		if c.home.IsDown() && call.purpose(call.procedure) != submission {
			return c.askStopped(request, call)
		}
		if conn, err = c.start(request.Context()); err != nil {
			return nil, err
		}
	}
	lock.Close()
	c.noteIfUnasked(call)
	return exchange(conn, request, call)
}

// start starts the cluster, and connects to it.
func (c *Client) start(ctx context.Context) (net.Conn, error) {
	keeperAsked := false
	if os.Getenv("SLURM_JOB_ID") != "" {
		keeperAsked = c.home.AskKeeperToStart()
	}
	if keeperAsked {
		ctx, cancel := context.WithTimeout(ctx, keeperStartTimeout)
		defer cancel()
		var backoff rpc.Backoff
		for backoff.Wait(ctx) == nil {
			if conn, err := c.DialAgent(); err == nil {
				return conn, nil
			}
		}
	}
	notes, err := c.home.Start(ctx)
	if killed(err) {
		return nil, err
	} else if err != nil {
		return nil, permanently(err)
	}
	for _, text := range notes {
		note(text)
	}
	return c.DialAgent()
}

// note tells the user what befell the cluster, which no command asked about and so none would print.
func note(text string) { fmt.Fprintf(os.Stderr, "%s: note: %s\n", filepath.Base(os.Args[0]), text) }

// noteIfUnasked keeps a host that should have joined a site from running everybody's jobs itself, unnoticed.
func (c *Client) noteIfUnasked(call *call) {
	if c.starts && call.purpose(call.procedure) == submission && c.home.IsUnasked() {
		c.unasked.Do(func() {
			note("this host belongs to no site, so the job runs here, on a cluster of your own; " +
				"if that is what you want, run `sluice up` once")
		})
	}
}

func killed(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && !exit.Exited()
}

// mayStart returns nil if a failure to connect means that this command should start the cluster.
func (c *Client) mayStart(cause error) error {
	silent := fmt.Errorf("no agent answers for %s", c.home.Dir)
	switch {
	case c.err != nil:
		return permanently(c.err)
	case errors.Is(cause, fs.ErrPermission) && exists(c.home.AgentSocket()):
		return silent // its folder admits us, so the agent is about to open it to everybody
	case errors.Is(cause, fs.ErrPermission):
		return permanent{fault.Hintf(fault.AccessDenied, "the cluster in %s admits only its owner, uid %d",
			c.home.Dir, c.home.Owner)}
	case !rpc.NobodyListens(cause):
		return cause
	case !c.starts || !c.home.Mine():
		return silent
	}
	settings, err := c.home.Settings()
	switch {
	case err != nil:
		return permanently(err)
	case settings != nil && settings.Site:
		return silent
	case settings != nil:
		return nil
	}
	return c.mayFound()
}

// mayFound returns nil if this command should make a new personal cluster.
func (c *Client) mayFound() error {
	site, named := os.Getenv("SLURM_CONF"), os.Getenv(home.Variable) != ""
	if site == "" && !named && exists(slurmConf) {
		site = slurmConf
	}
	var why string
	switch {
	case site != "":
		why = site + " describes a site, but no Sluice agent runs on this host"
	case named:
		return nil
	case systemd.Enabled(home.AgentUnit) || systemd.Enabled(home.ControllerUnit):
		why = "this host is set up for a site, but has not joined it; root can do that with `sluice join`"
	case systemd.Installed(home.AgentUnit):
		// The package is on workstations, and on hosts that have yet to join.
		if err := errors.Join(c.home.Create(), c.home.SetUnasked(true)); err != nil {
			return permanently(err)
		}
		return nil
	default:
		return nil
	}
	return permanently(fault.Hintf(fault.Unreachable, "%s", why).Hintf("`sluice up` starts a personal cluster"))
}

// askStopped has a short-lived process answer one request from the stored state. It
// reads the answer whole, so that a slow reader does not keep the cluster locked.
func (c *Client) askStopped(request *http.Request, call *call) (*http.Response, error) {
	waits := call.purpose(call.procedure) == watch
	endless := call.procedure == apiconnect.SluiceWatchJobsProcedure || call.procedure == apiconnect.SluiceWatchClusterProcedure
	// The wait for a job asks once, in case the job ended as the cluster stopped.
	if waits && (call.askedStopped || endless) {
		return nil, errors.New("the cluster was stopped with `sluice down`")
	}
	call.askedStopped = true
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, permanently(err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
	conn, err := net.FileConn(ours)
	ours.Close()
	if err != nil {
		theirs.Close()
		return nil, permanently(err)
	}
	cmd, err := c.home.Spawn(home.DaemonLog, theirs, "daemon", "--once")
	theirs.Close()
	if err != nil {
		conn.Close()
		return nil, permanently(err)
	}
	if waits {
		_ = conn.SetDeadline(time.Now().Add(time.Second))
	}
	response, err := exchange(conn, request, call)
	if err == nil {
		var data []byte
		data, err = io.ReadAll(response.Body)
		response.Body.Close()
		response.Body = io.NopCloser(bytes.NewReader(data))
	}
	if exit := cmd.Wait(); err != nil && exit != nil && !killed(exit) {
		return nil, permanently(fmt.Errorf("the stored state could not be read; see %s", c.home.Path(home.DaemonLog)))
	}
	return response, err
}
