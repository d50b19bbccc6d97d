package cgroup

import (
	"errors"
	"strconv"
)

const processesFile = "cgroup.procs"

// MoveIn moves a process that is not ours into a step's group. Its later children are born there.
func (g *Group) MoveIn(pid int) error {
	g.job.forking.RLock()
	defer g.job.forking.RUnlock()
	if g.closed {
		return ErrClosed
	}
	if err := g.manager.mending(g.job, func() error { return g.backend.moveIn(pid) }); err != nil {
		return err
	}
	g.setScore(pid)
	return nil
}

func (g *Group) setScore(pid int) {
	_ = writeText("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", strconv.Itoa(g.OOMScore())) // it may have ended
}

func moveProcess(dir string, pid int) error {
	return writeText(dir+"/"+processesFile, strconv.Itoa(pid))
}

// A subreaper is handed only the orphans of its own descendants, so it would lose those of a stranger.
func (g *subreaperGroup) moveIn(int) error { return errors.New("the keeper has no cgroups") }
