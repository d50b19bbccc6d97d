package mesh

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

// pipes is a listener whose connections are in memory.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return address("pipes") }

func TestHandshakesWaitTheirTurnsHoweverLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		public, key, _ := ed25519.GenerateKey(nil)
		der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, key)
		if err != nil {
			t.Fatal(err)
		}
		id, listener := &Identity{backlog: &backlog{turns: make(chan struct{}, 1)}}, make(pipes)
		id.certificate.Store(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key})
		defer id.Serve(listener, http.NotFoundHandler(), slog.New(slog.DiscardHandler)).Close()
		results := make(chan error, 100)
		call := func(verify func([]*x509.Certificate) error, protocols ...string) {
			near, far := net.Pipe()
			defer near.Close()
			listener <- far
			config := pinned(verify)
			config.NextProtos = protocols
			results <- tls.Client(near, config).Handshake()
		}
		accept := func([]*x509.Certificate) error { return nil }
		wantDone := func(count int, what string) {
			t.Helper()
			if synctest.Wait(); len(results) != count {
				t.Fatalf("%d handshakes have ended %s, want %d", len(results), what, count)
			}
			for range count {
				if err := <-results; err != nil {
					t.Fatal(err)
				}
			}
		}

		// A caller that stalls halfway holds no turn.
		resume := make(chan struct{})
		go call(func([]*x509.Certificate) error { <-resume; return nil }, "h2")
		wantDone(0, "while one stalls")
		go call(accept, "h2")
		wantDone(1, "beside one that stalls")
		close(resume)
		wantDone(1, "once that goes on")
		if id.backlog.behind.Load() != nil {
			t.Error("it is behind though nobody has waited")
		}

		id.backlog.turns <- struct{}{} // as a handshake that gets no CPU
		for range 20 {
			go call(accept, "h2")
		}
		go call(accept) // as Raft does
		wantDone(1, "with no turn free")
		time.Sleep(6 * anonymousTimeout)
		<-id.backlog.turns
		wantDone(20, "after their wait")
		if behind := id.LastBehind(); !behind.Equal(time.Now()) {
			t.Errorf("it was last behind at %v", behind)
		}
	})
}

func TestNoHandshakeIsMadeForACallerWhoHasGone(t *testing.T) {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer port.Close()
	caller, err := net.Dial("tcp", port.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	b := newBacklog()
	conn, err := callerListener{port, b}.Accept()
	if err != nil {
		t.Fatal(err)
	}
	hello := &tls.ClientHelloInfo{Conn: conn, SupportedProtos: []string{"h2"}}
	if _, err := b.takeTurn(hello); err != nil {
		t.Fatal(err)
	}
	conn.(*callerConn).endTurn()
	caller.Close()
	for !conn.(*callerConn).hungUp() {
		runtime.Gosched()
	}
	if _, err := b.takeTurn(hello); err == nil {
		t.Error("the handshake goes on")
	}
	if conn.Close(); len(b.turns) != 0 {
		t.Error("its turn was not given back")
	}
}

func TestThePollerAnswersAProbe(t *testing.T) {
	if err := awaitPoller(); err != nil {
		t.Error(err)
	}
}
