package launch

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// children starts the helper's processes and reaps them, and their orphans too.
//
// One thread waits for them all, which needs no pidfd and so no recent kernel. It begins at the first fork, and from then on
// it would take the exit status of any child that os/exec started.
type children struct {
	devNull  *os.File
	oomScore oomScore
	traffic  proc.Traffic
	reaper   sync.Once

	// mu is held across each fork and each reaping, so that no exit is missed and no signal goes to a pid that has passed on.
	mu      sync.Mutex
	forked  sync.Cond
	forks   int
	running map[int]*process
	refused bool
}

// process is a child. Its pid is also the id of its process group.
type process struct {
	owner *children
	pid   int
	done  chan struct{}
	exit  proc.Exit
}

// adoptChildren must be called before the helper becomes the user.
func adoptChildren(taskOOMScore int) (*children, error) {
	devNull, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	// Without cgroups, a step is known by its tree of processes, which an orphan would otherwise leave.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("becoming a subreaper: %w", err)
	}
	c := &children{devNull: devNull, oomScore: unshield(taskOOMScore), traffic: proc.OpenTraffic(), running: map[int]*process{}}
	c.forked.L = &c.mu
	return c, nil
}

// oomScore is the helper's oom_score_adj. It is kept open, as the file is closed to a process that has changed its user.
type oomScore struct {
	fd int
	// The score of tasks is higher, so the kernel kills them first, and the helper lives to say what happened.
	own, tasks int64
}

// unshield gives up the keeper's shield against the kernel's out-of-memory killer. What root writes is also the least that the
// user can write later.
func unshield(tasks int) oomScore {
	const path = "/proc/self/oom_score_adj"
	score := oomScore{tasks: int64(tasks), own: max(0, proc.Number(proc.ReadText(path)))}
	score.fd, _ = unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	score.set(score.own)
	return score
}

func (s oomScore) set(score int64) {
	_, _ = unix.Write(s.fd, strconv.AppendInt(nil, score, 10)) // in a container it may be read-only
}

func (c *children) fork(plan *childPlan) (*process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refused {
		return nil, os.ErrProcessDone
	}
	c.oomScore.set(c.oomScore.tasks)
	pid, err := plan.fork()
	c.oomScore.set(c.oomScore.own)
	if err != nil {
		return nil, fmt.Errorf("fork: %w", err)
	}
	p := &process{owner: c, pid: pid, done: make(chan struct{})}
	c.running[pid] = p
	c.forks++
	c.forked.Signal()
	c.reaper.Do(func() { go c.reap() })
	return p, nil
}

func (c *children) reap() {
	for forks := 0; ; {
		pid := proc.AwaitChild(proc.AnyChild)
		c.mu.Lock()
		if pid == 0 {
			for c.forks == forks {
				c.forked.Wait()
			}
			forks = c.forks
		} else if exit, p := c.traffic.Reap(pid), c.running[pid]; p != nil {
			delete(c.running, pid)
			p.exit = exit
			close(p.done)
		}
		c.mu.Unlock()
	}
}

// refuseNew makes every later start fail, so that none slips past the signal that is to end the step.
func (c *children) refuseNew() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refused = true
}

// killAll kills each child's process group.
func (c *children) killAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refused = true
	for pid := range c.running {
		_ = syscall.Kill(-pid, syscall.SIGKILL) // it may have left its group
	}
}

func (p *process) wait() proc.Exit {
	<-p.done
	return p.exit
}

// signal does nothing once the process has ended.
func (p *process) signal(sig syscall.Signal) {
	p.owner.mu.Lock()
	defer p.owner.mu.Unlock()
	if p.owner.running[p.pid] == p {
		_ = syscall.Kill(p.pid, sig) // a setuid program may be out of our reach
	}
}

// ending reports whether the process has begun to exit. The kernel shows that before it closes the process's sockets, and so
// before its peers can notice and fail in their turn.
func (p *process) ending() bool {
	stat, found := proc.ReadStat(p.pid)
	select {
	case <-p.done:
		return true
	default:
		return !found || stat.Exiting
	}
}
