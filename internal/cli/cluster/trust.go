package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// How long a token lasts unless told otherwise. One that is in an image must outlast it, or nodes would fail at a later boot.
const (
	tokenLife  = time.Hour
	rejoinLife = 10 * 365 * 24 * time.Hour
)

// Token is `sluice token`.
var Token = &cli.Command{
	Name: "token", Summary: "Print a token with which hosts can join.",
	Details: "The roles are compute, login, admin and controller. " +
		"Any number of hosts can use a token until it expires or is revoked.",
	Options: func() []getopt.Spec { return cli.Specs(tokenOptions) }, Run: makeToken,
}

type tokenFlags struct {
	roles                 auth.Roles
	life                  time.Duration
	hosts                 string
	rejoin, dynamic, list bool
}

var tokenOptions = []cli.Option[tokenFlags]{
	{Spec: getopt.Spec{Long: "roles", Value: "LIST", Help: "the roles that it gives (default compute)"},
		Set: func(f *tokenFlags, text string) (err error) { f.roles, err = auth.ParseRoles(text); return err }},
	{Spec: getopt.Spec{Long: "expires", Value: "DURATION", Help: "how long it lasts (default 1h, or with --rejoin ten years)"},
		Set: func(f *tokenFlags, text string) (err error) { f.life, err = duration(text); return err }},
	{Spec: getopt.Spec{Long: "hosts", Value: "HOSTLIST", Help: "the only hosts that may use it"},
		Set: func(f *tokenFlags, hosts string) error { f.hosts = hosts; return oneWord("hosts", hosts) }},
	{Spec: getopt.Spec{Long: "rejoin", Help: "also let a host that has lost its key come back, as a diskless one must"},
		Set: func(f *tokenFlags, _ string) error { f.rejoin = true; return nil }},
	{Spec: getopt.Spec{Long: "dynamic", Help: "let a host that slurm.conf does not name register as a node"},
		Set: func(f *tokenFlags, _ string) error { f.dynamic = true; return nil }},
	{Spec: getopt.Spec{Long: "list", Help: "make none, but list those that are still good"},
		Set: func(f *tokenFlags, _ string) error { f.list = true; return nil }},
}

func makeToken(ctx context.Context, c *cli.Call) error {
	var flags tokenFlags
	site, _, err := parseForSite(c, tokenOptions, &flags, 0)
	switch {
	case err != nil:
		return err
	case flags == tokenFlags{list: true}:
		return listTokens(ctx, c, site)
	case flags.list:
		return errors.New("--list takes no other option")
	}
	life := cmp.Or(flags.life, format.Either(flags.rejoin, rejoinLife, tokenLife))
	response, err := site.GetToken(ctx, &api.GetTokenRequest{
		Roles: uint32(cmp.Or(flags.roles, auth.Compute)), Life: int64(life.Seconds()), Hosts: flags.hosts, Rejoin: flags.rejoin,
		Dynamic: flags.dynamic,
	})
	if err == nil {
		fmt.Fprintln(c.Out, response.Token)
	}
	return err
}

func listTokens(ctx context.Context, c *cli.Call, site apiconnect.SiteClient) error {
	response, err := site.ListTokens(ctx, &api.ListTokensRequest{})
	if err != nil {
		return err
	}
	out := tabwriter.NewWriter(c.Out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "ID\tROLES\tHOSTS\tREJOIN\tEXPIRES\tDYNAMIC")
	for _, t := range response.Tokens {
		fmt.Fprintf(out, "%s\t%v\t%s\t%s\t%s\t%s\n", t.Id, auth.Roles(t.Roles), cmp.Or(printable.Text(t.Hosts), "any"),
			format.Either(t.Rejoin, "yes", "no"), time.Unix(t.Expiry, 0).Format("2006-01-02T15:04:05"),
			format.Either(t.Dynamic, "yes", "no"))
	}
	return out.Flush()
}

// Revoke is `sluice revoke`.
var Revoke = &cli.Command{
	Name: "revoke", Summary: "Remove a host or a controller from the cluster, and refuse its key from now on.", Operands: "HOST",
	Options: func() []getopt.Spec { return cli.Specs(revokeOptions) }, Run: revoke,
}

var revokeOptions = []cli.Option[bool]{
	{Spec: getopt.Spec{Long: "token", Help: "in place of a host, take the id of a token, and let no more hosts join with that"},
		Set: func(token *bool, _ string) error { *token = true; return nil }},
}

func revoke(ctx context.Context, c *cli.Call) error {
	var token bool
	site, operands, err := parseForSite(c, revokeOptions, &token, 1)
	if err != nil {
		return err
	}
	request := format.Either(token, &api.RevokeRequest{Token: operands[0]}, &api.RevokeRequest{Host: operands[0]})
	response, err := site.Revoke(ctx, request)
	if id := response.GetToken().GetId(); id != "" {
		c.Notef("the token that %s joined with still admits other names; if it may be in the wrong hands, "+
			"run `sluice revoke --token %s`", request.Host, id)
	}
	return err
}

// Rotate is `sluice rotate-authority`.
var Rotate = &cli.Command{
	Name: "rotate-authority", Summary: "Replace the key with which the cluster signs certificates and tokens.",
	Details: "Jobs go on, and every host gets a new certificate by itself. Every token is void, for joining and for the APIs.",
	Run: func(ctx context.Context, c *cli.Call) error {
		site, _, err := parseForSite(c, nil, &struct{}{}, 0)
		if err == nil {
			_, err = site.RotateAuthority(ctx, &api.RotateAuthorityRequest{})
		}
		if err == nil {
			fmt.Fprint(c.Out, `The cluster has a new authority. Now:
Take a backup, as hosts no longer trust the key in older ones.
Replace the token in any image, with one from: sluice token --rejoin
Have users of the APIs get new tokens, and the new certificate from: sluice api
`)
		}
		return err
	},
}
