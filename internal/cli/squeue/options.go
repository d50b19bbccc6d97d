package squeue

import (
	"math"
	"os"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/listopt"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/squeueview"
)

type options struct {
	listopt.Table
	call   *cli.Call
	filter *api.JobFilter
	// over and under bound the time that a job has run, in seconds.
	over, under int64

	byID, steps, ended, start, tasks, eachPartition, onlyState, expand, notMe bool
	// tiers has each partition's PriorityTier, under --priority.
	tiers map[string]uint32
}

var variables = []cli.Variable{
	{Name: "SLURM_CLUSTERS", Option: "clusters"},
	{Name: "SQUEUE_ACCOUNT", Option: "account"},
	{Name: "SQUEUE_ALL", Option: "all"},
	{Name: "SQUEUE_ARRAY", Option: "array"},
	{Name: "SQUEUE_ARRAY_UNIQUE", Option: "array-unique"},
	{Name: "SQUEUE_FEDERATION", Option: "federation"},
	{Name: "SQUEUE_LICENSES", Option: "licenses"},
	{Name: "SQUEUE_LOCAL", Option: "local"},
	{Name: "SQUEUE_NAMES", Option: "name"},
	{Name: "SQUEUE_PARTITION", Option: "partition"},
	{Name: "SQUEUE_PRIORITY", Option: "priority"},
	{Name: "SQUEUE_QOS", Option: "qos"},
	{Name: "SQUEUE_SIBLING", Option: "sibling"},
	{Name: "SQUEUE_SORT", Option: "sort"},
	{Name: "SQUEUE_STATES", Option: "states"},
	{Name: "SQUEUE_USERS", Option: "user"},
}

func optionTable() []cli.Option[options] {
	shared := listopt.TableOptions(func(o *options) *listopt.Table { return &o.Table })
	return cli.WithVariables(variables, slices.Concat(filterOptions(), viewOptions(), shared))
}

func filterOptions() []cli.Option[options] {
	return []cli.Option[options]{
		{
			Spec: getopt.Spec{Long: "jobs", Short: 'j', Value: "IDS", Optional: true, Help: "only these jobs"},
			Set:  (*options).setJobs,
		},
		{
			Spec: getopt.Spec{
				Long: "user", Short: 'u', Aliases: []string{"users"}, Value: "NAMES", Help: "only jobs of these users",
			},
			Set: (*options).setUsers,
		},
		{
			Spec: getopt.Spec{Long: "me", Help: "only your own jobs"},
			Set:  func(o *options, _ string) error { o.filter.Uids = []uint32{uint32(os.Getuid())}; return nil },
		},
		cli.Switch("notme", 0, "only other users' jobs", func(o *options) *bool { return &o.notMe }),
		{
			Spec: getopt.Spec{Long: "states", Short: 't', Value: "STATES", Help: "only jobs in these states, or all"},
			Set:  (*options).setStates,
		},
		{
			Spec: getopt.Spec{
				Long: "name", Short: 'n', Aliases: []string{"names"}, Value: "NAMES", Help: "only jobs with these names",
			},
			Set: cli.Names(func(o *options) *[]string { return &o.filter.Names }),
		},
		{
			Spec: getopt.Spec{
				Long: "partition", Short: 'p', Aliases: []string{"partitions"}, Value: "NAMES",
				Help: "only jobs in these partitions",
			},
			Set: func(o *options, value string) error {
				o.filter.Partitions, o.All = format.SplitList(value), true
				return nil
			},
		},
		{
			Spec: getopt.Spec{
				Long: "account", Short: 'A', Aliases: []string{"accounts"}, Value: "NAMES", Help: "only jobs of these accounts",
			},
			Set: func(o *options, value string) error {
				o.filter.Accounts = format.SplitList(strings.ToLower(value))
				return nil
			},
		},
		{
			Spec: getopt.Spec{Long: "qos", Short: 'q', Value: "NAMES", Help: "only jobs with these qualities of service"},
			Set: func(o *options, value string) error {
				o.filter.Qos = format.SplitList(strings.ToLower(value))
				return nil
			},
		},
		{
			Spec: getopt.Spec{Long: "reservation", Short: 'R', Value: "NAME", Help: "only jobs in this reservation"},
			Set:  cli.Names(func(o *options) *[]string { return &o.filter.Reservations }),
		},
		{
			Spec: getopt.Spec{Long: "licenses", Short: 'L', Value: "NAMES", Help: "only jobs that ask for one of these licenses"},
			Set:  cli.Names(func(o *options) *[]string { return &o.filter.Licenses }),
		},
		{
			Spec: getopt.Spec{
				Long: "nodelist", Short: 'w', Aliases: []string{"nodes"}, Value: "NODES", Help: "only jobs on these nodes",
			},
			Set: cli.Text(func(o *options) *string { return &o.filter.Nodes }),
		},
		{
			Spec: getopt.Spec{Long: "running-over", Value: "TIME", Help: "only jobs that have run for longer"},
			Set:  func(o *options, value string) error { return setDuration(&o.over, "--running-over", value) },
		},
		{
			Spec: getopt.Spec{Long: "running-under", Value: "TIME", Help: "only jobs that have run for less"},
			Set:  func(o *options, value string) error { return setDuration(&o.under, "--running-under", value) },
		},
	}
}

