package pmi

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/mpi/mpitest"
)

func TestLibpmixGetsEveryKey(t *testing.T) {
	const common = `step pmix.univ.size=3 pmix.app.size=3 pmix.nlist=node0,node1 pmix.anlmap=(vector,(0,2,1))
rank pmix.grank=0 pmix.apprank=0 pmix.appnum=0 pmix.hname=node0 pmix.nodeid=0 pmix.lrank=0
rank pmix.grank=1 pmix.apprank=1 pmix.appnum=0 pmix.hname=node1 pmix.nodeid=1 pmix.lrank=0
rank pmix.grank=2 pmix.apprank=2 pmix.appnum=0 pmix.hname=node0 pmix.nodeid=0 pmix.lrank=1
node0 0 2
node1 1
here pmix.lpeers=`
	const want = common + "0,2 HT0\n" + common + "1 HT0-1\n" + common + "0,2 HT1\n"
	debian, _ := filepath.Glob("/usr/lib/*/pmix2")
	if debian == nil {
		t.Skip("needs libpmix-dev")
	}
	// conda-forge's Open MPI 5 comes with PMIx 5, but not with its headers. Debian's is PMIx 4.
	conda := filepath.Join(mpitest.OpenMPI5().Tool(t, "mpicc"), "../../lib")
	program := mpitest.Library{}.BuildWith(t, "gcc", "testdata/keys.c", "-I"+debian[0]+"/include", "-lpmix")
	for name, env := range map[string][]string{"pmix4": nil, "pmix5": {"LD_LIBRARY_PATH=" + conda}} {
		t.Run(name, func(t *testing.T) {
			cpus := map[int][]uint32{0: {0}, 1: {0, 1}, 2: {1}}
			ts := newTestStep(t, Config{NodeOfRank: []int{0, 1, 0}, CPUsOfRank: cpus})
			if got := ts.run(t, env, program); got != want {
				t.Errorf("got\n%swant\n%s", got, want)
			}
		})
	}
}

func TestUnboundRankIsWhereTheServerIs(t *testing.T) {
	status, err := os.ReadFile("/proc/self/status")
	check(t, err)
	_, allowed, _ := strings.Cut(string(status), "Cpus_allowed_list:\t")
	allowed, _, _ = strings.Cut(allowed, "\n")
	if got := string(places{}.locality(nil)[0].value); !strings.HasSuffix(got, ":HT"+allowed+"\x00") {
		t.Errorf("got %q with the CPUs %s", got, allowed)
	}
}

func TestRing(t *testing.T) {
	ts := newTestStep(t, Config{NodeOfRank: []int{0, 1, 1}, Descriptor: true})
	peers := []peer{ts.connect(t, 0), ts.connect(t, 1), ts.connect(t, 2)}
	for _, p := range peers {
		p.init(2)
	}
	for round := range 2 {
		for rank, p := range peers {
			p.send2(fmt.Sprintf("cmd=ring;ring-count=1;ring-left=l%d.%d;ring-right=r%[1]d.%d;", rank, round))
		}
		for rank, p := range peers {
			reply, err := readPMI2(p.in)
			check(t, err)
			got := fmt.Sprintln(reply["ring-count"], reply["ring-left"], reply["ring-right"])
			if want := fmt.Sprintf("%d r%d.%d l%d.%[3]d\n", rank, (rank+2)%3, round, (rank+1)%3); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
}

func TestFloodEndsItsStep(t *testing.T) {
	frame := func(body packer) []byte { return append(packer{}.u32(0).u32(1).u32(len(body)).u32(0), body...) }
	large := make([]byte, 3<<20)
	commit := frame(append(append(append(packer{}.one(), cmdCommit).one(), scopeLocal).one(), 1).object(large))
	get := func(st *Step, rank int) packer {
		return append(packer{}.one(), cmdGet).one().text(string(st.name)).one().u32(rank).one().size(0)
	}
	for name, request := range map[string]func(*Step) []byte{
		"replies that are not read":      func(st *Step) []byte { return frame(get(st, 0)) },
		"requests that are not answered": func(st *Step) []byte { return frame(append(get(st, 1), large...)) },
	} {
		t.Run(name, func(t *testing.T) {
			ts := newTestStep(t, Config{NodeOfRank: []int{0, 0}})
			st := ts.nodes[0]
			ours, theirs := net.Pipe()
			defer theirs.Close()
			converse := func(c *client) error { return (&pmixClient{client: c}).converse() }
			go func() {
				defer ours.Close()
				st.ranks[0].serve(ours, bufio.NewReader(ours), converse)
			}()
			_, err := io.ReadFull(theirs, make([]byte, 8))
			check(t, err)
			_, err = theirs.Write(commit)
			for i := 0; i < 30 && err == nil; i++ {
				_, err = theirs.Write(request(st))
			}
			if got := <-ts.aborts; got != "0 1 the ranks of one node have over 66 MiB of PMI requests, replies and data" {
				t.Errorf("got %q", got)
			}
		})
	}
}
