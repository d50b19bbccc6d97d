package rpc

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"
)

// Backoff paces attempts. Its zero value is ready to use.
type Backoff struct {
	began, last time.Time
}

// Wait pauses for up to a fifth of the time that attempts have been failing, and at most a second. So a daemon that restarts
// in 20 ms costs its callers little more, and a long outage costs few attempts. An attempt that lasted for five seconds, as
// a stream may, counts as a success, and the pauses start short again.
func (b *Backoff) Wait(ctx context.Context) error {
	if time.Since(b.last) > 5*time.Second {
		b.began = time.Now()
	}
	pause := min(2*time.Millisecond+time.Since(b.began)/5, time.Second)
	select {
	case <-time.After(pause/2 + rand.N(pause/2)):
		b.last = time.Now()
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Relink keeps a host's link to the leader up: it calls link again each time that it returns, until ctx ends.
// It logs a failure only if it differs from the one before.
func Relink(ctx context.Context, log *slog.Logger, link func() error) {
	var backoff Backoff
	var logged string
	for ctx.Err() == nil {
		err := link()
		if err == nil || ctx.Err() != nil {
			continue
		}
		if err.Error() != logged {
			logged = err.Error()
			log.Warn("the link to the leader ended", "error", err)
		}
		_ = backoff.Wait(ctx) // the loop's condition sees ctx end
	}
}
