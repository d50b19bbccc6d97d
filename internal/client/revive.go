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
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// siteConfig shows that this host is part of a cluster that somebody administers.
const siteConfig = "/etc/slurm/slurm.conf"

// keeperPatience is how long a keeper has to start the cluster, before a command does so itself and learns why it fails.
const keeperPatience = 5 * time.Second

// revive makes a request after the agent's socket failed with cause, starting the cluster if it may.
func (c *Client) revive(request *http.Request, call *call, cause error) (*http.Response, error) {
	if err := c.mayStart(cause); err != nil {
		return nil, err
	}
	lock, err := c.home.LockStart()
	if err != nil {
		return nil, hopeless(err)
	}
	defer lock.Close()
	conn, err := c.DialAgent()
	if err != nil {
		if c.home.IsDown() && call.purpose(call.procedure) != submission {
			return c.askStopped(request, call)
		}
		if conn, err = c.start(request.Context()); err != nil {
			return nil, err
		}
	}
	lock.Close()
	return exchange(conn, request, call)
}

// start starts the cluster, and connects to it.
func (c *Client) start(ctx context.Context) (net.Conn, error) {
	if os.Getenv("SLURM_JOB_ID") != "" && c.home.AskKeeperToStart() {
		ctx, cancel := context.WithTimeout(ctx, keeperPatience)
		defer cancel()
		for backoff := (rpc.Backoff{}); backoff.Wait(ctx) == nil; {
			if conn, err := c.DialAgent(); err == nil {
				return conn, nil
			}
		}
	}
	if _, err := c.home.Start(); killed(err) {
		return nil, err
	} else if err != nil {
		return nil, hopeless(err)
	}
	return c.DialAgent()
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
		return hopeless(c.err)
	case errors.Is(cause, fs.ErrPermission) && exists(c.home.AgentSocket()):
		return silent // its folder admits us, so the agent is about to open it to everybody
	case errors.Is(cause, fs.ErrPermission):
		return final{fault.Hintf(fault.AccessDenied, "the cluster in %s admits only its owner, uid %d", c.home.Dir, c.home.Owner)}
	case !rpc.NobodyListens(cause):
		return cause
	case !c.starts || !c.home.Mine():
		return silent
	}
	settings, err := c.home.Settings()
	switch {
	case err != nil:
		return hopeless(err)
	case settings != nil && settings.Site:
		return silent
	case settings != nil:
		return nil
	}
	site := os.Getenv("SLURM_CONF")
	if _, err := os.Stat(siteConfig); site == "" && err == nil && os.Getenv(home.Variable) == "" {
		site = siteConfig
	}
	if site != "" {
		return hopeless(fault.Hintf(fault.Unreachable, "%s describes a site, but no Sluice agent runs on this host", site).
			Hintf("`sluice up` starts a personal cluster"))
	}
	return nil
}

// askStopped has a short-lived process answer one request from the stored state. It
// reads the answer whole, so that a slow reader does not keep the cluster locked.
func (c *Client) askStopped(request *http.Request, call *call) (*http.Response, error) {
	waits := call.purpose(call.procedure) == vigil
	// A vigil looks once, in case its job ended as the cluster stopped.
	if waits && (call.looked || call.procedure == apiconnect.SluiceWatchJobsProcedure || call.procedure == apiconnect.SluiceWatchClusterProcedure) {
		return nil, errors.New("the cluster was stopped with `sluice down`")
	}
	call.looked = true
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, hopeless(err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
	conn, err := net.FileConn(ours)
	ours.Close()
	if err != nil {
		theirs.Close()
		return nil, hopeless(err)
	}
	cmd, err := c.home.Spawn(home.DaemonLog, theirs, "daemon", "--once")
	theirs.Close()
	if err != nil {
		conn.Close()
		return nil, hopeless(err)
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
		return nil, hopeless(fmt.Errorf("the stored state could not be read; see %s", c.home.Path(home.DaemonLog)))
	}
	return response, err
}
