// Package front hands a command to its session's resident, if there is one. Package resident tells what that is, and why.
//
// It does so in init, before the libraries whose initialisation it is there to avoid. Go initialises a package as soon as its
// imports and the packages that sort before it are done, so this one may import only the few that everything else waits for.
// Even fmt or strings would put it behind most of the others.
//
//	front                               resident
//	connects                  ->
//	                          <-        Ready, unless it is busy or does not run that command
//	its open files            ->        reads the rest from /proc
//	                          <-        Declined; or, once it has run the command, Ended and the exit status
//
// The files go only to a resident that is ready. In the backlog of one that is stopped, they would keep a pipe open for good.
package front

import (
	"os"
	"strconv"
	"syscall"
	"unsafe"
)

// What a resident says.
const (
	Ready byte = iota + 1
	Declined
	Ended
)

// patience is how long a command waits for Ready. By then it could have started twice.
const patience = 10_000_000 // nanoseconds

// Address is the abstract socket of the resident of this user and session.
func Address() string { return "@sluice/" + strconv.Itoa(os.Geteuid()) + "/" + strconv.Itoa(Session()) }

// Session is this process's session id.
func Session() int {
	id, _, _ := syscall.RawSyscall(syscall.SYS_GETSID, 0, 0, 0)
	return int(id)
}

// found is set if the session has a resident.
var found bool

// Wanted reports whether the session has no resident, and this command could have used one.
func Wanted() bool { return allowed() && !found && inherited() != nil }

// allowed is false in a job, where a resident would count against the job's limits and be one of its strays.
func allowed() bool { return os.Getenv("SLUICE_RESIDENT") != "no" && os.Getenv("SLURM_JOB_ID") == "" }

func init() {
	if !allowed() {
		return
	}
	socket, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer syscall.Close(socket)
	err = syscall.Connect(socket, &syscall.SockaddrUnix{Name: Address()})
	if found = err != syscall.ECONNREFUSED; err != nil {
		return
	}
	// Any user can bind an abstract socket.
	peer, err := syscall.GetsockoptUcred(socket, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	if err != nil || int(peer.Uid) != os.Geteuid() {
		return
	}
	files := inherited()
	// If we have been held up, the resident may have said Declined as well by now.
	if files != nil && poll(socket, pollIn, &syscall.Timespec{Nsec: patience}) != 0 && receive(socket) == [2]byte{Ready} {
		handOver(socket, files)
	}
}

// handOver returns only if the resident has not begun the command.
func handOver(socket int, files []int) {
	// The resident compares it with its own. No command that it runs needs more, should this one run by itself after all.
	RestoreFileLimit()
	var numbers []byte
	for _, fd := range files {
		numbers = append(numbers, byte(fd))
	}
	if syscall.Sendmsg(socket, numbers, syscall.UnixRights(files...), nil, syscall.MSG_NOSIGNAL) != nil {
		return
	}
	switch answer := receive(socket); answer[0] {
	case Declined:
		return
	case Ended:
		syscall.Exit(int(answer[1]))
	}
	// The resident has died. If that was of a broken pipe, a write does the same to us.
	for fd, stream := range []*os.File{1: os.Stdout, 2: os.Stderr} {
		if stream != nil && poll(fd, 0, &syscall.Timespec{}) != 0 {
			_, _ = stream.WriteString("\n")
		}
	}
	_, _ = os.Stderr.WriteString("sluice: error: the process that was running this command has died, so its outcome is unknown\n")
	syscall.Exit(1)
}

// receive waits for the resident's next message, which is zero if it has hung up.
func receive(socket int) (message [2]byte) {
	for {
		poll(socket, pollIn, nil)
		if _, err := syscall.Read(socket, message[:]); err != syscall.EAGAIN {
			return message
		}
	}
}

const pollIn = 1

// poll returns the events that came in time, among them always an error or a hang-up.
func poll(fd int, events int16, timeout *syscall.Timespec) int16 {
	watch := struct {
		fd           int32
		events, came int16
	}{fd: int32(fd), events: events}
	_, _, _ = syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&watch)), 1, uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
	return watch.came
}
