package rpc

import (
	"errors"
	"net/http"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// EncodeError makes the error that a handler returns. Connect carries only an error's text, so the whole *fault.Error, with
// its hints, goes along as a detail. With connect.CodeUnavailable, the caller tries again.
func EncodeError(code connect.Code, err error) *connect.Error {
	encoded := connect.NewError(code, err)
	if detail, err := connect.NewErrorDetail(fault.From(err).Proto()); err == nil {
		encoded.AddDetail(detail)
	}
	return encoded
}

// DecodeError undoes EncodeError. Any other error becomes a refusal with that error's text.
func DecodeError(err error) *fault.Error {
	encoded, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return fault.From(err)
	}
	for _, detail := range encoded.Details() {
		if value, err := detail.Value(); err == nil {
			if f, ok := value.(*api.Fault); ok {
				return fault.FromProto(f)
			}
		}
	}
	return fault.New(fault.Kind(encoded.Message()))
}

// Refuse answers a request with an error, in whichever of connect's protocols the caller used.
func Refuse(w http.ResponseWriter, r *http.Request, code connect.Code, err error) {
	_ = connect.NewErrorWriter().Write(w, r, EncodeError(code, err)) // it fails only if the caller has gone
}
