package keeper

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/host/hardware"
	"github.com/sluice-hpc/sluice/internal/host/pmi"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	ranksPerHost = 20
	// Hosts below realHosts are real keepers: the first, and one that has a sixteenth of the others below it.
	realHosts = 2
	// hostsPerProcess is how many stand-ins the usual limit on open files leaves room for.
	hostsPerProcess = 250
)

// BenchmarkWideStep launches a step whose ranks pass a PMIx fence and exit, and reports the CPU time of the busiest hosts.
//
// Those are keepers in processes of their own, and their figures include their helpers and tasks. Each other host is a stand-in,
// with the keeper's branch and the helper's MPI server, and a goroutine for each rank. No agent stands between them.
// "flat" is a tree of depth one.
func BenchmarkWideStep(b *testing.B) {
	for _, hosts := range []int{500, 5000} {
		for name, width := range map[string]uint32{"tree": step.DefaultTreeWidth, "flat": uint32(hosts)} {
			b.Run(fmt.Sprint(hosts, "/", name), func(b *testing.B) {
				for b.Loop() {
					runWideStep(b, hosts, width)
				}
			})
		}
	}
}

func runWideStep(b *testing.B, hosts int, width uint32) {
	b.StopTimer()
	site, dir := wideSite("@sluice-wide-"+rand.Text()), b.TempDir()
	j := &api.Job{
		Id: 7, Kind: api.JobKind_INTERACTIVE, State: api.JobState_RUNNING, TimeLimit: -1, Allocation: &api.Allocation{},
		Owner: &api.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}, Program: &api.Program{WorkDir: dir},
		Resources: &api.Resources{Tasks: uint32(hosts * ranksPerHost)},
	}
	for i := range hosts {
		j.Allocation.Shares = append(j.Allocation.Shares, &api.Share{
			Node: wideHost(i), Host: wideHost(i), Cpus: []uint64{1<<ranksPerHost - 1}, UsableCpus: ranksPerHost,
			Layout: &api.Layout{Sockets: 1, CoresPerSocket: ranksPerHost, ThreadsPerCore: 1}, Tasks: ranksPerHost,
		})
	}
	j.Allocation.Nodes = job.NodeList(j.Allocation.Shares)
	// The grant is only carried here. A real one has about so many bytes for each host.
	order := &hostpb.Order{
		Config: &api.Config{Mode: api.Mode_EMULATED, Launch: &api.LaunchPolicy{TreeWidth: width}},
		Runs:   []*hostpb.Run{{Job: j, Grant: make([]byte, 40*hosts)}},
	}
	first, second := site.start(b, "keeper", dir, 0), site.start(b, "keeper", dir, 1)
	for i := realHosts; i < hosts; i += hostsPerProcess {
		defer site.start(b, "stand-ins", dir, i)()
	}
	for i := range realHosts {
		agent := wire.New(must(net.Dial("unix", site.socket(i))))
		defer agent.Close()
		call := &hostpb.KeeperCall{WireVersion: api.WireVersion, Purpose: &hostpb.KeeperCall_Agent{Agent: true}}
		if err := errors.Join(agent.Send(call), agent.Send(order)); err != nil {
			b.Fatal(err)
		}
	}
	b.StartTimer()
	var out lockedBuffer
	before := ownCPU()
	exit, err := stepio.Run(b.Context(), stepio.Options{
		Parts: []*hostpb.StepSpec{{
			JobId: 7, OwnJob: true, Resources: j.Resources, Argv: []string{must(os.Executable()), wideRole, "rank"},
			Program: &api.Program{WorkDir: dir},
		}},
		Dial:  func(context.Context, uint32) (net.Conn, error) { return net.Dial("unix", site.socket(0)) },
		Stdin: strings.NewReader(""), Stdout: &out,
	})
	b.StopTimer()
	if passed := strings.Count(out.String(), "\n"); err != nil || job.Status(exit) != 0 || passed != hosts*ranksPerHost {
		b.Errorf("%d ranks passed the fence, and srun ended with %v, %v", passed, exit, err)
	}
	b.ReportMetric((ownCPU() - before).Seconds(), "srun-cpu-s")
	b.ReportMetric(first().Seconds(), "first-host-cpu-s")
	b.ReportMetric(second().Seconds(), "second-host-cpu-s")
	b.StartTimer()
}

