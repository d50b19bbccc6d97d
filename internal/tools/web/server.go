// Package web serves `sluice web`: a single-page application (assets/) and the JSON that it shows.
//
// The server runs as the user who asked for it and calls the cluster as any client does, so it can show and do no more
// than that user's commands. It listens on loopback, where other users can connect too, so Guard admits only the browser
// that brings the secret link. Listing a long queue for every click would be slow, so a mirror keeps a copy of the jobs.
// The handlers are listed in pages.go.
package web

import (
	"context"
	"net"
	"net/http"
	"os/signal"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/client"
)

const idleLife = time.Hour

// Serve shows the cluster in h to the browser that brings the secret. It returns on a signal, when the cluster is
// stopped, or when no page has been open for idleLife.
func Serve(ctx context.Context, h home.Home, listener net.Listener, secret, cluster string) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// client.At, unlike client.New, never starts a cluster that has stopped.
	m := newMirror(client.At(h))
	server := &http.Server{
		Handler:           NewGuard(secret, (&pages{m}).handler(cluster), idleLife, stop),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
	}
	defer server.Close()
	go server.Serve(listener) //nolint:errcheck // it ends when the server is closed
	go m.refresh(ctx)
	m.follow(ctx, h.IsDown)
	return nil
}
