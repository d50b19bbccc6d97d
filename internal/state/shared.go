package state

import (
	"slices"
	"unique"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cpuset"
)

const (
	// poolSize bounds how many recent values of one kind are remembered for sharing.
	poolSize = 8192
	// basesPerUser is how many recent environments a user's next one is compared with.
	basesPerUser = 4
)

// sharedParts lets like jobs share memory. It changes no job's meaning, so replicas need not agree on it.
type sharedParts struct {
	owners    pool[*api.Owner]
	resources pool[*api.Resources]
	queueings pool[*api.Queueing]
	programs  pool[*api.Program]
	shells    pool[*api.Program]
	bases     map[uint32][]*environment
	key       []byte
}

type pool[T proto.Message] map[string]T

// share returns an earlier value equal to part, or else part, and whether it is new.
func share[T proto.Message](p *pool[T], part T, buffer *[]byte) (T, bool) {
	key, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend((*buffer)[:0], part)
	if err != nil {
		return part, false
	}
	*buffer = key
	if earlier, ok := (*p)[string(key)]; ok {
		return earlier, false
	}
	if *p == nil || len(*p) >= poolSize {
		*p = pool[T]{}
	}
	(*p)[string(key)] = part
	return part, true
}

// adopt replaces the parts of j, which nobody else may have yet, with equal ones that are already in memory.
func (p *sharedParts) adopt(j *api.Job) {
	j.Owner, _ = share(&p.owners, j.Owner, &p.key)
	j.Resources, _ = share(&p.resources, j.Resources, &p.key)
	j.Queueing, _ = share(&p.queueings, j.Queueing, &p.key)
	j.Program = p.program(j.Program)
}

// adoptLists is adopt for the parts of a packed list.
func (p *sharedParts) adoptLists(list *api.JobList) {
	for i, part := range list.GetOwners() {
		list.Owners[i], _ = share(&p.owners, part, &p.key)
	}
	for i, part := range list.GetResources() {
		list.Resources[i], _ = share(&p.resources, part, &p.key)
	}
	for i, part := range list.GetQueueings() {
		list.Queueings[i], _ = share(&p.queueings, part, &p.key)
	}
	for i, part := range list.GetPrograms() {
		list.Programs[i] = p.program(part)
	}
}

func (p *sharedParts) program(part *api.Program) *api.Program {
	part, isNew := share(&p.programs, part, &p.key)
	if isNew {
		// Programs often differ in their arguments alone.
		like, _ := share(&p.shells, &api.Program{WorkDir: part.WorkDir, SubmitDir: part.SubmitDir, SubmitHost: part.SubmitHost}, &p.key)
		part.WorkDir, part.SubmitDir, part.SubmitHost = like.WorkDir, like.SubmitDir, like.SubmitHost
	}
	return part
}

// environment is what many jobs start from: sorted variables, and resource limits.
type environment struct {
	variables []string
	limits    []*api.ResourceLimit
}

func sameLimit(a, b *api.ResourceLimit) bool {
	return a.GetResource() == b.GetResource() && a.GetSoft() == b.GetSoft()
}

// payload is what a batch job needs to start and nobody else needs to see.
type payload struct {
	script  unique.Handle[string]
	base    *environment
	added   []string
	dropped cpuset.Set
}

func (p *payload) scriptText() string {
	if p == nil {
		return ""
	}
	return p.script.Value()
}

func (p *payload) variables() []string {
	variables := make([]string, 0, len(p.base.variables)+len(p.added))
	for i, variable := range p.base.variables {
		if !p.dropped.Has(i) {
			variables = append(variables, variable)
		}
	}
	return append(variables, p.added...)
}

// payload stores an environment as its difference from one of the user's recent ones, if that is small.
func (p *sharedParts) payload(uid uint32, spec *api.JobSpec) *payload {
	variables, limits := spec.Environment, spec.Program.GetLimits()
	stored := &payload{script: unique.Make(string(spec.Script))}
	for _, base := range p.bases[uid] {
		if !slices.EqualFunc(base.limits, limits, sameLimit) {
			continue
		}
		var kept cpuset.Set
		var added []string
		for _, variable := range variables {
			if i, ok := slices.BinarySearch(base.variables, variable); ok {
				kept.Add(i)
			} else {
				added = append(added, variable)
			}
		}
		if len(added) <= max(2, len(variables)/8) {
			stored.base, stored.added = base, slices.Clip(added)
			if dropped := cpuset.Range(0, len(base.variables)).Minus(kept); !dropped.Empty() {
				stored.dropped = dropped
			}
			return stored
		}
	}
	if p.bases == nil {
		p.bases = map[uint32][]*environment{}
	}
	stored.base = &environment{slices.Sorted(slices.Values(variables)), limits}
	recent := p.bases[uid]
	p.bases[uid] = append([]*environment{stored.base}, recent[:min(len(recent), basesPerUser-1)]...)
	return stored
}
