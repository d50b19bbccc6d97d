package cgroup

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/pidfd"
)

func signalAll(pids []int, sig syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, sig) // it may have ended by itself
	}
}

// signalUntilStable sends SIGKILL or SIGSTOP to all that list returns. A process may fork between the listing and its signal,
// so it lists again until it finds no new one. It returns all that it signalled.
func signalUntilStable(list func() []int, sig syscall.Signal) []int {
	var all []int
	seen := map[int]bool{}
	for {
		fresh := slices.DeleteFunc(list(), func(pid int) bool { return seen[pid] })
		if len(fresh) == 0 {
			return all
		}
		signalAll(fresh, sig)
		for _, pid := range fresh {
			seen[pid] = true
		}
		all = append(all, fresh...)
	}
}

// killAll kills all that list returns, and returns them. A crowd is stopped first: in a fork bomb, the survivors would
// fill each place that a kill had freed.
func killAll(list func() []int) []int {
	const crowd = 32
	stopped := false
	return signalUntilStable(func() []int {
		pids := list()
		if len(pids) > crowd && !stopped {
			stopped = true
			return signalUntilStable(list, syscall.SIGSTOP)
		}
		return pids
	}, syscall.SIGKILL)
}

// drain waits, on one process at a time, until list is empty. With kill set, it kills them first.
func drain(ctx context.Context, list func() []int, kill bool) error {
	for last := 0; ; {
		var pids []int
		if kill {
			pids = killAll(list)
		} else {
			pids = list()
		}
		if len(pids) == 0 {
			return nil
		}
		if pids[0] == last {
			time.Sleep(time.Millisecond) // dead, and about to leave the list
		}
		last = pids[0]
		if process, err := pidfd.Open(last); err == nil {
			process.Wait(ctx)
			process.Close()
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}
