package home

import (
	"fmt"
	"log/slog"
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

// NoteKeeper records the keeper's process.
func (h Home) NoteKeeper(pid int) error {
	for _, path := range h.keeperPidFiles() {
		if err := os.WriteFile(path, []byte(strconv.Itoa(pid)), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// KeeperPid returns the keeper's process, or 0 if none runs.
func (h Home) KeeperPid() int {
	for _, path := range h.keeperPidFiles() {
		data, _ := os.ReadFile(path)
		pid, _ := strconv.Atoi(string(data))
		has := func(file, word string) bool {
			words, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
			return slices.Contains(strings.Split(string(words), "\x00"), word)
		}
		// The number may have passed to another process.
		if has("cmdline", "keeper") && has("cmdline", "--cluster") && has("environ", Variable+"="+h.Dir) {
			return pid
		}
	}
	return 0
}

// AskKeeperToStart is Start for a command inside a job, whose own child would be
// held to the job's limits and killed at its end. It reports whether there is a keeper to ask, and does not wait.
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
			if _, err := h.Start(); err != nil {
				slog.Warn("the cluster did not start again", "error", err)
			}
		}
	}()
}
