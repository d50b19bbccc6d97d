package scancel

import (
	"os"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

type options struct {
	call     *cli.Call
	filter   *api.JobFilter
	signal   syscall.Signal
	clusters string

	batch, full, interactive, quiet, verbose bool
}

var variables = []cli.Variable{
	{Name: "SCANCEL_ACCOUNT", Option: "account"},
	{Name: "SCANCEL_BATCH", Option: "batch"},
	{Name: "SCANCEL_CTLD", Option: "ctld"},
	{Name: "SCANCEL_FULL", Option: "full"},
	{Name: "SCANCEL_HURRY", Option: "hurry"},
	{Name: "SCANCEL_INTERACTIVE", Option: "interactive"},
	{Name: "SCANCEL_NAME", Option: "name"},
	{Name: "SCANCEL_PARTITION", Option: "partition"},
	{Name: "SCANCEL_QOS", Option: "qos"},
	{Name: "SCANCEL_STATE", Option: "state"},
	{Name: "SCANCEL_USER", Option: "user"},
	{Name: "SCANCEL_VERBOSE", Option: "verbose"},
	{Name: "SCANCEL_WCKEY", Option: "wckey"},
	{Name: "SLURM_CLUSTERS", Option: "clusters"},
}

func optionTable() []cli.Option[options] {
	type filterField = func(*api.JobFilter) *[]string
	// Unlike squeue's, these filters take one name, which may hold commas. An empty name is refused: it is likely an
	// unset shell variable, and would cancel the jobs that have no such attribute.
	only := func(long string, short rune, help string, field filterField, aliases ...string) cli.Option[options] {
		spec := getopt.Spec{Long: long, Short: short, Aliases: aliases, Value: "NAME", Help: help}
		return cli.Option[options]{Spec: spec, Set: func(o *options, value string) error {
			if value == "" {
				return fault.New(fault.Kind("--" + long + " is empty"))
			}
			*field(o.filter) = []string{value}
			return nil
		}}
	}
	return cli.WithVariables(variables, []cli.Option[options]{
		{
			Spec: getopt.Spec{Long: "signal", Short: 's', Value: "SIGNAL", Help: "send this signal to the steps instead"},
			Set:  (*options).setSignal,
		},
		cli.Switch("batch", 'b', "signal only the batch script's shell", func(o *options) *bool { return &o.batch }),
		cli.Switch("full", 'f', "signal the batch script and its children too", func(o *options) *bool { return &o.full }),
		{Spec: getopt.Spec{Long: "user", Short: 'u', Value: "NAME", Help: "only jobs of this user"}, Set: (*options).setUser},
		{
			Spec: getopt.Spec{Long: "me", Help: "only your own jobs"},
			Set:  func(o *options, _ string) error { o.filter.Uids = []uint32{uint32(os.Getuid())}; return nil },
		},
		only("name", 'n', "only jobs with this name", func(f *api.JobFilter) *[]string { return &f.Names }, "jobname"),
		only("partition", 'p', "only jobs in this partition", func(f *api.JobFilter) *[]string { return &f.Partitions }),
		only("account", 'A', "only jobs of this account", func(f *api.JobFilter) *[]string { return &f.Accounts }),
		only("qos", 'q', "only jobs with this quality of service", func(f *api.JobFilter) *[]string { return &f.Qos }),
		only("reservation", 'R', "only jobs in this reservation", func(f *api.JobFilter) *[]string { return &f.Reservations }),
		only("wckey", 0, "only jobs with this key", func(f *api.JobFilter) *[]string { return &f.Wckeys }),
		{
			Spec: getopt.Spec{
				Long: "state", Short: 't', Value: "STATE", Help: "only jobs that are PENDING, RUNNING or SUSPENDED",
			},
			Set: (*options).setState,
		},
		{
			Spec: getopt.Spec{Long: "nodelist", Short: 'w', Value: "NODES", Help: "only jobs on these nodes, or those in a file"},
			Set:  (*options).setNodes,
		},
		cli.Switch("interactive", 'i', "ask before each job", func(o *options) *bool { return &o.interactive }),
		cli.Switch("quiet", 'Q', "say nothing of jobs that have ended", func(o *options) *bool { return &o.quiet }),
		cli.Switch("verbose", 'v', "name each job", func(o *options) *bool { return &o.verbose }),
		{
			Spec: getopt.Spec{
				Long: "clusters", Short: 'M', Aliases: []string{"cluster"}, Value: "NAME", Help: "this cluster's name, or all",
			},
			Set: cli.Text(func(o *options) *string { return &o.clusters }),
		},
		{Spec: getopt.Spec{Long: "ctld"}, Set: cli.Accept[options]},
		{Spec: getopt.Spec{Long: "hurry", Short: 'H', Absent: "there are no burst buffers"}},
		{Spec: getopt.Spec{Long: "cron", Short: 'c', Help: "also cancel jobs of scrontab (the default)"},
			Set: cli.Accept[options]},
		{Spec: getopt.Spec{Long: "sibling", Value: "CLUSTER", Absent: "there is no federation", Refused: true}},
	})
}

func (o *options) setSignal(name string) (err error) {
	if o.signal, err = units.ParseSignal(name); err != nil {
		o.call.Linef("Unknown job signal: %s", name)
		return cli.Exit(1)
	}
	return nil
}

func (o *options) setUser(name string) error {
	user, ok := users.ByName(name)
	if !ok {
		return fault.New(fault.Kind("Invalid user name: " + name))
	}
	o.filter.Uids = []uint32{user.UID}
	return nil
}

func (o *options) setState(word string) error {
	state, ok := job.ParseState(word)
	if !ok {
		o.call.Linef("Invalid job state specified: %s", word)
		o.call.Linef("Valid job states are PENDING, RUNNING, and SUSPENDED")
		return cli.Exit(1)
	}
	o.filter.States = []api.JobState{state}
	return nil
}

func (o *options) setNodes(list string) error {
	names, err := cli.ReadHosts(list, strings.Contains(list, "/"))
	if err == nil && len(names) == 0 {
		return fault.Hintf(fault.InvalidNode, "--nodelist names no node")
	}
	o.filter.Nodes = hostlist.Fold(names)
	return err
}
