package state

import (
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// These bound the recent values of one kind that are remembered for sharing.
const (
	poolSize  = 2048
	poolBytes = 16 << 20
)

// sharedParts lets like jobs share memory. It changes no job's meaning, so replicas need not agree on it.
type sharedParts struct {
	owners    pool[*api.Owner]
	resources pool[*api.Resources]
	queueings pool[*api.Queueing]
	programs  pool[*api.Program]
	shells    pool[*api.Program]
	scripts   pool[*string]
	bases     map[uint32][]*environment
	key       []byte
}

// pool holds recent values by their encoding.
type pool[T any] struct {
	values map[string]T
	bytes  int
}

func (p *pool[T]) add(key string, value T) {
	if p.bytes += len(key); p.values == nil || len(p.values) >= poolSize || p.bytes > poolBytes {
		p.values, p.bytes = map[string]T{}, len(key)
	}
	p.values[key] = value
}

// share returns an earlier value equal to part, or else part.
func share[T proto.Message](p *pool[T], part T, buffer *[]byte) T {
	key, err := proto.MarshalOptions{}.MarshalAppend((*buffer)[:0], part)
	if err != nil {
		return part
	}
	*buffer = key
	if earlier, ok := p.values[string(key)]; ok {
		return earlier
	}
	p.add(string(key), part)
	return part
}

// adopt replaces the parts of j's request, which nobody else may have yet, with equal ones that are already in memory.
func (p *sharedParts) adopt(j *api.Job) {
	j.Owner = share(&p.owners, j.Owner, &p.key)
	j.Resources = share(&p.resources, j.Resources, &p.key)
	j.Queueing = share(&p.queueings, j.Queueing, &p.key)
}

func (p *sharedParts) program(part *api.Program) *api.Program {
	shared := share(&p.programs, part, &p.key)
	if shared == part {
		// Programs often differ in the names of their files alone.
		like := share(&p.shells, &api.Program{WorkDir: part.WorkDir, SubmitDir: part.SubmitDir, SubmitHost: part.SubmitHost}, &p.key)
		part.WorkDir, part.SubmitDir, part.SubmitHost = like.WorkDir, like.SubmitDir, like.SubmitHost
	}
	return shared
}

// adoptLists is adopt for the parts of a packed list.
func (p *sharedParts) adoptLists(list *api.JobList) {
	shareAll(&p.owners, list.GetOwners(), &p.key)
	shareAll(&p.resources, list.GetResources(), &p.key)
	shareAll(&p.queueings, list.GetQueueings(), &p.key)
	for i, part := range list.GetPrograms() {
		list.Programs[i] = p.program(part)
	}
}

func shareAll[T proto.Message](p *pool[T], parts []T, buffer *[]byte) {
	for i, part := range parts {
		parts[i] = share(p, part, buffer)
	}
}

func (p *sharedParts) script(text []byte) *string {
	script := p.scripts.values[string(text)]
	if script == nil {
		script = new(string(text))
		p.scripts.add(*script, script)
	}
	return script
}
