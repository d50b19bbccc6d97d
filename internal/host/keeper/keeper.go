package keeper

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/tmpdir"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Options is what a keeper is told at its start. The rest comes in orders.
type Options struct {
	// Cluster is the cluster's id, and Host this host's name in it.
	Cluster, Host string
	Machine       *api.Machine
	// Home is the state folder that jobs are told of. Bin and Spool are made where job owners can reach them.
	Home, Bin, Spool string
	// Commands are linked into Bin, to Executable.
	Commands   []string
	Executable string
	// DialNode reaches the keeper of another host's node.
	DialNode func(ctx context.Context, grant []byte, node string) (net.Conn, error)
	// DialSuccessor reaches whichever keeper has the host's socket now. A draining keeper forwards to it the calls about runs
	// that it never had.
	DialSuccessor func() (net.Conn, error)
	// Pilot says that this keeper runs in a job of another workload manager.
	Pilot bool
	// Predecessor is nil unless this keeper takes over from one that still runs.
	Predecessor *Predecessor
}

// Keeper serves one host.
type Keeper struct {
	Options
	cgroups *cgroup.Manager
	folders *tmpdir.Folders
	spool   *spool
	reports *reporter
	gpus    *gpuWatch
	health  health
	config  atomic.Pointer[hostConfig]
	running sync.WaitGroup
	// hostsFiles numbers the files that writeHostsFile writes.
	hostsFiles atomic.Uint32
	// relaying is done once the predecessor, if there is one, has gone.
	relaying sync.WaitGroup

	// exit ends Serve.
	exit context.CancelFunc

	mu   sync.Mutex
	host *api.Host
	runs map[runID]*run
	// latest holds each job's newest run. arrival is closed, and replaced, when that changes.
	latest  map[uint32]*run
	arrival chan struct{}
	// recentEnds holds the acknowledged end of each job's last run, so that an order that comes late starts nothing. To bound
	// it, it has two generations: when the first is full it becomes the second, and the old second is dropped.
	recentEnds    [2]map[uint32]*hostpb.RunEnd
	notifications notifications
	// epoch and index are those of the latest order. One with less comes from a deposed leader.
	epoch, index uint64
	// links holds the sessions that a caller may reconnect to.
	links map[linkID]*session
	// farBranches holds the nodes here of other hosts' steps that their manager may yet adopt.
	farBranches map[branchID]farBranch
	// queuedForHelpers counts, by uid, the bytes that wait for each user's helpers to read them.
	queuedForHelpers map[uint32]*atomic.Int64
	// open holds what each user has open, and calls counts all connections, the agent's too.
	open        map[uint32]openCalls
	calls       int
	stopHealth  context.CancelFunc
	inheritance inheritance
	stage       stage
	// shuttingDown is set while the runs have their KillWait, and closing once they are to be killed.
	shuttingDown, closing bool
	// rebootIssued is that of the latest order to reboot.
	rebootIssued int64
}

// New prepares a keeper, after ending whatever a dead one left running.
func New(opts Options) (*Keeper, error) {
	cgroups, err := cgroup.Open(opts.cgroupOptions())
	if err != nil {
		return nil, err
	}
	spool, err := newSpool(opts.Spool, opts.Predecessor == nil)
	if err == nil {
		err = linkCommands(opts)
	}
	if err != nil {
		cgroups.Close()
		return nil, err
	}
	gpus, machine := newGPUWatch(opts.Machine)
	k := &Keeper{
		Options: opts, cgroups: cgroups, folders: tmpdir.New(opts.Cluster), spool: spool, reports: newReporter(), gpus: gpus,
		host: &api.Host{
			Name: opts.Host, Incarnation: rand.Text(), Machine: machine,
			KeeperStart: time.Now().Unix(), Version: api.Version, Containment: cgroups.Method(),
		},
		runs: map[runID]*run{}, latest: map[uint32]*run{}, arrival: make(chan struct{}),
		recentEnds: [2]map[uint32]*hostpb.RunEnd{{}, {}}, links: map[linkID]*session{}, open: map[uint32]openCalls{},
		queuedForHelpers: map[uint32]*atomic.Int64{}, farBranches: map[branchID]farBranch{}, stopHealth: func() {},
	}
	k.health.faults, k.health.streaks = map[string]*hostFault{}, map[string]streak{}
	k.config.Store(k.newConfig(&api.Config{}))
	if opts.Predecessor != nil {
		if err := k.inherit(); err != nil {
			k.close()
			return nil, err
		}
	}
	return k, nil
}

// cgroupOptions names the host too, as several hosts of one cluster may share a kernel.
func (o Options) cgroupOptions() cgroup.Options {
	return cgroup.Options{Cluster: o.Cluster + "-" + o.Host}
}

// linkCommands puts links to our commands in Bin, for the PATH of jobs. It replaces each by a rename, as a predecessor's jobs
// are using them.
func linkCommands(opts Options) error {
	if err := os.MkdirAll(opts.Bin, 0o755); err != nil {
		return err
	}
	draft := filepath.Join(opts.Bin, "."+rand.Text())
	for _, name := range opts.Commands {
		if err := os.Symlink(opts.Executable, draft); err != nil {
			return err
		}
		if err := os.Rename(draft, filepath.Join(opts.Bin, name)); err != nil {
			return err
		}
	}
	return nil
}

// Serve answers calls until ctx ends, or a successor has let it drain. It then kills every run, and returns once they are gone.
func (k *Keeper) Serve(ctx context.Context, listener net.Listener) {
	ctx, k.exit = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { listener.Close() })
	go k.watchGPUs(ctx)
	if k.Predecessor != nil {
		k.relaying.Go(k.relayPredecessor)
	}
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			break
		}
		if err != nil {
			slog.Warn("cannot accept a call", "error", err)
			time.Sleep(100 * time.Millisecond) // out of descriptors, until a task ends
			continue
		}
		go k.answer(conn)
	}
	k.close()
}

func (k *Keeper) close() {
	k.mu.Lock()
	k.closing = true
	k.stopHealth()
	for _, r := range k.runs {
		cause := fmt.Sprintf("the keeper of %s was stopped", k.Host)
		stop := &hostpb.StepStop{State: api.JobState_CANCELLED, DueTo: dueTo(api.JobState_NODE_FAIL), Cause: cause}
		r.halt(stop, &hostpb.RunEnd{State: api.JobState_NODE_FAIL, Cause: cause})
		r.abandonPeers(cause)
	}
	for _, r := range k.notifications.running {
		r.halt(&hostpb.StepStop{State: api.JobState_CANCELLED}, &hostpb.RunEnd{})
	}
	k.mu.Unlock()
	if !within(5*time.Second, k.running.Wait) {
		slog.Warn("stopping before every job has ended")
	}
	k.reports.detach(nil)
	k.cgroups.Close()
	k.folders.Close()
	_ = os.RemoveAll(k.spool.dir) // the next keeper clears it too
}

// within reports whether fn returns in time. If not, it goes on in the background.
func within(limit time.Duration, fn func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn()
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}

// seconds converts without overflow.
func seconds(n int64) time.Duration {
	const century = 100 * 365 * 24 * 3600
	return time.Duration(min(n, century)) * time.Second
}
