// Package systemd is what Sluice asks of the service manager, where there is one. It uses systemd's own commands, as a D-Bus
// library would lengthen the start of every command of ours.
package systemd

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path"
	"strings"
	"syscall"
)

// Running reports whether systemd would start a process in the same surroundings as ours. It would not if we were put in
// namespaces of our own, as in a container that shares the host's /run.
func Running() bool {
	if !exists("/run/systemd/system") {
		return false
	}
	if OwnService() != "" {
		return true // any namespace is the unit's sandbox, which is not meant for jobs
	}
	for _, kind := range []string{"net", "uts"} {
		ours, _ := os.Readlink("/proc/self/ns/" + kind)
		if theirs, err := os.Readlink("/proc/1/ns/" + kind); err == nil && theirs != ours {
			return false
		}
	}
	// Only root can read those links. Anybody can compare a mount's id, which is unique across namespaces.
	firstMount := func(pid string) string {
		id, _, _ := strings.Cut(readText("/proc/"+pid+"/mountinfo"), " ")
		return id
	}
	theirs := firstMount("1")
	return theirs == "" || theirs == firstMount("self")
}

func readText(path string) string {
	data, _ := os.ReadFile(path) // a file that cannot be read says nothing
	return string(data)
}

// ownUnit returns the innermost service or scope that this process is in.
func ownUnit() string { return unitOf(readText("/proc/self/cgroup")) }

func unitOf(membership string) string {
	for line := range strings.Lines(membership) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(parts) < 3 || parts[1] != "" && parts[1] != "name=systemd" {
			continue
		}
		for dir := parts[2]; len(dir) > 1; dir = path.Dir(dir) {
			if kind := path.Ext(dir); kind == ".service" || kind == ".scope" {
				return path.Base(dir)
			}
		}
	}
	return ""
}

// OwnService returns the service of Sluice's that systemd started this process in, or "". A job is not such a process.
func OwnService() string {
	if os.Getenv("INVOCATION_ID") == "" {
		return ""
	}
	if unit := ownUnit(); strings.HasPrefix(unit, "sluice") && path.Ext(unit) == ".service" {
		return unit
	}
	return ""
}

// InSession reports whether this process is part of a login, such as one over ssh.
func InSession() bool { return strings.HasPrefix(ownUnit(), "session-") }

// LocalUnits is the folder for the units that no package owns.
const LocalUnits = "/etc/systemd/system"

// Installed reports whether a system unit has a file.
func Installed(unit string) bool {
	return exists(path.Join(LocalUnits, unit)) || exists(path.Join("/usr/lib/systemd/system", unit))
}

// Enabled reports whether a system unit of Sluice's starts at boot.
func Enabled(unit string) bool { return exists(path.Join(LocalUnits, "multi-user.target.wants", unit)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Stopping reports whether the host is shutting down.
func Stopping(ctx context.Context) bool {
	state, _ := command(ctx, "systemctl", "is-system-running").Output() // it fails for every state but one
	return string(state) == "stopping\n"
}

// Control runs systemctl.
func Control(ctx context.Context, args ...string) error { return run(ctx, "systemctl", args...) }

// command prepares one of systemd's programs. An ordinary user's find that user's manager by XDG_RUNTIME_DIR.
func command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, append([]string{"--no-ask-password"}, args...)...)
	cmd.Env = []string{fmt.Sprintf("XDG_RUNTIME_DIR=/run/user/%d", os.Geteuid())}
	return cmd
}

func run(ctx context.Context, program string, args ...string) error {
	if out, err := command(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(out))
	}
	return nil
}

// Ready tells systemd that a service of Type=notify has started.
func Ready() {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return
	}
	if conn, err := net.Dial("unixgram", socket); err == nil {
		_, _ = conn.Write([]byte("READY=1")) // if this fails, systemd says that it was never told
		conn.Close()
	}
}

// LogsToJournal reports whether standard error leads to the journal. The variable alone may have been inherited.
func LogsToJournal() bool {
	var stderr syscall.Stat_t
	return syscall.Fstat(2, &stderr) == nil && os.Getenv("JOURNAL_STREAM") == fmt.Sprintf("%d:%d", stderr.Dev, stderr.Ino)
}
