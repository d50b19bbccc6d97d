package systemd

import (
	"context"
	"os"
	"strconv"
)

// Lingers reports whether this user's manager, and so the user's services, go on after the last logout.
func Lingers(ctx context.Context) bool {
	out, _ := command(ctx, "loginctl", "show-user", "--property=Linger", strconv.Itoa(os.Geteuid())).Output()
	return string(out) == "Linger=yes\n"
}

// Linger makes that so. By default any user may.
func Linger(ctx context.Context) error { return run(ctx, "loginctl", "enable-linger") }

// KillsAtLogout reports whether logind ends a session's processes with it.
func KillsAtLogout(ctx context.Context) bool {
	out, _ := command(ctx, "loginctl", "show-session", "--property=KillUserProcesses").Output()
	return string(out) == "KillUserProcesses=yes\n"
}
