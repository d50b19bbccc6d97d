package daemon

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/systemd"
	"github.com/sluice-hpc/sluice/internal/control/pilots"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
)

// A queue for pilots is started and stopped as a personal cluster is, and is to its pilots what a site's controller is to its
// hosts. Its log has one member and no network, so it can move to any host that has its folder.

const (
	// queueName is the queue's among the members, on whichever host it is.
	queueName = "queue"
	// pilotRoles let a job's commands do what they could on the login host. Only the owner can reach a pilot's agent.
	pilotRoles = auth.Compute | auth.Login | auth.Admin
	// queueLife is that of the token and the certificates. The queue renews its own whenever it starts.
	queueLife = 10 * 365 * 24 * time.Hour
)

func (l *local) loadForPilots() (*api.Config, []string, error) {
	if l.supervisor != nil {
		l.supervisor.TryAgain()
	}
	config, warnings, err := conf.Pilots(l.home.Path(home.Overrides))
	return config, conf.Notes(warnings), err
}

// servePilots is the rest of Local for a queue.
func (l *local) servePilots(ready func()) error {
	rendezvous := mesh.RendezvousOf(l.home)
	last, _ := rendezvous.Contact() // a new queue has none
	listener, addresses, err := l.listenForPilots(last)
	if err != nil {
		return fmt.Errorf("--address: %w", err)
	}
	l.closers = append(l.closers, listener)
	id, err := l.enrol(addresses[0])
	if err != nil {
		return err
	}
	token, err := l.pilotToken(last.Token)
	if err != nil {
		return err
	}
	runs := mesh.Runs{Home: l.home, Host: queueName}
	if err := runs.Create(); err != nil {
		return err
	}
	l.supervisor = pilots.New(pilots.Options{
		Home: l.home, Queue: l.settings.Queue, Cluster: id.Cluster(), Replica: l.controller.Replica,
		Candidate: l.controller.Candidate, Log: l.log,
	})
	l.controller.Server.PilotTrouble, l.quiesce = l.supervisor.Trouble, l.supervisor.Stop
	controllers := mesh.Follow(l.ctx, id, nil, l.log)
	l.closers = append(l.closers, id.Serve(listener, l.controller.Server.NetworkHandler(l.ctx, controllers.Learn), l.log))
	if err := rendezvous.Publish(mesh.Contact{Version: api.Version, Addresses: addresses, Token: token}); err != nil {
		return err
	}
	go l.supervisor.Run(l.ctx)

	commands := http.NewServeMux()
	commands.Handle("/", l.controller.Server.Handler())
	commands.HandleFunc(rpc.TunnelPath, (&mesh.Tunnels{Controllers: controllers, Runs: runs}).Outbound)
	server := l.serve(commands)
	systemd.Ready()
	ready()
	if err := l.watch(func() error { return fmt.Errorf("%s was deleted", l.home.AgentSocket()) }); err != nil {
		return err
	}
	drain(server)
	return nil
}

// listenForPilots takes the port that it had if that is free, so that pilots without the folder find it again.
func (l *local) listenForPilots(last mesh.Contact) (listener net.Listener, addresses []string, err error) {
	host, port, _ := net.SplitHostPort(l.settings.Queue.Address) // it was checked, and may be empty
	var former string
	if len(last.Addresses) > 0 {
		_, former, _ = net.SplitHostPort(last.Addresses[0])
	}
	listener, err = mesh.Listen(l.ctx, net.JoinHostPort(host, cmp.Or(port, former, "0")))
	if err != nil && port == "" {
		listener, err = mesh.Listen(l.ctx, net.JoinHostPort(host, "0"))
	}
	if err != nil {
		return nil, nil, err
	}
	_, port, _ = net.SplitHostPort(listener.Addr().String())
	if host != "" {
		return listener, []string{net.JoinHostPort(host, port)}, nil
	}
	return listener, mesh.LocalAddresses(port), nil
}

// enrol makes the queue a member at its present address, founding the authority the first time.
func (l *local) enrol(address string) (*mesh.Identity, error) {
	key, err := mesh.Key(l.home)
	if err != nil {
		return nil, err
	}
	self := &api.Member{Name: queueName, Address: address, Key: key, Roles: uint32(auth.Controller | auth.Admin | auth.Login)}
	change := &storepb.SiteChange{Admit: self}
	if l.controller.Replica.Site().GetAuthority() == nil {
		if change.Authority, err = auth.NewAuthority(l.controller.Replica.Config().ClusterName, queueLife); err != nil {
			return nil, err
		}
	}
	if err := l.controller.Candidate.ChangeSite(l.ctx, change); err != nil {
		return nil, err
	}
	credentials, err := l.controller.Members.Credentials(queueName, key)
	if err != nil {
		return nil, err
	}
	if err := mesh.Store(l.home, credentials); err != nil {
		return nil, err
	}
	return mesh.Load(l.home)
}

// pilotToken returns the last one if that is still good.
func (l *local) pilotToken(last string) (string, error) {
	if token, err := auth.ParseToken(last); err == nil {
		var record *api.HostToken
		l.controller.Replica.Read(func(s *state.State) { record = s.HostToken(token.Id) })
		if time.Until(time.Unix(record.GetExpiry(), 0)) > queueLife/2 {
			return last, nil
		}
	}
	request := &api.GetTokenRequest{Roles: uint32(pilotRoles), Life: int64(queueLife.Seconds()), Dynamic: true}
	return l.controller.Members.NewToken(admit.Actor{}, request)
}
