package pmi

import (
	"fmt"
	"net"
)

// A rank can ask faster than it reads, or for things that never come. These bound what that makes one node hold for one step.
const (
	maxRequestsPerRank = 1024
	// maxHeld is for open requests, unread replies and what ranks have committed. Each rank adds maxHeldPerRank.
	maxHeld        = 64 << 20
	maxHeldPerRank = 1 << 20
	// requestOverhead stands for the goroutine and the records of an open request.
	requestOverhead = 4 << 10
	// maxFetched bounds the copies of other nodes' commits. Past it they are fetched each time.
	maxFetched = 64 << 20
)

// hold counts bytes that are kept for a rank. If there is no room, it counts nothing and has the step aborted. The step's lock
// may be held.
func (st *Step) hold(rank, size int) bool {
	limit := maxHeld + maxHeldPerRank*len(st.local)
	if st.held.Add(int64(size)) <= int64(limit) || size <= 0 {
		return true
	}
	st.held.Add(-int64(size))
	if !st.flooded.Swap(true) {
		go st.abort(rank, 1, fmt.Sprintf("the ranks of one node have over %d MiB of PMI requests, replies and data", limit>>20))
	}
	return false
}

// expectReply returns the function that answers a request of the given size, and must be called once. An answer may be given
// under the step's lock, so it is written in the background. To bound those writes, expectReply itself waits while the rank has
// too many requests open. The shared part of an answer is the same for every rank, and is not counted.
func (c *client) expectReply(size int) (func(reply []byte, shared ...[]byte), error) {
	st := c.step
	select {
	case c.requests <- struct{}{}:
	case <-st.done:
		return nil, net.ErrClosed
	}
	size += requestOverhead
	if !st.hold(c.number, size) {
		return nil, net.ErrClosed
	}
	return func(reply []byte, shared ...[]byte) {
		if !st.hold(c.number, len(reply)) {
			return
		}
		size += len(reply)
		parts := append(net.Buffers{reply}, shared...)
		go func() {
			_, _ = parts.WriteTo(c.conn) // the reading side notices a broken connection
			st.held.Add(-int64(size))
			<-c.requests
		}()
	}, nil
}
