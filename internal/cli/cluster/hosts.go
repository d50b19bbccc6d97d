package cluster

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

func siteOf(h home.Home) apiconnect.SiteClient {
	c := client.At(h)
	return apiconnect.NewSiteClient(c.HTTP(), client.URL, c.Options())
}

// parseForSite is parseSite for a command that calls a running site. It refuses the folder of any other kind of cluster.
func parseForSite[T any](c *cli.Call, options []cli.Option[T], target *T, count int) (apiconnect.SiteClient, []string, error) {
	h, operands, err := parseSite(c, options, target, count)
	if err != nil {
		return nil, nil, err
	}
	if settings, err := h.Settings(); h.Mine() && err == nil && (settings == nil || !settings.Site) {
		return nil, nil, fault.Hintf(fault.Kind(h.Dir+" belongs to no site"), "`sluice init` founds one")
	}
	return siteOf(h), operands, nil
}

// Hosts is `sluice hosts`.
var Hosts = &cli.Command{
	Name: "hosts", Summary: "List the hosts that have joined.",
	Options: func() []getopt.Spec { return cli.Specs(hostsOptions) }, Run: listHosts,
}

var hostsOptions = []cli.Option[bool]{
	{Spec: getopt.Spec{Long: "long", Short: 'l', Help: "add the release that each host runs"},
		Set: func(long *bool, _ string) error { *long = true; return nil }},
}

func listHosts(ctx context.Context, c *cli.Call) error {
	var long bool
	site, _, err := parseForSite(c, hostsOptions, &long, 0)
	if err != nil {
		return err
	}
	status, err := site.GetSite(ctx, &api.GetSiteRequest{})
	if err != nil {
		return err
	}
	header, hosts := "HOST\tROLES\tADDRESS\tSTATE", map[string]*api.Host{}
	if long {
		h, _ := home.FindSite() // it has been found once
		cluster, err := client.At(h).Sluice().GetCluster(ctx, &api.GetClusterRequest{Nodes: true})
		if err != nil {
			return err
		}
		for _, host := range cluster.Hosts {
			hosts[host.Name] = host
		}
		header += "\tVERSION"
	}
	out := tabwriter.NewWriter(c.Out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, header)
	for _, m := range status.Members {
		row := []string{m.Member.Name, auth.Roles(m.Member.Roles).String(), m.Member.Address, memberState(status, m)}
		if long {
			row = append(row, hosts[m.Member.Name].GetVersion())
		}
		for i, cell := range row {
			row[i] = cmp.Or(printable.Text(cell), "-")
		}
		fmt.Fprintln(out, strings.Join(row, "\t"))
	}
	return out.Flush()
}

func memberState(status *api.SiteStatus, m *api.MemberStatus) string {
	switch {
	case m.Member.Name == status.Leader:
		return "leader"
	case !m.Connected:
		return "away"
	case auth.Roles(m.Member.Roles).Has(auth.Controller) && !m.Votes:
		return "joining"
	}
	return "up"
}

// describeSite adds what an administrator should know of the hosts.
func (r *health) describeSite(status *api.SiteStatus) {
	r.Leader = status.Leader
	voters := 0
	for _, m := range status.Members {
		name, roles := m.Member.Name, auth.Roles(m.Member.Roles)
		if roles.Has(auth.Controller) {
			r.Controllers = append(r.Controllers, name)
			if state := memberState(status, m); state == "away" || state == "joining" {
				r.warnf("controller %s is %s", name, state)
			}
		}
		if m.Votes {
			voters++
		}
		if roles.Has(auth.Compute) && m.Nodes == 0 {
			r.warnf("%s has joined to compute, but no NodeName line names it", name)
		} else if !roles.Has(auth.Compute) && m.Nodes > 0 {
			r.warnf("a NodeName line names %s, which joined without the compute role", name)
		}
	}
	if voters%2 == 0 {
		r.warnf("%d controllers survive no more failures than %d would", voters, voters-1)
	}
}
