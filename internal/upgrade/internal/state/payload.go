package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// basesPerUser is how many recent environments a user's next one is compared with.
const basesPerUser = 4

// environment is what many jobs start from: sorted variables, and resource limits.
type environment struct {
	variables []string
	limits    []*api.ResourceLimit
}

func sameLimit(a, b *api.ResourceLimit) bool {
	return a.GetResource() == b.GetResource() && a.GetSoft() == b.GetSoft()
}

// payload is what a batch job needs to start, and its place in the queue does not depend on.
type payload struct {
	script *string
	base   *environment
	// encoded is an logpb.Particulars, which takes a tenth of the memory so.
	encoded string
}

// pack makes a batch job's payload. It moves the command line there, so that
// the jobs of a sweep share one Program while they wait. An array's tasks do anyway.
func (p *sharedParts) pack(j *api.Job, spec *api.JobSpec) *payload {
	base, own := p.difference(j.Owner.Uid, spec.Environment, spec.Program.GetLimits())
	if program := j.Program; j.Array == nil {
		own.Arguments, own.SubmitLine, program.Arguments, program.SubmitLine = program.Arguments, program.SubmitLine, nil, ""
	}
	encoded, _ := proto.Marshal(own) // Particulars has nothing that can fail
	return &payload{p.script(spec.Script), base, string(encoded)}
}

// difference finds a recent environment of the user's that is nearly this one, or else makes this one such.
func (p *sharedParts) difference(uid uint32, variables []string, limits []*api.ResourceLimit) (*environment, *logpb.Particulars) {
	recent := p.bases[uid]
	for _, base := range recent {
		if !slices.EqualFunc(base.limits, limits, sameLimit) {
			continue
		}
		var kept bitset.Set
		own := &logpb.Particulars{}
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
	return base, &logpb.Particulars{}
}

func (p *payload) particulars() *logpb.Particulars {
	own := &logpb.Particulars{}
	_ = proto.Unmarshal([]byte(p.encoded), own) // pack encoded it
	return own
}

// program returns a job's Program with any command line that pack took from it.
func (p *payload) program(j *api.Job) *api.Program {
	if p == nil || j.Allocation != nil || j.Array != nil {
		return j.Program
	}
	own, program := p.particulars(), proto.CloneOf(j.Program)
	program.Arguments, program.SubmitLine = own.Arguments, own.SubmitLine
	return program
}

// whole returns j, or if it lacks its command line a copy that has it.
func (p *payload) whole(j *api.Job) *api.Job {
	if program := p.program(j); program != j.Program {
		j = job.Copy(j)
		j.Program = program
	}
	return j
}
