// Package sacctmgr shows and changes accounts, users and QOS. Its tables and reports are in slurm/view/sacctmgrview.
package sacctmgr

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/acctopt"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/slurm"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sacctmgrview"
)

// Command is sacctmgr.
var Command = &cli.Command{
	Name: "sacctmgr", Slurm: true, Scripted: true,
	Summary: "Show and change accounts, users and QOS.", Operands: "[COMMAND]",
	Details: `Commands, which are read from standard input if none is given:
  show account|user|association|qos|cluster|tres [NAME] [KEY=VALUE...] [withassoc] [format=FIELD,...]
  show event [Nodes=NAMES] [Start=TIME] [End=TIME] [All_Time] [format=FIELD,...]
  show transactions [Action=TEXT] [Actor=NAMES] [Users=NAMES] [Accounts=NAMES] [Start=TIME] [End=TIME]
  show wckey|problem|reservation|config
  add account|user|qos|coordinator NAME [KEY=VALUE...]
  modify account|user|qos|cluster [where] NAME|KEY=VALUE... set KEY=VALUE...
  modify job [where] JobID=IDS set Comment|AdminComment|SystemComment|Extra|DerivedExitCode|NewWCKey=VALUE...
  delete account|user|qos|coordinator [where] NAME|KEY=VALUE...
  dump CLUSTER [file=FILE]
  load FILE [cluster=NAME] [clean[=account,qos,user]]
  ping

Examples:
  sacctmgr add account course MaxWall=10 MaxJobs=2
  sacctmgr add user ada account=course
  sacctmgr modify account course set GrpTRES=cpu=64,gres/gpu=4 Fairshare=3
A limit of -1 is no limit.`,
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Reference: func() []cli.Terms {
		return []cli.Terms{
			cli.FieldTerms("Fields of accounts, users and associations", new(sacctmgrview.Query).Fields()),
			cli.FieldTerms("Fields of a QOS", (&sacctmgrview.Query{Entity: api.Entity_QUALITY_OF_SERVICE}).Fields()),
		}
	},
	Run: run,
}

type session struct {
	*cli.Call
	acctopt.Table
	input *bufio.Scanner

	immediate, quiet, readOnly, associations bool
}

func optionTable() []cli.Option[session] {
	table := func(s *session) *acctopt.Table { return &s.Table }
	return append(slices.Concat(acctopt.PlainOptions(table), acctopt.JSONOptions(table)),
		cli.Switch("immediate", 'i', "make a change without asking first", func(s *session) *bool { return &s.immediate }),
		cli.Switch("associations", 's', "as withassoc", func(s *session) *bool { return &s.associations }),
		cli.Switch("quiet", 'Q', "do not report a change that is made at once", func(s *session) *bool { return &s.quiet }),
		cli.Switch("readonly", 'r', "refuse changes", func(s *session) *bool { return &s.readOnly }),
	)
}

func run(ctx context.Context, c *cli.Call) error {
	s := &session{Call: c, input: bufio.NewScanner(os.Stdin)}
	words, err := cli.Parse(c, optionTable(), s, getopt.Anywhere)
	switch {
	case err != nil:
		return err
	case len(words) > 0:
		return s.execute(ctx, words)
	}
	var failure error
	for s.prompt() && s.input.Scan() {
		words := splitLine(s.input.Text())
		if len(words) == 0 || words[0][0] == '#' {
			continue
		}
		if strings.EqualFold(words[0], "exit") || strings.EqualFold(words[0], "quit") {
			break
		}
		if err := s.execute(ctx, words); err != nil {
			failure = err
		}
	}
	if err := s.input.Err(); err != nil {
		return err
	}
	return failure
}

func (s *session) prompt() bool {
	if term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Fprint(s.Out, "sacctmgr: ")
	}
	return s.Out.Flush() == nil
}

// splitLine divides a command at blanks outside quotes. It keeps the quotes, since the reader of each value removes them.
func splitLine(line string) []string {
	var quote rune
	return strings.FieldsFunc(strings.TrimPrefix(line, "\ufeff"), func(r rune) bool {
		if r == quote {
			quote = 0
		} else if quote == 0 && (r == '\'' || r == '"') {
			quote = r
		}
		return quote == 0 && unicode.IsSpace(r)
	})
}

type verb struct {
	names string
	run   func(*session, context.Context, []string) error
}

