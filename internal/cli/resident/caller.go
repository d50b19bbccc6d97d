package resident

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/client/front"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// caller is the process of a command that asks to be run.
type caller struct {
	pid               int
	args, environment []string
	// files are our descriptors for those that it has under these numbers.
	files   []int
	numbers []byte
}

func receiveCaller(conn *net.UnixConn, pid int, args []string) (*caller, error) {
	numbers, control := make([]byte, front.MostFiles), make([]byte, unix.CmsgSpace(front.MostFiles*4))
	count, n, _, _, err := conn.ReadMsgUnix(numbers, control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) != 1 {
		return nil, errors.New("the caller sent no files")
	}
	c := &caller{pid: pid, args: args, environment: readStrings(pid, "environ"), numbers: numbers[:count]}
	c.files, err = unix.ParseUnixRights(&messages[0])
	return c, err
}

// readStrings reads a file in which each string ends with a zero byte.
func readStrings(pid int, file string) []string {
	list := strings.Split(proc.Read(pid, file), "\x00")
	return list[:len(list)-1]
}

// takePlace makes this process look like the caller. Whether or not it succeeds, leavePlace must follow.
func (c *caller) takePlace() error {
	if len(c.files) != len(c.numbers) {
		return errors.New("some files were lost on the way")
	}
	for i, fd := range c.files {
		// os.Stdin and the other two were made for files that block.
		if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); c.numbers[i] <= 2 && flags&unix.O_NONBLOCK != 0 {
			return errors.New("a standard stream does not block")
		}
		if err := unix.Dup3(fd, int(c.numbers[i]), unix.O_CLOEXEC); err != nil {
			return err
		}
	}
	os.Args = c.args
	os.Clearenv()
	for _, variable := range c.environment {
		name, value, valid := strings.Cut(variable, "=")
		if _, repeated := os.LookupEnv(name); repeated || !valid || os.Setenv(name, value) != nil {
			return fmt.Errorf("the variable %q cannot be set as it is", name)
		}
	}
	users.Forget()
	// The kernel allows this only within a session, and so keeps out any caller that merely used our address.
	group, err := unix.Getpgid(c.pid)
	if err != nil || group == 0 {
		return errors.New("the caller's process group is out of sight")
	}
	return errors.Join(unix.Setpgid(0, group), unix.Chdir(fmt.Sprintf("/proc/%d/cwd", c.pid)))
}

// leavePlace lets go of all that is the caller's, so that its pipes close and its disk can be unmounted.
func (c *caller) leavePlace(placeholder *os.File) error {
	err := errors.Join(unix.Setpgid(0, 0), unix.Chdir("/"))
	for _, number := range c.numbers {
		err = errors.Join(err, unix.Dup3(int(placeholder.Fd()), int(number), unix.O_CLOEXEC))
	}
	for _, fd := range c.files {
		err = errors.Join(err, unix.Close(fd))
	}
	return err
}

// openPlaceholder returns what a resident has under each number that it keeps for callers. Like a descriptor that is not open,
// it can be neither read nor written.
func openPlaceholder() (*os.File, error) { return os.OpenFile(os.DevNull, unix.O_PATH, 0) }
