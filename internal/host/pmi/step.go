package pmi

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// Config describes a step, and one node's part in it.
type Config struct {
	JobID, StepID uint32
	// Scratch is the folder in which the step gets one for shared memory. With "", it is os.TempDir().
	Scratch string
	// Nodes names the step's nodes. NodeOfRank and Node, which is this one, index it.
	Nodes      []string
	NodeOfRank []int
	Node       int
	// CPUsOfRank holds the real CPUs of those of this node's ranks that are bound.
	CPUsOfRank map[int][]uint32
	// Emulated and Oversubscribed choose settings, as for Environ.
	Emulated, Oversubscribed bool
	// Descriptor offers PMI on an inherited descriptor, which Slurm's libpmi2 needs
	// (--mpi=pmi2), and not on the port, which serves any number of programs in a task.
	Descriptor bool
	// Send carries a message, in order, to another node's Step.Deliver. It must not
	// block, nor call Deliver itself.
	Send func(node int, message []byte)
	// SendAll, if set, is Send for all the nodes at once. This one may get the message too. Such messages keep their order among
	// themselves.
	SendAll func(message []byte)
	// Abort asks, at most once, that the whole step be ended with an exit code from 0 to 255.
	// The rank's request is answered when Abort returns.
	Abort func(rank, code int, message string)
}

// Step serves one step's ranks on one node.
type Step struct {
	Config
	server  *Server
	name    stepName
	address string
	scratch string
	ranks   map[int]*rank // on this node
	local   []int         // their numbers, in order
	aborted sync.Once
	done    chan struct{}
	held    atomic.Int64 // bytes, see hold
	flooded atomic.Bool

	// These are worked out when a rank first asks, as most steps have no use for them.
	ranksOn func() [][]int
	mapping func() (string, bool)
	jobData func() packer

	mu        sync.Mutex
	closed    bool
	clients   map[*client]struct{}
	leftovers []string // files that ranks asked to have removed
	exchange
}

// rank is one task on this node. The step's lock guards what changes.
type rank struct {
	step      *Step
	number    int
	id        int
	requests  chan struct{} // one for each request that is not yet answered
	clients   int
	sessions  int // programs that have initialised and not finalised
	exited    bool
	committed map[byte][]byte // by scope; nil before the first commit
	readers   []func()        // wait for the first commit
}

const (
	maxClientsPerRank = 256
	// exitGrace is how long a rank that dropped its connection has to exit, and so to
	// give the step its own exit code, before the step is ended for it.
	exitGrace = 2 * time.Second
)

// NewStep prepares a node for its tasks of a step.
func (s *Server) NewStep(cfg Config) (*Step, error) {
	st := &Step{
		Config: cfg, server: s, name: stepName(fmt.Sprintf("sluice.%s.%d.%d", s.cluster, cfg.JobID, cfg.StepID)),
		ranks: map[int]*rank{}, done: make(chan struct{}),
	}
	st.ranksOn, st.jobData = sync.OnceValue(st.ranksByNode), sync.OnceValue(st.describe)
	st.mapping = sync.OnceValues(func() (string, bool) {
		// Without a mapping, a library finds its neighbours by their host names.
		mapping := processMapping(st.NodeOfRank)
		return mapping, len(mapping) < maxValue
	})
	for number, node := range cfg.NodeOfRank {
		if node < 0 || node >= len(cfg.Nodes) {
			return nil, fmt.Errorf("rank %d is on node %d of %d", number, node, len(cfg.Nodes))
		}
		if node == cfg.Node {
			st.ranks[number] = &rank{step: st, number: number, requests: make(chan struct{}, maxRequestsPerRank)}
			st.local = append(st.local, number)
		}
	}
	if len(st.local) == 0 {
		return nil, errors.New("the step has no task on this node")
	}
	var err error
	if st.scratch, err = os.MkdirTemp(cfg.Scratch, scratchName); err != nil {
		return nil, fmt.Errorf("making the step's scratch folder: %w", err)
	}
	if err := s.register(st); err != nil {
		removeScratch(st.scratch, nil)
		return nil, fmt.Errorf("listening for MPI ranks: %w", err)
	}
	return st, nil
}

// Exited records the end of a task, or its failure to start. It reports whether
// the task left other ranks stranded, having initialised MPI and not finalised it.
func (st *Step) Exited(number int) (unfinished bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	r := st.ranks[number]
	if r == nil {
		return false
	}
	r.exited = true
	r.wakeReaders()
	if r.sessions > 0 {
		return len(st.NodeOfRank) > 1
	}
	st.reportGone(number)
	return false
}

// Close drops the ranks' connections and removes their files.
func (st *Step) Close() {
	st.mu.Lock()
	if st.closed {
		st.mu.Unlock()
		return
	}
	st.closed = true
	close(st.done)
	for c := range st.clients {
		c.conn.Close()
	}
	leftovers := st.leftovers
	st.mu.Unlock()
	st.server.unregister(st)
	removeScratch(st.scratch, leftovers)
}

// abort must be called without the lock.
func (st *Step) abort(rank, code int, message string) {
	st.aborted.Do(func() {
		if code != 0 && code&0xff == 0 {
			code = 1 // a failure must not wrap around to success
		}
		st.Abort(rank, code&0xff, message)
	})
}

// client is one connection of a rank.
type client struct {
	*rank
	conn        net.Conn
	in          *bufio.Reader
	initialised bool
}

// serve runs a conversation to its end. If the program hangs up without finalising, its task has exitGrace to exit.
func (r *rank) serve(conn net.Conn, in *bufio.Reader, converse func(*client) error) {
	st, c := r.step, &client{rank: r, conn: conn, in: in}
	st.mu.Lock()
	if st.closed || r.clients >= maxClientsPerRank {
		st.mu.Unlock()
		return
	}
	if st.clients == nil {
		st.clients = map[*client]struct{}{}
	}
	st.clients[c] = struct{}{}
	r.clients++
	st.mu.Unlock()

	err := converse(c)
	if refused, ok := errors.AsType[refusal](err); ok {
		st.abort(r.number, 1, string(refused))
	}

	st.mu.Lock()
	defer st.mu.Unlock()
	delete(st.clients, c)
	r.clients--
	if c.initialised && len(st.NodeOfRank) > 1 {
		time.AfterFunc(exitGrace, r.abortIfLingering)
	}
}

// refusal is a request that we cannot serve. It aborts the step, as the library would wait for an answer for ever.
type refusal string

func (r refusal) Error() string { return string(r) }

const errSpawn = refusal("MPI_Comm_spawn is not supported: start every rank with srun, or use mpirun inside the allocation")

// abortIfLingering ends the step if an MPI program has died but its task has not, as when a script runs it and goes on.
func (r *rank) abortIfLingering() {
	r.step.mu.Lock()
	lingers := !r.exited && !r.step.closed
	r.step.mu.Unlock()
	if lingers {
		r.step.abort(r.number, 1, "its MPI program ended without calling MPI_Finalize")
	}
}

// setInitialised records the start or the orderly end of a program's use of MPI.
func (c *client) setInitialised(on bool) {
	c.step.mu.Lock()
	defer c.step.mu.Unlock()
	switch {
	case on && !c.initialised:
		c.sessions++
	case !on && c.initialised:
		c.sessions--
	}
	c.initialised = on
}
