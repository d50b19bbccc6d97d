package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sluice-hpc/sluice/internal/control/disk"
)

// voterPause is how long Verify waits for the voters' answers, when a learner's has come first.
const voterPause = 2 * time.Millisecond

// Propose returns the result of an entry once it is committed and applied. Concurrent proposals share a commit.
func (j *Journal[R]) Propose(data []byte) (result R, err error) {
	size := int64(len(data))
	weight := min(size, proposalBytes)
	if j.proposals.Acquire(j.fsm.running, weight) != nil {
		return result, j.Err()
	}
	defer j.proposals.Release(weight)
	waiting := j.proposed.Add(size + entryCost)
	defer j.proposed.Add(-size - entryCost)
	// With several controllers, the failed write is the better way: this one steps down, and one with room takes over.
	if j.folder.logs.space.doubtful(waiting) && j.alone() {
		if err := j.folder.logs.space.admit(waiting); err != nil {
			return result, err
		}
	}
	var future raft.ApplyFuture
	err = j.await(func() raft.Future {
		future = j.raft.Apply(data, 0)
		return future
	})
	if err != nil {
		return result, err
	}
	if _, failed := future.Response().(unapplied); failed {
		return result, j.Err()
	}
	result, _ = future.Response().(R) // a nil result of an interface type has no type to assert
	return result, nil
}

// await asks something of Raft and waits for the answer. Raft steps down after any failure, a failed write too.
func (j *Journal[R]) await(ask func() raft.Future) error {
	j.asking.RLock()
	defer j.asking.RUnlock()
	select {
	case <-j.closed:
		return ErrNotLeader
	default:
	}
	if j.Err() != nil || j.folder.logs.stalled.Load() {
		return j.notLeading()
	}
	switch err := ask().Error(); {
	case err == nil:
		return nil
	case errors.Is(err, raft.ErrNotLeader):
		return j.notLeading()
	case disk.IsFull(err) && j.alone():
		return err // nothing was stored, and there is nobody else to ask
	default:
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
}

// notLeading is ErrNotLeader, with the reason if that lies here.
func (j *Journal[R]) notLeading() error {
	if err := j.Err(); err != nil {
		return err
	}
	if space := j.folder.logs.space; space.refused.Load() {
		return fmt.Errorf("%w: %w", ErrNotLeader, space.full())
	}
	return ErrNotLeader
}

// Lead runs lead each time that this controller becomes the leader, once everything committed has been applied, and cancels
// its context when the leadership ends. It returns when ctx ends or the journal is closed or stopped, after lead has.
// It may be called once.
//
// A leader need not repeat a proposal that fails, as the next leader will see the need for it again. To keep that true of
// proposals that a full disk refused, lead is also cancelled and run afresh when the disk has room again.
func (j *Journal[R]) Lead(ctx context.Context, lead func(context.Context)) {
	end := func() {}
	defer func() { end() }()
	for leader := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-j.closed:
			return
		case <-j.Stopped():
			return
		case <-j.folder.logs.space.recovered:
		case leader = <-j.raft.LeaderCh():
		}
		end()
		if leader && j.catchUp() == nil {
			end = j.startLeading(ctx, lead)
		}
	}
}

// catchUp returns once all earlier entries have been applied.
func (j *Journal[R]) catchUp() error {
	if err := j.await(func() raft.Future { return j.raft.Barrier(0) }); err != nil {
		return err
	}
	return j.Err()
}

func (j *Journal[R]) startLeading(ctx context.Context, lead func(context.Context)) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	j.leading.Store(true)
	running.Go(func() { lead(ctx) })
	return func() {
		j.leading.Store(false)
		cancel()
		running.Wait()
	}
}

// Verify returns nil if the machine holds everything that was acknowledged before the call, and else ErrNotLeader.
func (j *Journal[R]) Verify() error {
	if !j.leading.Load() || j.Err() != nil {
		return j.notLeading()
	}
	if j.alone() {
		return nil
	}
	// Raft counts a learner's answer as a vote, so a leader that is cut off together with a learner would pass.
	// The loop ends with the leader's lease at the latest.
	for began := time.Now(); ; time.Sleep(voterPause) {
		if err := j.await(j.raft.VerifyLeader); err != nil {
			return err
		}
		if j.votersConfirm(began) {
			return nil
		}
	}
}

// votersConfirm reports whether Raft's count of answers can be trusted, or a majority of voters has answered since a time.
func (j *Journal[R]) votersConfirm(since time.Time) bool {
	var learners, voters, confirmed int
	for _, m := range j.Members() {
		if m.Learner {
			learners++
			continue
		}
		voters++
		if m.Name == j.self.Name || j.peers.confirmedSince(m.Name, since) {
			confirmed++
		}
	}
	return learners == 0 || confirmed > voters/2
}
