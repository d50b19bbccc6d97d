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
	// Looking on is no reason to start a cluster that has stopped.
	m := newMirror(client.At(h))
	server := &http.Server{Handler: NewGuard(secret, (&pages{m}).handler(cluster), idleLife, stop), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	defer server.Close()
	go server.Serve(listener) //nolint:errcheck // it ends when the server is closed
	go m.refresh(ctx)
	m.follow(ctx, h.IsDown)
	return nil
}
