package container

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"
)

// A registry that cannot be reached in dialTimeout, or then is silent for stallTimeout, has failed.
const dialTimeout, stallTimeout = 10 * time.Second, time.Minute

// guardedTransport allows plain HTTP on loopback alone. The library would fall back to it for any private address, where
// somebody could read the user's password or swap the image.
type guardedTransport struct{ http.RoundTripper }

func newTransport() http.RoundTripper {
	dialer := net.Dialer{Timeout: dialTimeout}
	return guardedTransport{&http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return impatientConn{conn}, nil
		},
	}}
}

func (t guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !onLoopback(request.URL.Hostname()) {
		return nil, fmt.Errorf("%s is not on loopback, so it must use HTTPS", request.URL.Host)
	}
	return t.RoundTripper.RoundTrip(request)
}

func onLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// impatientConn fails a download that stalls, which would otherwise hold the job's nodes until its time limit.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(stallTimeout)) // on a closed connection, Read fails too
	return c.Conn.Read(p)
}
