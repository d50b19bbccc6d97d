// Package auth says who is calling, inside the cluster. A user is known by the kernel's word on a unix socket (Peer), and a
// host by its certificate, which also lists its Roles: for whom it may vouch. The package also signs and checks the tokens with
// which hosts join, and the grants that open tunnels. What a caller may then do is for the controller to say.
//
// It opens no port. Package mesh carries calls between hosts. Callers from outside are known by package apitoken, and come in
// through package gateway.
package auth

import (
	"context"
	"errors"
	"net"
	"strings"

	"golang.org/x/sys/unix"
)

// Roles is the set of things that a host is trusted with.
type Roles uint32

// The roles of a host.
const (
	// Compute reports on its own jobs, and vouches only for their owners.
	Compute Roles = 1 << iota
	// Login vouches for any user, with an ordinary user's rights.
	Login
	// Admin also carries the rights of root and of operators.
	Admin
	// Controller holds the log.
	Controller

	// AllRoles belongs to the one host of a personal or emulated cluster.
	AllRoles = Compute | Login | Admin | Controller
)

// RoleNames are the roles' names, in the order of their bits.
var RoleNames = []string{"compute", "login", "admin", "controller"}

// Has reports whether r includes any of the wanted roles.
func (r Roles) Has(wanted Roles) bool { return r&wanted != 0 }

// Names lists the roles.
func (r Roles) Names() []string {
	var names []string
	for bit, name := range RoleNames {
		if r.Has(1 << bit) {
			names = append(names, name)
		}
	}
	return names
}

func (r Roles) String() string { return strings.Join(r.Names(), ",") }

// Caller is who made a request.
type Caller struct {
	UID, GID uint32
	// Host vouches for the user, as far as its Roles allow.
	Host  string
	Roles Roles
	// Relayed means that the call came through another process's agent. Its connection may then break because that agent
	// restarts, and not because the command has died.
	Relayed bool
}

type callerKey struct{}

// WithCaller returns a context that carries the caller.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerFrom returns the caller, if there is one.
func CallerFrom(ctx context.Context) (Caller, bool) {
	caller, ok := ctx.Value(callerKey{}).(Caller)
	return caller, ok
}

// Peer returns the process and the user at the other end of a unix socket, as the kernel knows them.
func Peer(conn net.Conn) (*unix.Ucred, error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.New("only a unix socket has peer credentials")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	var cred *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return cred, errors.Join(controlErr, err)
}
