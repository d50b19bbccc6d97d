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
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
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
		{name: "hostl|ist", least: 1, most: 1, run: fold(false)},
		{name: "hostlists|orted", least: 1, most: 1, run: fold(true)},
		{name: "al|iases", most: 1, run: (*session).showAliases},
		{name: "as|soc_mgr", most: many, run: (*session).showAssociations},
		{name: "d|aemons", instead: "`sluice status` lists the processes"},
		{name: "sl|urmd", instead: "`sluice status` lists the processes"},
		{name: "fe|deration", run: none("Sluice has no federation")},
		{name: "b|urstbuffer", run: none(buffers)},
		{name: "bbstat", instead: buffers},
		{name: "dwstat", instead: buffers},
	}
}

// none shows a kind of thing of which there never is one.
func none(why string) action {
	return func(s *session, _ context.Context, _ []string) error { s.Notef("%s", why); return nil }
}

func (s *session) show(ctx context.Context, args []string) error {
	if entity, name, keyed := strings.Cut(args[0], "="); keyed {
		args = slices.Concat([]string{entity, name}, args[1:])
	}
	return s.dispatch(ctx, entities(), args, "show")
}

// record is the lines that describe one thing.
type record []string

func (r *record) add(line string, args ...any) {
	*r = append(*r, cli.Printable(fmt.Sprintf(line, args...)))
}

// addIf adds KEY=value, unless value is empty.
func (r *record) addIf(key, value string) {
	if value != "" {
		r.add("%s=%s", key, value)
	}
}

// pair is " KEY=value" for the end of a line, or nothing if value is empty.
func pair(key, value string) string { return format.Either(value == "", "", " "+key+"="+value) }

func (s *session) print(r record) {
	if s.oneLine {
		fmt.Fprintln(s.Out, strings.Join(r, " "))
	} else {
		fmt.Fprint(s.Out, strings.Join(r, "\n   "), "\n\n")
	}
}

// missing reports on standard output, as Slurm does, that nothing has a name.
func (s *session) missing(noun, name string, valid []string) error {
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
		return listing.Report(s.Call, "Invalid hostlist: ", fault.Hintf(fault.Kind(list), "%v", err))
	}
	if list == "" {
		s.Errorf("host list is empty")
	}
	for _, name := range names {
		fmt.Fprintln(s.Out, name)
	}
	return nil
}