func ownCPU() time.Duration {
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &clock) // every Linux has it
	return time.Duration(clock.Nano())
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func wideHost(i int) string { return fmt.Sprint("n", i) }

// wideSite begins the names of the hosts' sockets.
type wideSite string

func (site wideSite) socket(host int) string {
	if host >= realHosts {
		host -= (host - realHosts) % hostsPerProcess
	}
	return fmt.Sprint(site, host)
}

func (site wideSite) dialer(from string) nodeDialer {
	return func(_ context.Context, _ []byte, node string) (net.Conn, error) {
		conn, err := net.Dial("unix", site.socket(must(strconv.Atoi(node[1:]))))
		if err != nil {
			return nil, err
		}
		return conn, wire.New(conn).Send(relayedCall(caller{peer: from, job: 7}))
	}
}

// wideRole, as its first argument, has the test's program play a part in the benchmark.
const wideRole = "wide-role"

// start returns once a process serves a host's socket. stop ends it, and returns the CPU time of it and its descendants.
func (site wideSite) start(b *testing.B, role, dir string, host int) (stop func() time.Duration) {
	cmd := exec.CommandContext(b.Context(), must(os.Executable()), wideRole, role, string(site), dir, strconv.Itoa(host))
	cmd.Stderr = os.Stderr
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	must(bufio.NewReader(stdout).ReadString('\n'))
	return func() time.Duration {
		if err := errors.Join(stdin.Close(), cmd.Wait()); err != nil {
			b.Error(err)
		}
		return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
}

func init() {
	if len(os.Args) < 3 || os.Args[1] != wideRole {
		return
	}
	if os.Args[2] == "rank" {
		passFence()
		fmt.Println("passed")
		os.Exit(0)
	}
	site, dir, host := wideSite(os.Args[3]), os.Args[4], must(strconv.Atoi(os.Args[5]))
	listener := must(net.Listen("unix", site.socket(host)))
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	if name := wideHost(host); os.Args[2] == "keeper" {
		k := must(New(Options{
			Cluster: "test" + rand.Text(), Host: name, Machine: must(hardware.Local()), DialNode: site.dialer(name),
			Bin: dir + "/" + name + "/bin", Spool: dir + "/" + name + "/spool",
		}))
		fmt.Println("ready")
		k.Serve(ctx, listener)
	} else {
		go (&standIns{site: site, dir: dir}).serve(listener)
		fmt.Println("ready")
		<-ctx.Done()
	}
	os.Exit(0)
}

// standIns are the hosts of one process. They share one copy of the step's world, as 5,000 would not fit one machine.
type standIns struct {
	site       wideSite
	dir        string
	once       sync.Once
	world      *hostpb.StepWorld
	nodeOfRank []int
	// turn is held to use files, or thousands of threads would wait for one folder.
	turn sync.Mutex
}

func (s *standIns) serve(listener net.Listener) {
	for {
		conn := wire.ToDaemon(must(listener.Accept()))
		go func() {
			preface, call := &hostpb.KeeperCall{}, &hostpb.KeeperCall{}
			if err := errors.Join(conn.Receive(preface), conn.Receive(call)); err != nil || call.Resume {
				wire.Refuse(conn) // the benchmark is over, and stopping the processes
				return
			}
			launch := call.GetLaunch()
			s.once.Do(func() {
				s.world = launch.World
				for _, node := range s.world.NodeOfRank {
					s.nodeOfRank = append(s.nodeOfRank, int(node))
				}
			})
			launch.World = s.world
			up := &session{Link: wire.NewLink(conn, nil), caller: callerOf(preface.GetRelayed())}
			newBranch(up, up.caller.peer == wideHost(0), launch, s.site.dialer(launch.Share.Node), nil, s.startTasks).serve(up)
		}()
	}
}

func (s *standIns) startTasks(launch *hostpb.NodeLaunch, emit func(*hostpb.StepEvent)) *queue[*hostpb.StepInput] {
	inbox, server := &queue[*hostpb.StepInput]{}, pmi.NewServer("wide")
	send := func(to uint32, message []byte) {
		emit(&hostpb.StepEvent{Node: to, Event: &hostpb.StepEvent_Pmi{Pmi: message}})
	}
	go func() {
		defer server.Close()
		s.turn.Lock()
		mpi := must(server.NewStep(pmi.Config{
			JobID: 7, Scratch: s.dir, Nodes: s.world.Nodes, NodeOfRank: s.nodeOfRank, Node: int(launch.Node), Descriptor: true,
			Send:    func(to int, message []byte) { send(uint32(to), message) },
			SendAll: func(message []byte) { send(step.AllNodes, message) },
			Abort:   func(_, _ int, message string) { log.Fatal(message) },
		}))
		defer func() {
			s.turn.Lock()
			defer s.turn.Unlock()
			mpi.Close()
		}()
		inbox.serve(func(input *hostpb.StepInput) {
			if message := input.GetPmi(); message != nil {
				must(0, mpi.Deliver(message))
			}
		})
		var ranks sync.WaitGroup
		for _, rank := range launch.Share.Tasks {
			file := must(mpi.Task(int(rank), nil, 0)).File
			conn := must(net.FileConn(file))
			file.Close()
			ranks.Go(func() {
				passBarrier(conn)
				mpi.Exited(int(rank))
				emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Output{
					Output: &hostpb.TaskOutput{Rank: rank, Data: []byte("passed\n")},
				}})
				emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Exit{Exit: &hostpb.TaskExit{Rank: rank, Exit: &api.Exit{}}}})
			})
		}
		s.turn.Unlock()
		ranks.Wait()
		emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_NodeEnd{NodeEnd: &hostpb.NodeEnd{Usage: &api.Usage{}}}})
	}()
	return inbox
}

