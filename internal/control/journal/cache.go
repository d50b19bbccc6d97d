package journal

import (
	"sync"

	"github.com/hashicorp/raft"
)

const (
	cacheBytes = 8 << 20
	// cacheOverhead is what an entry counts for besides its data.
	cacheOverhead = 4 << 10
)

// entryCache holds the latest entries, which a leader reads back to replicate them and a follower to apply them.
// Raft's own cache is bounded by count, and entries may be megabytes each. The zero value holds nothing.
type entryCache struct {
	limit int

	mu sync.Mutex
	// entries have consecutive indexes.
	entries []*raft.Log
	bytes   int
}

func (c *entryCache) add(logs []*raft.Log) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, log := range logs {
		if n := len(c.entries); n > 0 && c.entries[n-1].Index+1 != log.Index {
			c.entries, c.bytes = nil, 0
		}
		c.entries = append(c.entries, log)
		c.bytes += cacheOverhead + len(log.Data)
	}
	for c.bytes > c.limit {
		c.bytes -= cacheOverhead + len(c.entries[0].Data)
		c.entries[0] = nil
		c.entries = c.entries[1:]
	}
}

func (c *entryCache) get(index uint64, log *raft.Log) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.entries) == 0 || index < c.entries[0].Index || index-c.entries[0].Index >= uint64(len(c.entries)) {
		return false
	}
	*log = *c.entries[index-c.entries[0].Index]
	return true
}

func (c *entryCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries, c.bytes = nil, 0
}
