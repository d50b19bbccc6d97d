package web

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/net/auth"
)

// maxViewers bounds the servers that a Front runs at a time.
const maxViewers = 1000

// A Front serves the pages to all of a site's users, behind a proxy that knows who they are.
//
// It could call the cluster for them, but would then have to repeat every check of rights, and to open files as each of them.
// Instead it starts, as each user, the server that `sluice web` would, and passes their requests on. So the kernel decides
// what they may do, as it does for their commands. The Front itself reads one header, and only from the proxy's user.
type Front struct {
	// Proxy is the user that the proxy runs as, and Header the one in which it names the viewer.
	Proxy  users.User
	Header string
	// Server returns the command of a server that inherits a listener, and admits whoever reaches that.
	Server func(listener *os.File) *exec.Cmd

	// dir holds the servers' sockets, where only root can reach them.
	dir     string
	mu      sync.Mutex
	viewers map[uint32]*viewerServer
	started int
}

type viewerServer struct {
	http.Handler
	process *os.Process
}

type peerKey struct{}

// Serve answers on a unix socket until a signal comes, and then ends the servers that it has started.
func (f *Front) Serve(ctx context.Context, listener net.Listener) (err error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if f.dir, err = os.MkdirTemp("", "sluice-web"); err != nil {
		return err
	}
	defer os.RemoveAll(f.dir)
	f.viewers = map[uint32]*viewerServer{}
	server := newServer(f)
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		peer, err := auth.Peer(conn)
		return context.WithValue(ctx, peerKey{}, err == nil && peer.Uid == f.Proxy.UID)
	}
	context.AfterFunc(ctx, func() { server.Close() })
	if err = server.Serve(listener); errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, v := range f.viewers {
		_ = v.process.Kill() // it may have just ended
	}
	return err
}

func (f *Front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	confine(w.Header())
	names := r.Header.Values(f.Header)
	if fromProxy, _ := r.Context().Value(peerKey{}).(bool); !fromProxy {
		http.Error(w, "Sluice answers only its proxy, which runs as "+f.Proxy.Name+".", http.StatusForbidden)
		return
	} else if len(names) != 1 || names[0] == "" {
		http.Error(w, "The proxy must name one user, in the header "+f.Header+".", http.StatusUnauthorized)
		return
	}
	switch user, known := users.ByName(names[0]); {
	case isForeign(r):
		http.Error(w, foreignRefusal, http.StatusForbidden)
	case !known || user.Name != names[0]:
		http.Error(w, fmt.Sprintf("This host has no user %q.", names[0]), http.StatusForbidden)
	case user.UID == 0:
		http.Error(w, "Sluice does not act as root for a proxy. Log in as yourself.", http.StatusForbidden)
	default:
		server, err := f.serverOf(user)
		if err != nil {
			http.Error(w, "Cannot start a server for "+user.Name+": "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		server.ServeHTTP(w, r)
	}
}

// serverOf returns a user's server, which it starts if they have none. One ends by itself when it has been idle for long.
func (f *Front) serverOf(user users.User) (http.Handler, error) {
	groups, err := users.Groups(user.UID)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if v := f.viewers[user.UID]; v != nil {
		return v, nil
	} else if len(f.viewers) >= maxViewers {
		return nil, fmt.Errorf("%d users have one, which is the limit", maxViewers)
	}
	f.started++
	address := &net.UnixAddr{Net: "unix", Name: filepath.Join(f.dir, fmt.Sprint(f.started))}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	command := f.Server(socket)
	command.SysProcAttr.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: groups}
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, os.Remove(address.Name))
	}
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.DialUnix("unix", nil, address)
	}}
	f.viewers[user.UID] = &viewerServer{relay(transport), command.Process}
	go func() {
		_ = command.Wait() // however it has ended, the next request starts another
		transport.CloseIdleConnections()
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.viewers, user.UID)
		_ = os.Remove(address.Name) // the folder may have gone
	}()
	return f.viewers[user.UID], nil
}

// relay passes requests to a user's server. That is the user's own process, so it gets none of the proxy's cookies and
// credentials, and sets no header but those that the pages need.
func relay(transport http.RoundTripper) http.Handler {
	return &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Header = "http", "sluice", http.Header{}
		},
		ModifyResponse: func(answer *http.Response) error {
			maps.DeleteFunc(answer.Header, func(name string, _ []string) bool {
				return name != "Content-Type" && name != "Content-Length" && name != "Ask-Again"
			})
			answer.Header.Set("X-Accel-Buffering", "no") // or nginx would hold back the streams
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "Your server does not answer: "+err.Error(), http.StatusServiceUnavailable)
		},
	}
}
