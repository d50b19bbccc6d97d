package sacct

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/acctopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sacctview"
)

const (
	defaultFormat = "jobid,jobname,partition,account,alloccpus,state,exitcode"
	briefFormat   = "jobid,state,exitcode"
	longFormat    = "jobid,jobidraw,jobname,partition,maxvmsize,maxvmsizenode,maxvmsizetask,avevmsize,maxrss,maxrssnode," +
		"maxrsstask,averss,maxpages,maxpagesnode,maxpagestask,avepages,mincpu,mincpunode,mincputask,avecpu,ntasks," +
		"alloccpus,elapsed,state,exitcode,avecpufreq,reqcpufreqmin,reqcpufreqmax,reqcpufreqgov,reqmem,consumedenergy," +
		"maxdiskread,maxdiskreadnode,maxdiskreadtask,avediskread,maxdiskwrite,maxdiskwritenode,maxdiskwritetask," +
		"avediskwrite,reqtres,alloctres,tresusageinave,tresusageinmax,tresusageinmaxn,tresusageinmaxt,tresusageinmin," +
		"tresusageinminn,tresusageinmint,tresusageintot,tresusageoutmax,tresusageoutmaxn,tresusageoutmaxt,tresusageoutave," +
		"tresusageouttot"
)

type options struct {
	acctopt.Table
	sacctview.Settings

	client *client.Client
	call   *cli.Call
	clock  time.Time
	query  *api.ListRunsRequest
	// localFilters are the filters that are applied here rather than by the controller.
	localFilters       []func(row) bool
	formats            []string
	clusters           string
	wholeHetjob        api.Choice
	minLimit, maxLimit int64

	started, ended                           bool // -S and -E were given
	allUsers, allocations, eachTask, verbose bool
}

type (
	option = cli.Option[options]
	row    = sacctview.Row
)

func opt(long string, short rune, value, help string, set func(*options, string) error, aliases ...string) option {
	return option{Spec: getopt.Spec{Long: long, Short: short, Value: value, Help: help, Aliases: aliases}, Set: set}
}

// list is the Set of a filter that may be given several times.
func list(field func(*api.JobFilter) *[]string, fold func(string) string) func(*options, string) error {
	return func(o *options, value string) error {
		*field(o.query.Filter) = append(*field(o.query.Filter), strings.Split(fold(value), ",")...)
		return nil
	}
}

func columns(names string) func(*options, string) error {
	return func(o *options, _ string) error { o.formats = append(o.formats, names); return nil }
}

func optionTable() []option {
	table := func(o *options) *acctopt.Table { return &o.Table }
	return slices.Concat(filterOptions(), viewOptions(), acctopt.TableOptions(table), acctopt.JSONOptions(table))
}

