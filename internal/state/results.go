package state

import "github.com/sluice-hpc/sluice/api"

// resultLife is how long a request can be repeated without acting twice. Clients retry for a fifth of it.
const resultLife = 600

type resultKey struct {
	uid uint32
	key string
}

// resultCache remembers the answers to recent requests.
type resultCache struct {
	byKey map[resultKey]*api.Result
	// queue is in order of time, and only ever appended to or cut at the front, so snapshots share it.
	queue []*api.StoredResult
}

func (c *resultCache) get(key resultKey) *api.Result { return c.byKey[key] }

func (c *resultCache) keep(key resultKey, now int64, result *api.Result) {
	if key.key == "" {
		return
	}
	if c.byKey == nil {
		c.byKey = map[resultKey]*api.Result{}
	}
	c.byKey[key] = result
	c.queue = append(c.queue, &api.StoredResult{Uid: key.uid, Key: key.key, Time: now, Result: result})
}

func (c *resultCache) expire(now int64) {
	for len(c.queue) > 0 && c.queue[0].Time+resultLife <= now {
		delete(c.byKey, resultKey{c.queue[0].Uid, c.queue[0].Key})
		c.queue = c.queue[1:]
	}
}

// Answered returns the result of a request that was already carried out, or nil.
func (s *State) Answered(uid uint32, key string) *api.Result {
	return s.results.get(resultKey{uid, key})
}
