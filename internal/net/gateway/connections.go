package gateway

import (
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// Connections are counted as they open, before any token is seen. So callers on the port cannot use up the daemon's descriptors
// and memory, and one host cannot shut out the others.
const (
	maxConnections        = 4096
	maxConnectionsPerHost = 1024
)

// LimitConnections makes a server close at once each connection that is past the limits.
func LimitConnections(server *http.Server) {
	server.ConnState = newConnectionCounter(maxConnections, maxConnectionsPerHost).note
}

type connectionCounter struct {
	most, mostPerHost int

	mu     sync.Mutex
	open   map[net.Conn]netip.Addr
	byHost map[netip.Addr]int
}

func newConnectionCounter(most, mostPerHost int) *connectionCounter {
	return &connectionCounter{most: most, mostPerHost: mostPerHost, open: map[net.Conn]netip.Addr{}, byHost: map[netip.Addr]int{}}
}

func (c *connectionCounter) note(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch host, counted := c.open[conn]; {
	case state == http.StateNew:
		host = conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()
		if len(c.open) >= c.most || c.byHost[host] >= c.mostPerHost {
			conn.Close()
			return
		}
		c.open[conn] = host
		c.byHost[host]++
	case counted && (state == http.StateClosed || state == http.StateHijacked):
		delete(c.open, conn)
		c.byHost[host]--
		if c.byHost[host] == 0 {
			delete(c.byHost, host)
		}
	}
}