func filterOptions() []option {
	return []option{
		opt("jobs", 'j', "IDS", "these jobs or steps, whenever they ran", (*options).setJobs),
		opt("user", 'u', "USERS", "jobs of these users (default: your own)", (*options).setUsers, "uid", "users"),
		opt("allusers", 'a', "", "jobs of all users", cli.Flag(func(o *options) *bool { return &o.allUsers })),
		opt("group", 'g', "GROUPS", "jobs of these groups", (*options).setGroups, "gid"),
		opt("accounts", 'A', "NAMES", "jobs of these accounts",
			list(func(f *api.JobFilter) *[]string { return &f.Accounts }, strings.ToLower)),
		opt("qos", 'q', "NAMES", "jobs with these QOS",
			list(func(f *api.JobFilter) *[]string { return &f.Qos }, strings.ToLower)),
		opt("partition", 'r', "NAMES", "jobs in these partitions",
			list(func(f *api.JobFilter) *[]string { return &f.Partitions }, strings.TrimSpace)),
		opt("name", 0, "NAMES", "jobs with these names",
			list(func(f *api.JobFilter) *[]string { return &f.Names }, strings.Clone)),
		opt("wckeys", 'W', "KEYS", "jobs with these wckeys",
			list(func(f *api.JobFilter) *[]string { return &f.Wckeys }, strings.Clone)),
		opt("nodelist", 'N', "NODES", "jobs that ran on any of these nodes",
			cli.Text(func(o *options) *string { return &o.query.Filter.Nodes })),
		opt("state", 's', "STATES", "jobs in these states at -S, or from -S to -E", (*options).setStates),
		opt("starttime", 'S', "TIME", "jobs that ended after this (default: midnight)",
			func(o *options, value string) (err error) {
				o.query.Start, err = cli.ParseTime(o.call, value, o.clock)
				o.started = true
				return err
			}),
		opt("endtime", 'E', "TIME", "jobs submitted before this", func(o *options, value string) (err error) {
			o.query.End, err = cli.ParseTime(o.call, value, o.clock)
			o.ended = true
			return err
		}),
		opt("duplicates", 'D', "", "every run of a requeued job",
			cli.Flag(func(o *options) *bool { return &o.query.Duplicates })),
		opt("nnodes", 'i', "MIN[-MAX]", "jobs with this many nodes", inRange(job.TresNode)),
		opt("ncpus", 'I', "MIN[-MAX]", "jobs with this many CPUs", inRange(job.TresCPU)),
		opt("timelimit-min", 'k', "TIME", "jobs with this time limit, or from it to -K",
			limit(func(o *options) *int64 { return &o.minLimit })),
		opt("timelimit-max", 'K', "TIME", "the longest time limit, with -k",
			limit(func(o *options) *int64 { return &o.maxLimit })),
		opt("constraints", 'C', "FEATURES", "jobs that asked for all these features", (*options).setConstraints),
		opt("reason", 'R', "REASONS", "jobs with these reasons", oneOf(row.Reason)),
		opt("flags", 'F', "FLAGS", "jobs started by SchedMain or SchedBackfill", oneOf(row.Flag)),
		opt("associations", 'x', "IDS", "jobs of these associations", func(o *options, value string) error {
			o.query.Associations = true
			return oneOf(func(r row) string { return format.Int(r.AssociationId) })(o, value)
		}),
		{
			Spec: getopt.Spec{
				Long: "whole-hetjob", Value: "yes|no", Optional: true,
				Help: "all parts of a heterogeneous job, or only those named",
			},
			Set: (*options).setWholeHetjob,
		},
		{
			Spec: getopt.Spec{
				Long: "clusters", Short: 'M', Aliases: []string{"cluster"}, Value: "NAMES", Help: "this cluster's name, or all",
				Variable: "SLURM_CLUSTERS",
			},
			Set: cli.Text(func(o *options) *string { return &o.clusters }),
		},
		opt("allclusters", 'L', "", "", cli.Accept[options], "local", "federation"),
		{Spec: getopt.Spec{Long: "use-local-uid", Absent: "a job keeps the user id that it ran with"}},
		{Spec: getopt.Spec{Long: "completion", Short: 'c', Absent: "there is one history, which sacct always reads"}},
		{Spec: getopt.Spec{
			Long: "file", Short: 'f', Value: "FILE", Absent: "history is in the cluster's own store", Refused: true,
		}},
	}
}

