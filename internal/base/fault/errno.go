package fault

import (
	"errors"
	"strings"
	"syscall"
)

// Strerror words an error as C's strerror does, and so as Slurm's messages do: "No such file or directory".
func Strerror(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	text := err.Error()
	first := min(1, len(text))
	return strings.ToUpper(text[:first]) + text[first:]
}
