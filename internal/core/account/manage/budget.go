package manage

import (
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

const (
	maxName         = 64
	maxAssociations = 500_000
	maxDepth        = 32
	maxNotes        = 100
)

// Work is counted in steps, each about the cost of looking at one record.
const (
	workPerRow   = 20
	workPerWord  = 4
	bytesPerWork = 16
)

// A budget bounds one change. A short command can ask for a great deal, as its lists multiply: users by accounts by
// partitions, or settings by the records that match. Changes are worked out one at a time, so the others would wait.
type budget struct {
	work, maxWork   int
	bytes, maxBytes int
}

// budgetFor lets an operator load a file of maxAssociations, and a coordinator add a class of thousands.
func budgetFor(level account.Level) budget {
	if level == account.None {
		return budget{maxWork: 500_000, maxBytes: 2 << 20}
	}
	return budget{maxWork: 100_000_000, maxBytes: 128 << 20}
}

const tooLarge fault.Kind = "The change is too large"

// spend counts work that is about to be done.
func (b *budget) spend(work int) error {
	b.work += work
	if b.work > b.maxWork {
		return fault.Hintf(tooLarge, "one command of yours may take %d steps, enough to change about %d records",
			b.maxWork, b.maxWork/(workPerRow+2*workPerWord)/1000*1000).
			Hintf("split it up, or name the users or accounts that it is for")
	}
	return nil
}

// spendProduct is spend for a product, which could overflow.
func (b *budget) spendProduct(factors ...int) error {
	work := 1
	for _, factor := range factors {
		work = min(work*min(factor, b.maxWork+1), b.maxWork+1)
	}
	return b.spend(work)
}

// write counts bytes that go into the log or the answer.
func (b *budget) write(bytes int) error {
	b.bytes += bytes
	if b.bytes > b.maxBytes {
		return fault.Hintf(tooLarge, "one command of yours may write %d MiB of records; split it up", b.maxBytes>>20)
	}
	return b.spend(bytes / bytesPerWork)
}