func viewOptions() []option {
	return []option{
		opt("allocations", 'X', "", "leave out steps", cli.Flag(func(o *options) *bool { return &o.allocations })),
		opt("format", 'o', "FIELDS", "choose columns, as NAME[%[-]WIDTH],...", func(o *options, value string) error {
			return columns(value)(o, "")
		}, "fields"),
		opt("brief", 'b', "", "show the id, state and exit code", columns(briefFormat)),
		opt("long", 'l', "", "show all measures of usage", columns(longFormat)),
		opt("helpformat", 'e', "", "list the fields", func(o *options, _ string) error {
			return cli.HelpFields(o.call, sacctview.Fields().Names())
		}, "help-fields"),
		opt("helpstate", 0, "", "list the states", func(o *options, _ string) error {
			return cli.HelpFields(o.call, job.StateNames())
		}),
		opt("delimiter", 0, "TEXT", "use this for | with -p and -P", cli.Text(func(o *options) *string { return &o.Delimiter })),
		opt("units", 0, "K|M|G|T|P", "show sizes in this unit", (*options).setUnit),
		opt("noconvert", 0, "", "keep sizes in their own units", cli.Flag(func(o *options) *bool { return &o.NoConvert })),
		opt("truncate", 'T', "", "cut start and end times to the window",
			cli.Flag(func(o *options) *bool { return &o.Truncate })),
		opt("array", 0, "", "one line for each task of an array", cli.Flag(func(o *options) *bool { return &o.eachTask })),
		opt("expand-patterns", 0, "", "fill in StdIn, StdOut and StdErr", cli.Flag(func(o *options) *bool { return &o.Expand })),
		opt("batch-script", 'B', "", "print the scripts of the jobs in -j",
			cli.Flag(func(o *options) *bool { return &o.query.Scripts })),
		{Spec: getopt.Spec{Long: "env-vars", Absent: "no command shows environments, which often hold secrets", Refused: true}},
		opt("verbose", 'v', "", "say which window of time is used", cli.Flag(func(o *options) *bool { return &o.verbose })),
	}
}

func (o *options) fatal(text string) error {
	o.call.Sayf("fatal: %s", text)
	return cli.Exit(1)
}

func (o *options) setJobs(value string) error {
	refs, err := job.ParseRefs(value)
	if err != nil || len(refs) == 0 {
		return o.fatal("Bad job/step specified: " + value)
	}
	o.query.Filter.Jobs = append(o.query.Filter.Jobs, refs...)
	return nil
}

func (o *options) setUsers(value string) error {
	if value == "-1" {
		o.allUsers = true
		return nil
	}
	for name := range strings.SplitSeq(value, ",") {
		user, ok := users.ByName(name)
		if !ok {
			return fault.Hintf(fault.Kind("Invalid user id: "+name), "a user who has been removed can be given by number")
		}
		o.query.Filter.Uids = append(o.query.Filter.Uids, user.UID)
		o.allUsers = false
	}
	return nil
}

func (o *options) setGroups(value string) error {
	for name := range strings.SplitSeq(value, ",") {
		gid, ok := users.GroupID(name)
		if !ok {
			return fault.New(fault.Kind("Invalid group id: " + name))
		}
		o.query.Filter.Gids = append(o.query.Filter.Gids, gid)
	}
	return nil
}

func (o *options) setStates(value string) error {
	for _, word := range format.SplitList(value) {
		state, ok := job.ParseState(word)
		if !ok {
			err := o.fatal("unrecognized job state value '" + word + "'")
			o.call.Hints(fault.Unknown("", "state", word, job.StateNames()))
			return err
		}
		o.query.Filter.States = append(o.query.Filter.States, state)
	}
	return nil
}

func (o *options) setConstraints(value string) error {
	o.localFilters = append(o.localFilters, func(r row) bool {
		asked := strings.FieldsFunc(r.Job.Resources.GetConstraint(), func(c rune) bool {
			return strings.ContainsRune("&|,[]()*", c)
		})
		return !slices.ContainsFunc(format.SplitList(value), func(feature string) bool {
			return !slices.Contains(asked, feature)
		})
	})
	return nil
}

func (o *options) setWholeHetjob(value string) error {
	switch strings.ToLower(value) {
	case "", "yes", "y":
		o.wholeHetjob = api.Choice_YES
	case "no", "n":
		o.wholeHetjob = api.Choice_NO
	default:
		return fault.New(fault.Kind("Invalid --whole-hetjob value \"" + value + "\". Valid values: [yes|no]."))
	}
	return nil
}

func (o *options) setUnit(value string) error {
	o.Unit = strings.Index(sacctview.UnitLetters, strings.ToUpper(value))
	if o.Unit <= 0 || len(value) != 1 {
		o.call.Errorf("Invalid unit type '%s'. Possible options are 'KMGTP'", value)
		return o.fatal("Invalid unit type")
	}
	return nil
}

