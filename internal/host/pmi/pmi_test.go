package pmi

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/test/mpi/mpitest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testStep is a step on emulated nodes that pass their messages through channels.
type testStep struct {
	Config
	nodes  []*Step
	aborts chan string
}

func newTestStep(t testing.TB, cfg Config) *testStep {
	return newTestStepOf(t, uint32(os.Geteuid()), cfg)
}

func newTestStepOf(t testing.TB, uid uint32, cfg Config) *testStep {
	server := NewServer("test" + rand.Text()[:8])
	server.uid = uid
	t.Cleanup(server.Close)
	ts := &testStep{Config: cfg, aborts: make(chan string, len(cfg.NodeOfRank))}
	var inboxes []chan []byte
	for node := range slices.Max(cfg.NodeOfRank) + 1 {
		cfg.Nodes = append(cfg.Nodes, fmt.Sprint("node", node))
		inboxes = append(inboxes, make(chan []byte, 1000))
	}
	cfg.Emulated, cfg.Oversubscribed = true, true
	cfg.Send = func(node int, m []byte) { inboxes[node] <- m }
	cfg.Abort = func(rank, code int, message string) { ts.aborts <- fmt.Sprintf("%d %d %s", rank, code, message) }
	for node, inbox := range inboxes {
		cfg.Node = node
		st, err := server.NewStep(cfg)
		check(t, err)
		t.Cleanup(st.Close)
		ts.nodes = append(ts.nodes, st)
		go func() {
			for m := range inbox {
				if err := st.Deliver(m); err != nil {
					panic(err)
				}
			}
		}()
	}
	return ts
}

func (ts *testStep) nodeOf(rank int) *Step { return ts.nodes[ts.NodeOfRank[rank]] }

// run starts every rank, and returns their output in order once all have ended well.
func (ts *testStep) run(t *testing.T, env []string, argv ...string) string {
	env = slices.Concat(os.Environ(), env, []string{"SLURM_JOBID=1", "SLURM_STEP_ID=0", "SLURM_NODELIST=node0"})
	var commands []*exec.Cmd
	for rank := range ts.NodeOfRank {
		task, err := ts.nodeOf(rank).Task(rank, env, 3)
		check(t, err)
		cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		cmd.Env, cmd.Stdout, cmd.Stderr = task.Env, &bytes.Buffer{}, os.Stderr
		if task.File != nil {
			cmd.ExtraFiles = []*os.File{task.File}
			defer task.File.Close()
		}
		check(t, cmd.Start())
		commands = append(commands, cmd)
	}
	var out strings.Builder
	for rank, cmd := range commands {
		check(t, cmd.Wait())
		if ts.nodeOf(rank).Exited(rank) {
			t.Errorf("rank %d counts as unfinished", rank)
		}
		fmt.Fprint(&out, cmd.Stdout)
	}
	if len(ts.aborts) > 0 {
		t.Error("aborted:", <-ts.aborts)
	}
	return out.String()
}

func TestRealLibrariesTwiceInOneStep(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, lib mpitest.Library) {
		ts := newTestStep(t, Config{NodeOfRank: []int{0, 1, 0}})
		got := ts.run(t, lib.Env, "sh", "-c", "$0 >/dev/null && $0", lib.Build(t, "testdata/ranks.c"))
		if want := "0 of 3, sum 3, 2 here\n1 of 3, sum 3, 1 here\n2 of 3, sum 3, 2 here\n"; got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
		ts.nodes[0].Close()
		if _, err := os.Stat(ts.nodes[0].scratch); err == nil {
			t.Error("the scratch folder is still there")
		}
	})
}

// peer plays a rank's library.
type peer struct {
	t *testing.T
	net.Conn
	in *bufio.Reader
}

func (ts *testStep) connect(t *testing.T, rank int) peer {
	task, err := ts.nodeOf(rank).Task(rank, nil, 3)
	check(t, err)
	var conn net.Conn
	if task.File != nil {
		defer task.File.Close()
		conn, err = net.FileConn(task.File)
	} else {
		conn, err = net.Dial("tcp", ts.nodeOf(rank).address)
	}
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return peer{t, conn, bufio.NewReader(conn)}
}

func (p peer) init(version int) {
	fmt.Fprintf(p, "cmd=init pmi_version=%d pmi_subversion=0\n", version)
	_, err := p.in.ReadString('\n')
	check(p.t, err)
}

func (p peer) send2(body string) { fmt.Fprintf(p, "%-6d%s", len(body), body) }

func (p peer) expect2(key, want string) {
	p.t.Helper()
	reply, err := readPMI2(p.in)
	if check(p.t, err); reply[key] != want || reply["rc"] != "0" {
		p.t.Errorf("got %v, want %s=%s", reply, key, want)
	}
}

func TestPMI2(t *testing.T) {
	ts := newTestStep(t, Config{NodeOfRank: []int{0, 1, 1}, Descriptor: true})
	var peers []peer
	for rank := range ts.NodeOfRank {
		p := ts.connect(t, rank)
		p.init(2)
		p.send2("cmd=fullinit;")
		p.expect2("rank", fmt.Sprint(rank))
		p.send2(fmt.Sprintf("cmd=kvs-put;key=k%d;value=a;;b%d;", rank, rank))
		p.expect2("cmd", "kvs-put-response")
		p.send2("cmd=kvs-fence;")
		peers = append(peers, p)
	}
	for _, p := range peers {
		p.expect2("cmd", "kvs-fence-response")
		p.send2("cmd=kvs-get;key=k2;")
		p.expect2("value", "a;b2")
	}
	peers[1].send2("cmd=info-getnodeattr;key=segment;wait=TRUE;")
	peers[2].send2("cmd=info-putnodeattr;key=segment;value=7;")
	peers[1].expect2("value", "7")
	peers[0].send2("cmd=info-getnodeattr;key=segment;wait=FALSE;")
	peers[0].expect2("found", "FALSE")
	peers[0].send2("cmd=finalize;")
	peers[0].expect2("cmd", "finalize-response")
	if ts.nodeOf(0).Exited(0) || !ts.nodeOf(1).Exited(1) {
		t.Error("only the rank that did not finalise is unfinished")
	}
}

