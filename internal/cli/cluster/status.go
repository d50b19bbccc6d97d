package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/host/agent"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

const (
	// statusTimeout is long enough for the controllers to elect a leader.
	statusTimeout = 4 * time.Second
	// maxSkew is how many seconds a host's clock may differ from the leader's before status warns of it.
	maxSkew = 10
)

// Status is `sluice status`.
var Status = &cli.Command{
	Name: "status", Summary: "Show the cluster's health. It starts nothing.",
	Details: "The exit status is 0 if the cluster answers, and 1 if it does not.",
	Options: func() []getopt.Spec { return cli.Specs(statusOptions) }, Run: status,
}

var statusOptions = []cli.Option[bool]{
	{Spec: getopt.Spec{Long: "json", Help: "print JSON"}, Set: func(asJSON *bool, _ string) error { *asJSON = true; return nil }},
}

// health is what status prints.
type health struct {
	// State is up, down (on purpose), stopped, or unreachable.
	State          string    `json:"state"`
	Home           string    `json:"home"`
	Cluster        string    `json:"cluster,omitempty"`
	Mode           string    `json:"mode,omitempty"`
	Host           string    `json:"host,omitempty"`
	Roles          []string  `json:"roles,omitempty"`
	Version        string    `json:"version,omitempty"`
	Processes      []process `json:"processes"`
	Leader         string    `json:"leader,omitempty"`
	Controllers    []string  `json:"controllers,omitempty"`
	Nodes          int       `json:"nodes"`
	NodesInService int       `json:"nodes_in_service"`
	// NodesPoweredDown are among those in service, as a job wakes them.
	NodesPoweredDown int     `json:"nodes_powered_down,omitempty"`
	Pilots           []pilot `json:"pilots,omitempty"`
	Containment      string  `json:"containment,omitempty"`
	// CertificateEnds is known only to root, at a site.
	CertificateEnds string   `json:"certificate_ends,omitempty"`
	Warnings        []string `json:"warnings"`
}

type process struct {
	Role string `json:"role"`
	Pid  int    `json:"pid"`
}

