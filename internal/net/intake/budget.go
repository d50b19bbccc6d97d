package intake

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// budget shares out an amount of memory, of which one sender may have only a part.
type budget struct {
	perSender int
	all       *semaphore.Weighted

	mu      sync.Mutex
	senders map[string]*share
}

// share is one sender's part. It is kept while any request holds or awaits some of it.
type share struct {
	left     *semaphore.Weighted
	requests int
}

func newBudget(perSender, all int) *budget {
	return &budget{perSender: perSender, all: semaphore.NewWeighted(int64(all)), senders: map[string]*share{}}
}

// take reserves bytes until release is called. It waits for them at most as long as patience. A sender first waits
// for its own share, so one with many requests has only a share's worth in the queue that all senders stand in.
func (b *budget) take(ctx context.Context, sender string, bytes int, patience time.Duration) (release func(), ok bool) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	acquire := func(from *semaphore.Weighted) bool {
		return from.TryAcquire(int64(bytes)) || from.Acquire(ctx, int64(bytes)) == nil
	}
	own := b.enter(sender)
	if !acquire(own.left) {
		b.leave(sender)
		return nil, false
	}
	releaseOwn := func() {
		own.left.Release(int64(bytes))
		b.leave(sender)
	}
	if !acquire(b.all) {
		releaseOwn()
		return nil, false
	}
	return func() {
		b.all.Release(int64(bytes))
		releaseOwn()
	}, true
}

func (b *budget) enter(sender string) *share {
	b.mu.Lock()
	defer b.mu.Unlock()
	own := b.senders[sender]
	if own == nil {
		own = &share{left: semaphore.NewWeighted(int64(b.perSender))}
		b.senders[sender] = own
	}
	own.requests++
	return own
}

func (b *budget) leave(sender string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.senders[sender].requests--
	if b.senders[sender].requests == 0 {
		delete(b.senders, sender)
	}
}
