// Package x11 carries the X11 connections of a job's programs to the display of
// the user who ran srun or salloc with --x11.
//
// Each of the job's hosts gets a display of the same number: an abstract socket
// that admits the job's owner alone. Its connections travel over the input and
// output of an internal step, so no port is opened, and the cookie of the real
// display never leaves the user's host.
package x11

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// The hidden commands of Sluice's that call Tunnel and Listen.
const (
	TunnelCommand = "x11-tunnel"
	ListenCommand = "x11-listen"
)

// firstDisplay is above the numbers that X servers and ssh choose.
const firstDisplay = 1000

// Forward opens a display on the jobs' hosts, which lasts until stop is called or this process ends.
// It returns the display's name.
func Forward(jobs []*api.Job) (display string, stop func(), err error) {
	number := strconv.Itoa(firstDisplay + rand.IntN(1<<15))
	args := []string{"sluice", TunnelCommand, number}
	seen := map[string]bool{}
	for _, j := range jobs {
		for _, share := range j.Allocation.GetShares() {
			if !seen[share.Host] {
				seen[share.Host] = true
				args = append(args, fmt.Sprintf("%d:%s", j.Id, share.Node))
			}
		}
	}
	process := &exec.Cmd{Path: "/proc/self/exe", Args: args, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	input, inErr := process.StdinPipe()
	ready, outErr := process.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return "", nil, err
	}
	if err := process.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		input.Close()
		_ = process.Wait() // it has reported its own errors
	}
	if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
		stop()
		return "", nil, errors.New("Unable to set up X11 forwarding")
	}
	return ":" + number, stop, nil
}

// Tunnel is the user's end. It runs as a process of its own, out of reach of the keyboard's signals. Its arguments are
// the display's number, then JOB:NODE for each host. It tells Forward on standard output when all of them listen.
func Tunnel(ctx context.Context, args []string) error {
	if len(args) < 2 {
		return errors.New("only srun and salloc run this")
	}
	server, err := findServer(os.Getenv("DISPLAY"))
	if err != nil {
		return err
	}
	number, places := args[0], args[1:]
	listening := make(chan error, len(places))
	for _, place := range places {
		go func() {
			session, err := openOnNode(ctx, number, place)
			listening <- err
			if err == nil {
				serve(session, server.relay)
			}
		}()
	}
	for range places {
		if err := <-listening; err != nil {
			return err
		}
	}
	if err := openHere(number, server); err != nil {
		return err
	}
	if _, err := fmt.Println("ready"); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// openHere opens the display on this host too, for the command that salloc runs here. If this is one of the job's hosts,
// the display is open already, and it only checks who owns it.
func openHere(number string, to *server) error {
	local, err := openDisplay(number)
	if err == nil {
		go serve(local, to.relay)
		return nil
	}
	conn, err := net.Dial("unix", "@"+socketPrefix+number)
	if err != nil {
		return err
	}
	defer conn.Close()
	if !isOwnUser(conn) {
		return fmt.Errorf("another user holds display :%s; try again", number)
	}
	return nil
}

// isOwnUser reports whether a connection comes from this process's user. A stream of the tunnel is trusted,
// as it was checked on the node where it began.
func isOwnUser(conn net.Conn) bool {
	socket, local := conn.(*net.UnixConn)
	if !local {
		return true
	}
	peer, err := auth.Peer(socket)
	return err == nil && int(peer.Uid) == os.Getuid()
}

// openOnNode starts Listen on a node, and returns the source of its connections once it listens.
func openOnNode(ctx context.Context, number, place string) (net.Listener, error) {
	idText, node, _ := strings.Cut(place, ":")
	id, err := strconv.ParseUint(idText, 10, 32)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		_, err := stepio.Run(ctx, stepio.Options{
			Parts: []*hostpb.StepSpec{{
				JobId: uint32(id), Kind: hostpb.StepKind_STEP_INTERNAL, Argv: []string{ListenCommand, number}, Unbuffered: true,
				Resources: &api.Resources{Nodes: node}, Program: &api.Program{WorkDir: "/"},
			}},
			Dial: client.New().DialJob, Name: "x11", Stdin: far, Stdout: far, Quiet: true,
		})
		if err != nil {
			fmt.Fprintln(os.Stderr, "x11: error:", err)
		}
	}()
	session, err := yamux.Server(near, settings())
	if err != nil {
		return nil, err
	}
	if _, err := session.Ping(); err != nil {
		return nil, fmt.Errorf("no display was opened on %s", node)
	}
	return session, nil
}

func settings() *yamux.Config {
	config := yamux.DefaultConfig()
	// The step's own link notices a lost peer.
	config.EnableKeepAlive = false
	config.LogOutput = io.Discard
	config.StreamOpenTimeout = 0
	// The first reply waits for the job's prolog.
	config.ConnectionWriteTimeout = 5 * time.Minute
	return config
}

// Listen is the end on each of the job's hosts. Its argument is the display's number.
func Listen(args []string) error {
	if len(args) != 1 {
		return errors.New("only srun and salloc run this")
	}
	display, err := openDisplay(args[0])
	if err != nil {
		return err
	}
	session, err := yamux.Client(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout}, settings())
	if err != nil {
		return err
	}
	go serve(display, func(conn net.Conn) {
		if stream, err := session.Open(); err == nil {
			join(conn, stream)
		}
	})
	<-session.CloseChan()
	return nil
}

func openDisplay(number string) (net.Listener, error) {
	return net.Listen("unix", "@"+socketPrefix+number)
}

// serve hands each of the user's own connections to handle.
func serve(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			if isOwnUser(conn) {
				handle(conn)
			}
		}()
	}
}

// join copies in both directions until either side closes, and then closes both.
func join(a, b net.Conn) {
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // either end going away is the normal way to finish
		to.Close()
	}
	go pass(b, a)
	pass(a, b)
}
