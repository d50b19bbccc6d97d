package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// basesPerUser is how many recent environments a user's next one is compared with.
const basesPerUser = 4

// environment is what many jobs start from: sorted variables, and resource limits.
type environment struct {
	variables []string
	limits    []*api.ResourceLimit
}

// SameLimit reports whether two resource limits are equal.
func SameLimit(a, b *api.ResourceLimit) bool {
	return a.GetResource() == b.GetResource() && a.GetSoft() == b.GetSoft()
}

// payload is what a batch job needs to start, and its place in the queue does not depend on.
type payload struct {
	script *string
	base   *environment
	// encoded is a storepb.Variation, which takes a tenth of the memory that way.
	encoded string
}

// pack makes the payload of a batch job whose Program is its own. It moves the command line there, so
// that the jobs of a sweep can share one Program while they wait. An array's tasks do anyway.
func (p *sharedParts) pack(j *api.Job, script []byte, variables []string, limits []*api.ResourceLimit) *payload {
	base, own := p.difference(j.Owner.Uid, variables, limits)
	if j.Array == nil {
		own.Arguments, own.SubmitLine = j.Program.Arguments, j.Program.SubmitLine
		j.Program.Arguments, j.Program.SubmitLine = nil, ""
	}
	encoded, _ := proto.Marshal(own) // a Variation has nothing that can fail
	return &payload{p.script(script), base, string(encoded)}
}

// difference finds a recent environment of the user's that is nearly this one, and says how this one differs.
// If there is none, this one becomes the base for those that follow.
func (p *sharedParts) difference(uid uint32, variables []string, limits []*api.ResourceLimit) (*environment, *storepb.Variation) {
	recent := p.bases[uid]
	for _, base := range recent {
		if !slices.EqualFunc(base.limits, limits, SameLimit) {
			continue
		}
		var kept bitset.Set
		own := &storepb.Variation{}
		for _, variable := range variables {
			if i, ok := slices.BinarySearch(base.variables, variable); ok {
				kept.Add(i)
			} else {
				own.AddedVariables = append(own.AddedVariables, variable)
			}
		}
		if len(own.AddedVariables) <= max(2, len(variables)/8) {
			if dropped := bitset.Range(0, len(base.variables)).Minus(kept); !dropped.Empty() {
				own.DroppedVariables = dropped
			}
			return base, own
		}
	}
	if p.bases == nil {
		p.bases = map[uint32][]*environment{}
	}
	base := &environment{slices.Sorted(slices.Values(variables)), limits}
	p.bases[uid] = append([]*environment{base}, recent[:min(len(recent), basesPerUser-1)]...)
	return base, &storepb.Variation{}
}

func (p *payload) variation() *storepb.Variation {
	own := &storepb.Variation{}
	_ = proto.Unmarshal([]byte(p.encoded), own) // pack encoded it
	return own
}

func (p *payload) scriptText() string {
	if p == nil {
		return ""
	}
	return *p.script
}

func (p *payload) variables() []string {
	own := p.variation()
	return appendVaried(make([]string, 0, len(p.base.variables)+len(own.AddedVariables)), p.base.variables, own)
}

// appendVaried appends the variables that a variation makes of a base.
func appendVaried(variables, base []string, own *storepb.Variation) []string {
	for i, variable := range base {
		if !bitset.Set(own.DroppedVariables).Has(i) {
			variables = append(variables, variable)
		}
	}
	return append(variables, own.AddedVariables...)
}

// program returns a job's Program with any command line that pack took from it.
func (p *payload) program(j *api.Job) *api.Program {
	if p == nil || j.Allocation != nil || j.Array != nil {
		return j.Program
	}
	own, program := p.variation(), proto.CloneOf(j.Program)
	program.Arguments, program.SubmitLine = own.Arguments, own.SubmitLine
	return program
}

// withCommandLine returns j, or if it lacks its command line a copy that has it.
func (p *payload) withCommandLine(j *api.Job) *api.Job {
	if program := p.program(j); program != j.Program {
		j = job.Copy(j)
		j.Program = program
	}
	return j
}
