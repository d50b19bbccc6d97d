package mesh

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"sync"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// ownController is a controller in this process.
type ownController struct {
	address string
	handler http.Handler
}

// SetOwn names the address and the handler of this host's controller. While that leads, users' calls go to it directly,
// which takes a third less CPU than to send them over TLS.
func (c *Controllers) SetOwn(address string, handler http.Handler) {
	c.own.Store(&ownController{address, handler})
}

// ServeHTTP passes the request of the context's auth.Caller to the leader.
func (c *Controllers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := c.withLeader(r.Context(), func(ctx context.Context, leader *controller) (failure error) {
		if own := c.own.Load(); own != nil && own.address == leader.address {
			user, _ := auth.CallerFrom(ctx)
			caller := vouchedBy(&c.id.Host)
			caller.UID, caller.GID = user.UID, user.GID
			own.handler.ServeHTTP(w, r.WithContext(auth.WithCaller(auth.WithHost(ctx, &c.id.Host), caller)))
			return nil
		}
		proxy := httputil.ReverseProxy{
			Transport: leader.transport, BufferPool: &buffers, ErrorLog: log.New(io.Discard, "", 0),
			Rewrite: func(p *httputil.ProxyRequest) {
				p.Out.URL.Scheme, p.Out.URL.Host = "https", leader.address
				p.Out.Header.Del("Upgrade")
				p.Out.Header.Del("Connection")
				vouch(p.Out)
			},
			ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
		}
		proxy.ServeHTTP(w, r.WithContext(ctx))
		return failure
	})
	if err != nil {
		refuse(w, r, connect.CodeOf(err), rpc.DecodeError(err))
	}
}

// vouch names the caller whom the kernel identified, in place of whatever the request claimed.
func vouch(r *http.Request) {
	caller, _ := auth.CallerFrom(r.Context())
	r.Header.Set(userHeader, fmt.Sprintf("%d:%d", caller.UID, caller.GID))
}

type bufferPool struct{ pool sync.Pool }

var buffers bufferPool

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 32<<10)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put(&buffer) }

// forUser calls a controller for the auth.Caller in a call's context.
type forUser struct{ *controller }

func (u forUser) Do(request *http.Request) (*http.Response, error) {
	vouch(request)
	return u.controller.Do(request)
}

func (r *controller) site() apiconnect.SiteClient {
	return apiconnect.NewSiteClient(forUser{r}, "https://"+r.address)
}

// Reconfigure serves `scontrol reconfigure`. The file is read here, on the host
// where the command is typed, since the leader may be any controller. load is told where it was last read.
func (c *Controllers) Reconfigure(load func(last *api.ConfigSource) (*hostpb.ConfigureRequest, []string, error)) http.Handler {
	return connect.NewUnaryHandlerSimple(apiconnect.SluiceReconfigureProcedure,
		func(ctx context.Context, _ *api.ReconfigureRequest) (*api.ChangeResponse, error) {
			var last *api.ConfigSource
			if err := c.withLeader(ctx, func(ctx context.Context, r *controller) (err error) {
				last, err = r.site().GetConfigSource(ctx, &api.GetConfigSourceRequest{})
				return err
			}); err != nil {
				return nil, err
			}
			request, notes, err := load(last)
			if err != nil {
				return nil, rpc.EncodeError(connect.CodeFailedPrecondition, err)
			}
			from, _ := auth.CallerFrom(ctx)
			request.Uid = from.UID
			return &api.ChangeResponse{Notes: notes}, c.withLeader(ctx, func(ctx context.Context, r *controller) error {
				_, err := r.hosts.Configure(ctx, request)
				return err
			})
		}, connect.WithReadMaxBytes(1<<10))
}
