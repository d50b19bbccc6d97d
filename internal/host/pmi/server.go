package pmi

import (
	"bufio"
	"errors"
	"math"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// maxUnidentified bounds the connections that have not yet said who they are.
	maxUnidentified = 4096
	greetingTimeout = time.Minute
)

// Server answers the tasks of all steps on one loopback port, which it opens for the first step.
type Server struct {
	cluster string
	// uid is the only user who is served.
	uid          uint32
	unidentified chan struct{}

	mu       sync.Mutex
	listener net.Listener
	closed   bool
	lastID   int
	ranks    map[int]*rank // by the number with which a task introduces itself
	steps    map[stepName][]*Step
}

// stepName is a PMIx namespace. Emulated nodes each have a Step under the same one.
type stepName string

// NewServer serves this process's own user.
func NewServer(cluster string) *Server {
	return &Server{
		cluster:      cluster,
		uid:          uint32(os.Geteuid()),
		unidentified: make(chan struct{}, maxUnidentified),
		ranks:        map[int]*rank{},
		steps:        map[stepName][]*Step{},
	}
}

// Close stops listening. Steps are closed by their owners.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.listener != nil {
		s.listener.Close()
	}
}

func (s *Server) register(st *Step) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	if s.listener == nil {
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			return err
		}
		s.listener = listener
		go s.accept()
	}
	st.address = s.listener.Addr().String()
	s.steps[st.name] = append(s.steps[st.name], st)
	for _, r := range st.ranks {
		for r.id == 0 || s.ranks[r.id] != nil {
			s.lastID = s.lastID%math.MaxInt32 + 1
			r.id = s.lastID
		}
		s.ranks[r.id] = r
	}
	return nil
}

func (s *Server) unregister(st *Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range st.ranks {
		delete(s.ranks, r.id)
	}
	var others []*Step
	for _, other := range s.steps[st.name] {
		if other != st {
			others = append(others, other)
		}
	}
	s.steps[st.name] = others
	if others == nil {
		delete(s.steps, st.name)
	}
}

func (s *Server) rankByID(id int) *rank {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ranks[id]
}

func (s *Server) rankByName(name stepName, number int) *rank {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range s.steps[name] {
		if r := st.ranks[number]; r != nil {
			return r
		}
	}
	return nil
}

func (s *Server) accept() {
	for {
		s.unidentified <- struct{}{}
		conn, err := s.listener.Accept()
		if err == nil {
			go s.serve(conn)
			continue
		}
		<-s.unidentified
		if errors.Is(err, net.ErrClosed) {
			return
		}
		time.Sleep(100 * time.Millisecond) // out of descriptors
	}
}

// serve learns which rank a connection claims to be, and believes it only of the step's user.
func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReaderSize(conn, maxLine)
	_ = conn.SetReadDeadline(time.Now().Add(greetingTimeout))
	greet := s.greetPMIx
	if start, _ := in.Peek(4); string(start) == "cmd=" {
		greet = s.greetPMI
	}
	r, converse := greet(in)
	trusted := r != nil && belongsTo(conn, s.uid)
	<-s.unidentified
	if trusted {
		_ = conn.SetReadDeadline(time.Time{})
		r.serve(conn, in, converse)
	} else if r != nil {
		// If the kernel cannot find even our own listener, it cannot look up sockets at all. Every rank would be turned
		// away, and its library could not say why.
		if _, err := findSocket(s.listener.Addr().(*net.TCPAddr), &net.TCPAddr{}); err != nil {
			r.step.abort(r.number, 1, "MPI needs the kernel's tcp_diag module, to tell whose a connection is: "+err.Error())
		}
	}
}
