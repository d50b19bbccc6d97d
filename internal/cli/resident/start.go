package resident

import (
	"encoding/binary"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client/front"
)

const (
	// pause is the longest wait between two commands of a series, and so how long a resident stays idle.
	pause = 5 * time.Second
	// A series starts a resident at its third command. Until it has one it tries again, but seldom, as its commands may be many
	// at once, or each may end its resident with a broken pipe.
	firstTry, betweenTries = 3, 16
)

// StartIfWorthwhile is called before a command runs in its own process. A resident costs as much as a command, so a session
// with only one or two, such as `ssh HOST squeue`, gets none.
func StartIfWorthwhile(command *cli.Command) {
	if !suits(command) || !front.Wanted() || countCommand()%betweenTries != firstTry {
		return
	}
	program, err := os.Executable()
	if err != nil {
		return
	}
	placeholder, err := openPlaceholder()
	if err != nil {
		return
	}
	defer placeholder.Close()
	// Go opens files before main runs, so only a process that is born with the numbers taken can keep them free.
	files := slices.Repeat([]*os.File{placeholder}, front.Numbers)
	attr := &os.ProcAttr{Dir: "/", Files: files, Sys: &syscall.SysProcAttr{Setpgid: true}}
	attr.Env = append([]string{}, readOnce(os.Environ())...)
	if process, err := os.StartProcess(program, []string{program, name}, attr); err == nil {
		_ = process.Release() // it outlives us
	}
}

func suits(command *cli.Command) bool { return command.Query || command.Scripted }

// series is a session's record in its user's file of recent commands. Sessions share the file's places, so it does not grow.
type series struct {
	Session, Commands uint32
	// Last is in Unix nanoseconds.
	Last int64
}

const places = 256

// countCommand returns how many commands the session's series has with this one, or 0 if that cannot be known. It takes no
// lock: a wrong count only starts a resident a little late, or a second one that leaves at once.
func countCommand() uint32 {
	file, err := home.OpenRecentCommands()
	if err != nil {
		return 0
	}
	defer file.Close()
	session, now := uint32(front.Session()), time.Now()
	var s series
	record := make([]byte, binary.Size(s))
	place := int64(session%places) * int64(len(record))
	_, _ = file.ReadAt(record, place) // past the end it stays zero
	_, _ = binary.Decode(record, binary.NativeEndian, &s)
	if s.Session != session || now.Sub(time.Unix(0, s.Last)) > pause {
		s = series{Session: session}
	}
	s.Commands, s.Last = s.Commands+1, now.UnixNano()
	_, _ = binary.Encode(record, binary.NativeEndian, s)
	_, _ = file.WriteAt(record, place) // on a full disk there are no residents
	return s.Commands
}
