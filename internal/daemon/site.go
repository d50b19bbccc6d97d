package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/systemd"
	"github.com/sluice-hpc/sluice/internal/control/controller"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/host/agent"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// SiteOptions is what `sluice join`, `sluice controller` and `sluice agent` are given.
type SiteOptions struct {
	Controller bool
	// Join lists addresses of controllers. Without any, a host joins at those in its token.
	Join []string
	// Token is called only if the host has not joined yet. It is nil if there is none to be had.
	Token func() (string, error)
	// Address is where other hosts call this one, if not where they did before.
	Address string
	// Features, unless nil, replace those of the node that the host registers.
	Features []string
	Ports
}

// Ports says where a site's host serves the JSON API and the metrics: at [HOST:]PORT, or "off". Empty is as before.
type Ports struct{ API, Metrics string }

func (p Ports) remember(settings *home.Settings) {
	settings.API, settings.Metrics = cmp.Or(p.API, settings.API), cmp.Or(p.Metrics, settings.Metrics)
}

func (o SiteOptions) rememberFeatures(settings *home.Settings) {
	if o.Features != nil {
		settings.Features = o.Features
	}
}

// member is the daemon of a site's host.
type member struct {
	*daemon
	settings    *home.Settings
	id          *mesh.Identity
	controllers *mesh.Controllers
	// network serves other hosts, and local this host's commands.
	network, local *http.ServeMux
}

// Site runs a site's host until it is stopped. Running jobs outlive it.
func Site(ctx context.Context, h home.Home, options SiteOptions) (err error) {
	d, err := newDaemon(ctx, h)
	if err != nil {
		return err
	}
	defer func() { err = d.close(err) }()
	if err := d.lock(); err != nil {
		return err
	}
	m := &member{daemon: d, network: http.NewServeMux(), local: http.NewServeMux()}
	listener, err := m.identify(options)
	if err != nil {
		return err
	}
	if err := d.listen(true); err != nil {
		return err
	}
	if err := h.SetDown(false); err != nil {
		return err
	}
	m.controllers = mesh.Follow(d.ctx, m.id, options.Join, d.log)
	if options.Controller {
		if err := m.control(); err != nil {
			return err
		}
	}
	runs := mesh.Runs{Home: h, Host: d.host}
	if err := runs.Create(); err != nil {
		return err
	}
	m.route(runs)
	d.closers = append(d.closers, m.id.Serve(listener, m.network, d.log))
	go m.controllers.KeepCertified(d.ctx, m.settings.Address)
	if d.roles.Has(auth.Compute) {
		if h.IsSystem() {
			d.claimMachine()
		}
		d.keeper = &agent.Keeper{Home: h, Cluster: m.id.Cluster(), Host: d.host, Log: d.log}
		defer d.link(func(ctx context.Context, link agent.Link) error {
			return m.controllers.RelayLink(ctx, runs.Watch(link),
				&api.Dynamic{Declared: &api.NodeSpec{Features: m.settings.Features}})
		})()
	} else {
		go m.controllers.SendHeartbeats(d.ctx)
	}
	if err := m.servePorts(options.Ports); err != nil {
		return err
	}
	server := d.serve(m.local)
	systemd.Ready()
	d.log.Info("started", "host", d.host, "roles", d.roles, "address", m.settings.Address, "version", api.Version)
	if err := d.watch(func() error { return fmt.Errorf("%s was deleted", h.AgentSocket()) }); err != nil {
		return err
	}
	if options.Controller {
		m.controller.Abdicate()
	}
	drain(server)
	return nil
}

// Join makes this host a member of a site, unless it is one of that site already, and returns its roles. It starts nothing.
func Join(ctx context.Context, h home.Home, options SiteOptions) (_ auth.Roles, err error) {
	text, err := options.Token()
	if err != nil {
		return 0, err
	}
	token, err := auth.ParseToken(text)
	if err != nil {
		return 0, err
	}
	options.Token = func() (string, error) { return text, nil }
	options.Controller = auth.Roles(token.Roles).Has(auth.Controller)
	if options.API != "" && !options.Controller {
		return 0, errAPIOnAgent
	}
	if settings, err := h.Settings(); err != nil {
		return 0, err
	} else if settings != nil && settings.Site {
		return rejoin(h, *settings, token, options)
	}
	d, err := newDaemon(ctx, h)
	if err != nil {
		return 0, err
	}
	defer func() { err = d.close(err) }()
	if err := d.lock(); err != nil {
		return 0, err
	}
	m := &member{daemon: d}
	if _, err := m.identify(options); err != nil {
		return 0, err
	}
	options.remember(m.settings)
	return m.roles, h.Save(*m.settings)
}

// rejoin lets a script that sets hosts up be run twice. It can change the ports, from the daemon's next start.
func rejoin(h home.Home, settings home.Settings, token *hostpb.Token, options SiteOptions) (auth.Roles, error) {
	id, err := mesh.Load(h)
	if err != nil {
		return 0, err
	}
	var conflict string
	switch {
	case !id.SharesAuthority(token):
		conflict = "another cluster than the token's"
	case auth.Roles(token.Roles)&^id.Roles != 0:
		conflict = "with the roles " + id.Roles.String()
	case options.Address != "" && options.Address != settings.Address:
		conflict = "at the address " + settings.Address
	case id.Revoked():
		conflict = "and was revoked"
	default:
		options.remember(&settings)
		options.rememberFeatures(&settings)
		return id.Roles, h.Save(settings)
	}
	return 0, fault.Hintf(fault.Kind("this host has already joined "+conflict),
		"to join afresh, revoke it, run `sluice down`, and empty %s", h.Dir)
}

