package spawn

import (
	"syscall"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Process is a started task.
type Process struct {
	// Pid is also the id of the task's process group.
	Pid int
	// Lowered holds the rlimits that were asked above the hard limit, with the value given instead.
	Lowered []Rlimit

	pidfd proc.Pidfd
	done  chan struct{}
	exit  proc.Exit
}

// Done is closed when the task has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the task has ended. It may be called often, or never.
func (p *Process) Wait() proc.Exit {
	<-p.done
	return p.exit
}

// Ending reports whether the task has begun to exit. The kernel shows that before it closes the task's sockets, and so
// before its peers can notice and fail in their turn.
func (p *Process) Ending() bool {
	stat, found := proc.ReadStat(p.Pid)
	select {
	case <-p.done:
		return true
	default:
		return !found || stat.Exiting
	}
}

// Signal sends sig to the task alone, unless it has ended.
func (p *Process) Signal(sig syscall.Signal) { p.pidfd.Signal(sig) }

// watch takes charge of a child, and reaps it when it has ended.
func watch(pid, pidfd int, reap func() proc.Exit) *Process {
	p := &Process{Pid: pid, pidfd: proc.NewPidfd(pidfd), done: make(chan struct{})}
	go func() {
		p.pidfd.Wait()
		p.exit = reap()
		close(p.done)
		p.pidfd.Close()
	}()
	return p
}
