// Package web is `sluice web`. It starts the server of tools/web, here or in the background, and opens the browser.
package web

import (
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/tools/web"
)

// Command is `sluice web`.
var Command = &cli.Command{
	Name: "web", Summary: "Show the cluster in a browser.",
	Details: "It serves on loopback, with your rights alone, until `sluice down` or an hour with no page open.\n" +
		"The link works in one browser. From another machine, forward the port with ssh -L.",
	Options: func() []getopt.Spec { return cli.Specs(options()) },
	Run:     run,
}

// Server is the process that `sluice web --print` leaves. It inherits the listener, and reads the secret.
var Server = &cli.Command{Name: "web-server", Run: runServer}

type settings struct {
	print bool
	port  uint64
	// The rest are for a Front.
	socket, proxy, header string
}

func options() []cli.Option[settings] {
	return []cli.Option[settings]{
		cli.Switch("print", 0, "print the link, leave the server running, and return", func(s *settings) *bool {
			return &s.print
		}),
		{
			Spec: getopt.Spec{Long: "port", Short: 'p', Value: "PORT", Help: "listen on this port, not on any free one"},
			Set: func(s *settings, value string) (err error) {
				if s.port, err = strconv.ParseUint(value, 10, 16); err != nil {
					return fmt.Errorf("%q is not a port number", value)
				}
				return nil
			},
		},
		text("socket", "PATH", "serve all users on this unix socket, behind a proxy; needs root and --proxy",
			func(s *settings) *string { return &s.socket }),
		text("proxy", "USER", "the user that the proxy runs as, and the only one that is answered",
			func(s *settings) *string { return &s.proxy }),
		text("header", "NAME", "the header in which the proxy names the viewer; the default is "+usualHeader,
			func(s *settings) *string { return &s.header }),
	}
}

func text(name, value, help string, field func(*settings) *string) cli.Option[settings] {
	return cli.Option[settings]{
		Spec: getopt.Spec{Long: name, Value: value, Help: help},
		Set:  func(s *settings, value string) error { *field(s) = value; return nil },
	}
}

func run(ctx context.Context, c *cli.Call) error {
	var s settings
	if operands, err := cli.Parse(c, options(), &s, getopt.Anywhere); err != nil {
		return err
	} else if len(operands) > 0 {
		return fmt.Errorf("unexpected argument %q", operands[0])
	}
	cluster, err := client.New().Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	if err != nil {
		return err
	}
	h, err := home.Find()
	if err != nil {
		return err
	} else if h.IsDown() {
		return fault.Hintf("the cluster was stopped with `sluice down`", "`sluice up` starts it again")
	}
	if s.socket+s.proxy+s.header != "" {
		return serveAll(ctx, c, s, h, cluster.Config)
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(s.port)})
	if err != nil {
		return err
	}
	defer listener.Close()
	secret, name := web.NewSecret(), cluster.Config.ClusterName
	link := web.Link(listener.Addr(), secret)
	if s.print {
		if err := detach(h, listener, secret, name); err != nil {
			return err
		}
	}
	fmt.Fprintln(c.Out, link)
	if os.Getenv("SSH_CONNECTION") != "" {
		host, _ := os.Hostname()
		c.Notef("on your own machine, first run: ssh -N -L %d:%s %s", listener.Addr().(*net.TCPAddr).Port, listener.Addr(), host)
	}
	if s.print {
		return nil
	}
	c.Sayf("serving until you press Ctrl-C")
	defer openBrowser(c, link)()
	return web.Serve(ctx, h, listener, secret, name)
}

// openBrowser passes the link in a private file, since any user can read a command line.
func openBrowser(c *cli.Call, link string) (tidy func()) {
	if os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY")+os.Getenv("BROWSER") == "" {
		return func() {}
	}
	file, err := os.CreateTemp("", "sluice-*.html")
	if err != nil {
		c.Notef("open the link yourself: %v", err)
		return func() {}
	}
	fmt.Fprintf(file, `<!doctype html><meta http-equiv="refresh" content="0;url=%s">`, html.EscapeString(link))
	opener := exec.Command("xdg-open", file.Name())
	opener.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C is not for the browser
	if err = file.Close(); err == nil {
		err = opener.Start()
	}
	if err != nil {
		c.Notef("open the link yourself: %v", err)
	} else {
		go opener.Wait() //nolint:errcheck // the link is printed too
	}
	return func() { _ = os.Remove(file.Name()) }
}

func detach(h home.Home, listener *net.TCPListener, secret, cluster string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	server := serverCommand(program, h, socket, cluster, os.Environ())
	input, err := server.StdinPipe()
	if err != nil {
		return err
	}
	defer input.Close()
	if err := server.Start(); err != nil {
		return err
	}
	_, err = io.WriteString(input, secret)
	return err
}

// serverCommand runs Server. It reads its secret from its input, and has none if that is empty.
func serverCommand(program string, h home.Home, listener *os.File, cluster string, environment []string) *exec.Cmd {
	return &exec.Cmd{
		Path:        program,
		Args:        []string{"sluice", Server.Name, cluster},
		Dir:         "/",
		Env:         append(environment, home.Variable+"="+h.Dir),
		ExtraFiles:  []*os.File{listener},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}

func runServer(ctx context.Context, c *cli.Call) error {
	socket := home.Inherited()
	listener, err := net.FileListener(socket)
	socket.Close()
	if err != nil {
		return fault.Hintf("this command is for `sluice web --print` to start", "%v", err)
	}
	secret, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	if len(secret) == 0 && listener.Addr().Network() != "unix" {
		return errors.New("`sluice web` ended before it had sent the link's secret")
	}
	h, err := home.Find()
	if err != nil {
		return err
	}
	return web.Serve(ctx, h, listener, string(secret), strings.Join(c.Args, " "))
}
