package repair

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"runtime/metrics"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A replay gives up on an entry that takes this much memory more than thrice what the state had, or this long. The first entry
// of a new format converts the whole state, which is why the state's own size counts.
const (
	entryMemory = 256 << 20
	entryTime   = 5 * time.Minute
)

// bareState is the state machine with no history, scheduler or host behind it.
type bareState struct {
	*state.State
	// effects are those of the latest entry.
	effects *state.Effects
}

func (b *bareState) Apply(logged journal.Entry) (replica.Applied, error) {
	decided, err := replica.Decode(logged.Data)
	if err != nil {
		return replica.Applied{}, err
	}
	b.effects, err = b.State.Apply(logged.Index, decided)
	return replica.Applied{}, err
}

func (b *bareState) Snapshot() func(io.Writer) error { return b.State.Snapshot().Write }

func (b *bareState) Restore(snapshot io.Reader) (err error) {
	b.State, err = state.Load(snapshot)
	return err
}

// replay applies entries in memory. After a failure it must not be used, and the process should end soon: Go cannot stop
// the goroutine of an entry that was given up on.
type replay struct {
	state   *bareState
	machine replica.Machine
	// last is the index of the latest entry.
	last uint64
}

func (l *Log) newReplay() (*replay, error) {
	r := &replay{state: &bareState{State: state.New()}, last: l.SnapshotIndex()}
	r.machine = l.older.Wrap(r.state)
	return r, l.stored.ReadSnapshot(func(in io.Reader) error { return r.machine.Restore(bufio.NewReader(in)) })
}

func (r *replay) applyStored(ctx context.Context, e *entry) error {
	if e.unreadable != nil {
		return &Failure{e.Index, e.unreadable, e.newer}
	}
	return r.apply(ctx, e.Index, e.Data)
}

func (r *replay) applyDecided(ctx context.Context, index uint64, decided *storepb.Entry) error {
	data, err := proto.Marshal(decided)
	if err != nil {
		return err
	}
	return r.apply(ctx, index, data)
}

// apply returns a *Failure if the entry fails, panics, or runs away with memory or time.
func (r *replay) apply(ctx context.Context, index uint64, data []byte) error {
	r.last, r.state.effects = index, &state.Effects{}
	limit, done := 3*liveHeap()+entryMemory, make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- fmt.Errorf("it panics: %v", cause)
			}
		}()
		_, err := r.machine.Apply(journal.Entry{Index: index, Data: data})
		done <- err
	}()
	for began := time.Now(); ; {
		var cause error
		select {
		case cause = <-done:
			if cause == nil {
				return nil
			}
		case <-ctx.Done():
			return fmt.Errorf("at entry %d: %w", index, context.Cause(ctx))
		case <-time.After(10 * time.Millisecond):
			if liveHeap() > limit {
				cause = fmt.Errorf("it takes more than %d MiB of memory", limit>>20)
			} else if time.Since(began) > entryTime {
				cause = fmt.Errorf("it takes more than %v", entryTime)
			}
		}
		if cause != nil {
			return &Failure{Index: index, Cause: cause}
		}
	}
}

func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// convert brings a state that is still in the older format into today's, with an entry that is stale and so changes nothing.
// No entry of the older format can follow.
func (r *replay) convert(ctx context.Context) error {
	return r.applyDecided(ctx, r.last, &storepb.Entry{Version: state.Version, Base: math.MaxUint64})
}

// Outcome is the state after a replay.
type Outcome struct {
	// Index is that of the last entry.
	Index  uint64
	Digest []byte
	// Jobs counts the records of jobs that have not ended.
	Jobs   int
	NextID uint32
}

// Replay applies the whole log in memory, and changes nothing. Its error is a *Failure if an entry is to blame.
func (l *Log) Replay(ctx context.Context) (*Outcome, error) {
	r, err := l.newReplay()
	if err != nil {
		return nil, err
	}
	if err := l.each(func(e *entry) error { return r.applyStored(ctx, e) }); err != nil {
		return nil, err
	}
	if err := r.convert(ctx); err != nil {
		return nil, err
	}
	_, live := r.state.Size()
	return &Outcome{Index: r.last, Digest: r.state.State.Snapshot().Digest(), Jobs: live, NextID: r.state.NextID()}, nil
}
