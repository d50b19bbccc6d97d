package state

import (
	"crypto/sha256"
	"encoding/binary"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// resultLife is how long a request can be repeated without acting twice. Clients retry for a fifth of it.
const resultLife = 600

const maxTick = 60

// resultKey is a digest of a user and their idempotency key. The zero value is no key.
type resultKey [16]byte

func keyOf(uid uint32, key string) resultKey {
	if key == "" {
		return resultKey{}
	}
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint32(nil, uid), key...))
	return resultKey(sum[:len(resultKey{})])
}

// keptResult is encoded, since there is one for every recent sbatch and few are ever read.
type keptResult struct {
	key     resultKey
	time    int64
	encoded string
}

// resultCache remembers the answers to recent requests.
type resultCache struct {
	byKey map[resultKey]string
	// queue is in order of time, and only ever appended to or cut at the front, so snapshots share it.
	queue []keptResult
	// clock follows the cluster's in steps of at most maxTick, so that a new leader's wrong clock expires nothing early.
	clock int64
}

func (c *resultCache) get(key resultKey) *logpb.Result {
	encoded, ok := c.byKey[key]
	if !ok {
		return nil
	}
	result := &logpb.Result{}
	_ = proto.Unmarshal([]byte(encoded), result) // keep encoded it
	return result
}

func (c *resultCache) keep(key resultKey, result *logpb.Result) {
	if key != (resultKey{}) {
		encoded, _ := proto.Marshal(result) // a Result has nothing that can fail
		c.add(keptResult{key, c.clock, string(encoded)})
	}
}

func (c *resultCache) add(kept keptResult) {
	if c.byKey == nil {
		c.byKey = map[resultKey]string{}
	}
	c.byKey[kept.key] = kept.encoded
	c.queue = append(c.queue, kept)
}

func (c *resultCache) age(seconds int64) {
	c.clock += min(max(seconds, 0), maxTick)
	for len(c.queue) > 0 && c.queue[0].time+resultLife <= c.clock {
		delete(c.byKey, c.queue[0].key)
		c.queue = c.queue[1:]
	}
}
