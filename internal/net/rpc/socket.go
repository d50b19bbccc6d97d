package rpc

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/net/auth"
)

// Listen binds a unix socket in place of any that a dead process left. The folder that holds it decides who may connect.
func Listen(path string) (*net.UnixListener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Socket is where one of this host's daemons listens.
type Socket struct {
	Path string
	// Owner is the user whom the daemon must run as.
	Owner uint32
}

// Agent returns the socket of a cluster's agent on this host.
func Agent(h home.Home) Socket { return Socket{h.AgentSocket(), h.Owner} }

// Keeper returns the socket of a cluster's keeper on this host.
func Keeper(h home.Home) Socket { return Socket{h.KeeperSocket(), h.Owner} }

// WrongOwnerError means that another user's process listens at a socket.
type WrongOwnerError struct {
	Socket Socket
	Found  uint32
}

func (e WrongOwnerError) Error() string {
	return fmt.Sprintf("%s is served by uid %d, but the cluster belongs to uid %d", e.Socket.Path, e.Found, e.Socket.Owner)
}

// Dial connects, and asks the kernel who listens. A personal cluster's sockets are under /tmp, where another user
// could have bound the path first to collect scripts and environments.
func (s Socket) Dial() (net.Conn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: s.Path})
	if err != nil {
		return nil, err
	}
	peer, err := auth.Peer(conn)
	if err == nil && peer.Uid != s.Owner {
		err = WrongOwnerError{s, peer.Uid}
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Answers reports whether anything is listening now.
func (s Socket) Answers() bool {
	conn, err := s.Dial()
	if err == nil {
		conn.Close()
	}
	return !NobodyListens(err)
}

// NobodyListens reports whether an error of Dial means that the daemon is not running.
func NobodyListens(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}