func viewOptions() []cli.Option[options] {
	return []cli.Option[options]{
		{
			Spec: getopt.Spec{Long: "steps", Short: 's', Value: "IDS", Optional: true, Help: "list steps instead of jobs"},
			Set:  func(o *options, value string) error { o.steps = true; return o.setJobs(value) },
		},
		cli.Switch("start", 0, "show when waiting jobs are expected to start", func(o *options) *bool { return &o.start }),
		cli.Switch("array", 'r', "give each task of an array its own line", func(o *options) *bool { return &o.tasks }),
		{Spec: getopt.Spec{Long: "array-unique"}},
		cli.Switch("priority", 'P', "list a waiting job once for each of its partitions", func(o *options) *bool {
			return &o.eachPartition
		}),
		cli.Switch("only-job-state", 0, "show only ids and states", func(o *options) *bool { return &o.onlyState }),
		cli.Switch("expand-patterns", 0, "fill in the % symbols of StdIn, StdOut and StdErr", func(o *options) *bool {
			return &o.expand
		}),
		{
			Spec: getopt.Spec{Long: "helpformat", Help: "list the letters of --format"},
			Set:  func(o *options, _ string) error { return cli.HelpLetters(o.call, squeueview.JobFields()) },
		},
		{
			Spec: getopt.Spec{Long: "helpFormat", Help: "list the fields of --Format"},
			Set:  func(o *options, _ string) error { return cli.HelpWords(o.call, squeueview.JobFields().Names()) },
		},
		{
			Spec: getopt.Spec{Long: "helpstate", Help: "list the states"},
			Set:  func(o *options, _ string) error { return cli.HelpWords(o.call, job.StateNames()) },
		},
		{Spec: getopt.Spec{Long: "sibling"}, Set: cli.Accept[options]},
	}
}

func (o *options) setJobs(list string) error {
	refs, err := job.ParseRefs(list)
	if err != nil {
		return fault.New(fault.Kind(strings.Replace(err.Error(), "job id ", "job id: ", 1)))
	}
	o.byID = true
	if len(refs) > 0 {
		o.filter.Jobs = refs
	}
	return nil
}

// setUsers reports an unknown user and goes on, as Slurm does.
func (o *options) setUsers(list string) error {
	o.filter.Uids = []uint32{math.MaxUint32} // matches no job; an empty list would match them all
	for _, name := range format.SplitList(list) {
		if user, ok := users.ByName(name); ok {
			o.filter.Uids = append(o.filter.Uids, user.UID)
		} else {
			o.call.Errorf("Invalid user: %s", name)
		}
	}
	return nil
}

func (o *options) setStates(list string) error {
	o.filter.States, o.ended = nil, false
	for _, word := range format.SplitList(list) {
		if strings.EqualFold(word, "all") {
			o.filter.States, o.ended = nil, true
			return nil
		}
		state, ok := job.ParseState(word)
		if !ok {
			return fault.New(fault.Kind("Valid job states include: " + strings.ToLower(strings.Join(job.StateNames(), ",")))).
				After("Invalid job state specified: " + word)
		}
		o.filter.States = append(o.filter.States, state)
	}
	return nil
}

func setDuration(seconds *int64, option, value string) (err error) {
	if *seconds, err = units.ParseSeconds(value); err != nil || *seconds < 0 {
		return fault.Hintf(fault.Kind("Invalid "+option+" specification"), "%q is not a duration such as 1:30:00", value)
	}
	return nil
}
