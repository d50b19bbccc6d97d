package jobopt

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// MaxText bounds a script, and each other file that an option names.
const MaxText = 4 << 20

// ReadText reads a file as CleanText does.
func ReadText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return CleanText(file)
}

// CleanText reads up to MaxText bytes, and drops a byte-order mark and the carriage returns of Windows.
func CleanText(from io.Reader) ([]byte, error) {
	data, err := readBounded(from)
	return bytes.ReplaceAll(bytes.TrimPrefix(data, []byte("\uFEFF")), []byte("\r\n"), []byte("\n")), err
}

func readBounded(from io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(from, MaxText+1))
	if len(data) > MaxText {
		return nil, fmt.Errorf("the file is larger than %d MiB", MaxText>>20)
	}
	return data, err
}

// workingDirectory is the path with no symbolic links, as Slurm records it; os.Getwd prefers $PWD.
func workingDirectory() (string, error) { return syscall.Getwd() }

func sessionID() uint32 {
	id, _ := unix.Getsid(0) // it cannot fail for the caller itself
	return uint32(id)
}

func umask() uint32 {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return uint32(mask)
}

var limitNames = []word[int32]{
	{"CPU", unix.RLIMIT_CPU}, {"FSIZE", unix.RLIMIT_FSIZE}, {"DATA", unix.RLIMIT_DATA}, {"STACK", unix.RLIMIT_STACK},
	{"CORE", unix.RLIMIT_CORE}, {"RSS", unix.RLIMIT_RSS}, {"NPROC", unix.RLIMIT_NPROC}, {"NOFILE", unix.RLIMIT_NOFILE},
	{"MEMLOCK", unix.RLIMIT_MEMLOCK}, {"AS", unix.RLIMIT_AS},
}

func everyLimit() (limits []int32) {
	for _, limit := range limitNames {
		limits = append(limits, limit.value)
	}
	return limits
}

func parseLimits(value string) (limits []int32, _ error) {
	switch strings.ToUpper(value) {
	case "", "ALL":
		return everyLimit(), nil
	case "NONE":
		return nil, nil
	}
	for _, name := range format.SplitList(value) {
		limit, err := oneOf(limitNames...)(strings.TrimPrefix(name, "RLIMIT_"))
		if err != nil {
			m := failf("--propagate=%s is not valid.", value).hintf("%v", err)
			m.refusal = m.refusal.After("Bad rlimit name: " + name)
			return nil, m
		}
		limits = append(limits, limit)
	}
	return limits, nil
}

// currentLimits returns the soft limits that the user's shell has.
func currentLimits(resources []int32) (limits []*api.ResourceLimit) {
	if slices.Contains(resources, unix.RLIMIT_NOFILE) {
		// Go raises the limit on open files at start-up, and puts the shell's back
		// only on the way into an exec. This one fails, and leaves it restored.
		_ = syscall.Exec("", nil, nil)
	}
	for _, resource := range resources {
		var limit unix.Rlimit
		if unix.Getrlimit(int(resource), &limit) == nil {
			limits = append(limits, &api.ResourceLimit{Resource: resource, Soft: limit.Cur})
		}
	}
	return limits
}
