// Package rpc holds what both ends of a call must agree on, whether the caller is a command or a daemon: the headers, how a
// refusal is encoded, how a request is upgraded to a raw connection, how this host's sockets are reached, and the pace of
// retries.
package rpc

import (
	"net/http"
	"strconv"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// URL is the base URL of a request whose connection is already chosen, so that the host's name means nothing.
const URL = "http://sluice"

// The headers of a call.
const (
	// KeyHeader is the same on every attempt at one call, so that the controller carries it out only once.
	KeyHeader = "Idempotency-Key"
	// WireHeader holds the caller's api.WireVersion.
	WireHeader = "Sluice-Wire"
	// CompleteHeader marks jobs that are sent with a token and yet are as sbatch would send them, so that nothing is added.
	CompleteHeader = "Sluice-Complete"
	// LimitHeader says why an agent refused a connection without reading its request.
	LimitHeader = "Sluice-Limit"
)

// SetWireVersion marks a request with this program's wire version, unless it states one already.
func SetWireVersion(request *http.Request) {
	if request.Header.Get(WireHeader) == "" {
		request.Header.Set(WireHeader, strconv.Itoa(api.WireVersion))
	}
}

// CheckWireVersion refuses a request that is marked with another wire version. One with no mark, as from curl, passes.
func CheckWireVersion(next http.Handler) http.Handler {
	ours, forContainers := strconv.Itoa(api.WireVersion), strconv.Itoa(api.ContainerWireVersion)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if theirs := r.Header.Get(WireHeader); theirs != "" && theirs != ours && theirs != forContainers {
			Refuse(w, r, connect.CodeFailedPrecondition, fault.Hintf("Incompatible versions of client and server code",
				"the caller speaks wire version %s, and Sluice %s, which it called, version %s", theirs, api.Version, ours))
			return
		}
		next.ServeHTTP(w, r)
	})
}
