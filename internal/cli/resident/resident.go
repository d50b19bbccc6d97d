package resident

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/heap"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client/front"
	"github.com/sluice-hpc/sluice/internal/net/auth"
)

const (
	name = "resident"
	// lifetime bounds how long a change to the host's time zone goes unnoticed, and how long garbage is kept.
	lifetime = time.Minute
	// A command that takes longer, such as `sbatch --wait`, is its resident's last, so that another can start beside it.
	longCommand = time.Second
)

// Pick returns the command that a program's arguments name, and the arguments that are the command's.
type Pick func(args []string) (*cli.Command, []string)

// Command returns `sluice resident`, which StartIfWorthwhile starts.
func Command(pick Pick) *cli.Command {
	return &cli.Command{Name: name, Run: func(ctx context.Context, _ *cli.Call) (err error) {
		r := &resident{pick: pick}
		heap.Pace()
		front.RestoreFileLimit()
		_, _ = time.Now().Zone() // read it while TZ is the one that circumstances has
		if r.own, err = circumstancesOf(os.Getpid(), os.Environ()); err != nil {
			return err
		}
		if r.own.limits[unix.RLIMIT_NOFILE].Cur < 2*front.Numbers {
			return errors.New("a command would have too few descriptors left")
		}
		for fd := range front.Numbers {
			unix.CloseOnExec(fd)
		}
		if r.placeholder, err = openPlaceholder(); err != nil {
			return err
		}
		if r.placeholder.Fd() < front.Numbers {
			return errors.New("only a command can start a resident")
		}
		if r.listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: front.Address()}); err != nil {
			return err
		}
		r.serve(ctx)
		return nil
	}}
}

type resident struct {
	pick        Pick
	own         circumstances
	placeholder *os.File
	listener    *net.UnixListener
	// busy is held for a caller from before Ready until the resident is as it was, and answering until the caller knows.
	busy      sync.Mutex
	answering sync.WaitGroup
	// deadline calls retire.
	deadline *time.Timer
}

// retire makes the present command, if there is one, the last.
func (r *resident) retire() { r.listener.Close() }

func (r *resident) serve(ctx context.Context) {
	defer r.answering.Wait()
	r.deadline = time.AfterFunc(pause, r.retire)
	time.AfterFunc(lifetime, r.retire)
	for {
		conn, err := r.listener.AcceptUnix()
		if err != nil {
			r.retire()
			return
		}
		peer, err := auth.Peer(conn)
		if err != nil || int(peer.Uid) != os.Geteuid() || !r.busy.TryLock() {
			conn.Close()
			continue
		}
		r.answering.Go(func() {
			defer conn.Close()
			answer := r.attend(ctx, conn, int(peer.Pid))
			r.busy.Unlock()
			_, _ = conn.Write(answer) // the caller may have given up waiting for Ready
		})
	}
}

// attend runs a caller's command if it can, and returns the answer.
func (r *resident) attend(ctx context.Context, conn *net.UnixConn, pid int) []byte {
	declined := []byte{front.Declined}
	argv := readStrings(pid, "cmdline")
	if len(argv) == 0 {
		return declined
	}
	command, args := r.pick(argv)
	if command.Name == "down" {
		r.retire() // whoever stops Sluice expects none of it to be left, and may be about to overwrite the program
	}
	if !suits(command) {
		return declined
	}
	// A caller that is stopped just now must not keep us for ever.
	_ = conn.SetReadDeadline(time.Now().Add(longCommand))
	if _, err := conn.Write([]byte{front.Ready}); err != nil {
		return declined
	}
	c, err := receiveCaller(conn, pid, argv)
	if err != nil {
		return declined
	}
	_ = conn.SetReadDeadline(time.Time{})
	defer func() {
		// A child, such as a cluster that the command has started, would be a zombie for as long as we stay.
		childless := errors.Is(unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD)
		if c.leavePlace(r.placeholder) != nil || !childless {
			r.retire()
		}
	}()
	if theirs, err := circumstancesOf(pid, c.environment); err != nil || theirs != r.own || c.takePlace() != nil {
		return declined
	}
	r.deadline.Reset(longCommand)
	defer r.deadline.Reset(pause)
	return []byte{front.Ended, byte(runFor(ctx, conn, command, args))}
}

// runFor runs a command, and dies if the caller does meanwhile, as the command would have.
func runFor(ctx context.Context, caller *net.UnixConn, command *cli.Command, args []string) int {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Whichever comes first excludes the other, so that a caller's death cannot end the next caller's command.
	var end sync.Once
	defer end.Do(func() {})
	go func() {
		_, _ = caller.Read(make([]byte, 1)) // nothing more comes but its end
		end.Do(func() { os.Exit(1) })
	}()
	return cli.Run(ctx, command, args)
}
