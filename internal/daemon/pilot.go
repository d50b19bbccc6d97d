package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/host/agent"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// PilotOptions is what one node of a pilot is given.
type PilotOptions struct {
	Contact mesh.Contact
	// Rendezvous may be a folder that this machine does not have.
	Rendezvous mesh.Rendezvous
	Node       *api.Dynamic
	// Joined is called once the node is in the queue's cluster.
	Joined func()
}

// Why a pilot's node leaves.
var (
	errDismissed = errors.New("the queue has dismissed it")
	errTimeUp    = errors.New("its time is up")
	errNoQueue   = errors.New("it is idle, and the queue does not answer")
	errKeeper    = errors.New("its keeper has ended")
)

// seekInterval is how often a pilot with no queue looks for where that has moved to. A shared file system tells of no change.
const seekInterval = time.Second

// pilot is the daemon of one node of a pilot. It is a site's compute host whose state lasts only as long as it does.
type pilot struct {
	*member
	PilotOptions
	runs mesh.Runs
	// life outlasts the daemon's context, as the keeper still has to report once the pilot has been told to end.
	life   context.Context
	joined func()

	mu sync.Mutex
	// last is what the queue's folder has of this host, or nil.
	last *hostpb.LastReports
}

// Pilot serves a queue with this machine until it is dismissed, signalled or out of time. It returns why it left.
func Pilot(ctx context.Context, options PilotOptions) (why, err error) {
	dir, err := os.MkdirTemp("", "sluice-pilot-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	h, err := home.At(dir)
	if err != nil {
		return nil, err
	}
	d, err := newDaemon(ctx, h)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(d.close(err), h.EndKeepers(h.KeeperPids()), os.RemoveAll(h.RunDir)) }()
	if err := d.lock(); err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	p := &pilot{
		member:       &member{daemon: d, network: http.NewServeMux(), local: http.NewServeMux()},
		PilotOptions: options, life: life, joined: sync.OnceFunc(options.Joined),
	}
	if err := p.start(); err != nil {
		return nil, err
	}
	return p.serveQueue()
}

func (p *pilot) start() (err error) {
	// Two pilots may share a machine, and one may follow another there before the queue has missed that.
	name := strings.Map(func(r rune) rune {
		if r > 'z' || strings.ContainsRune(".+@", r) {
			return '-'
		}
		return r
	}, p.Node.Declared.Name)
	p.host = fmt.Sprintf("%.50s-%s", name, strings.ToLower(rand.Text()[:6]))
	// A queue on loopback has all its pilots there.
	own, _, _ := net.SplitHostPort(p.Contact.Addresses[0])
	if !net.ParseIP(own).IsLoopback() && own != "localhost" {
		own = ""
	}
	listener, err := mesh.Listen(p.life, net.JoinHostPort(own, "0"))
	if err != nil {
		return err
	}
	p.closers = append(p.closers, listener)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	p.settings = &home.Settings{Site: true, Address: net.JoinHostPort(own, port)}
	token := func() (string, error) { return p.Contact.Token, nil }
	if err := p.join(SiteOptions{Join: p.Contact.Addresses, Token: token}); err != nil {
		return err
	}
	if p.id, err = mesh.Load(p.home); err != nil {
		return err
	}
	p.roles, p.runs = p.id.Roles, mesh.Runs{Home: p.home, Host: p.host}
	if err := errors.Join(p.listen(false), p.runs.Create()); err != nil {
		return err
	}
	p.controllers = mesh.Follow(p.life, p.id, p.Contact.Addresses, p.log)
	p.route(p.runs)
	p.closers = append(p.closers, p.id.Serve(listener, p.network, p.log))
	p.serve(p.local)
	p.keeper = &agent.Keeper{Home: p.home, Cluster: p.id.Cluster(), Host: p.host, Log: p.log, Pilot: true}
	return p.keeper.Start(p.life)
}

