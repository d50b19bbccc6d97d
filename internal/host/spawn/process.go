package spawn

import (
	"context"
	"sync"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/base/pidfd"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Process is a started process.
type Process struct {
	// Pid is also the id of its process group.
	Pid int
	// Isolated is set if it has the namespaces that Task.Isolated asks for.
	Isolated bool

	// mu is held while the process is reaped, after which its pid may pass to another.
	mu     sync.Mutex
	reaped bool
	done   chan struct{}
	exit   proc.Exit
}

// Wait blocks until the process has ended. It may be called often, or never.
func (p *Process) Wait() proc.Exit {
	<-p.done
	return p.exit
}

// Signal sends sig to the process alone, unless it has ended.
func (p *Process) Signal(sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.reaped {
		_ = syscall.Kill(p.Pid, sig) // it is our child, so this cannot fail
	}
}

// watch takes charge of a child, and reaps it when it has ended. Its pidfd, fd, is -1 before Linux 5.2.
func watch(pid, fd int, reap func() proc.Exit) *Process {
	p := &Process{Pid: pid, done: make(chan struct{})}
	go func() {
		if fd >= 0 { // which spares the next call a thread for as long as the child runs
			file := pidfd.New(fd)
			file.Wait(context.Background())
			file.Close()
		}
		proc.AwaitChild(pid)
		p.mu.Lock()
		p.exit, p.reaped = reap(), true
		p.mu.Unlock()
		close(p.done)
	}()
	return p
}
