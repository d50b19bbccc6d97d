// Package strigger sets, lists and clears the programs that the leader runs when something happens to nodes or to a job.
package strigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is strigger.
var Command = &cli.Command{
	Name: "strigger", Slurm: true, Summary: "Run a program when nodes go down or drain, or when a job ends.",
	Details: `The program runs on the leading controller, as the administrator who set it, with the nodes or the job's id as its
last argument. For your own jobs, see sbatch's --notify and --signal.`,
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Run:     run,
}

// eventNames are the events' options, and their words in listings.
var eventNames = [...]struct {
	long  string
	short rune
	help  string
}{
	api.TriggerEvent_TRIGGER_DOWN:       {"down", 'd', "a node goes down"},
	api.TriggerEvent_TRIGGER_UP:         {"up", 'u', "a node returns from being down"},
	api.TriggerEvent_TRIGGER_DRAINING:   {"draining", 0, "a node that has jobs is drained"},
	api.TriggerEvent_TRIGGER_DRAINED:    {"drained", 'D', "a drained node has no job left"},
	api.TriggerEvent_TRIGGER_IDLE:       {"idle", 'I', "a node has been idle for --offset"},
	api.TriggerEvent_TRIGGER_END:        {"fini", 'f', "the job ends"},
	api.TriggerEvent_TRIGGER_TIME_LIMIT: {"time", 't', "the job reaches its time limit"},
}

type options struct {
	set, get, clear, noHeader, quiet, permanent bool
	events                                      []api.TriggerEvent
	filter                                      api.TriggerFilter
	nodes, program, cluster                     string
	offset                                      int64
}

func optionTable() []cli.Option[options] {
	valued := func(long string, short rune, value, help string, set func(*options, string) error) cli.Option[options] {
		return cli.Option[options]{Spec: getopt.Spec{Long: long, Short: short, Value: value, Help: help}, Set: set}
	}
	number := func(field func(*options) *uint32) func(*options, string) error {
		return func(o *options, text string) error {
			n, err := strconv.ParseUint(text, 10, 32)
			if err != nil || n == 0 {
				return fmt.Errorf("%q is not an id", text)
			}
			*field(o) = uint32(n)
			return nil
		}
	}
	table := []cli.Option[options]{
		cli.Switch("set", 0, "add a trigger", func(o *options) *bool { return &o.set }),
		cli.Switch("get", 0, "list triggers", func(o *options) *bool { return &o.get }),
		cli.Switch("clear", 0, "remove triggers, by --id, --jobid or --user", func(o *options) *bool { return &o.clear }),
		{
			Spec: getopt.Spec{Long: "node", Short: 'n', Value: "NODES", Optional: true, Help: "watch these nodes, or all"},
			Set:  cli.Text(func(o *options) *string { return &o.nodes }),
		},
		valued("jobid", 'j', "JOB", "watch this job, or its nodes", number(func(o *options) *uint32 { return &o.filter.JobId })),
		valued("id", 'i', "ID", "this trigger alone", number(func(o *options) *uint32 { return &o.filter.Id })),
		valued("user", 0, "USER", "this user's triggers alone", setUser),
		valued("program", 'p', "PATH", "what to run, with any arguments", cli.Text(func(o *options) *string {
			return &o.program
		})),
		valued("offset", 'o', "SECONDS", "run it so long after the event", func(o *options, text string) (err error) {
			if o.offset, err = strconv.ParseInt(text, 10, 32); err != nil {
				return fmt.Errorf("%q is not a number of seconds", text)
			}
			return nil
		}),
		valued("flags", 0, "PERM", "keep the trigger after it has fired", func(o *options, text string) error {
			if o.permanent = strings.EqualFold(text, "perm"); !o.permanent {
				return fmt.Errorf("Invalid flag %s", text)
			}
			return nil
		}),
		valued("clusters", 'M', "NAME", "this cluster's name", cli.Text(func(o *options) *string { return &o.cluster })),
		cli.Switch("noheader", 'N', "leave out the header", func(o *options) *bool { return &o.noHeader }),
		cli.Switch("quiet", 'Q', "do not mind that there is nothing to clear", func(o *options) *bool { return &o.quiet }),
		{Spec: getopt.Spec{Long: "verbose", Short: 'v', Absent: "there is nothing more to tell"}},
	}
	for event, name := range eventNames {
		table = append(table, valued(name.long, name.short, "", "when "+name.help, func(o *options, _ string) error {
			o.events = append(o.events, api.TriggerEvent(event))
			return nil
		}))
	}
	return append(table, refusedEvents()...)
}

