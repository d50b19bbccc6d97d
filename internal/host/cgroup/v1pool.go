package cgroup

import (
	"maps"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	maxIdleJobs  = 256
	maxIdleSteps = 2
	// maxResidue is the memory that may carry over into the next user's figures.
	// The kernel's own count is no finer: it charges 256 KiB at a time on each CPU.
	maxResidue = 1 << 20
)

// pool holds cgroups that await their next use.
type pool struct {
	mu     sync.Mutex
	groups []*v1Group
}

func (p *pool) take() *v1Group {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.groups) == 0 {
		return nil
	}
	g := p.groups[0] // the one that has had longest to give up its memory
	p.groups = p.groups[1:]
	return g
}

// reuse returns a cgroup with its counters at zero and the given limits, or nil if a new one must be made.
func (p *pool) reuse(s settings) *v1Group {
	g := p.take()
	if g == nil {
		return nil
	}
	if err := g.prepare(g.reset(), s); err != nil {
		return nil
	}
	return g
}

// offer adds a cgroup, unless the pool is full.
func (p *pool) offer(g *v1Group, most int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.groups) >= most {
		return false
	}
	p.groups = append(p.groups, g)
	return true
}

// sharedCgroups are the cgroups of the cpuset or the devices hierarchy. They are slow to make and count
// nothing, so all steps with the same settings share one, and it is kept.
type sharedCgroups struct {
	root *root
	mu   sync.Mutex
	dirs map[string]string // by settings
}

// maxShared is the number of shared cgroups past which the empty ones are removed.
const maxShared = 1024

func (s *sharedCgroups) enter(settings []string) error {
	if len(settings) == 0 {
		return nil
	}
	return s.write(settings, "tasks", 0)
}

// moveIn with no settings still moves the process, out of whatever held it before.
func (s *sharedCgroups) moveIn(settings []string, pid int) error {
	switch {
	case s == nil:
		return nil
	case len(settings) == 0:
		return moveProcess(s.root.dir, pid)
	}
	return s.write(settings, processesFile, pid)
}

// write puts an id in a file of the cgroup with these settings.
func (s *sharedCgroups) write(settings []string, file string, id int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := strings.Join(settings, " ")
	if s.dirs[key] == "" {
		s.prune()
		dir := s.root.dir + "/" + uniqueName("shared")
		if err := makeCgroup(dir, settings...); err != nil {
			return err
		}
		s.dirs[key] = dir
	}
	return writeText(s.dirs[key]+"/"+file, strconv.Itoa(id))
}

func (s *sharedCgroups) prune() {
	if s.dirs == nil {
		s.dirs = map[string]string{}
	}
	if len(s.dirs) < maxShared {
		return
	}
	for key, dir := range s.dirs {
		if unix.Rmdir(dir) == nil {
			delete(s.dirs, key)
		}
	}
}

// restore forgets the cgroups that are gone, which are then made at their next use.
func (s *sharedCgroups) restore() {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		maps.DeleteFunc(s.dirs, func(_, dir string) bool { return !exists(dir) })
	}
}
