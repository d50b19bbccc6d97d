package keeper

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/host/hardware"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const timeout = time.Minute

// rig is a keeper on each of some hosts, with the test as their controller and their agents. Each host has one node of its name.
type rig struct {
	*testing.T
	dir    string
	config *api.Config
	hosts  map[string]*testHost

	mu      sync.Mutex
	tunnels []tunnel
	// silent holds the hosts that are cut off from the others.
	silent map[string]bool
}

type tunnel struct {
	net.Conn
	from, to string
}

type testHost struct {
	socket string
	keeper *Keeper
	stop   func()
	conn   *wire.Conn
	hello  *hostpb.Hello
	// seen gathers what has been reported on this link.
	seen *hostpb.Report
}

func newRig(t *testing.T, policy *api.LaunchPolicy, names ...string) *rig {
	t.Parallel()
	machine, err := hardware.Local()
	if err != nil {
		t.Fatal(err)
	}
	g := &rig{T: t, dir: t.TempDir(), config: &api.Config{Mode: api.Mode_EMULATED, Launch: policy}, hosts: map[string]*testHost{}}
	for _, name := range names {
		k, err := New(Options{
			Cluster: "test" + rand.Text(), Host: name,
			Machine: machine, Bin: g.path(name + "/bin"), Spool: g.path(name + "/spool"),
			DialNode: func(_ context.Context, _ []byte, node string) (net.Conn, error) {
				return g.tunnel(node, &hostpb.RemoteCaller{Host: name, JobId: 7})
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		h := &testHost{keeper: k, socket: "@sluice-test-" + rand.Text()}
		listener, err := net.Listen("unix", h.socket)
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(context.Background())
		var serving sync.WaitGroup
		serving.Go(func() { k.Serve(ctx, listener) })
		h.stop = func() { cancel(); serving.Wait() }
		t.Cleanup(h.stop)
		g.hosts[name] = h
	}
	for _, name := range names {
		g.connect(name)
	}
	return g
}

func (g *rig) path(name string) string { return filepath.Join(g.dir, name) }

func (g *rig) check(err error) {
	g.Helper()
	if err != nil {
		g.Fatal(err)
	}
}

// connect opens a new link to a keeper, as an agent does after a restart.
func (g *rig) connect(name string) {
	h := g.hosts[name]
	raw, err := net.Dial("unix", h.socket)
	g.check(err)
	g.check(raw.SetDeadline(time.Now().Add(timeout)))
	h.conn, h.seen = wire.New(raw), &hostpb.Report{}
	g.check(h.conn.Send(&hostpb.KeeperCall{WireVersion: api.WireVersion, Purpose: &hostpb.KeeperCall_Agent{Agent: true}}))
	first := &hostpb.Report{}
	g.check(h.conn.Receive(first))
	h.hello = first.Hello
	g.order(name, &hostpb.Order{Config: g.config})
}

// tunnel joins a caller to a host's keeper through two relays.
func (g *rig) tunnel(host string, who *hostpb.RemoteCaller) (net.Conn, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.silent[host] || g.silent[who.Host] {
		return nil, errors.New("no route to host")
	}
	far, err := net.Dial("unix", g.hosts[host].socket)
	if err != nil {
		return nil, err
	}
	preface := &hostpb.KeeperCall{WireVersion: api.WireVersion, Purpose: &hostpb.KeeperCall_Relayed{Relayed: who}}
	if err := wire.New(far).Send(preface); err != nil {
		return nil, err
	}
	own, near := net.Pipe()
	left, right := net.Pipe()
	go wire.Relay(near, left)
	go wire.Relay(far, right)
	g.tunnels = append(g.tunnels, tunnel{left, who.Host, host})
	return own, nil
}

// cutTunnels does what the death of the agents does.
func (g *rig) cutTunnels() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, conn := range g.tunnels {
		conn.Close()
	}
	g.tunnels = nil
}

// silence does what a cut cable does.
func (g *rig) silence(hosts ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.silent = map[string]bool{}
	for _, host := range hosts {
		g.silent[host] = true
	}
	for _, conn := range g.tunnels {
		if g.silent[conn.from] || g.silent[conn.to] {
			conn.Close()
		}
	}
}

func (g *rig) order(host string, order *hostpb.Order) {
	g.Helper()
	g.check(g.hosts[host].conn.Send(order))
}

func (g *rig) job(kind api.JobKind, hosts ...string) *api.Job {
	j := &api.Job{
		Id: 7, Kind: kind, State: api.JobState_RUNNING,
		TimeLimit: -1, Owner: &api.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())},
		Program: &api.Program{WorkDir: g.dir, Stdout: "out"}, Allocation: &api.Allocation{Nodes: strings.Join(hosts, ",")},
	}
	for _, host := range hosts {
		j.Allocation.Shares = append(j.Allocation.Shares, &api.Share{
			Node: host, Host: host, Layout: &api.Layout{Sockets: 1, CoresPerSocket: 2, ThreadsPerCore: 1},
			Cpus: []uint64{3}, UsableCpus: 2, Tasks: 1,
		})
	}
	return j
}