func fold(sorted bool) action {
	return func(s *session, _ context.Context, args []string) error {
		list := format.Either(args[0] == "-", os.Stdin.Name(), args[0])
		names, err := listing.ReadHosts(list, strings.HasPrefix(list, "/"))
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

func (s *session) showConfig(ctx context.Context, args []string) error {
	answer, err := s.cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{Settings: true})
	if err != nil {
		return listing.Report(s.Call, "slurm_load_ctl_conf error: ", err)
	}
	all := slices.Concat(answer.Config.Settings, []*api.Setting{{Key: "SLURM_VERSION", Value: cli.SlurmVersion}})
	settings := slices.DeleteFunc(all, func(setting *api.Setting) bool {
		return len(args) > 0 && !strings.EqualFold(setting.Key, args[0])
	})
	if s.json {
		return format.JSON(s.Call, answer.Config.ClusterName, "config", format.Each(settings, func(setting *api.Setting) listing.Object {
			return listing.Object{"name": setting.Key, "value": setting.Value}
		}))
	}
	if len(args) > 0 && len(settings) == 0 {
		return s.missing("Setting", args[0], nil)
	}
	now := time.Now()
	fmt.Fprintln(s.Out, "Configuration data as of", format.Times(s.Call, now).Format(now.Unix()))
	for _, setting := range settings {
		fmt.Fprintf(s.Out, "%-23s = %s\n", setting.Key, cli.Printable(setting.Value))
	}
	fmt.Fprintf(s.Out, "\nSlurmctld(primary) at %s is UP\n", controllerName(answer.Config))
	return nil
}

// controllerName is the host that the configuration names, or else this one, through which the controller is reached.
func controllerName(config *api.Config) string {
	for _, setting := range config.GetSettings() {
		if strings.HasPrefix(setting.Key, "SlurmctldHost") && config.Mode == api.Mode_SITE {
			name, _, _ := strings.Cut(setting.Value, "(")
			return name
		}
	}
	name, _ := os.Hostname() // the line is still true without it
	return name
}

func (s *session) ping(ctx context.Context, _ []string) error {
	start := time.Now()
	answer, err := s.cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{Settings: true})
	name, state := controllerName(answer.GetConfig()), format.Either(err == nil, "UP", "DOWN")
	if s.json {
		result := listing.Object{
			"hostname": name, "pinged": state, "responding": err == nil, "latency": time.Since(start).Microseconds(), "mode": "primary", "primary": true,
			"status": format.Either(err == nil, "No error", string(fault.Unreachable)),
		}
		if err := format.JSON(s.Call, answer.GetConfig().GetClusterName(), "pings", slices.Values([]listing.Object{result})); err != nil {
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
		return listing.Report(s.Call, "slurm_load_licenses error: ", err)
	}
	licenses := slices.DeleteFunc(answer.Config.Licenses, func(l *api.Count) bool { return len(args) > 0 && l.Name != args[0] })
	slices.SortFunc(licenses, func(a, b *api.Count) int { return strings.Compare(a.Name, b.Name) })
	amounts := func(l *api.Count) (used, free, reserved uint64) {
		for _, r := range answer.Reservations {
			if listing.ReservationState(r, time.Now().Unix()) == "ACTIVE" {
				reserved += countOf(r.Licenses, l.Name)
			}
		}
		used = countOf(answer.LicensesUsed, l.Name)
		return used, l.Count - min(used, l.Count), reserved
	}
	if s.json {
		return format.JSON(s.Call, answer.Config.ClusterName, "licenses", format.Each(licenses, func(l *api.Count) listing.Object {
			used, free, reserved := amounts(l)
			return listing.Object{"LicenseName": l.Name, "Total": l.Count, "Used": used, "Free": free, "Reserved": reserved, "Remote": false}
		}))
	}
	if len(licenses) == 0 && len(args) > 0 {
		return fault.New(fault.Kind(`query "` + args[0] + `" matched zero licenses.`))
	} else if len(licenses) == 0 {
		s.say("No licenses configured in Slurm.")
	}
	for _, l := range licenses {
		used, free, reserved := amounts(l)
		fmt.Fprintf(s.Out, "LicenseName=%s%sTotal=%d Used=%d Free=%d Reserved=%d Remote=no\n",
			l.Name, format.Either(s.oneLine, " ", "\n    "), l.Count, used, free, reserved)
	}
	return nil
}

func countOf(counts []*api.Count, name string) (n uint64) {
	for _, c := range counts {
		if c.Name == name {
			n += c.Count
		}
	}
	return n
}

// showTopology lists the switches, blocks and toruses: all, or those that have a name or hold a node.
func (s *session) showTopology(ctx context.Context, args []string) error {
	answer, err := s.cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
	if err != nil {
		return listing.Report(s.Call, "slurm_load_topo error: ", err)
	}
	var parts []topologyPart
	for _, topology := range answer.Config.Topologies {
		parts = append(parts, topologyParts(topology)...)
	}
	if len(args) > 0 {
		_, wanted, keyed := strings.Cut(args[0], "=")
		wanted = format.Either(keyed, wanted, args[0])
		parts = slices.DeleteFunc(parts, func(p topologyPart) bool { return p.Name != wanted && !slices.Contains(p.hosts, wanted) })
		if len(parts) == 0 {
			return fault.New(fault.Kind("Topology information contains no switch or node named " + wanted))
		}
	}
	if s.json {
		return format.JSON(s.Call, answer.Config.ClusterName, "topology", slices.Values(parts))
	}
	if len(parts) == 0 {
		s.Errorf("No topology information available")
	}
	for _, p := range parts {
		fmt.Fprintln(s.Out, p.line)
	}
	return nil
}

type topologyPart struct {
	Kind  string `json:"type"`
	Name  string `json:"name"`
	Nodes string `json:"nodes"`
	hosts []string
	line  string
}

func topologyParts(t *api.Topology) (parts []topologyPart) {
	add := func(kind, name, before string, hosts []string, after string) {
		nodes := hostlist.Fold(hosts)
		parts = append(parts, topologyPart{strings.ToLower(kind), name, nodes, hosts, kind + "Name=" + name + " " + before + " Nodes=" + nodes + after})
	}
	expand := func(list string) []string {
		names, _ := hostlist.Expand(list) // checked when the configuration was read
		return names
	}
	levels, below := map[string]int{}, map[string][]string{}
	for _, sw := range t.GetSwitches() {
		hosts := expand(sw.Nodes)
		for _, child := range sw.Children {
			levels[sw.Name], hosts = max(levels[sw.Name], levels[child]+1), append(hosts, below[child]...)
		}
		hostlist.Sort(hosts)
		below[sw.Name] = slices.Compact(hosts)
		add("Switch", sw.Name, "Level="+format.Int(levels[sw.Name])+" LinkSpeed=1", below[sw.Name], pair("Switches", hostlist.Fold(sw.Children)))
	}
	for i, block := range t.GetBlocks() {
		add("Block", block.Name, "BlockIndex="+format.Int(i), expand(block.Nodes), pair("BlockSize", listing.Join(t.BlockSizes[:min(1, len(t.BlockSizes))], format.Int)))
	}
	for _, torus := range t.GetToruses() {
		dims := strings.ReplaceAll(listing.Join(torus.Dims, format.Int), ",", "x")
		add("Torus", torus.Name, "Dims="+dims, expand(torus.Nodes), " Isolate="+yes(torus.Isolate))
	}
	return parts
}

func yes(on bool) string { return format.Either(on, "YES", "NO") }