func refusedEvents() (table []cli.Option[options]) {
	const daemons = "the controllers elect a leader by themselves; alert on the metrics"
	for _, group := range []struct{ names, instead string }{
		{"Ffail", "a node that is set to FAIL is drained; use --drained"},
		{"Rresume", "use --up"},
		{"rreconfig", "see `sacctmgr show transactions`"},
		{"-burst_buffer", "there are no burst buffers"},
		{"Aprimary_slurmctld_resumed_operation aprimary_slurmctld_failure bprimary_slurmctld_resumed_control " +
			"eprimary_slurmctld_acct_buffer_full Bbackup_slurmctld_failure Cbackup_slurmctld_assumed_control " +
			"cbackup_slurmctld_resumed_operation gprimary_slurmdbd_failure Gprimary_slurmdbd_resumed_operation " +
			"hprimary_database_failure Hprimary_database_resumed_operation", daemons},
	} {
		for name := range strings.FieldsSeq(group.names) { // each is its letter, or -, and then its long name
			spec := getopt.Spec{Long: name[1:], Absent: group.instead, Refused: true}
			if name[0] != '-' {
				spec.Short = rune(name[0])
			}
			table = append(table, cli.Option[options]{Spec: spec})
		}
	}
	return table
}

func setUser(o *options, name string) error {
	user, known := users.ByName(name)
	if !known {
		return fmt.Errorf("Invalid --user %s", name)
	}
	o.filter.Uid = &user.UID
	return nil
}

func run(ctx context.Context, c *cli.Call) error {
	o, cluster := &options{}, client.New()
	operands, err := cli.Parse(c, optionTable(), o, getopt.Anywhere)
	if err != nil {
		return err
	}
	if err := o.check(operands); err != nil {
		return err
	}
	if err := cli.ConfirmCluster(ctx, cluster, o.cluster); err != nil {
		return err
	}
	automation := fetch.Automation(cluster)
	switch {
	case o.get:
		return list(ctx, c, automation, o)
	case o.clear:
		if _, err := automation.ClearTriggers(ctx, &o.filter); err != nil && (!o.quiet || !fault.Is(err, job.NoSuchTrigger)) {
			return c.Report("slurm_clear_trigger: ", err)
		}
		return nil
	}
	request := &api.TriggerList{}
	slices.Sort(o.events)
	for _, event := range slices.Compact(o.events) {
		request.Triggers = append(request.Triggers, &api.Trigger{
			Event: event, JobId: o.filter.JobId, Nodes: o.nodes, Offset: o.offset, Program: o.program, Permanent: o.permanent,
		})
	}
	if _, err := automation.SetTriggers(ctx, request); err != nil {
		return c.Report("slurm_set_trigger: ", err)
	}
	return nil
}

func (o *options) check(operands []string) error {
	ofJob := slices.Contains(o.events, api.TriggerEvent_TRIGGER_END) ||
		slices.Contains(o.events, api.TriggerEvent_TRIGGER_TIME_LIMIT)
	path, _, _ := strings.Cut(o.program, " ")
	_, missing := os.Stat(path)
	switch {
	case len(operands) > 0:
		return fmt.Errorf("Unrecognized option: %s", operands[0])
	case len(slices.DeleteFunc([]bool{o.set, o.get, o.clear}, func(given bool) bool { return !given })) != 1:
		return errors.New("You must use exactly one of the following options: --set, --get or --clear")
	case o.clear && o.filter.Id == 0 && o.filter.JobId == 0 && o.filter.Uid == nil:
		return errors.New("You must specify a --id, --jobid, or --user to clear")
	case ofJob && o.filter.JobId == 0:
		return errors.New("You must specify a --jobid value")
	case !o.set:
	case len(o.events) == 0:
		return errors.New("You must specify a trigger")
	case o.program == "":
		return errors.New("You must specify a --program value")
	case path == "" || path[0] != '/':
		return errors.New("Invalid --program value, must start with '/'")
	case missing != nil:
		return errors.New("Invalid --program value, file not found")
	}
	return nil
}

func list(ctx context.Context, c *cli.Call, automation apiconnect.AutomationClient, o *options) error {
	all, err := automation.ListTriggers(ctx, &api.ListTriggersRequest{})
	if err != nil {
		return c.Report("slurm_get_triggers: ", err)
	}
	const row = "%7v %-9s %7s %-35s %6v %-8s %-5s %s"
	header := !o.noHeader
	for _, t := range all.Triggers {
		otherKind := len(o.events) > 0 && !slices.Contains(o.events, t.Event) || c.Given("node") && t.JobId != 0
		if !job.MatchesTrigger(&o.filter, t) || otherKind || int(t.Event) >= len(eventNames) {
			continue
		}
		if header {
			format.Linef(c.Out, row, "TRIG_ID", "RES_TYPE", "RES_ID", "TYPE", "OFFSET", "USER", "FLAGS", "PROGRAM")
			header = false
		}
		kind, watched := "node", cmp.Or(t.Nodes, "*")
		if t.JobId != 0 {
			kind, watched = "job", fmt.Sprint(t.JobId)
		}
		format.Linef(c.Out, row, t.Id, kind, watched, eventNames[t.Event].long, t.Offset, t.Owner.GetUser(),
			format.Either(t.Permanent, "PERM", ""), t.Program)
	}
	return nil
}