func verbs() []verb {
	change := func(v api.EditVerb) func(*session, context.Context, []string) error {
		return func(s *session, ctx context.Context, words []string) error { return s.edit(ctx, v, words) }
	}
	return []verb{
		{"show list", (*session).show},
		{"add create", change(api.EditVerb_EDIT_ADD)},
		{"modify update", change(api.EditVerb_EDIT_MODIFY)},
		{"delete remove", change(api.EditVerb_EDIT_DELETE)},
		{"dump", (*session).dump},
		{"load", (*session).load},
		{"help", func(s *session, _ context.Context, _ []string) error { s.Help(); return nil }},
		{"quiet", func(s *session, _ context.Context, _ []string) error { s.quiet = true; return nil }},
		{"version", func(s *session, _ context.Context, _ []string) error {
			_, err := fmt.Fprintln(s.Out, "slurm", slurm.Version)
			return err
		}},
		{"ping", (*session).ping},
		{"archive", func(*session, context.Context, []string) error {
			return fault.Hintf("Archiving is not supported", "`sluice backup` copies history, and PurgeJobAfter prunes it")
		}},
		{"clear reconfigure rollup shutdown", func(*session, context.Context, []string) error {
			return fault.Hintf("That command is not supported", "Sluice has no database daemon to manage; see `sluice status`")
		}},
	}
}

// execute runs one command and reports its failure.
func (s *session) execute(ctx context.Context, words []string) error {
	v, ok := manage.Lookup(verbs(), words[0], func(v verb) string { return v.names })
	if !ok {
		return s.Report("", fault.Hintf(fault.Kind("invalid keyword: "+words[0]),
			"the commands are show, add, modify, delete, dump, load and ping"))
	}
	err := v.run(s, ctx, words[1:])
	if _, reported := errors.AsType[cli.Exit](err); err == nil || reported {
		return err
	}
	switch refusal := fault.From(err); refusal.Kind {
	case manage.NoAccount:
		fmt.Fprintln(s.Out, strings.Join(append(refusal.Preface, refusal.Error()), "\n"))
		s.Hints(err)
		return cli.Exit(1)
	case fault.Unreachable, fault.AccessDenied:
		return s.Fail("", err)
	}
	return s.Report(" ", err)
}

type entity struct {
	names string
	api.Entity
}

// These are not entities of the API. `modify` takes jobEntity, and `show` those before it. Sluice lacks the rest.
const (
	tresEntity api.Entity = -1 - iota
	runawayEntity
	eventEntity
	wckeyEntity
	problemEntity
	reservationEntity
	transactionEntity
	configEntity
	jobEntity
	federationEntity
	resourceEntity
	instanceEntity
	statsEntity
)

// absences say why.
var absences = map[api.Entity]string{
	federationEntity: "federations are not supported: each cluster stands alone",
	resourceEntity:   "resources (remote licences) are not supported; list licences under Licenses in slurm.conf",
	instanceEntity:   "cloud instances are not supported",
	statsEntity:      "there is no database daemon to have statistics; sdiag has the controller's",
}

var entities = [...]entity{
	{"accounts acct", api.Entity_ACCOUNT}, {"associations", api.Entity_ASSOCIATION}, {"users", api.Entity_USER},
	{"qos", api.Entity_QUALITY_OF_SERVICE}, {"clusters", api.Entity_CLUSTER}, {"coordinators", api.Entity_COORDINATOR},
	{"tres", tresEntity}, {"runawayjobs", runawayEntity}, {"events", eventEntity},
	{"wckeys", wckeyEntity}, {"problems", problemEntity}, {"reservations resv", reservationEntity},
	{"transactions txn", transactionEntity}, {"configuration", configEntity}, {"jobs", jobEntity},
	{"federations", federationEntity}, {"resources", resourceEntity}, {"instances", instanceEntity}, {"stats", statsEntity},
}

// readEntity takes a command's first word.
func (s *session) readEntity(verb string, words []string) (api.Entity, error) {
	word := slices.Concat(words, []string{""})[0]
	e, ok := manage.Lookup(entities[:], word, func(e entity) string { return e.names })
	valid := e.Entity >= 0 || e.Entity == jobEntity && verb == "modify"
	if verb == "list" {
		valid = e.Entity > jobEntity && e.Entity != api.Entity_COORDINATOR
	}
	if ok && valid {
		return e.Entity, nil
	}
	err := fault.New(fault.Kind("No valid entity in " + verb + " command"))
	if why := absences[e.Entity]; ok && why != "" {
		return 0, s.Report("", err.Hintf("%s", why))
	}
	if ok {
		err = err.Hintf("Sluice cannot %s %s", verb, word)
	}
	err = err.Hintf("the entities are account, user, association, qos, cluster and coordinator " +
		"(to list those: show account withcoord)")
	return 0, s.Report("", err)
}