// passBarrier is a stand-in's rank. PMIx would take a port for each, and one machine has too few. So it enters the same fence
// through PMI, which no other host can tell.
func passBarrier(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReaderSize(conn, 128)
	for _, command := range []string{"init", "barrier_in", "finalize"} {
		must(fmt.Fprintf(conn, "cmd=%s\n", command))
		must(in.ReadString('\n'))
	}
}

// passFence says what libpmix says from PMIx_Init to PMIx_Finalize, in a program that commits its address and enters a fence.
func passFence() {
	_, address, _ := strings.Cut(os.Getenv("PMIX_SERVER_URI3"), "://")
	conn := must(net.Dial("tcp4", address))
	pack := func(order binary.ByteOrder, fields ...any) (packed []byte) {
		for _, field := range fields {
			packed = must(binary.Append(packed, order, field))
		}
		return packed
	}
	big := func(fields ...any) []byte { return pack(binary.BigEndian, fields...) }
	read := func(size uint32) []byte {
		data := make([]byte, size)
		must(io.ReadFull(conn, data))
		return data
	}
	greeting := big([]byte("native\x00"), int32(0), byte(0), []byte(os.Getenv("PMIX_NAMESPACE")+"\x00"),
		int32(must(strconv.Atoi(os.Getenv("PMIX_RANK")))), []byte("4.2.2\x00"))
	must(conn.Write(append(pack(binary.NativeEndian, [4]int32{2: int32(len(greeting))}), greeting...)))
	read(8)
	const one, jobData, commit, fence, finalize, sizeType = int32(1), byte(0), byte(2), byte(3), byte(5), uint16(15)
	const remoteScope, addressBytes = byte(2), 200
	requests := [][]byte{
		big(one, jobData),
		big(one, commit, one, remoteScope, one, byte(1), sizeType, uint64(addressBytes), make([]byte, addressBytes)),
		big(one, fence, one, sizeType, uint64(0)),
		big(one, finalize),
	}
	for _, request := range requests {
		must(conn.Write(big([4]int32{2: int32(len(request))}, request)))
		reply := read(binary.BigEndian.Uint32(read(16)[8:]))
		if request[4] != jobData && !bytes.Equal(reply, big(one, int32(0))) {
			log.Fatalf("PMIx command %d is answered with %x", request[4], reply)
		}
	}
}
