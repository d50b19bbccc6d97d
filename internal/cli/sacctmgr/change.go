package sacctmgr

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sacctmgrview"
)

func (s *session) edit(ctx context.Context, verb api.EditVerb, words []string) error {
	entity, err := s.readEntity(sacctmgrview.VerbName(verb), words)
	if err != nil {
		return err
	}
	edit, setting := &api.AccountEdit{Verb: verb, Entity: entity}, false
	for _, word := range words[1:] {
		switch {
		case strings.EqualFold(word, "where"), strings.EqualFold(word, "set"):
			setting = strings.EqualFold(word, "set")
		case setting && verb == api.EditVerb_EDIT_DELETE:
			return fault.Hintf("Unknown condition: set", "delete takes no settings; to clear one, modify it to -1")
		case setting || verb == api.EditVerb_EDIT_ADD:
			edit.Set = append(edit.Set, word)
		default:
			edit.Where = append(edit.Where, word)
		}
	}
	if entity == jobEntity {
		return s.modifyJobs(ctx, edit.Where, edit.Set)
	}
	change := &api.AccountChange{Edits: []*api.AccountEdit{edit}}
	return s.changeAccounts(ctx, change, func(result *api.AccountChangeResult) error {
		outcome := result.Outcomes[0]
		if len(outcome.Names)+len(outcome.Associations)+len(outcome.Wckeys) == 0 {
			fmt.Fprintln(s.Out, sacctmgrview.NothingDone(edit, outcome, result.Cluster))
			return cli.Exit(1)
		}
		if !s.quiet || !s.immediate {
			sacctmgrview.Reporter{Out: s.Out}.Edit(edit, outcome, result.Cluster)
		}
		for _, name := range outcome.Names {
			if _, known := users.ByName(name); verb == api.EditVerb_EDIT_ADD && entity == api.Entity_USER && !known {
				s.Notef("this machine knows no user %q", name)
			}
		}
		return nil
	})
}

func (s *session) changeAccounts(
	ctx context.Context, change *api.AccountChange, report func(*api.AccountChangeResult) error,
) error {
	resolveAliases(change.Edits)
	service := fetch.Accounts(client.New())
	call := func(dryRun bool) (*api.AccountChangeResult, error) {
		change.DryRun = dryRun
		return service.ChangeAccounts(ctx, change)
	}
	return commit(s, call, func(result *api.AccountChangeResult) error {
		if err := report(result); err != nil {
			return err
		}
		s.Notes(result.Notes)
		return nil
	})
}

// commit makes a change. Without -i it first has the controller try the change in a dry run, reports what would
// happen, and asks.
func commit[R any](s *session, change func(dryRun bool) (R, error), report func(R) error) error {
	if s.readOnly {
		return fault.New("Can't run this command in readonly mode.")
	}
	result, err := change(!s.immediate)
	if err != nil {
		return err
	}
	if err := report(result); err != nil {
		return err
	}
	if s.immediate {
		return nil
	}
	fmt.Fprint(s.Out, "Would you like to commit changes?\n(N/y): ")
	if err := s.Out.Flush(); err != nil {
		return err
	}
	answered := s.input.Scan()
	if !manage.Abbreviates(strings.TrimSpace(s.input.Text()), "yes") {
		fmt.Fprintln(s.Out, " Changes Discarded")
		if !answered {
			s.Hintf("there was no answer; -i makes a change without asking")
		}
		return cli.Exit(1)
	}
	_, err = change(false)
	return err
}

// fileWords reads the operands of dump and load: a bare word, File= and Cluster=.
func fileWords(words []string) (bare, file, cluster string, err error) {
	for _, word := range words {
		text, isFile := sacctmgrview.KeyValue(word, "File")
		_, isCluster := sacctmgrview.KeyValue(word, "Cluster")
		switch {
		case isFile:
			file = text
		case isCluster:
			cluster = text
		case bare == "" && !strings.Contains(word, "="):
			bare = word
		default:
			return "", "", "", fault.New(fault.Kind("Unknown option: " + word))
		}
	}
	return bare, file, cluster, nil
}

func (s *session) dump(ctx context.Context, words []string) error {
	bare, file, cluster, err := fileWords(words)
	if err != nil {
		return err
	}
	answer, err := fetch.Accounts(client.New()).GetAccounts(ctx, &api.GetAccountsRequest{})
	if err != nil {
		return err
	}
	if err := cli.CheckCluster(cmp.Or(cluster, bare), answer.Cluster); err != nil {
		return err
	}
	if file == "" {
		file = "./" + answer.Cluster + ".cfg"
		s.Linef(" No filename given, using %s.", file)
	}
	return os.WriteFile(file, []byte(manage.Dump(account.NewDirectory(answer.Book), answer.Cluster)), 0o666)
}

// cleanWords takes "clean" and "clean=ENTITIES" out of load's operands. It returns the other words, and the entities
// whose existing records the file replaces.
func cleanWords(words []string) (rest []string, replace []api.Entity, err error) {
	for _, word := range words {
		key, list, _ := strings.Cut(word, "=")
		if !strings.EqualFold(key, "clean") {
			rest = append(rest, word)
			continue
		}
		replace = append(replace, api.Entity_ASSOCIATION)
		for _, name := range format.SplitList(list) {
			e, ok := manage.Lookup(entities[:], name, func(e entity) string { return e.names })
			if !ok || e.Entity < 0 || e.Entity > api.Entity_QUALITY_OF_SERVICE {
				return nil, nil, fault.Hintf(fault.Kind("Unknown option: "+word), "clean takes account, qos and user")
			}
			replace = append(replace, e.Entity)
		}
	}
	return rest, replace, nil
}

func (s *session) load(ctx context.Context, words []string) error {
	words, replace, err := cleanWords(words)
	if err != nil {
		return err
	}
	bare, file, cluster, err := fileWords(words)
	if err != nil {
		return err
	}
	file = cmp.Or(file, bare)
	if file == "" {
		return fault.New("No filename given, specify one with file=''")
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	edits, err := manage.ReadDump(file, string(text), cluster)
	if err != nil {
		return err
	}
	change := &api.AccountChange{Edits: edits, Replace: replace}
	err = s.changeAccounts(ctx, change, func(result *api.AccountChangeResult) error {
		if s.quiet && s.immediate {
			return nil
		}
		sacctmgrview.Reporter{Out: s.Out}.Load(edits, result)
		return nil
	})
	if fault.Is(err, fault.InvalidCluster) {
		return fault.From(err).Hintf("to load another cluster's file, add cluster= and this cluster's name")
	}
	return err
}
