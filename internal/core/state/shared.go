package state

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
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
	origins   pool[*api.Program]
	scripts   pool[*string]
	bases     map[uint32][]*environment
	key       []byte
}

// pool holds recent values by their encoding. When it is full it starts afresh.
type pool[T any] struct {
	values map[string]T
	bytes  int
}

func (p *pool[T]) add(key string, value T) {
	p.bytes += len(key)
	if p.values == nil || len(p.values) >= poolSize || p.bytes > poolBytes {
		p.values, p.bytes = map[string]T{}, len(key)
	}
	p.values[key] = value
}

// share returns an earlier value equal to part, or else part.
func share[T api.Message](p *pool[T], part T, buffer *[]byte) T {
	key, err := api.Append((*buffer)[:0], part)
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

// adopt replaces three parts of j's request with equal ones that are already in memory.
func (p *sharedParts) adopt(j *api.Job) {
	j.Owner = share(&p.owners, j.Owner, &p.key)
	j.Resources = share(&p.resources, j.Resources, &p.key)
	j.Queueing = share(&p.queueings, j.Queueing, &p.key)
}

// program returns an earlier Program equal to part, or else part, which must be the caller's own.
func (p *sharedParts) program(part *api.Program) *api.Program {
	shared := share(&p.programs, part, &p.key)
	if shared == part {
		// Programs often differ in the names of their files alone.
		origin := &api.Program{WorkDir: part.WorkDir, SubmitDir: part.SubmitDir, SubmitHost: part.SubmitHost}
		like := share(&p.origins, origin, &p.key)
		part.WorkDir, part.SubmitDir, part.SubmitHost = like.WorkDir, like.SubmitDir, like.SubmitHost
	}
	return shared
}

// adoptAll is adopt for all the parts of a list, Programs too.
func (p *sharedParts) adoptAll(list *storepb.Parts) {
	shareAll(&p.owners, list.GetOwners(), &p.key)
	shareAll(&p.resources, list.GetResources(), &p.key)
	shareAll(&p.queueings, list.GetQueueings(), &p.key)
	for i, part := range list.GetPrograms() {
		list.Programs[i] = p.program(part)
	}
}

func shareAll[T api.Message](p *pool[T], parts []T, buffer *[]byte) {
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
