package client

import (
	"context"
	"slices"
	"strconv"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// markContainers has a submission that asks for a container state api.ContainerWireVersion.
func markContainers(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		submit, _ := request.Any().(*api.SubmitRequest)
		hasContainer := func(spec *api.JobSpec) bool { return spec.GetProgram().GetContainer() != nil }
		if slices.ContainsFunc(submit.GetJobs(), hasContainer) {
			request.Header().Set(rpc.WireHeader, strconv.Itoa(api.ContainerWireVersion))
		}
		return next(ctx, request)
	}
}
