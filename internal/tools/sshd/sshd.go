// Package sshd serves one SSH connection inside a job, on standard input and output. The protocol is the libraries'.
//
// The system's sshd would need installing on every node, a key from each user, and a shell in their account, and it would throw
// the job's environment away. This needs no key, since it listens on nothing: its input comes through the keeper, which has
// made sure that the caller owns the job.
package sshd

import (
	"context"
	"crypto/ed25519"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/gliderlabs/ssh"
	gossh "golang.org/x/crypto/ssh"
)

// Serve returns when the client has hung up.
func Serve(in io.ReadCloser, out io.Writer) error {
	// The agents have identified the node, so the client need not know the key.
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	signer, err := gossh.NewSignerFromKey(key)
	if err != nil {
		return err
	}
	listeners := &ssh.ForwardedTCPHandler{}
	server := &ssh.Server{
		HostSigners: []ssh.Signer{signer},
		ChannelHandlers: map[string]ssh.ChannelHandler{
			"session": serveSession, "direct-tcpip": forwardToPort, "direct-streamlocal@openssh.com": forwardToSocket,
		},
		RequestHandlers: map[string]ssh.RequestHandler{
			"tcpip-forward": listeners.HandleSSHRequest, "cancel-tcpip-forward": listeners.HandleSSHRequest,
		},
		// As with OpenSSH's defaults, ssh -R opens no port to other hosts.
		ReversePortForwardingCallback: func(_ ssh.Context, host string, _ uint32) bool {
			return host == "localhost" || net.ParseIP(host).IsLoopback()
		},
	}
	server.HandleConn(streams{in, out})
	return nil
}

// forwardToPort serves ssh -L, -D and -W. The library's own would drop the answer to a client that has finished sending.
func forwardToPort(_ *ssh.Server, _ *gossh.ServerConn, asked gossh.NewChannel, ctx ssh.Context) {
	var to struct {
		Host string
		Port uint32
		Rest []byte `ssh:"rest"`
	}
	_ = gossh.Unmarshal(asked.ExtraData(), &to) // with no port, the dialling fails
	forward(ctx, asked, "tcp", net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port))))
}

func forwardToSocket(_ *ssh.Server, _ *gossh.ServerConn, asked gossh.NewChannel, ctx ssh.Context) {
	var to struct {
		Path string
		Rest []byte `ssh:"rest"`
	}
	_ = gossh.Unmarshal(asked.ExtraData(), &to) // with no path, the dialling fails
	forward(ctx, asked, "unix", to.Path)
}

func forward(ctx context.Context, asked gossh.NewChannel, network, address string) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		_ = asked.Reject(gossh.ConnectionFailed, err.Error()) // the client may have gone
		return
	}
	defer conn.Close()
	channel, requests, err := asked.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	sent := make(chan struct{})
	go func() {
		_, _ = io.Copy(conn, channel)
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
		close(sent)
	}()
	go func() {
		gossh.DiscardRequests(requests) // until the client closes the channel
		<-sent
		conn.Close()
	}()
	_, _ = io.Copy(channel, conn)
	_ = channel.CloseWrite()
	<-sent
}

// streams is a pair of pipes as the connection that the library wants.
type streams struct {
	io.ReadCloser
	io.Writer
}

func (streams) LocalAddr() net.Addr              { return &net.UnixAddr{Net: "unix"} }
func (streams) RemoteAddr() net.Addr             { return &net.UnixAddr{Net: "unix"} }
func (streams) SetDeadline(time.Time) error      { return nil }
func (streams) SetReadDeadline(time.Time) error  { return nil }
func (streams) SetWriteDeadline(time.Time) error { return nil }
