package sched

import (
	"fmt"

	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// unlimitedNeeds is how long a pilot must have left to be given a job with no time limit. Nobody knows whether such a job
// will fit, and most are short, so it is tried. If it is cut short, it waits for the next pilot.
const unlimitedNeeds = 10

// outlasts reports whether a job that ran during a span would outlast a node's pilot.
func outlasts(during span, n *nodeState) bool {
	if during.end == never {
		during.end = during.start + unlimitedNeeds
	}
	until := node.Until(n.record)
	return until != 0 && during.end > until
}

// awaitPilot turns what the present nodes have against a job into a reason to wait, where the next pilot's may be different.
func (s *placer) awaitPilot(b *blocker) *blocker {
	switch {
	case !s.cfg.Pilots:
		return b
	case len(s.byName) == 0:
		return &blocker{reason: job.ReasonResources, cause: "it waits for a pilot", usual: true}
	}
	return &blocker{reason: job.ReasonResources, cause: "it waits for a pilot that can hold it: " + b.text()}
}

// tooLong says whether a job is kept waiting by the ends of pilots, however free their nodes were.
func (s *placer) tooLong(a *attempt) *blocker {
	if s.ending == 0 {
		return nil
	}
	during, lasting, latest := spanFrom(a.now, a.shortest), s.usable.Intersect(a.suitable), int64(0)
	s.charge(lasting.Count() / 4)
	for i := range lasting.Clone().All() {
		if n := s.nodeStates[i]; outlasts(during, n) {
			lasting.Remove(i)
			latest = max(latest, node.Until(n.record))
		}
	}
	if latest == 0 || s.choose(&query{shape: a.shape, among: lasting, idle: true}) != nil {
		return nil
	}
	cause := "it waits for another pilot, as this one ends at " + clock(latest)
	if a.shortest > 0 {
		cause = fmt.Sprintf("it waits for another pilot: it needs %s, and the nodes that it could have end by %s",
			units.Compact(a.shortest), clock(latest))
	}
	return &blocker{reason: job.ReasonResources, cause: cause}
}
