package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

const (
	// eventPace joins a burst of changes into one event.
	eventPace = 100 * time.Millisecond
	// pulsePace is how often the controller is tried while a page is open, and how long it has to answer.
	pulsePace = 3 * time.Second
)

// A pulse finds out whether the controller answers. Its streams cannot tell: one that stands still keeps them open, and looks
// like a cluster on which nothing happens.
type pulse struct {
	listeners atomic.Int32
	slow      atomic.Bool
}

// takePulse runs until ctx ends.
func (p *pages) takePulse(ctx context.Context) {
	for ticks := time.Tick(pulsePace); ctx.Err() == nil; <-ticks {
		if p.pulse.listeners.Load() == 0 {
			continue
		}
		call, cancel := context.WithTimeout(ctx, pulsePace)
		_, err := p.cluster.Sluice().GetCluster(call, &api.GetClusterRequest{})
		slow := err != nil && errors.Is(call.Err(), context.DeadlineExceeded)
		cancel()
		if p.pulse.slow.Swap(slow) != slow {
			p.change(func() {})
		}
	}
}

// events tells a page when to fetch its data again, and how the controller is.
func (p *pages) events(w http.ResponseWriter, r *http.Request) {
	p.pulse.listeners.Add(1)
	defer p.pulse.listeners.Add(-1)
	w.Header().Set("Content-Type", "text/event-stream")
	for {
		changed, outage := p.status()
		health := "live"
		if outage != nil {
			health = "down"
		} else if p.pulse.slow.Load() {
			health = "slow"
		}
		fmt.Fprintf(w, "retry: 1000\ndata: %s\n\n", health)
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(eventPace)
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}
