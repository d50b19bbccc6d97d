// Package daemon puts an agent, and on some hosts a controller, together into
// the process that serves a state folder.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/heap"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/control/controller"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/repair"
	"github.com/sluice-hpc/sluice/internal/host/agent"
	"github.com/sluice-hpc/sluice/internal/host/hardware"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/upgrade"
)

const (
	// lockPatience is how long to wait for the daemon before, which may still be writing its snapshot.
	lockPatience = 20 * time.Second
	// drainTime lets answers that are on their way leave before the process does.
	drainTime = 250 * time.Millisecond
)

// errRunning means that another daemon serves the folder.
var errRunning = errors.New("Sluice already runs in this state folder")

// errDown is why a daemon ends after `sluice down`.
var errDown = errors.New("stopped by `sluice down`")

// daemon is the part that personal, emulated and site processes have in common. It answers the Agent service.
type daemon struct {
	home  home.Home
	host  string
	roles auth.Roles
	log   *slog.Logger
	// ctx ends when the process should.
	ctx context.Context
	end context.CancelCauseFunc

	stateLock home.Lock
	// stopping is held through a Down.
	stopping   sync.Mutex
	listener   *net.UnixListener
	controller *controller.Controller
	keeper     *agent.Keeper
	// quiesce returns once no job runs here.
	quiesce func(ctx context.Context, cancel bool) error
	// describe adds a site's part to the status.
	describe func(*api.AgentStatus)
	// closers are closed at the end, last first.
	closers []io.Closer
}

func newDaemon(ctx context.Context, h home.Home) (*daemon, error) {
	d := &daemon{home: h, roles: auth.AllRoles, log: h.Logger(home.DaemonLog)}
	// Handling a signal also stops the keeper, and so jobs, from inheriting a shell's choice to ignore it.
	ctx, _ = signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	d.ctx, d.end = context.WithCancelCause(ctx)
	syscall.Umask(0o022)
	proc.Shield()
	heap.Pace()
	heap.Limit(hardware.MemoryBytes())
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), minThreads))
	time.AfterFunc(gatherDelay, gatherProgram)
	var err error
	d.host, err = HostName()
	return d, err
}

// HostName is this host's name, without its domain.
func HostName() (string, error) {
	name, err := os.Hostname()
	name, _, _ = strings.Cut(name, ".")
	return name, err
}

// lock claims the state folder, waiting for a daemon that is on its way out.
func (d *daemon) lock() error {
	ctx, cancel := context.WithTimeout(d.ctx, lockPatience)
	defer cancel()
	for backoff := (rpc.Backoff{}); ; {
		lock, err := d.home.LockState()
		switch {
		case err == nil:
			d.stateLock, d.closers = lock, append(d.closers, lock)
			return nil
		case !errors.Is(err, home.ErrLocked):
			return err
		case rpc.Agent(d.home).Answers():
			return errRunning
		case backoff.Wait(ctx) != nil:
			return fmt.Errorf("%w, but its socket %s cannot be seen from here; end it, or use the session that started it",
				err, d.home.AgentSocket())
		}
	}
}

// listen binds the agent's socket. Callers wait in its queue until serve.
func (d *daemon) listen(shared bool) error {
	if err := d.killStaleDaemon(); err != nil {
		return err
	}
	if err := d.home.CreateRunDir(shared); err != nil {
		return err
	}
	dir, err := d.home.KeepRunDir()
	if err != nil {
		return err
	}
	d.closers = append(d.closers, dir)
	listener, err := rpc.Listen(d.home.AgentSocket())
	if err == nil {
		d.listener = listener
	}
	return err
}

// journalOptions says where a state folder keeps its log.
func journalOptions(h home.Home, log *slog.Logger) journal.Options {
	return journal.Options{Dir: h.Path("controller/log"), Log: log}
}

// OpenLog opens the log of a state folder whose controller is not running.
func OpenLog(h home.Home) (*repair.Log, error) {
	if _, err := os.Stat(h.Dir); err == nil && !h.Mine() {
		return nil, fmt.Errorf("%s belongs to uid %d; run this as that user", h.Dir, h.Owner)
	}
	return repair.Open(journalOptions(h, nil).Dir, upgrade.Format1{})
}

func (d *daemon) openController(options controller.Options) (err error) {
	options.Replica.Dir, options.Replica.Log = d.home.Path("controller"), d.log
	options.Commands.Home, options.Commands.Bin = d.home.Dir, d.home.BinDir()
	options.Replica.Wrap, options.Replica.WrapperReads = upgrade.Wrap, upgrade.IsOld
	if err := os.MkdirAll(options.Replica.Dir, 0o700); err != nil {
		return err
	}
	if d.controller, err = controller.Open(options); err != nil {
		return err
	}
	go d.endWithReplica()
	return nil
}

