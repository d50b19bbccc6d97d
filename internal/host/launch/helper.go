package launch

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// programName is the name under which this binary is a helper. The step's label follows it, for ps.
	programName = "sluice-step"
	// keeperDescriptor is the helper's socket to the keeper.
	keeperDescriptor = 3
)

// Command describes a helper to spawn.Start. keeper is its end of a socket, and it writes to stderr only if it crashes.
func Command(label string, restraints Restraints, keeper, stderr *os.File) spawn.Task {
	return spawn.Task{
		// This is the keeper's own program, even if an upgrade has replaced the file.
		Path: "/proc/self/exe", Argv: []string{programName, label},
		// A helper mostly waits. With a second processor, threads would wake each other for every message.
		Env:   []string{"GOMAXPROCS=1", restraints.variable()},
		Files: []*os.File{stderr, stderr, stderr, keeper},
	}
}

func init() {
	// Doing this in init makes every binary that has a keeper, a test's too, its own helper. It also spares the helper the
	// initialisation of the packages that come later.
	if len(os.Args) == 2 && os.Args[0] == programName {
		if err := serve(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// serve is the helper's main function.
func serve() error {
	// A job that signals all its user's processes means its own. Tasks start with every signal at its default.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGPIPE, syscall.SIGTSTP)
	socket := os.NewFile(keeperDescriptor, "keeper")
	conn, err := net.FileConn(socket)
	if err != nil {
		return err
	}
	socket.Close()
	keeper, order := wire.ToDaemon(conn), &hostpb.HelperOrder{}
	if err := keeper.Receive(order); err != nil {
		return err
	}
	s := newStep(keeper, order)
	if err := s.leaveRoot(); err != nil {
		end := &hostpb.HelperEnd{Failure: err.Error(), HostAtFault: true}
		return keeper.Send(&hostpb.HelperEvent{Event: &hostpb.HelperEvent_Ended{Ended: end}})
	}
	if order.LastNotice != "" {
		s.streams.addNotice(s, order.LastNotice)
		return nil
	}
	startSpareThreads()
	go s.run()
	return s.obey()
}

// spareThreads covers one that runs goroutines, one that waits for the tasks, one for the streams, and two in slow system calls.
const spareThreads = 5

// startSpareThreads has the runtime start now the threads that it would otherwise start when it first needs them. By then a
// task may have used up the job's limit on processes, and a Go program that cannot start a thread dies.
func startSpareThreads() {
	var locked sync.WaitGroup
	locked.Add(spareThreads)
	for range spareThreads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		}()
	}
	locked.Wait()
}

// leaveRoot does all that needs the keeper's rights, and then gives them up.
func (s *nodeStep) leaveRoot() (err error) {
	var user *spawn.User
	if id := s.order.Identity; id != nil {
		user = &spawn.User{UID: id.Uid, GID: id.Gid, Groups: id.Groups}
	}
	if s.children, err = adoptChildren(givenRestraints().OOMScore); err != nil {
		return err
	}
	if s.covered, err = isolate(s.order.Isolation, user, s.spec.Program.GetWorkDir()); err != nil {
		return err
	}
	raiseHardLimits(s.order.SiteLimits)
	if err := user.Become(); err != nil {
		return fmt.Errorf("cannot become uid %d: %w", user.UID, err)
	}
	if user != nil {
		// As at a login, the user's own keyring is reached through the session's. Without keyrings there is nothing to reach.
		_, _ = unix.KeyctlInt(unix.KEYCTL_LINK, unix.KEY_SPEC_USER_KEYRING, unix.KEY_SPEC_SESSION_KEYRING, 0, 0)
	}
	unix.Umask(int(s.spec.Program.GetUmask() & 0o777))
	return nil
}
