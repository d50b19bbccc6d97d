package state

import (
	"github.com/sluice-hpc/sluice/internal/base/bitset"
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

// SplitEnvironment returns the environment of a job that has a script in two parts, of which the jobs of a sweep share the first.
func (p Payload) SplitEnvironment() (common, own *storepb.Environment) {
	variation, base := p.p.variation(), p.p.base
	common = &storepb.Environment{Limits: base.limits}
	for i, variable := range base.variables {
		if !bitset.Set(variation.DroppedVariables).Has(i) {
			common.Variables = append(common.Variables, variable)
		}
	}
	return common, &storepb.Environment{Variables: variation.AddedVariables}
}