func TestNothingWaitsForEver(t *testing.T) {
	for want, act := range map[string]func(*testStep, peer){
		"0 1 it ended while": func(ts *testStep, p peer) {
			ts.nodeOf(0).Exited(0)
			ts.nodeOf(0).Close()
			fmt.Fprintln(p, "cmd=barrier_in")
		},
		"2 1 it ended while":  func(ts *testStep, p peer) { fmt.Fprintln(p, "cmd=barrier_in"); ts.nodeOf(2).Exited(2) },
		"1 1 its MPI program": func(_ *testStep, p peer) { p.Close() },
		"1 42 MPI_Abort":      func(_ *testStep, p peer) { fmt.Fprintln(p, "cmd=abort exitcode=42") },
		"1 1 MPI_Abort":       func(_ *testStep, p peer) { fmt.Fprintln(p, "cmd=abort exitcode=256") },
		"1 1 MPI_Comm_spawn":  func(_ *testStep, p peer) { fmt.Fprintln(p, "mcmd=spawn") },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			ts := newTestStep(t, Config{NodeOfRank: []int{0, 1, 2}, Descriptor: true})
			p := ts.connect(t, 1)
			p.init(1)
			act(ts, p)
			if got := <-ts.aborts; !strings.HasPrefix(got, want) {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestOnlyTheStepsUserIsServed(t *testing.T) {
	for user, want := range map[int]string{os.Geteuid(): "cmd=initack\n", os.Geteuid() + 1: ""} {
		ts := newTestStepOf(t, uint32(user), Config{NodeOfRank: []int{0}})
		p := ts.connect(t, 0)
		fmt.Fprintf(p, "cmd=initack pmiid=%d\n", ts.nodes[0].ranks[0].id)
		if got, _ := p.in.ReadString('\n'); got != want {
			t.Errorf("step of %v: got %q, want %q", user, got, want)
		}
		if len(ts.aborts) > 0 {
			t.Errorf("a stranger ended the step of %v: %s", user, <-ts.aborts)
		}
	}
}

func TestEnvironKeepsTheUsersSettings(t *testing.T) {
	mine := []string{"OMPI_MCA_btl_tcp_if_exclude=eth0", "UCX_NET_DEVICES=ib0", "PMIX_MCA_gds=hash"}
	inherited := []string{"PMIX_SERVER_URI41=x", "PMI_FD=9", "OMPI_MCA_btl_sm_backing_directory=/dev/shm/" + scratchName + "x"}
	want := append(slices.Clone(mine), "OMPI_MCA_oob_tcp_if_include=lo", "OMPI_MCA_osc=^ucx",
		"FI_TCP_IFACE=lo", "HYDRA_IFACE=lo", "SLUICE_EMULATED=1")
	if os.Geteuid() != 0 {
		want = append(want, namespacedSettings...)
	}
	if got := Environ(slices.Concat(mine, inherited), true, false); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestProcessMappingGivesBackTheLayout(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfN(rapid.IntRange(0, 3), 1, 30).Draw(t, "nodes")
		blocks := strings.Split(processMapping(want), ",(")[1:]
		var got []int
		for i := 0; len(got) < len(want); i++ {
			var first, count, each int
			if _, err := fmt.Sscanf(blocks[i%len(blocks)], "%d,%d,%d", &first, &count, &each); err != nil {
				t.Fatal(err)
			}
			for n := range count * each {
				got = append(got, first+n/each)
			}
		}
		if !slices.Equal(got[:len(want)], want) {
			t.Fatalf("%v gives %v", blocks, got)
		}
	})
}

// FuzzRequests feeds any bytes to each parser, which must come to an end without a panic.
func FuzzRequests(f *testing.F) {
	frame := func(body packer) []byte { return append(packer{}.u32(0).u32(1).u32(len(body)).u32(0), body...) }
	f.Add(frame(append(packer{}.one(), cmdFence).one().size(1).one().text("x").u32(allRanks).one().size(0)))
	f.Add(frame(append(packer{}.one(), cmdGet).one().text("x").one().u32(1).one().size(0)))
	f.Add([]byte("cmd=init pmi_version=2\n14    cmd=kvs-fence;"))
	f.Add([]byte(`{"Version":1,"Kind":"arrived","From":1,"Fence":{"Ranks":[1]}}`))
	server := NewServer("fuzz" + rand.Text()[:8])
	f.Cleanup(server.Close)
	f.Fuzz(func(t *testing.T, input []byte) {
		if len(input) > maxRequestsPerRank {
			return // more could rightly wait for the other rank
		}
		st, err := server.NewStep(Config{
			Nodes: []string{"a", "b"}, NodeOfRank: []int{0, 1}, Send: func(int, []byte) {},
			Abort: func(int, int, string) {},
		})
		check(t, err)
		defer st.Close()
		defer func() { st.leftovers = nil }() // the input must not choose files to delete
		_ = st.Deliver(input)
		server.greetPMIx(bufio.NewReader(bytes.NewReader(input)))
		for _, converse := range []func(*client) error{
			(*client).conversePMI, func(c *client) error { return (&pmixClient{client: c}).converse() },
		} {
			ours, theirs := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, theirs) }()
			st.ranks[0].serve(ours, bufio.NewReader(bytes.NewReader(input)), converse)
			ours.Close()
		}
	})
}
