// Package client calls a Sluice cluster's API from Go, over TLS and with a user's token.
package client

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
)

// patience is how long a call is repeated. The cluster remembers a key for five times as long.
const patience = 2 * time.Minute

const keyHeader = "Idempotency-Key"

// Client has every procedure of the main service, and the other services as fields. While the cluster is
// unavailable, a call that does not stream is repeated for up to two minutes, under a key that makes it act once.
// Wait is repeated until its context ends.
type Client struct {
	apiconnect.SluiceClient
	History    apiconnect.HistoryClient
	Accounts   apiconnect.AccountsClient
	Scheduling apiconnect.SchedulingClient
}

// New takes what `sluice api`, `scontrol token` and `sluice api --certificate` print.
func New(url, token string, certificate []byte) (*Client, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(certificate) {
		return nil, errors.New("the certificate is not PEM; `sluice api --certificate` prints it")
	}
	if url = strings.TrimSpace(url); !strings.HasPrefix(url, "https://") {
		return nil, fmt.Errorf("%q does not begin with https://; `sluice api` prints the URL", url)
	}
	h := bearer{
		token: strings.TrimPrefix(strings.TrimSpace(token), "SLURM_JWT="),
		Client: &http.Client{Transport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true,
			IdleConnTimeout: 30 * time.Second, TLSHandshakeTimeout: 10 * time.Second,
			HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		}},
	}
	options := connect.WithInterceptors(connect.UnaryInterceptorFunc(repeat))
	return &Client{
		apiconnect.NewSluiceClient(h, url, options), apiconnect.NewHistoryClient(h, url, options),
		apiconnect.NewAccountsClient(h, url, options), apiconnect.NewSchedulingClient(h, url, options),
	}, nil
}

type bearer struct {
	*http.Client
	token string
}

func (b bearer) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set("Authorization", "Bearer "+b.token)
	return b.Client.Do(request)
}

type keyOf struct{}

// WithKey sets the idempotency key of a call, for a program that may repeat it after its own restart.
func WithKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, keyOf{}, key)
}

func repeat(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		key, given := ctx.Value(keyOf{}).(string)
		if !given {
			key = rand.Text()
		}
		request.Header().Set(keyHeader, key)
		_, waits := request.Any().(*api.WaitRequest)
		for began := time.Now(); ; {
			response, err := next(ctx, request)
			waited := time.Since(began)
			if !mayPass(err) || waited > patience && !waits {
				return response, err
			}
			select {
			case <-time.After(min(10*time.Millisecond+waited/2, time.Second)):
			case <-ctx.Done():
				return nil, errors.Join(err, ctx.Err())
			}
		}
	}
}

// mayPass reports whether an error is an outage or a lost connection.
func mayPass(err error) bool {
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, lost := errors.AsType[net.Error](err)
	return !distrusted && (lost || errors.Is(err, io.ErrUnexpectedEOF) || connect.CodeOf(err) == connect.CodeUnavailable)
}

// Hints returns the lines that explain why the cluster refused a call.
func Hints(err error) (hints []string) {
	if refusal, ok := errors.AsType[*connect.Error](err); ok {
		for _, detail := range refusal.Details() {
			value, _ := detail.Value() // one that cannot be read is no Fault
			f, _ := value.(*api.Fault)
			hints = append(hints, f.GetHints()...)
		}
	}
	return hints
}
