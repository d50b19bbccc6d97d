package keeper

import (
	"bytes"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/launch"
	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// helperPatience is how long a helper may take to answer a stop, and how long past KillWait to flush its output.
const helperPatience = 2 * time.Second

// helper is the keeper's end of a step's helper (package launch). That runs as the user, who can stop it. So nothing here waits
// for it but receive and wait, which kill ends.
type helper struct {
	process *spawn.Process
	conn    *wire.Conn
	// stderr holds what it wrote as it crashed.
	stderr *os.File
	// inputs are held until the helper is prepared. queued counts their bytes, with those of all the user's other helpers.
	inputs queue[*hostpb.HelperInput]
	queued *atomic.Int64
}

// socketPair returns a socket for us, and its other end for a child.
func socketPair() (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(pair[0]), "helper"), os.NewFile(uintptr(pair[1]), "keeper"), nil
}

// forkHelper starts a helper in a step's cgroup. It does nothing until it is sent its order.
func forkHelper(step *cgroup.Group, label string, isolated bool, queued *atomic.Int64) (*helper, error) {
	socket, theirSocket, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer theirSocket.Close()
	// Unlike a pipe or our log, a socket cannot be opened again by a job that names /dev/stderr.
	stderr, theirStderr, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirStderr.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		stderr.Close()
		return nil, err
	}
	h := &helper{conn: wire.New(conn), stderr: stderr, queued: queued}
	h.conn.Limit = maxMessage
	restraints := launch.Restraints{OOMScore: step.OOMScore(), UserProcesses: step.UserProcesses()}
	command := launch.Command(label, restraints, theirSocket, theirStderr)
	command.Isolated = isolated
	if h.process, err = spawn.Start(step, command); err != nil {
		conn.Close()
		stderr.Close()
		return nil, err
	}
	step.Spare(h.process.Pid)
	return h, nil
}

// send queues an input. It returns false if the user's helpers have left too much unread.
func (h *helper) send(input *hostpb.HelperInput) bool {
	if h.queued.Load() > maxQueuedForHelpers {
		return false
	}
	h.queued.Add(int64(input.SizeVT() + itemOverhead))
	h.inputs.push(input)
	return true
}

// release lets the queued inputs go.
func (h *helper) release() {
	h.inputs.serve(func(input *hostpb.HelperInput) {
		_ = h.conn.Send(input) // if the helper has gone, receive finds out
		h.queued.Add(-int64(input.SizeVT() + itemOverhead))
	})
}

// sendNow overtakes the queue.
func (h *helper) sendNow(input *hostpb.HelperInput) {
	h.process.Signal(syscall.SIGCONT)
	go func() { _ = h.conn.Send(input) }()
}

// receive returns nil once the helper has exited.
func (h *helper) receive() *hostpb.HelperEvent {
	event := &hostpb.HelperEvent{}
	if err := h.conn.Receive(event); err != nil {
		return nil
	}
	return event
}

func (h *helper) kill() {
	h.process.Signal(syscall.SIGKILL)
	// A task that has yet to exec has the socket open too.
	_ = h.conn.SetReadDeadline(time.Now().Add(helperPatience))
}

// wait returns how the helper died, or "" if it ended in good order. It follows the last receive.
func (h *helper) wait() (death string) {
	h.conn.Close()
	h.release()
	defer h.stderr.Close()
	exit := launch.ExitOf(h.process.Wait().Status)
	if exit.Signal != 0 {
		return "was killed by SIG" + units.SignalName(syscall.Signal(exit.Signal))
	}
	if exit.Code == 0 {
		return ""
	}
	words := make([]byte, maxText)
	_ = h.stderr.SetReadDeadline(time.Now().Add(helperPatience))
	n, _ := h.stderr.Read(words)
	slog.Warn("a step's helper crashed", "pid", h.process.Pid, "stderr", string(words[:n]))
	first, _, _ := bytes.Cut(bytes.TrimSpace(words[:n]), []byte("\n"))
	return fmt.Sprintf("crashed: %s", first)
}
