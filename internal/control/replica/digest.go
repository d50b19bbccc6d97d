package replica

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"sync"

	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// digests checks this controller's state against the leader's. Controllers that apply one log must have one state,
// but a fault in a release, or in a machine's memory, would show only after the next change of leader, as jobs lost or doubled.
//
// The leader logs an entry after which everyone takes a digest, and later another that holds its own.
// A digest of a large queue takes seconds, so it is made from a snapshot, beside later entries.
type digests struct {
	mu     sync.Mutex
	latest *digest
	// agreed is the last entry after which the states were found equal, and differed the first after which they were not.
	agreed, differed uint64
}

type digest struct {
	index uint64
	// sum is set when ready is closed.
	sum   []byte
	ready chan struct{}
}

// noteDigest takes or compares a digest, as an entry has asked. The state's lock is held.
func (r *Replica) noteDigest(asked *storepb.Digest) {
	d := &r.digests
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(asked.Sum) == 0 {
		d.latest = takeDigest(r.state, d.latest)
	} else if own := d.latest; own != nil && own.index == asked.Index {
		go r.compare(own, asked.Sum)
	}
}

// takeDigest begins once the one before is done, so that to replay a log does not make many at once.
func takeDigest(s *state.State, before *digest) *digest {
	own, snapshot := &digest{index: s.Index(), ready: make(chan struct{})}, s.Snapshot()
	go func() {
		if before != nil {
			<-before.ready
		}
		own.sum = snapshot.Digest()
		close(own.ready)
	}()
	return own
}

func (r *Replica) compare(own *digest, leaders []byte) {
	<-own.ready
	d, log := &r.digests, r.options.Log.With("entry", own.index, "digest", hex.EncodeToString(own.sum))
	d.mu.Lock()
	defer d.mu.Unlock()
	if bytes.Equal(own.sum, leaders) {
		d.agreed, d.differed = max(d.agreed, own.index), 0
		log.Debug("this controller's state agrees with the leader's")
	} else if d.differed == 0 {
		d.differed = own.index
		log.Error(divergence(own.index).Error(), "leaders", hex.EncodeToString(leaders))
	}
}

func divergence(index uint64) error {
	return fmt.Errorf("this controller's state differs from the leader's after entry %d; "+
		"replace the controller that is the odd one out", index)
}

// LatestDigest returns the digest that the log last asked for, once it has been made.
func (r *Replica) LatestDigest(ctx context.Context) (*storepb.Digest, error) {
	r.digests.mu.Lock()
	own := r.digests.latest
	r.digests.mu.Unlock()
	select {
	case <-own.ready:
		return &storepb.Digest{Index: own.index, Sum: own.sum}, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Agreement returns the last entry after which this controller's state was found equal to the leader's,
// and an error if the latest comparison found that it is not.
func (r *Replica) Agreement() (index uint64, err error) {
	d := &r.digests
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.differed != 0 {
		err = divergence(d.differed)
	}
	return d.agreed, err
}
