package scontrol

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view/scontrolview"
)

func entities() []keyword {
	const buffers = "Sluice has no burst buffers"
	return []keyword{
		{name: "j|obs", most: 1, run: (*session).showJobs},
		{name: "jobid", most: 1, run: (*session).showJobs},
		{name: "st|eps", most: 1, run: (*session).showSteps},
		{name: "n|odes", most: 1, run: (*session).showNodes},
		{name: "nodename", most: 1, run: (*session).showNodes},
		{name: "p|artitions", most: 1, run: (*session).showPartitions},
		{name: "partitionname", most: 1, run: (*session).showPartitions},
		{name: "r|eservations", most: 1, run: (*session).showReservations},
		{name: "reservationname", most: 1, run: (*session).showReservations},
		{name: "l|icenses", most: 1, run: (*session).showLicenses},
		{name: "t|opology", most: 1, run: (*session).showTopology},
		{name: "c|onfig", most: 1, run: (*session).showConfig},
		{name: "hostn|ames", most: 1, run: (*session).showHostnames},
		{name: "hostl|ist", least: 1, most: 1, run: showHostlist(false)},
		{name: "hostlists|orted", least: 1, most: 1, run: showHostlist(true)},
		{name: "al|iases", most: 1, run: (*session).showAliases},
		{name: "as|soc_mgr", most: many, run: (*session).showAssociations},
		{name: "d|aemons", run: (*session).showDaemons},
		{name: "sl|urmd", instead: "`sluice status` lists the processes, and `scontrol show node` the hardware"},
		{name: "fe|deration", run: neverAny("Sluice has no federation")},
		{name: "b|urstbuffer", run: neverAny(buffers)},
		{name: "bbstat", instead: buffers},
		{name: "dwstat", instead: buffers},
	}
}

// neverAny returns the action for a kind of thing that Sluice does not have, which says why.
func neverAny(why string) action {
	return func(s *session, _ context.Context, _ []string) error { s.Notef("%s", why); return nil }
}

func (s *session) show(ctx context.Context, args []string) error {
	defer s.BeginQuery()()
	if entity, name, keyed := strings.Cut(args[0], "="); keyed {
		args = slices.Concat([]string{entity, name}, args[1:])
	}
	return s.dispatch(ctx, entities(), args, "show")
}

// notFound says that nothing has a name. As in Slurm, that goes to standard output.
func (s *session) notFound(noun, name string, valid []string) error {
	s.say("%s %s not found", noun, name)
	if len(valid) > 0 {
		s.Hints(fault.Unknown("", strings.ToLower(noun), name, valid))
	}
	return cli.Exit(1)
}

func (s *session) showHostnames(_ context.Context, args []string) error {
	list := cmp.Or(os.Getenv("SLURM_JOB_NODELIST"), os.Getenv("SLURM_NODELIST"))
	if len(args) > 0 {
		list = args[0]
	}
	names, err := hostlist.Expand(list)
	if err != nil {
		return s.Report("Invalid hostlist: ", fault.Hintf(fault.Kind(list), "%v", err))
	}
	if list == "" {
		s.Errorf("host list is empty")
	}
	for _, name := range names {
		fmt.Fprintln(s.Out, name)
	}
	return nil
}

func showHostlist(sorted bool) action {
	return func(s *session, _ context.Context, args []string) error {
		list := format.Either(args[0] == "-", os.Stdin.Name(), args[0])
		names, err := cli.ReadHosts(list, strings.HasPrefix(list, "/"))
		if err != nil {
			return err
		}
		if sorted {
			hostlist.Sort(names)
		}
		fmt.Fprintln(s.Out, hostlist.Fold(names))
		return nil
	}
}

func (s *session) ping(ctx context.Context, _ []string) error {
	start := time.Now()
	answer, err := s.cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	name, _ := os.Hostname() // its agent answers for whichever controller leads
	state := format.Either(err == nil, "UP", "DOWN")
	if s.json {
		result := scontrolview.PingJSON(name, err == nil, time.Since(start))
		if err := s.WriteDocument(answer.GetConfig().GetClusterName(), result); err != nil {
			return err
		}
	} else {
		fmt.Fprintf(s.Out, "Slurmctld(primary) at %s is %s\n", name, state)
	}
	if err != nil {
		s.Hints(err)
		return cli.Exit(1)
	}
	return nil
}

func (s *session) showLicenses(ctx context.Context, args []string) error {
	answer, err := s.cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	if err != nil {
		return s.Report("slurm_load_licenses error: ", err)
	}
	licenses := scontrolview.Licenses(answer, time.Now().Unix())
	if len(args) > 0 {
		licenses = slices.DeleteFunc(licenses, func(l scontrolview.License) bool { return l.Name != args[0] })
	}
	if s.json {
		return s.WriteDocument(answer.Config.ClusterName, slurmjson.ListOf("licenses", slices.Values(licenses)))
	}
	if len(licenses) == 0 && len(args) > 0 {
		return fault.New(fault.Kind(`query "` + args[0] + `" matched zero licenses.`))
	} else if len(licenses) == 0 {
		s.say("No licenses configured in Slurm.")
	}
	for _, l := range licenses {
		l.Write(s.Out, s.oneLine)
	}
	return nil
}

// showTopology lists the switches, blocks and toruses. An argument keeps those with that name, or with that node.
func (s *session) showTopology(ctx context.Context, args []string) error {
	answer, err := s.cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	if err != nil {
		return s.Report("slurm_load_topo error: ", err)
	}
	var parts []scontrolview.TopologyPart
	for _, topology := range answer.Config.Topologies {
		parts = append(parts, scontrolview.TopologyParts(topology)...)
	}
	if len(args) > 0 {
		_, wanted, keyed := strings.Cut(args[0], "=")
		wanted = format.Either(keyed, wanted, args[0])
		parts = slices.DeleteFunc(parts, func(p scontrolview.TopologyPart) bool { return !p.Has(wanted) })
		if len(parts) == 0 {
			return fault.New(fault.Kind("Topology information contains no switch or node named " + wanted))
		}
	}
	if s.json {
		return s.WriteDocument(answer.Config.ClusterName, slurmjson.ListOf("topology", slices.Values(parts)))
	}
	if len(parts) == 0 {
		s.Errorf("No topology information available")
	}
	for _, p := range parts {
		fmt.Fprintln(s.Out, p)
	}
	return nil
}
