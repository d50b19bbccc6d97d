package service

import (
	"context"
	"sync"

	"connectrpc.com/connect"
)

// turns has each user's walks over the queue or the nodes run one at a time. Go shares the CPUs among goroutines, so
// sixty listings by one user would otherwise put sixty time slices before each step of another user's request.
type turns struct {
	// byUID holds a *sync.Mutex for each user who has called.
	byUID sync.Map
}

// A turn is for computing. It must not be held while waiting for the log, the planner or the caller.
type turn struct{ mu *sync.Mutex }

// take waits until no other request of the caller's has a turn.
func (t *turns) take(ctx context.Context) turn {
	entry, _ := t.byUID.LoadOrStore(caller(ctx).Owner.GetUid(), &sync.Mutex{})
	mu := entry.(*sync.Mutex)
	mu.Lock()
	return turn{mu}
}

func (t turn) end() { t.mu.Unlock() }

// sendOutOfTurn gives up a turn while a page is sent, so that a `squeue | less` does not stop its user's other commands.
func sendOutOfTurn[Page any](t turn, stream *connect.ServerStream[Page], page *Page) error {
	t.mu.Unlock()
	defer t.mu.Lock()
	return stream.Send(page)
}
