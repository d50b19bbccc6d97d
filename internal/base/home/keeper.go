package home

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// keeperPidFiles are two, so that the keeper can be found when either folder has been deleted.
func (h Home) keeperPidFiles() []string {
	return []string{filepath.Join(h.RunDir, "keeper.pid"), h.Path("keeper.pid")}
}

// NoteKeeper records the process of a new keeper, ahead of those that still drain.
func (h Home) NoteKeeper(pid int) error {
	list := strconv.Itoa(pid)
	for _, older := range h.KeeperPids() {
		list += " " + strconv.Itoa(older)
	}
	for _, path := range h.keeperPidFiles() {
		if err := os.WriteFile(path, []byte(list), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// KeeperPids returns the keeper's process, and then those of any older keepers that still drain after an upgrade.
func (h Home) KeeperPids() (pids []int) {
	for _, path := range h.keeperPidFiles() {
		data, _ := os.ReadFile(path)
		for word := range strings.FieldsSeq(string(data)) {
			if pid, _ := strconv.Atoi(word); !slices.Contains(pids, pid) && h.isKeeper(pid) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// isKeeper checks that a recorded pid is still one of this cluster's keepers, and has not passed to another process.
func (h Home) isKeeper(pid int) bool {
	has := func(file, word string) bool {
		words, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
		return slices.Contains(strings.Split(string(words), "\x00"), word)
	}
	return has("cmdline", "keeper") && has("cmdline", "--cluster") && has("environ", Variable+"="+h.Dir)
}

// KeeperPid returns the newest keeper's process, or 0 if none runs.
func (h Home) KeeperPid() int { return cmp.Or(h.KeeperPids()...) }

// EndKeepers ends keepers, and with them whatever they run, and removes the sockets that upgrades left behind.
func (h Home) EndKeepers(pids []int) (err error) {
	for _, pid := range pids {
		err = errors.Join(err, End(pid, syscall.SIGINT)) // SIGTERM would give the jobs their KillWait
	}
	sockets, _ := filepath.Glob(h.KeeperSocket() + ".*")
	for _, socket := range sockets {
		if conn, err := net.Dial("unix", socket); err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(socket)
		}
	}
	return err
}

// RunsAnotherProgram reports whether a process was started from another file than this one was, as after an upgrade.
func RunsAnotherProgram(pid int) bool {
	theirs, errTheirs := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	ours, errOurs := os.Stat("/proc/self/exe")
	return errTheirs == nil && errOurs == nil && !os.SameFile(theirs, ours)
}

// AskKeeperToStart is Start for a command inside a job. A daemon that such a command started itself would be in the job's
// cgroup, and be killed with it. It reports whether there is a keeper to ask, and does not wait.
func (h Home) AskKeeperToStart() bool {
	pid := h.KeeperPid()
	return pid != 0 && syscall.Kill(pid, syscall.SIGUSR1) == nil
}

// StartWhenAsked has the keeper that calls it answer AskKeeperToStart.
func (h Home) StartWhenAsked() {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	go func() {
		for range asked {
			if _, err := h.Start(context.Background()); err != nil {
				slog.Warn("the cluster did not start again", "error", err)
			}
		}
	}()
}
