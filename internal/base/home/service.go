package home

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/systemd"
)

// A child shares the fate of its parent's systemd unit. In a login session it ends with the session, and in the agent's unit
// its jobs are in the way of every restart. So under systemd each long-lived process is a service of its own. It is then
// not its starter's child and inherits no descriptor, so it calls the starter, and is sent them.

// The units that serve the System folder.
const (
	AgentUnit      = "sluice-agent.service"
	ControllerUnit = "sluice-controller.service"
	ServerUnit     = "sluice-server.service"
)

const (
	// starterVariable names the socket on which a new service's starter waits.
	starterVariable = "SLUICE_STARTER"
	// serviceTimeout is how long a service that systemd has started may take to call.
	serviceTimeout = time.Minute
)

// OuterJob is set, in place of SLURM_JOB_ID, in a process that runs in another workload manager's job.
const OuterJob = "SLUICE_OUTER_JOB"

// ErrServiceEnded is how the end of a service is reported, as only systemd learns its status.
var ErrServiceEnded = errors.New("its service ended")

// Process is a daemon or a keeper that Detach has started.
type Process struct {
	Pid int
	// Log says where its messages go.
	Log string
	// Notes tell the user what was done, or could not be, to keep it alive.
	Notes []string
	// child is nil for a service.
	child *exec.Cmd
}

// Wait returns once the process has ended.
func (p *Process) Wait() error {
	if p.child != nil {
		return p.child.Wait()
	}
	return errors.Join(ErrServiceEnded, AwaitExit(p.Pid, func() error { return nil }))
}

// Detach is Spawn for a process that must outlive this one, and this one's login session or service.
func (h Home) Detach(ctx context.Context, log string, extra *os.File, args ...string) (*Process, error) {
	asService, notes := wantsService(ctx)
	if asService {
		p, err := h.startService(ctx, log, extra, args)
		if err == nil {
			p.Notes = notes
			return p, nil
		}
		// A keeper that started now would take jobs that nothing gives time to end.
		if ctx.Err() != nil || systemd.Stopping(ctx) {
			return nil, fmt.Errorf("no %s is started while Sluice or the host is stopping", args[0])
		}
		notes = append(notes, fmt.Sprintf("the %s has no service of its own, and may end at logout: %v", args[0], err))
	}
	cmd, err := h.Spawn(log, extra, args...)
	if err != nil {
		return nil, err
	}
	return &Process{Pid: cmd.Process.Pid, Log: h.Path(log), Notes: notes, child: cmd}, nil
}

// wantsService decides whether to ask systemd. A cluster that is started inside a job must stay in the job's cgroup.
func wantsService(ctx context.Context) (yes bool, notes []string) {
	switch {
	case !systemd.Running() || os.Getenv("SLURM_JOB_ID")+os.Getenv(OuterJob) != "":
		return false, nil
	case os.Geteuid() == 0 || systemd.OwnService() != "":
		return true, nil
	case !systemd.InSession():
		return false, nil
	case systemd.Lingers(ctx):
		return true, nil
	}
	// Without lingering, a user's services end at the last logout.
	err := systemd.Linger(ctx)
	switch {
	case err == nil:
		return true, []string{"ran `loginctl enable-linger`, so that the cluster and its jobs outlive your login"}
	case systemd.KillsAtLogout(ctx):
		return false, []string{"this machine ends your processes at logout, and so the cluster and its jobs; " +
			"ask root to run `loginctl enable-linger` for you, and then run `sluice down` and `sluice up`"}
	}
	return false, nil
}

func (h Home) startService(ctx context.Context, log string, extra *os.File, args []string) (*Process, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: "@sluice-" + rand.Text()})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	service := systemd.Service{
		Name:        fmt.Sprintf("sluice-%s-%s.service", args[0], strings.ToLower(rand.Text()[:6])),
		Description: "Sluice " + args[0],
		Command:     append([]string{program}, args...),
		Environment: append(h.environment(), starterVariable+"="+listener.Addr().String()),
	}
	if args[0] == "keeper" {
		// At a shutdown, it reports the ends of its jobs through the agent.
		service.After = []string{AgentUnit, ControllerUnit, ServerUnit}
		if own := systemd.OwnService(); own != "" {
			service.After = append(service.After, own)
		}
	}
	p, descriptors := &Process{Log: "`journalctl -u " + service.Name + "`"}, []int{int(extra.Fd())}
	// An ordinary user often cannot read the journal, so a personal cluster keeps its files.
	if !h.IsSystem() && !systemd.LogsToJournal() {
		out, err := h.openLog(log)
		if err != nil {
			return nil, err
		}
		defer out.Close()
		p.Log, descriptors = out.Name(), append(descriptors, int(out.Fd()))
	}
	if err := service.Start(ctx); err != nil {
		return nil, err
	}
	_ = listener.SetDeadline(time.Now().Add(serviceTimeout)) // it fails only once the listener is closed
	p.Pid, err = sendDescriptors(listener, descriptors)
	return p, err
}

// sendDescriptors gives them to the first caller that runs as we do, and returns its pid.
func sendDescriptors(listener *net.UnixListener, descriptors []int) (pid int, err error) {
	for pid == 0 && err == nil {
		var conn *net.UnixConn
		if conn, err = listener.AcceptUnix(); err != nil {
			return 0, err
		}
		if pid = ownPeer(conn); pid != 0 {
			_, _, err = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(descriptors...), nil)
		}
		conn.Close()
	}
	return pid, err
}

// receiveDescriptors returns the one that Detach was given. If a log follows, it becomes standard output and error.
func receiveDescriptors(starter string) (*os.File, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: starter})
	if err != nil {
		return nil, fmt.Errorf("the process that started this one has gone: %w", err)
	}
	defer conn.Close()
	if ownPeer(conn) == 0 {
		return nil, fmt.Errorf("another user listens at %s", starter)
	}
	control := make([]byte, unix.CmsgSpace(2*4))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(errors.New("the process that started this one sent no descriptor"), err)
	}
	descriptors, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	for _, log := range descriptors[1:] {
		err = errors.Join(redirectOutput(log), unix.Close(log))
	}
	return os.NewFile(uintptr(descriptors[0]), "starter"), err
}

// ownPeer returns the process at the other end, or 0 if it is another user's.
func ownPeer(conn *net.UnixConn) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			if err == nil && int(peer.Uid) == os.Geteuid() {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}
