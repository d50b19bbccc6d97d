package gateway

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestConnectionsPastTheLimitsAreClosed(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	counter, closed := newConnectionCounter(3, 2), make(chan struct{}, 16)
	server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if counter.note(conn, state); state == http.StateClosed {
			closed <- struct{}{}
		}
	}
	server.Start()
	defer server.Close()
	connect := func(host byte, want bool) net.Conn {
		t.Helper()
		conn, err := net.DialTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, host)}, server.Listener.Addr().(*net.TCPAddr))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: x\r\n\r\n")
		if _, err := bufio.NewReader(conn).ReadString('\n'); (err == nil) != want {
			t.Fatalf("host %d should be served: %t; got %v", host, want, err)
		}
		if !want {
			<-closed
		}
		return conn
	}
	first := connect(1, true)
	connect(1, true)
	connect(1, false)
	connect(2, true)
	connect(3, false)
	first.Close()
	<-closed
	connect(1, true)
}
