// Package apiurl is `sluice api`, which tells a user where the JSON API is served.
package apiurl

import (
	"context"
	"fmt"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

func service(cluster *client.Client) apiconnect.TokensClient {
	return apiconnect.NewTokensClient(cluster.HTTP(), client.URL, cluster.Options())
}

// Command is `sluice api`.
var Command = &cli.Command{
	Name: "api", Summary: "Print the URL of the JSON API, or its certificate.",
	Details: "`scontrol token` makes a token to call it with.",
	Options: func() []getopt.Spec { return cli.Specs(options()) },
	Run:     describe,
}

func options() []cli.Option[bool] {
	return []cli.Option[bool]{
		cli.Switch("certificate", 0, "print the certificate that callers trust, in PEM", func(on *bool) *bool { return on }),
	}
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
		return fault.Hintf("this cluster does not serve the JSON API",
			"start it with `sluice up --api PORT`, or at a site with `sluice controller --api PORT`")
	default:
		fmt.Fprintln(c.Out, endpoint.Url)
	}
	return nil
}