// run orders a job on all its hosts.
func (g *rig) run(j *api.Job, script string) {
	g.Helper()
	for _, share := range j.Allocation.Shares {
		g.order(share.Host, &hostpb.Order{
			Runs: []*hostpb.Run{{Job: j, Script: []byte("#!/bin/sh\n" + script), Environment: []string{"PATH=/usr/bin:/bin"}}},
		})
	}
}

// change orders a job again in a new state.
func (g *rig) change(j *api.Job, state api.JobState) {
	g.Helper()
	j = job.Copy(j)
	j.State = state
	j.Completing = !job.Active(j)
	g.run(j, "")
}

// end reads a host's reports up to the next end of a run.
func (g *rig) end(host string) *hostpb.RunEnd {
	g.Helper()
	for h := g.hosts[host]; ; {
		report := &hostpb.Report{}
		g.check(h.conn.Receive(report))
		h.seen.Sequence = max(h.seen.Sequence, report.Sequence)
		h.seen.Steps, h.seen.Troubles = append(h.seen.Steps, report.Steps...), append(h.seen.Troubles, report.Troubles...)
		if len(report.Ends) > 0 {
			return report.Ends[0]
		}
	}
}

func (g *rig) read(name string) string {
	data, _ := os.ReadFile(g.path(name))
	return string(data)
}

func (g *rig) await(what string, done func() bool) {
	g.Helper()
	for deadline := time.Now().Add(timeout); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			g.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (g *rig) awaitFiles(names ...string) {
	g.Helper()
	g.await(strings.Join(names, ", "), func() bool {
		return !slices.ContainsFunc(names, func(name string) bool { return g.read(name) == "" })
	})
}

// user is the job's owner if offset is 0.
func user(offset uint32, operator bool) *hostpb.RemoteCaller {
	return &hostpb.RemoteCaller{Uid: new(uint32(os.Geteuid()) + offset), Operator: operator, Host: "login"}
}

func (g *rig) dialer(who *hostpb.RemoteCaller) stepio.Dialer {
	return func(context.Context, uint32) (net.Conn, error) { return g.tunnel("a", who) }
}

type result struct {
	status int
	stderr string
	err    error
}

// srun starts a shell command on each node of job 7, from a login host, as the given caller.
func (g *rig) srun(
	ctx context.Context, who *hostpb.RemoteCaller, command string, stdin io.Reader, stdout io.Writer,
	changes ...func(*hostpb.StepSpec),
) <-chan result {
	spec := &hostpb.StepSpec{JobId: 7, OwnJob: true, Argv: []string{"sh", "-c", command}, Program: &api.Program{WorkDir: g.dir}}
	for _, change := range changes {
		change(spec)
	}
	done := make(chan result, 1)
	go func() {
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, errors.New("the step took too long"))
		defer cancel()
		var stderr lockedBuffer
		exit, err := stepio.Run(ctx, stepio.Options{
			Parts: []*hostpb.StepSpec{spec},
			Dial:  g.dialer(who),
			Stdin: stdin, Stdout: stdout, Stderr: &stderr,
		})
		done <- result{job.Status(exit), stderr.String(), err}
	}()
	return done
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(data)
}

func (b *lockedBuffer) WriteString(text string) (int, error) { return b.Write([]byte(text)) }

// state is the kernel's letter for the process whose id is in a file, or empty if it is gone.
func (g *rig) state(pidFile string) string {
	if stat, ok := proc.ReadStat(int(proc.Number(g.read(pidFile)))); ok && stat.State != "Z" {
		return stat.State
	}
	return ""
}