// identify joins the cluster if need be, and binds the host's port. It does that first, so that a port in use costs no join.
func (m *member) identify(options SiteOptions) (listener net.Listener, err error) {
	if m.settings, err = m.home.Settings(); err != nil {
		return nil, err
	}
	joined := m.settings != nil
	switch {
	case !joined && options.Token == nil:
		return nil, fault.Hintf(fault.Kind(m.home.Dir+" belongs to no site yet"),
			"found one with `sluice init`, or join one with `sluice join ADDRESS` and a token")
	case !joined:
		m.settings = &home.Settings{Site: true, Address: ":" + mesh.Port}
	case !m.settings.Site:
		return nil, fmt.Errorf("%s holds a personal cluster; set %s to another folder", m.home.Dir, home.Variable)
	case options.Controller && options.Address != "" && options.Address != m.settings.Address:
		return nil, fault.Hintf(fault.Kind("this controller's address is "+m.settings.Address),
			"to move it, revoke it and join again")
	}
	if options.Address != "" {
		m.settings.Address = options.Address
	}
	options.rememberFeatures(m.settings)
	if listener, err = mesh.Listen(m.ctx, m.settings.Address); err != nil {
		return nil, err
	}
	m.closers = append(m.closers, listener)
	if !joined {
		err = m.join(options)
	} else if options.Address != "" || options.Features != nil {
		err = m.home.Save(*m.settings)
	}
	if err != nil {
		return nil, err
	}
	if m.id, err = mesh.Load(m.home); err != nil {
		return nil, err
	}
	m.host, m.roles = m.id.Name, m.id.Roles
	if isController := m.roles.Has(auth.Controller); isController && !options.Controller {
		return nil, errors.New("this host is a controller; start it with `sluice controller`")
	} else if !isController && options.Controller {
		return nil, errors.New("this host is not a controller; start it with `sluice agent`")
	}
	return listener, nil
}

func (m *member) join(options SiteOptions) error {
	token, err := options.Token()
	if err != nil {
		return err
	}
	key, err := mesh.Key(m.home)
	if err != nil {
		return err
	}
	credentials, err := mesh.Join(m.ctx, options.Join, &hostpb.JoinRequest{
		Token: token, Controller: options.Controller, Member: &api.Member{Name: m.host, Address: m.settings.Address, Key: key},
	}, m.log)
	if err != nil {
		return err
	}
	if options.Controller {
		m.settings.Address, m.settings.NewController = credentials.Address, true
	}
	// Any keeper here served a folder that was since emptied.
	if err := (&agent.Keeper{Home: m.home}).Stop(); err != nil {
		return err
	}
	if err := mesh.Store(m.home, credentials); err != nil {
		return err
	}
	return m.home.Save(*m.settings)
}

func (m *member) control() error {
	network := mesh.NewRaftNetwork(m.id, m.settings.Address)
	log := journalOptions(m.home, m.log)
	// A voter that had forgotten what it acknowledged could elect a leader that lacks it.
	if !m.settings.NewController && !journal.Exists(log.Dir) {
		return fault.Hintf(fault.Kind("the log in "+log.Dir+" is missing"),
			"put it back, or revoke this host, empty its state folder and join again")
	}
	log.Self, log.Network, log.Join = journal.Member{Name: m.host, Address: m.settings.Address}, network, true
	err := m.openController(controller.Options{
		Replica: replica.Options{Journal: log, FetchHistory: m.controllers.FetchHistory},
		Site:    true, LastBehind: m.id.LastBehind,
		Reload: func() (*api.Config, []string, error) {
			return nil, nil, errors.New("at a site, an agent reads the file")
		},
	})
	if err != nil {
		return err
	}
	if m.settings.NewController {
		m.settings.NewController = false
		if err := m.home.Save(*m.settings); err != nil {
			return err
		}
	}
	// A controller that was off for longer than its certificate lasts could not ask for another.
	credentials, err := m.controller.Members.Credentials(m.host, m.id.Key)
	if err == nil {
		if err := m.id.Renew(credentials); err != nil {
			m.log.Warn("the certificate was not renewed", "error", err)
		}
	}
	m.network.Handle(rpc.RaftPath, network)
	handler := m.controller.Server.NetworkHandler(m.ctx, m.controllers.Learn)
	m.network.Handle("/", handler)
	m.controllers.SetOwn(m.settings.Address, handler)
	if !m.controller.Members.Votes() {
		go m.controller.Enlist(m.ctx, m.controllers.Enlist) //nolint:errcheck // it tries until the daemon ends
	}
	return nil
}

func (m *member) route(runs mesh.Runs) {
	tunnels := &mesh.Tunnels{Controllers: m.controllers, Runs: runs}
	m.network.HandleFunc(rpc.TunnelPath, tunnels.Inbound)
	m.local.HandleFunc(rpc.TunnelPath, tunnels.Outbound)
	m.local.Handle(apiconnect.SluiceReconfigureProcedure, m.controllers.Reconfigure(m.reload))
	m.local.Handle("/", m.controllers)
	m.describe = func(status *api.AgentStatus) {
		status.Roles = m.roles.Names()
		if err := m.controllers.CheckLeader(); err != nil {
			status.Trouble = mesh.ErrorText(err)
		}
	}
	m.quiesce = func(_ context.Context, cancel bool) error {
		if jobs := runs.Jobs(); len(jobs) > 0 && !cancel {
			return fault.Hintf("jobs are still running",
				"%d of them on this host, such as job %d; drain it and wait, or add --cancel", len(jobs), jobs[0])
		}
		return nil
	}
}
