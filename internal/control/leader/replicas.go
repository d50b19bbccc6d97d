package leader

import (
	"time"

	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// This file has what the leader does for the sake of the other controllers: it raises the feature level
// once they all have it, and has them compare a digest of the state with its own.

// Digests are at least digestPause apart, and digestShare times as long apart as the last took to make.
const (
	digestPause = time.Minute
	digestShare = 100
)

// replicaChecks wakes the goroutine that does these things.
type replicaChecks struct {
	// changed says that the state has changed since the last digest, and joined that a controller has connected.
	changed, joined chan struct{}
}

// checkReplicas runs until the term ends.
func (l *Leader) checkReplicas() {
	rested := time.NewTimer(digestPause)
	defer rested.Stop()
	var changed <-chan struct{} // nil until it has rested
	nudge(l.replicaChecks.joined)
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-rested.C:
			changed = l.replicaChecks.changed
			continue
		case <-l.replicaChecks.joined:
			l.raiseLevel()
		case <-changed:
		}
		began := time.Now()
		if err := l.compareDigests(); err != nil && l.ctx.Err() == nil {
			l.log.Warn("the controllers could not compare their states", "error", err)
		}
		changed = nil
		rested.Reset(max(digestPause, digestShare*time.Since(began)))
	}
}

// raiseLevel commits the highest feature level that every controller is running with.
func (l *Leader) raiseLevel() {
	level := uint32(storepb.FeatureLevel)
	members := l.replica.Journal().Members()
	l.mu.Lock()
	for _, m := range members {
		switch h := l.hosts[m.Name]; {
		case m.Name == l.replica.Name() || len(members) == 1:
		case h.connected():
			level = min(level, h.session.featureLevel)
		default:
			level = 0 // it may come back with any release
		}
	}
	l.mu.Unlock()
	var had uint32
	l.replica.Read(func(s *state.State) { had = s.FeatureLevel() })
	if level <= had {
		return
	}
	if _, err := l.ask(admit.Log(&storepb.Action{Kind: &storepb.Action_RaiseLevel{RaiseLevel: level}})); err == nil {
		l.log.Info("every controller has a higher feature level, which is now in force", "level", level)
	}
}

// compareDigests has every controller take a digest after one entry, and then logs this one's for the others to compare with.
func (l *Leader) compareDigests() error {
	if len(l.replica.Journal().Members()) == 1 {
		return nil
	}
	log := func(digest *storepb.Digest) error {
		_, err := l.ask(admit.Log(&storepb.Action{Kind: &storepb.Action_Digest{Digest: digest}}))
		return err
	}
	if err := log(&storepb.Digest{}); err != nil {
		return err
	}
	own, err := l.replica.LatestDigest(l.ctx)
	if err != nil {
		return err
	}
	return log(own)
}

// noteHello is told of each host that connects.
func (l *Leader) noteHello(name string) {
	for _, m := range l.replica.Journal().Members() {
		if m.Name == name {
			nudge(l.replicaChecks.joined)
		}
	}
}
