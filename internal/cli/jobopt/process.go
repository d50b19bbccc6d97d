package jobopt

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/client/front"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

// MaxText bounds a script, and each other file that an option names.
const MaxText = jobspec.MaxScriptBytes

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

// process is the running command, as an options.Submitter.
type process struct{}

func (process) ReadText(path string) ([]byte, error) { return ReadText(path) }

func (process) ReadExportFile(name string) (_ []byte, err error) {
	var file *os.File
	if fd, notNumber := strconv.ParseUint(name, 10, 16); notNumber == nil {
		// The descriptor itself is not ours to close.
		own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("descriptor %s: %w", name, err)
		}
		file = os.NewFile(uintptr(own), "descriptor "+name)
	} else if file, err = os.Open(name); err != nil {
		return nil, err
	}
	defer file.Close()
	return readBounded(file)
}

func (process) IsUser(name string) bool {
	user, _ := users.ByName(name)
	return user.Name != "" && int(user.UID) == os.Getuid()
}

func (process) IsGroup(name string) bool {
	gid, found := users.GroupID(name)
	return found && int(gid) == os.Getgid()
}

// describeProcess fills in what a part inherits from the running command: its directory, umask and limits.
func describeProcess(p *options.Part, commandLine string) (err error) {
	program := p.Spec.Program
	// Slurm records the path with no symbolic links, and os.Getwd would prefer $PWD.
	if program.SubmitDir, err = syscall.Getwd(); err != nil {
		return &options.Mistake{Refusal: fault.New(fault.Kind("getcwd failed: " + err.Error())), Fatal: true}
	}
	if !filepath.IsAbs(program.WorkDir) {
		program.WorkDir = filepath.Join(program.SubmitDir, program.WorkDir)
	}
	program.SubmitLine = commandLine
	program.SubmitHost, _ = os.Hostname() // a job is no worse for an empty one
	program.SessionId = sessionID()
	program.Umask = umask()
	if value, set := os.LookupEnv("SLURM_UMASK"); set {
		mask, err := strconv.ParseUint(value, 8, 9)
		if err != nil {
			return fault.New(fault.Kind("SLURM_UMASK=" + value + " is not an octal mask"))
		}
		program.Umask = uint32(mask)
	}
	program.Limits = currentLimits(p.Propagate)
	return nil
}

func sessionID() uint32 {
	id, _ := unix.Getsid(0) // it cannot fail for the caller itself
	return uint32(id)
}

func umask() uint32 {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return uint32(mask)
}

// currentLimits returns the soft limits that the user's shell has.
func currentLimits(resources []int32) (limits []*api.ResourceLimit) {
	if slices.Contains(resources, unix.RLIMIT_NOFILE) {
		front.RestoreFileLimit()
	}
	for _, resource := range resources {
		var limit unix.Rlimit
		if unix.Getrlimit(int(resource), &limit) == nil {
			limits = append(limits, &api.ResourceLimit{Resource: resource, Soft: limit.Cur})
		}
	}
	return limits
}
