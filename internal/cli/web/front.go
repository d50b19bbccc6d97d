package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/tools/web"
)

const usualHeader = "X-Remote-User"

// serveAll is `sluice web --socket`.
func serveAll(ctx context.Context, c *cli.Call, s settings, h home.Home, cfg *api.Config) error {
	proxy, known := users.ByName(s.proxy)
	switch {
	case s.socket == "" || s.proxy == "":
		return errors.New("to serve all users, give both --socket and --proxy")
	case s.print || s.port != 0:
		return errors.New("--print and --port are for a server of your own, and do not go with --socket")
	case !known:
		return fmt.Errorf("--proxy: this host has no user %q", s.proxy)
	case os.Geteuid() != 0:
		return errors.New("only root can serve all users, as each is served by a process of their own")
	case cfg.Mode == api.Mode_PERSONAL:
		return errors.New("a personal cluster has one user; run `sluice web` with no --socket")
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	listener, err := listenFor(proxy, s.socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	// The users can read their servers' environments.
	environment := slices.DeleteFunc(os.Environ(), func(variable string) bool { return !strings.HasPrefix(variable, "TZ=") })
	front := &web.Front{Proxy: proxy, Header: cmp.Or(s.header, usualHeader), Server: func(listener *os.File) *exec.Cmd {
		return serverCommand(program, h, listener, cfg.ClusterName, slices.Clone(environment))
	}}
	c.Sayf("serving all users on %s, as %s names them in %s", s.socket, proxy.Name, front.Header)
	return front.Serve(ctx, listener)
}

// listenFor makes a socket that is a user's, in place of any that a server has left behind.
func listenFor(user users.User, path string) (net.Listener, error) {
	if old, err := os.Lstat(path); err == nil && old.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", path); err == nil {
			conn.Close()
			return nil, fmt.Errorf("another program serves on %s", path)
		}
		_ = os.Remove(path) // if it stays, Listen says so
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Lchown(path, int(user.UID), int(user.GID)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
