package scontrol

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/slurm"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view/scontrolview"
)

const configFailed = "slurm_load_ctl_conf error: "

// installation is a cluster's configuration, with where and as whom it runs.
type installation struct {
	*api.Cluster
	home home.Home
	// members are a site's hosts, or else this one. The leader is first.
	members []*api.Member
}

func (s *session) installation(ctx context.Context, nodes bool) (*installation, error) {
	answer, err := s.cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{Settings: true, Nodes: nodes})
	if err != nil {
		return nil, err
	}
	in := &installation{Cluster: answer}
	if in.home, err = home.Find(); err != nil {
		return nil, err
	}
	if !node.Shared(answer.Config) {
		in.members = []*api.Member{{Name: thisHost(), Roles: uint32(auth.AllRoles)}}
		if settings, _ := in.home.Settings(); settings != nil { // only its owner may read them
			in.ConfigFile = cmp.Or(settings.Config, in.home.Path(home.Overrides))
		}
		return in, nil
	}
	site, err := apiconnect.NewSiteClient(s.cluster.HTTP(), client.URL, s.cluster.Options()).GetSite(ctx, &api.GetSiteRequest{})
	for _, status := range site.GetMembers() {
		at := len(in.members)
		if status.Member.Name == site.Leader {
			at = 0
		}
		in.members = slices.Insert(in.members, at, status.Member)
	}
	return in, err
}

// thisHost is the name that a site knows this host by.
func thisHost() string {
	name, _ := os.Hostname() // without one, nothing matches
	name, _, _ = strings.Cut(name, ".")
	return name
}

// controllers returns them as SlurmctldHost has them, and their port. Without a site there is no port.
func (in *installation) controllers() (hosts []string, port string) {
	for _, m := range in.members {
		if auth.Roles(m.Roles).Has(auth.Controller) {
			address, itsPort, _ := net.SplitHostPort(m.Address)
			hosts, port = append(hosts, m.Name+format.Either(address == "", "", "("+address+")")), cmp.Or(port, itsPort)
		}
	}
	return hosts, cmp.Or(port, "0")
}

// settings are those that no file has.
func (in *installation) settings(bootTime string) (list []*api.Setting) {
	add := func(key, value string) { list = append(list, &api.Setting{Key: key, Value: format.Null(value)}) }
	hosts, port := in.controllers()
	for i, host := range hosts {
		add(fmt.Sprintf("SlurmctldHost[%d]", i), host)
	}
	user := fmt.Sprintf("%s(%d)", cmp.Or(in.Config.OwnerName, "root"), in.Config.OwnerUid)
	log := func(name string) string {
		return format.Either(node.Shared(in.Config), "", in.home.Path(name))
	}
	add("SlurmctldPort", port)
	add("SlurmUser", user)
	add("SlurmdUser", user)
	add("StateSaveLocation", in.home.Dir)
	add("SlurmdSpoolDir", in.home.Dir)
	add("SlurmctldLogFile", log(home.DaemonLog))
	add("SlurmdLogFile", log(home.KeeperLog))
	add("SLURM_CONF", in.ConfigFile)
	add("SLURM_VERSION", slurm.Version)
	add("BOOT_TIME", bootTime)
	add("NEXT_JOB_ID", format.Int(in.NextJobId))
	add("MaxJobId", format.Int(in.LastJobId))
	add("HASH_VAL", "Match") // commands read no file, so none can differ from the controller's
	return list
}

func (s *session) showConfig(ctx context.Context, args []string) error {
	in, err := s.installation(ctx, false)
	if err != nil {
		return s.Report(configFailed, err)
	}
	now := time.Now()
	times := s.TimeFormat(now)
	all := conf.Listing(in.Config, in.settings(times.Format(in.LeaderSince)))
	settings := slices.DeleteFunc(all, func(one *api.Setting) bool {
		name, _, _ := strings.Cut(one.Key, "[")
		return len(args) > 0 && !strings.EqualFold(name, args[0])
	})
	if s.json {
		return s.WriteDocument(in.Config.ClusterName, scontrolview.SettingsJSON(settings))
	}
	if len(args) > 0 && len(settings) == 0 {
		return s.notFound("Setting", args[0], nil)
	}
	fmt.Fprintln(s.Out, "Configuration data as of", times.Format(now.Unix()))
	for _, setting := range settings {
		fmt.Fprintf(s.Out, "%-23s = %s\n", setting.Key, printable.Text(setting.Value))
	}
	fmt.Fprintf(s.Out, "\nSlurmctld(primary) at %s is UP\n", in.members[0].Name)
	return nil
}

// writeConfig saves the settings, nodes and partitions as they are now. As in Slurm, the file's name ends in the time.
func (s *session) writeConfig(ctx context.Context, args []string) error {
	in, err := s.installation(ctx, true)
	if err != nil {
		return s.Report(configFailed, err)
	}
	path := cmp.Or(strings.Join(args, ""), in.ConfigFile)
	switch {
	case path == "":
		return fault.Hintf("No file to write", "the cluster's own is not known here; name one: scontrol write config FILE")
	case len(in.Nodes) == 0:
		return fault.Hintf(fault.AccessDenied, "no nodes are listed to you, so the file would be incomplete")
	}
	now := time.Now().Format("2006-01-02T15:04:05")
	hosts, _ := in.controllers()
	text := conf.Write(in.Config, slices.Collect(format.Each(in.Nodes, (*api.Node).GetSpec)), hosts)
	file, err := os.OpenFile(path+"."+now, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "# The configuration in force at %s, from scontrol write config.\n\n%s", now, text)
	if err = cmp.Or(err, file.Close()); err == nil {
		s.say("Slurm config saved to %s", file.Name())
	}
	return err
}

// showDaemons names the daemons of Slurm's whose work this host does.
func (s *session) showDaemons(ctx context.Context, _ []string) error {
	in, err := s.installation(ctx, false)
	if err != nil {
		return s.Report(configFailed, err)
	}
	var roles auth.Roles
	for _, m := range in.members {
		if m.Name == thisHost() {
			roles = auth.Roles(m.Roles)
		}
	}
	names := format.Either(roles.Has(auth.Controller), "slurmctld ", "") + format.Either(roles.Has(auth.Compute), "slurmd", "")
	fmt.Fprintln(s.Out, strings.TrimSpace(names))
	return nil
}