// oneOf is the Set of a filter that keeps the rows whose word is in a list.
func oneOf(word func(row) string) func(*options, string) error {
	return func(o *options, value string) error {
		o.localFilters = append(o.localFilters, func(r row) bool {
			return slices.ContainsFunc(format.SplitList(value), func(wanted string) bool {
				return strings.EqualFold(wanted, word(r))
			})
		})
		return nil
	}
}

// inRange is the Set of a filter on the allocated amount of a resource, written N or MIN-MAX.
func inRange(tres string) func(*options, string) error {
	return func(o *options, value string) error {
		low, high, ranged := strings.Cut(value, "-")
		least, lowErr := strconv.ParseInt(low, 10, 64)
		most, highErr := strconv.ParseInt(format.Either(ranged, high, low), 10, 64)
		if lowErr != nil || highErr != nil || most < least {
			return fault.Hintf(fault.Kind("invalid range \""+value+"\""), "write a number, or such as 2-8")
		}
		o.localFilters = append(o.localFilters, func(r row) bool { n := r.Allocated().Get(tres); return least <= n && n <= most })
		return nil
	}
}

func limit(field func(*options) *int64) func(*options, string) error {
	return func(o *options, value string) (err error) {
		*field(o), err = units.ParseLimit(value)
		return err
	}
}

// fillDefaults fills in the user and the window of time. Slurm's defaults for them depend on which of -j, -s,
// -S and -E were given.
func (o *options) fillDefaults() error {
	q, f := o.query, o.query.Filter
	switch {
	case o.allUsers:
		f.Uids = nil
	case len(f.Uids) == 0 && len(f.Jobs) == 0 && os.Getuid() != 0:
		f.Uids = []uint32{uint32(os.Getuid())}
	}
	switch {
	case o.started && !o.ended && len(f.States) > 0:
		q.End = q.Start
	case o.started || len(f.Jobs) > 0:
	case len(f.States) > 0:
		q.Start = o.clock.Unix()
	default:
		q.Start = cli.Midnight(o.clock).Unix()
	}
	var standard units.TimeFormat
	if end := cmp.Or(q.End, o.clock.Unix()); q.Start > end {
		return fault.New(fault.Kind("Start time (" + standard.Format(q.Start) + ") requested is after end time (" +
			standard.Format(end) + ")."))
	}
	if o.verbose {
		o.call.Sayf("Jobs in the time window from %s to %s", format.Either(q.Start > 0, standard.Format(q.Start), "Epoch 0"),
			format.Either(q.End > 0, standard.Format(q.End), "now"))
	}
	if q.Scripts && len(f.Jobs) == 0 {
		return o.fatal("When requesting job scripts you must also request specific jobs with the '-j' option.")
	}
	if len(f.Jobs) == 0 || len(f.States) > 0 {
		// As in Slurm, a waiting job that is not eligible, such as a held one, shows only when it is named.
		// Slurm hides it also once it has been cancelled, and so leaves no trace of a job whose dependency failed.
		o.localFilters = append(o.localFilters, func(r row) bool {
			return r.Job.State != api.JobState_PENDING || r.Job.EligibleTime != 0 && r.Job.EligibleTime <= cmp.Or(q.End, r.Now)
		})
	}
	if o.minLimit != 0 {
		// Compared as unsigned numbers, units.Unlimited is longer than any limit.
		least := uint64(o.minLimit)
		most := max(uint64(o.minLimit), uint64(o.maxLimit))
		o.localFilters = append(o.localFilters, func(r row) bool {
			return least <= uint64(r.Job.TimeLimit) && uint64(r.Job.TimeLimit) <= most
		})
	} else if o.maxLimit != 0 {
		o.call.Notef("--timelimit-max has no effect without --timelimit-min")
	}
	o.From, o.To = q.Start, q.End
	return nil
}
