package keeper

import "sync"

// queue hands items to one handler, in order, without ever blocking the sender.
// It has a goroutine only while it has items, so it needs no closing.
type queue[T any] struct {
	mu     sync.Mutex
	items  []T
	handle func(T)
	busy   bool
}

func (q *queue[T]) push(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, item)
	q.wake()
}

// length counts the items that wait, apart from the batch that is being handled.
func (q *queue[T]) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

// serve sets the handler. Items wait until there is one.
func (q *queue[T]) serve(handle func(T)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.handle = handle
	q.wake()
}

func (q *queue[T]) wake() {
	if !q.busy && q.handle != nil && len(q.items) > 0 {
		q.busy = true
		go q.drain()
	}
}

func (q *queue[T]) drain() {
	for {
		q.mu.Lock()
		items, handle := q.items, q.handle
		q.items = nil
		q.busy = len(items) > 0
		q.mu.Unlock()
		if len(items) == 0 {
			return
		}
		for _, item := range items {
			handle(item)
		}
	}
}
