package state

import (
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// ReceiptLife is for how many seconds a request can be repeated without acting twice. Commands retry for a fifth of it.
const ReceiptLife = 600

// maxTick is the most that one entry ages the receipts.
const maxTick = 60

// ReceiptKey is a digest of a user and their idempotency key.
type ReceiptKey [16]byte

// keptReceipt is encoded, since there is one for every recent sbatch and few are ever read.
type keptReceipt struct {
	key  ReceiptKey
	time int64
	// encoded is a storepb.Receipt without its key and time.
	encoded string
}

// receipts remembers the answers to recent requests.
type receipts struct {
	byKey map[ReceiptKey]*keptReceipt
	// queue is in order of time, and only ever appended to or cut at the front, so snapshots share it.
	// A change to many jobs is in it once for each step.
	queue []*keptReceipt
	// clock follows the cluster's in steps of at most maxTick, so that a new leader's wrong clock expires nothing early.
	clock int64
}

func (c *receipts) keep(receipt *storepb.Receipt) {
	if receipt != nil {
		c.add(receipt, c.clock)
	}
}

func (c *receipts) add(receipt *storepb.Receipt, time int64) {
	body := &storepb.Receipt{Request: receipt.Request, Result: receipt.Result}
	encoded, _ := proto.Marshal(body) // it has nothing that can fail
	kept := &keptReceipt{time: time, encoded: string(encoded)}
	copy(kept.key[:], receipt.Key)
	if c.byKey == nil {
		c.byKey = map[ReceiptKey]*keptReceipt{}
	}
	c.byKey[kept.key] = kept
	c.queue = append(c.queue, kept)
}

func (c *receipts) age(seconds int64) {
	c.clock += min(max(seconds, 0), maxTick)
	for len(c.queue) > 0 && c.queue[0].time+ReceiptLife <= c.clock {
		if oldest := c.queue[0]; c.byKey[oldest.key] == oldest {
			delete(c.byKey, oldest.key)
		}
		c.queue = c.queue[1:]
	}
}

func (k *keptReceipt) decode() *storepb.Receipt {
	receipt := &storepb.Receipt{}
	_ = proto.Unmarshal([]byte(k.encoded), receipt) // add encoded it
	receipt.Key, receipt.Time = k.key[:], k.time
	return receipt
}

// Receipt returns what a recent request with that key was answered, or nil.
func (s *State) Receipt(key ReceiptKey) *storepb.Receipt {
	if kept := s.receipts.byKey[key]; kept != nil {
		return kept.decode()
	}
	return nil
}
