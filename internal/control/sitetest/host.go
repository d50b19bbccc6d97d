package sitetest

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/control/controller"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// Host is one host's daemon, put together as package daemon does it.
type Host struct {
	Name string
	// Keeper is nil without the compute role. It outlives Stop, as a real one outlives its agent.
	Keeper *Keeper

	site *Site
	home home.Home
	port *port
	// These are set while the host runs.
	controller  *controller.Controller
	controllers atomic.Pointer[mesh.Controllers]
	stop        func()
}

func (s *Site) newHost(name string) *Host {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	h := &Host{Name: name, site: s, home: home.Home{Dir: s.t.TempDir()}, port: &port{Listener: listener}}
	go h.port.run()
	s.t.Cleanup(func() {
		h.Stop()
		listener.Close()
	})
	return h
}

// Address is where other hosts call this one.
func (h *Host) Address() string { return h.port.Addr().String() }

// Replica is a running controller's copy of the state.
func (h *Host) Replica() *replica.Replica { return h.controller.Replica }

func (h *Host) member(roles auth.Roles) *api.Member {
	key, err := mesh.Key(h.home)
	h.site.must(err)
	return &api.Member{Name: h.Name, Address: h.Address(), Roles: uint32(roles), Key: key}
}

func (h *Host) replicaOptions() replica.Options {
	dir, log := h.home.Path("controller"), h.site.log.With("on", h.Name)
	h.site.must(os.MkdirAll(dir, 0o700))
	self := journal.Member{Name: h.Name, Address: h.Address()}
	return replica.Options{Dir: dir, Log: log, Journal: journal.Options{Dir: filepath.Join(dir, "log"), Self: self, Log: log}}
}

// found opens a controller with no network, lets fill make it a site's first, and starts the host.
func (h *Host) found(fill func(*controller.Controller, *api.Member)) {
	c, err := controller.Open(controller.Options{Replica: h.replicaOptions(), Paused: true})
	h.site.must(err)
	fill(c, h.member(auth.Controller|auth.Admin))
	credentials, err := c.Members.Credentials(h.Name, h.member(0).Key)
	h.site.must(err)
	h.site.must(mesh.Store(h.home, credentials))
	h.site.must(c.Close())
	h.Start()
}

// Start starts a host that was stopped.
func (h *Host) Start() {
	id, err := mesh.Load(h.home)
	h.site.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	log, routes := h.site.log.With("on", h.Name), http.NewServeMux()
	controllers := mesh.Follow(ctx, id, nil, log)
	h.controllers.Store(controllers)
	var workers sync.WaitGroup
	if id.Roles.Has(auth.Controller) {
		h.openController(ctx, id, routes, &workers)
	}
	server := id.Serve(h.port.open(), routes, log)
	if h.Keeper == nil {
		workers.Go(func() { controllers.SendHeartbeats(ctx) })
	} else {
		workers.Go(func() { rpc.Relink(ctx, log, func() error { return h.Keeper.carry(ctx, controllers) }) })
	}
	h.stop = func() {
		cancel()
		server.Close()
		workers.Wait()
	}
}

func (h *Host) openController(ctx context.Context, id *mesh.Identity, routes *http.ServeMux, workers *sync.WaitGroup) {
	controllers, options := h.controllers.Load(), h.replicaOptions()
	network := mesh.NewRaftNetwork(id, options.Journal.Self.Address)
	options.Journal.Network, options.Journal.Join, options.FetchHistory = network, true, controllers.FetchHistory
	reload := func() (*api.Config, []string, error) {
		return nil, nil, errors.New("at a site, an agent reads the file")
	}
	c, err := controller.Open(controller.Options{Replica: options, Site: true, Reload: reload, LastBehind: id.LastBehind})
	h.site.must(err)
	h.controller = c
	routes.Handle(rpc.RaftPath, network)
	handler := c.Server.NetworkHandler(ctx, controllers.Learn)
	routes.Handle("/", handler)
	controllers.SetOwn(h.Address(), handler)
	if !c.Members.Votes() {
		workers.Go(func() { _ = c.Enlist(ctx, controllers.Enlist) }) // only the end of ctx stops it
	}
}

// Stop takes the host off the network, and stops its controller. A leader does not hand over first, so there is an election.
func (h *Host) Stop() {
	if h.stop == nil {
		return
	}
	h.stop()
	h.stop = nil
	if h.controller != nil {
		err := h.controller.Close()
		h.controller = nil
		h.site.must(err)
	}
}

// port keeps a host's address while the host is stopped, so that no other process can get it. It then hangs up on callers.
type port struct {
	net.Listener
	current atomic.Pointer[openPort]
}

func (p *port) run() {
	for {
		conn, err := p.Accept()
		if err != nil {
			return
		}
		if o := p.current.Load(); o == nil || !o.offer(conn) {
			conn.Close()
		}
	}
}

// open returns a listener for one start of the host.
func (p *port) open() net.Listener {
	o := &openPort{address: p.Addr(), conns: make(chan net.Conn)}
	o.ctx, o.end = context.WithCancel(context.Background())
	p.current.Store(o)
	return o
}

type openPort struct {
	address net.Addr
	conns   chan net.Conn
	ctx     context.Context
	end     context.CancelFunc
}

func (o *openPort) offer(conn net.Conn) (taken bool) {
	select {
	case o.conns <- conn:
		return true
	case <-o.ctx.Done():
		return false
	}
}

func (o *openPort) Accept() (net.Conn, error) {
	select {
	case conn := <-o.conns:
		return conn, nil
	case <-o.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (o *openPort) Addr() net.Addr { return o.address }

func (o *openPort) Close() error {
	o.end()
	return nil
}