// endWithReplica ends the daemon if the replica stops, as at an entry that it cannot apply.
func (d *daemon) endWithReplica() {
	log := d.controller.Replica.Journal()
	select {
	case <-log.Stopped():
		d.log.Error("the controller stops", "error", log.Err())
		d.end(log.Err())
	case <-d.ctx.Done():
	}
}

// link keeps the keeper running and linked until the function that it returns is called.
func (d *daemon) link(serve func(context.Context, agent.Link) error) (unlink func()) {
	ctx, cancel := context.WithCancel(d.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		d.keeper.Run(ctx, serve)
	}()
	return func() {
		cancel()
		<-done
	}
}

func (d *daemon) agent(cluster http.Handler) *agent.Agent {
	return &agent.Agent{Host: d.host, Roles: d.roles, Cluster: cluster, Self: d, Log: d.log}
}

func (d *daemon) serve(cluster http.Handler) *http.Server {
	server := d.agent(cluster).Serve(d.listener)
	d.closers = append(d.closers, server)
	return server
}

func drain(server *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	_ = server.Shutdown(ctx) // whoever still waits will call again
}

// close returns the daemon's outcome: err, and whatever else went wrong. It stops the controller before it drops any caller,
// which the controller would take for the end of their interactive job.
func (d *daemon) close(err error) error {
	errs := []error{err}
	if d.controller != nil {
		if stopped := d.controller.Replica.Journal().Err(); !errors.Is(err, stopped) {
			errs = append(errs, stopped)
		}
	}
	if d.listener != nil {
		d.listener.Close()
	}
	// A snapshot would bring a deleted folder back, or land in its successor.
	if d.controller != nil && !errors.Is(context.Cause(d.ctx), errGone) {
		errs = append(errs, d.controller.Close())
	}
	if errors.Is(context.Cause(d.ctx), errDown) {
		errs = append(errs, d.stopKeeper())
	}
	for i := len(d.closers) - 1; i >= 0; i-- {
		d.closers[i].Close()
	}
	return errors.Join(errs...)
}

// stopKeeper leaves the folder of sockets to a keeper that will not stop, so that it can still be found.
func (d *daemon) stopKeeper() error {
	if d.keeper != nil {
		if err := d.keeper.Stop(); err != nil {
			return err
		}
	}
	return d.home.RemoveRunDir()
}

func (d *daemon) GetAgent(context.Context, *api.GetAgentRequest) (*api.AgentStatus, error) {
	status := &api.AgentStatus{Host: d.host, Version: api.Version}
	add := func(role string, pid int) {
		if pid != 0 {
			status.Processes = append(status.Processes, &api.Daemon{Role: role, Pid: int32(pid)})
		}
	}
	if d.controller != nil {
		add("controller", os.Getpid())
	}
	add("agent", os.Getpid())
	if d.keeper != nil {
		for _, pid := range d.home.KeeperPids() {
			add("keeper", pid)
		}
		status.KeeperTroubles = d.keeper.Troubles()
	}
	if d.describe != nil {
		d.describe(status)
	}
	return status, nil
}

func (d *daemon) Down(ctx context.Context, request *api.DownRequest) (*api.DownResponse, error) {
	if caller, _ := auth.CallerFrom(ctx); d.quiesce == nil || caller.UID != d.home.Owner && caller.UID != 0 {
		refusal := fault.Hintf(fault.AccessDenied, "only uid %d can stop Sluice here", d.home.Owner)
		return nil, rpc.EncodeError(connect.CodePermissionDenied, refusal)
	}
	d.stopping.Lock()
	defer d.stopping.Unlock()
	// If the caller gives up half way, the cluster must not stay up with its queue stopped.
	if err := d.quiesce(d.ctx, request.Cancel); err != nil {
		return nil, rpc.EncodeError(connect.CodeFailedPrecondition, err)
	}
	err := d.home.SetDown(true)
	d.end(errDown)
	return &api.DownResponse{}, err
}

// minThreads is how many goroutines may run at once, however few cores there are. Go lets a busy goroutine, such as the
// scheduler's or history's, run for 10 ms before another gets its thread, and a request passes through several goroutines.
// With spare threads the kernel decides, and it favours those that have been asleep.
const minThreads = 8
