package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/slurmrest"
	"github.com/sluice-hpc/sluice/internal/net/gateway"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/net/metrics"
)

// PortOff is the value of --api or --metrics that serves nothing.
const PortOff = "off"

var errAPIOnAgent = errors.New("--api is for a controller")

// servePorts serves the JSON API and the metrics of a personal or emulated cluster, on the given ports of loopback.
// If no `sluice up` waits to hear of a port in use, the jobs matter more, and it is only logged.
func (l *local) servePorts(apiPort, metricsPort string, up bool) error {
	const loopback = "127.0.0.1"
	for _, port := range []string{apiPort, metricsPort} {
		if strings.Trim(port, "0123456789") != "" {
			return fmt.Errorf("%q is not a port number; a personal or emulated cluster listens on loopback alone", port)
		}
	}
	err := l.controller.Tokens.Advertise("")
	if apiPort != "" && err == nil {
		err = l.serveAPI(net.JoinHostPort(loopback, apiPort), l.controller.Server.Handler())
	}
	if metricsPort != "" && err == nil {
		err = l.serveMetrics(net.JoinHostPort(loopback, metricsPort), l.controller.Trouble)
	}
	if err != nil && !up {
		l.log.Warn("a port is not served", "error", err)
		return nil
	}
	return err
}

// servePorts serves a site host's metrics if asked, and a controller's JSON API unless told not to, and remembers what was asked.
// A port that was not asked for just now is only logged if it is in use, as the jobs matter more.
func (m *member) servePorts(asked Ports) error {
	if m.controller == nil && asked.API != "" {
		return errAPIOnAgent
	}
	asked.remember(m.settings)
	host, _, _ := net.SplitHostPort(m.settings.Address) // it is bound already
	full := func(address string) string {
		if strings.Contains(address, ":") {
			return address
		}
		return net.JoinHostPort(host, address)
	}
	if address := cmp.Or(m.settings.Metrics, PortOff); address != PortOff {
		if err := m.serveMetrics(full(address), m.controllers.CheckLeader); err != nil && asked.Metrics != "" {
			return err
		} else if err != nil {
			m.log.Warn("the metrics are not served; choose a port with --metrics", "error", err)
		}
	}
	if m.controller != nil {
		if err := m.controller.Tokens.Advertise(""); err != nil {
			return err
		}
	}
	if address := cmp.Or(m.settings.API, gateway.Port); m.controller != nil && address != PortOff {
		if err := m.serveAPI(full(address), m.controllers); err != nil && asked.API != "" {
			return err
		} else if err != nil {
			m.log.Warn("the JSON API is not served; choose a port with --api", "error", err)
		}
	}
	if asked == (Ports{}) {
		return nil
	}
	return m.home.Save(*m.settings)
}

func (d *daemon) serveAPI(address string, cluster http.Handler) error {
	listener, err := mesh.Listen(d.ctx, address)
	if err != nil {
		return fmt.Errorf("--api: %w", err)
	}
	host, _, _ := net.SplitHostPort(address)
	fullName, _ := os.Hostname()
	g := &gateway.Gateway{Authority: d.controller.Tokens.Authority, Cluster: cluster, Log: d.log}
	g.Slurm = slurmrest.New(slurmrest.Options{
		Cluster: cluster, ClusterName: func() string { return d.controller.Replica.Config().GetClusterName() },
		Host: d.host, Log: d.log,
	})
	g.Names = []string{host, d.host, fullName, "localhost"}
	interfaces, _ := net.InterfaceAddrs() // without them, callers use a name
	for _, a := range interfaces {
		if network, ok := a.(*net.IPNet); ok {
			g.Names = append(g.Names, network.IP.String())
		}
	}
	d.closers = append(d.closers, g.Serve(listener))
	return d.controller.Tokens.Advertise(gateway.URL(cmp.Or(host, d.host), listener))
}

// serveMetrics has no secret to check, so it binds just the address that it is given.
func (d *daemon) serveMetrics(address string, trouble func() error) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("--metrics: %w", err)
	}
	started := time.Now()
	collect := func(p *metrics.Page) {
		p.Family("info", metrics.Gauge, "The release and the roles of this host.").
			Sample(1, "version", api.Version, "roles", d.roles.String())
		p.Family("start_time_seconds", metrics.Gauge, "When this daemon started.").Sample(float64(started.Unix()))
		if d.keeper != nil {
			p.Family("keeper_up", metrics.Gauge, "Whether this host's keeper runs.").Flag(d.keeper.Pid() != 0)
		}
		if d.controller != nil {
			d.controller.Measure(p)
		}
	}
	health := func() error {
		if err := trouble(); err != nil {
			return errors.New(mesh.ErrorText(err))
		}
		if d.keeper != nil {
			if troubles := d.keeper.Troubles(); len(troubles) > 0 {
				return errors.New("this host's keeper " + strings.Join(troubles, "; it "))
			}
		}
		if d.controller != nil {
			_, diverged := d.controller.Replica.Agreement()
			return diverged
		}
		return nil
	}
	const patience = 30 * time.Second
	server := &http.Server{
		Handler: metrics.Handler(collect, health), ReadTimeout: patience, WriteTimeout: patience, MaxHeaderBytes: 16 << 10,
	}
	gateway.LimitConnections(server)
	go server.Serve(listener) //nolint:errcheck // it ends when the server is closed
	d.closers = append(d.closers, server)
	d.log.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	return nil
}
