package cgroup

import "slices"

// LowerMemory holds a job that has a limit on memory to a lower one, of so many bytes.
func (g *Group) LowerMemory(bytes int64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || g.limits.Borrows || bytes >= g.limits.Memory {
		return nil
	}
	limit := g.policy.limit(g.policy.allowed(bytes), bytes)
	if limit.ram == 0 {
		return nil
	}
	if err := g.backend.lowerMemory(limit); err != nil {
		return err
	}
	g.limits.Memory, g.settings.memory = bytes, limit
	for step := range g.steps {
		step.activity = -1 // the rounds pass over a step that lies still
	}
	return nil
}

func (g *v1Group) lowerMemory(limit memoryLimit) error {
	err := g.backend.limitMemory(g.memory, g.limit, limit)
	if err == nil {
		g.limit = limit
	}
	return err
}

func (g *v2Group) lowerMemory(limit memoryLimit) error {
	files := g.backend.files(settings{memory: limit})
	g.files = slices.Concat(g.files, files)
	return apply(g.dir, files...)
}

// lowerMemory leaves it to the rounds, which go by the job's settings.
func (g *subreaperGroup) lowerMemory(memoryLimit) error { return nil }