func status(ctx context.Context, c *cli.Call) error {
	var asJSON bool
	h, err := parse(c, statusOptions, &asJSON)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	report := &health{State: "stopped", Home: h.Dir, Processes: []process{}, Warnings: []string{}}
	if client.At(h).Answers() {
		report.ask(ctx, h)
	} else if pid := (&agent.Keeper{Home: h}).Pid(); pid != 0 {
		report.Processes = append(report.Processes, process{"keeper", pid})
	} else if h.IsDown() {
		report.State = "down"
	}
	if _, err := h.Settings(); errors.As(err, new(*home.ElsewhereError)) {
		report.State = "unreachable"
		report.warnf("%v", err)
	} else if id, err := mesh.Load(h); err == nil && report.Mode != "pilots" {
		report.CertificateEnds = id.Expiry().Format(time.RFC3339)
	}
	if asJSON {
		encoder := json.NewEncoder(c.Out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	} else {
		err = report.print(c)
	}
	if err == nil && report.State != "up" {
		return cli.Exit(1)
	}
	return err
}

func (r *health) warnf(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *health) warn(ctx context.Context, err error) {
	if ctx.Err() == nil {
		r.warnf("%s", mesh.ErrorText(err))
	} else {
		r.warnf("no answer within %v", statusTimeout)
	}
}

// ask fills in the report from the agent, then the controller, then the site, and stops at the first that fails.
func (r *health) ask(ctx context.Context, h home.Home) {
	r.State = "unreachable"
	self, err := agentOf(h).GetAgent(ctx, &api.GetAgentRequest{})
	if err != nil {
		r.warn(ctx, err)
		return
	}
	r.Host, r.Version, r.Roles = self.Host, self.Version, self.Roles
	for _, p := range self.Processes {
		r.Processes = append(r.Processes, process{p.Role, int(p.Pid)})
	}
	for _, trouble := range self.KeeperTroubles {
		r.warnf("the keeper of %s %s", r.Host, trouble)
	}
	if self.Trouble != "" {
		r.warnf("%s", self.Trouble)
		return
	}
	cluster, err := client.At(h).Sluice().GetCluster(ctx, &api.GetClusterRequest{Nodes: true})
	if err != nil {
		r.warn(ctx, err)
		return
	}
	r.State = "up"
	r.describe(cluster)
	if !node.Shared(cluster.Config) {
		return
	}
	if members, err := siteOf(h).GetSite(ctx, &api.GetSiteRequest{}); err != nil {
		r.warn(ctx, err)
	} else {
		r.describeSite(members)
	}
}

func (r *health) describe(cluster *api.Cluster) {
	r.Cluster = cluster.Config.ClusterName
	r.Mode = strings.ToLower(cluster.Config.Mode.String())
	r.Nodes = len(cluster.Nodes)
	if cluster.Config.Pilots {
		r.Mode = "pilots"
		r.describePilots(cluster)
	}
	r.describePower(cluster)
	serving, unlinked, failing := map[string]bool{}, map[string]bool{}, map[string][]string{}
	for _, host := range cluster.Hosts {
		unlinked[host.Name] = host.LinkTrouble != ""
	}
	for _, n := range cluster.Nodes {
		serving[n.Host] = node.Powered(n.Power)
		if node.InService(n) && (!unlinked[n.Host] || !serving[n.Host]) {
			r.NodesInService++
		}
		if node.FailsSelfCheck(n) && n.Host != r.Host { // this host's keeper has spoken for itself
			failing[n.Reason] = append(failing[n.Reason], n.Spec.Name)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(failing)) {
		r.warnf("%s is drained: %s", hostlist.Fold(failing[reason]), reason)
	}
	for _, host := range cluster.Hosts {
		said := fmt.Sprintf("the keeper of %s %s", host.Name, host.LinkTrouble)
		if host.LinkTrouble != "" && serving[host.Name] && !slices.Contains(r.Warnings, said) {
			r.warnf("%s", said)
		}
		if host.Name == r.Host {
			r.Containment = containment(host, cluster.Config.Cgroup)
		}
		switch skew := host.Vitals.GetClock(); {
		case skew > maxSkew:
			r.warnf("the clock of %s is %v ahead of the leader's", host.Name, time.Duration(skew)*time.Second)
		case skew < -maxSkew:
			r.warnf("the clock of %s is %v behind the leader's", host.Name, time.Duration(-skew)*time.Second)
		}
		if host.Version != api.Version {
			r.warnf("the keeper of %s is Sluice %s, and this command is %s", host.Name, host.Version, api.Version)
		}
	}
}

func (r *health) print(c *cli.Call) error {
	out := tabwriter.NewWriter(c.Out, 0, 0, 2, ' ', 0)
	row := func(label, text string) {
		if text != "" {
			fmt.Fprintf(out, "%s\t%s\n", label, printable.Text(text))
		}
	}
	row("State", r.State)
	row("Folder", r.Home)
	row("Host", strings.TrimSpace(r.Host+" "+strings.Join(r.Roles, ",")))
	var processes []string
	for _, p := range r.Processes {
		processes = append(processes, fmt.Sprintf("%s %d", p.Role, p.Pid))
	}
	row("Processes", strings.Join(processes, ", "))
	if r.Cluster != "" {
		row("Cluster", r.Cluster+" ("+r.Mode+")")
		row("Nodes", fmt.Sprintf("%d of %d in service", r.NodesInService, r.Nodes)+
			format.Either(r.NodesPoweredDown == 0, "", fmt.Sprintf(", %d powered down", r.NodesPoweredDown)))
	}
	for _, p := range r.Pilots {
		row("Pilot", p.ID+" on "+p.Nodes+format.Either(p.Ends == "", "", " until "+p.Ends))
	}
	row("Certificate ends", r.CertificateEnds)
	row("Leader", r.Leader)
	row("Controllers", strings.Join(r.Controllers, ", "))
	row("Containment", r.Containment)
	for _, warning := range r.Warnings {
		row("Warning", warning)
	}
	return out.Flush()
}
