// Package token holds the commands that give a user the means to call the JSON API: `scontrol token` and `sluice api`.
package token

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// defaultLife is in seconds.
const defaultLife = 1800

func service(cluster *client.Client) apiconnect.TokensClient {
	return apiconnect.NewTokensClient(cluster.HTTP(), client.URL, cluster.Options())
}

// Print is `scontrol token [lifespan=SECONDS] [username=NAME]`.
func Print(ctx context.Context, c *cli.Call, cluster *client.Client, args []string) (err error) {
	request := &api.GetUserTokenRequest{Life: defaultLife}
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
	response, err := service(cluster).GetUserToken(ctx, request)
	if err == nil {
		fmt.Fprintf(c.Out, "SLURM_JWT=%s\n", response.Token)
	}
	return err
}

// API is `sluice api`.
var API = &cli.Command{
	Name: "api", Summary: "Print the URL of the JSON API, or its certificate.",
	Details: "`scontrol token` makes a token to call it with.",
	Options: func() []getopt.Spec { return cli.Specs(options()) },
	Run:     describe,
}

func options() []cli.Option[bool] {
	return []cli.Option[bool]{{
		Spec: getopt.Spec{Long: "certificate", Help: "print the certificate that callers trust, in PEM"},
		Set:  listing.Flag(func(on *bool) *bool { return on }),
	}}
}

func describe(ctx context.Context, c *cli.Call) error {
	var certificate bool
	if operands, err := cli.Parse(c, options(), &certificate, getopt.Anywhere); err != nil {
		return err
	} else if len(operands) > 0 {
		return fmt.Errorf("unexpected argument %q", operands[0])
	}
	switch endpoint, err := service(client.New()).GetEndpoint(ctx, &api.GetEndpointRequest{}); {
	case err != nil:
		return err
	case certificate:
		fmt.Fprint(c.Out, endpoint.Certificate)
	case endpoint.Url == "":
		return fault.Hintf("this cluster does not serve the JSON API", "start it with `sluice up --api PORT`, or at a site with `sluice controller --api PORT`")
	default:
		fmt.Fprintln(c.Out, endpoint.Url)
	}
	return nil
}
