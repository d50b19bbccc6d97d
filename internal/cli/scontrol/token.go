package scontrol

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client"
)

// defaultTokenLife is in seconds.
const defaultTokenLife = 1800

// token is `scontrol token [lifespan=SECONDS] [username=NAME]`.
func (s *session) token(ctx context.Context, args []string) (err error) {
	request := &api.GetUserTokenRequest{Life: defaultTokenLife}
	for _, arg := range args {
		switch key, value, _ := strings.Cut(arg, "="); {
		case strings.EqualFold(key, "lifespan"):
			if request.Life, err = strconv.ParseInt(value, 10, 64); err != nil {
				return fault.Hintf(fault.Kind("Invalid option: "+arg), "every token expires; give its lifespan in seconds")
			}
		case strings.EqualFold(key, "username") && value != "":
			request.User = value
		default:
			return fault.Hintf(fault.Kind("Invalid option: "+arg), "token takes lifespan=SECONDS and username=NAME")
		}
	}
	tokens := apiconnect.NewTokensClient(s.cluster.HTTP(), client.URL, s.cluster.Options())
	response, err := tokens.GetUserToken(ctx, request)
	if err == nil {
		fmt.Fprintf(s.Out, "SLURM_JWT=%s\n", response.Token)
	}
	return err
}
