package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Payload is a batch job's script and environment, which can be read without the lock. It is equal for an array's tasks,
// and is the zero value for a job that has neither.
type Payload struct{ p *payload }

// Payload is that of the entry's job.
func (e Entry) Payload() Payload { return Payload{e.payload} }

// Script is shared between jobs, and nil for one that has none.
func (p Payload) Script() *string {
	if p.p == nil {
		return nil
	}
	return p.p.script
}

// Environment is nil for a job that has no script.
func (p Payload) Environment() *storepb.Environment {
	if p.p == nil {
		return nil
	}
	return &storepb.Environment{Variables: p.p.variables(), Limits: p.p.base.limits}
}

// A Splitter encodes environments in two parts, of which the jobs of a sweep share the first. Each is a storepb.Environment.
// It is not safe for concurrent use.
type Splitter struct {
	// common is the last first part, which was base less the variables at the positions in dropped.
	common  []byte
	base    *environment
	dropped []uint64
}

// Split is for a job that has a script. Where common is as it was the last time, it is the same slice.
func (s *Splitter) Split(p Payload) (common, own []byte) {
	variation, base := p.p.variation(), p.p.base
	if base != s.base || !slices.Equal(variation.DroppedVariables, s.dropped) {
		s.base, s.dropped = base, variation.DroppedVariables
		kept := appendVaried(nil, base.variables, &storepb.Variation{DroppedVariables: s.dropped})
		s.common, _ = proto.Marshal(&storepb.Environment{Variables: kept, Limits: base.limits}) // it has nothing that can fail
	}
	own, _ = proto.Marshal(&storepb.Environment{Variables: variation.AddedVariables})
	return s.common, own
}
