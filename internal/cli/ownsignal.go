package cli

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// replyPatience is how long a command that has been signalled still waits for its reply.
const replyPatience = 5 * time.Second

// OutlastSignal is for a command whose request may have its own job signalled. The signal can arrive before the reply, and the
// caller would then take a request that succeeded for one that failed. So the command gets a while to finish before it dies.
func OutlastSignal(sig syscall.Signal) {
	if os.Getenv("SLURM_JOB_ID") == "" || !fatal(sig) || signal.Ignored(sig) {
		return
	}
	arrived := make(chan os.Signal, 1)
	signal.Notify(arrived, sig)
	go func() {
		<-arrived
		time.Sleep(replyPatience)
		signal.Reset(sig)
		_ = syscall.Kill(os.Getpid(), sig) // a process may always signal itself
	}()
}

// fatal reports whether a signal that can be caught ends a Go program that does not catch it.
func fatal(sig syscall.Signal) bool {
	switch sig {
	case syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGTERM:
		return true
	}
	return false
}
