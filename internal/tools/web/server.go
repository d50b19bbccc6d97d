// Package web serves `sluice web`: a single-page application (assets/) and the JSON that it shows.
//
// The server runs as the user who asked for it and calls the cluster as any client does, so it can show and do no more
// than that user's commands. It listens on loopback, where other users can connect too, so Guard admits only the browser
// that brings the secret link. Listing a long queue for every click would be slow, so a mirror keeps a copy of the jobs.
// The handlers are listed in pages.go. A site that serves all its users runs one such server for each, behind a Front.
package web

import (
	"context"
	"net"
	"net/http"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/client"
)

const idleLife = time.Hour

// Serve shows the cluster in h to the browser that brings the secret. With no secret it admits whoever can reach the listener,
// which is for a Front's private socket. It returns on a signal, when the cluster is stopped, or when no page has been open
// for idleLife.
func Serve(ctx context.Context, h home.Home, listener net.Listener, secret, cluster string) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// client.At, unlike client.New, never starts a cluster that has stopped.
	p := &pages{mirror: newMirror(client.At(h))}
	handler := untilIdle(p.handler(cluster), idleLife, stop)
	if secret != "" {
		handler = NewGuard(secret, handler)
	}
	server := newServer(handler)
	defer server.Close()
	go server.Serve(listener) //nolint:errcheck // it ends when the server is closed
	go p.refresh(ctx)
	go p.takePulse(ctx)
	p.follow(ctx, h.IsDown)
	return nil
}

func newServer(handler http.Handler) *http.Server {
	return &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
}

// untilIdle wraps a handler, and calls onIdle when no request has been open for so long.
func untilIdle(next http.Handler, timeout time.Duration, onIdle func()) http.Handler {
	var mu sync.Mutex
	open, idle := 0, time.AfterFunc(timeout, onIdle)
	count := func(change int) {
		mu.Lock()
		defer mu.Unlock()
		if open += change; open == 0 {
			idle.Reset(timeout)
		} else {
			idle.Stop()
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		count(1)
		defer count(-1)
		next.ServeHTTP(w, r)
	})
}
