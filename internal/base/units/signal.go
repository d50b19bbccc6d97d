package units

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const maxSignal = 64

// ParseSignal reads a signal's number or its name, with or without SIG, in
// either case. The number 0, which only tests for a process, is accepted.
func ParseSignal(text string) (syscall.Signal, error) {
	name := strings.ToUpper(strings.TrimSpace(text))
	if n, err := strconv.ParseUint(name, 10, 8); err == nil && n <= maxSignal {
		return syscall.Signal(n), nil
	}
	if signal := unix.SignalNum("SIG" + strings.TrimPrefix(name, "SIG")); signal != 0 {
		return signal, nil
	}
	return 0, fmt.Errorf("%.40q is not a signal's name or a number up to %d", text, maxSignal)
}

// SignalName returns a name such as "USR1", or the number of a signal that has none.
func SignalName(signal syscall.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return strings.TrimPrefix(name, "SIG")
	}
	return strconv.Itoa(int(signal))
}

// SignalText describes a signal as C's strsignal does.
func SignalText(signal syscall.Signal) string {
	text := signal.String()
	return strings.ToUpper(text[:1]) + text[1:]
}
