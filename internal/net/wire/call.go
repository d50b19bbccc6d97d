package wire

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// redialPause is the wait before each attempt to reconnect a link.
const redialPause = 200 * time.Millisecond

// Tunnel marks a connection that passes through agents, and so breaks when one restarts.
type Tunnel struct{ net.Conn }

// Call opens a link to a keeper. After a break it dials again for as long as
// persist, which is told how long the link has been down, allows. The link is closed when ctx ends.
func Call(
	ctx context.Context, dial func(context.Context) (net.Conn, error), call *hostpb.KeeperCall,
	persist func(down time.Duration) bool,
) (*Link, error) {
	call.WireVersion, call.LinkId = api.WireVersion, rand.Text()
	if cmp.Or(call.GetStart(), call.GetLaunch().GetSpec()).GetProgram().GetContainer() != nil {
		call.WireVersion = api.ContainerWireVersion
	}
	connect := func() (*Conn, error) {
		raw, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		conn := ToDaemon(raw)
		if err := conn.Send(call); err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	}
	redial := func() *Conn {
		for since := time.Now(); persist(time.Since(since)); {
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(redialPause):
			}
			if conn, err := connect(); err == nil {
				return conn
			}
		}
		return nil
	}
	conn, err := connect()
	if err != nil {
		if conn = redial(); conn == nil {
			return nil, err
		}
	}
	var link *Link
	link = NewLink(conn, func() bool {
		call.Resume = link.Answered()
		conn := redial()
		if conn != nil {
			link.Attach(conn)
		}
		return conn != nil
	})
	context.AfterFunc(ctx, link.Close)
	return link, nil
}

// Refuse tells the caller of a link that it cannot be resumed.
func Refuse(conn *Conn) {
	_, _ = conn.Write(control(goodbye)) // a caller that does not hear this asks again
	conn.Close()
}