func (p *pilot) serveQueue() (why, err error) {
	keeper, keeperEnded := p.keeper.Pid(), make(chan struct{})
	go func() {
		_ = home.AwaitExit(keeper, func() error { return nil })
		close(keeperEnded)
		p.end(errKeeper)
	}()
	if until := p.Node.Pilot.Until; until != 0 {
		defer time.AfterFunc(time.Until(time.Unix(until, 0)), func() { p.end(errTimeUp) }).Stop()
	}
	go p.controllers.KeepCertified(p.life, p.settings.Address)
	linked, unlink := context.WithCancel(p.life)
	defer unlink()
	go rpc.Relink(linked, p.log, func() error {
		select {
		case <-keeperEnded:
			<-linked.Done()
			return nil
		default:
			return p.keeper.Link(linked, p.relay)
		}
	})

	<-p.ctx.Done()
	why = context.Cause(p.ctx)
	// A keeper that is shut down waits until the queue has heard so, which one that has dismissed it never will.
	signal := syscall.SIGTERM
	if _, refused := errors.AsType[*fault.Error](why); refused || errors.Is(why, errDismissed) || errors.Is(why, errDown) {
		signal = syscall.SIGINT
	}
	select {
	case <-keeperEnded:
	default:
		_ = syscall.Kill(keeper, signal) // it may have just ended
		<-keeperEnded
	}
	p.noteLeft()
	if refusal, refused := errors.AsType[*fault.Error](why); refused {
		return nil, refusal
	}
	if errors.Is(why, errKeeper) {
		log, _ := os.ReadFile(p.home.Path(home.KeeperLog))
		_, _ = os.Stderr.Write(log[max(0, len(log)-4096):]) // the folder is about to go
	}
	return why, nil
}

// relay joins a link of the keeper's to the queue or, while there is none, to the queue's folder.
func (p *pilot) relay(ctx context.Context, keeper agent.Link) error {
	link := p.runs.Watch(keeper)
	if p.controllers.CheckLeader() != nil {
		// The keeper keeps one link, and of two that were opened close together it may close the later.
		linked, closed := context.WithCancel(ctx)
		defer closed()
		go func() { p.keepReports(link); closed() }()
		p.seekQueue(linked)
		return nil // having no queue is no failure, and the next link finds it
	}
	err := p.controllers.RelayLink(ctx, acknowledged{link, p}, p.Node)
	switch {
	case fault.Is(err, auth.NoCertificate), fault.Is(err, fault.AccessDenied):
		p.end(errDismissed)
	case fault.Is(err, fault.InvalidNode), fault.Is(err, admit.NodeTableFull):
		p.end(fault.From(err))
	case err == nil, fault.Is(err, leader.ClosedLink), p.ctx.Err() != nil:
		return nil // the next link says whether it was dismissed
	default:
		return err
	}
	<-ctx.Done()
	return nil
}

// seekQueue returns once there is a leader. It has the pilot leave if that is idle for too long meanwhile.
func (p *pilot) seekQueue(ctx context.Context) {
	limit, busy := time.Duration(p.Node.Pilot.IdleLimit)*time.Second, time.Now()
	for ctx.Err() == nil {
		waiting, cancel := context.WithTimeout(ctx, seekInterval)
		led := p.controllers.AwaitLeader(waiting)
		if cancel(); led {
			return
		}
		if contact, err := p.Rendezvous.Contact(); err == nil {
			p.controllers.Seek(contact.Addresses)
		}
		if len(p.runs.Jobs()) > 0 {
			busy = time.Now()
		}
		if limit > 0 && time.Since(busy) > limit {
			p.end(errNoQueue)
		}
	}
}

// keepReports writes what a link's keeper reports to the queue's folder. The pilot may end before the queue is back, and a job
// that finished meanwhile would otherwise be run again. Each link begins with all that has not been acknowledged.
func (p *pilot) keepReports(link mesh.Link) {
	last := &hostpb.LastReports{}
	for {
		report, err := link.Recv()
		if err != nil {
			return
		}
		if report.Sequence == 0 {
			continue
		}
		p.mu.Lock()
		last.Reports, p.last = append(last.Reports, report), last
		err = p.Rendezvous.SetLastReports(p.host, last)
		p.mu.Unlock()
		if err != nil {
			p.log.Warn("reports are kept only here until the queue answers", "error", err)
		}
	}
}

// noteLeft adds to those reports, if there are any, that no job of this host's can still be running.
func (p *pilot) noteLeft() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last != nil && len(p.runs.Jobs()) == 0 {
		p.last.Left = true
		_ = p.Rendezvous.SetLastReports(p.host, p.last) // without it, the queue waits for longer
	}
}

// acknowledged is a link that takes the reports out of the queue's folder once the queue itself has them.
type acknowledged struct {
	mesh.Link
	pilot *pilot
}

func (a acknowledged) Send(order *hostpb.Order) error {
	p := a.pilot
	p.joined()
	p.mu.Lock()
	if reports := p.last.GetReports(); len(reports) > 0 && order.Acknowledged >= reports[len(reports)-1].Sequence {
		p.last = nil
		_ = p.Rendezvous.SetLastReports(p.host, nil) // to read them again does no harm
	}
	p.mu.Unlock()
	return a.Link.Send(order)
}
