package sacctmgr

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sacctmgrview"
)

func (s *session) show(ctx context.Context, words []string) error {
	defer s.BeginQuery()()
	entity, err := s.readEntity("list", words)
	if err != nil {
		return err
	}
	if entity == configEntity {
		return s.showConfig(ctx)
	}
	q := &sacctmgrview.Query{Entity: entity, WithAssociations: s.associations}
	q.Read(words[1:])
	manage.ReplaceUsers(entity, q.Where, users.WithAliases)
	if q.WithDeleted {
		s.Notef("Sluice keeps no deleted records; sacct and sreport still show their jobs")
	}
	answer, err := fetch.Accounts(client.New()).GetAccounts(ctx, &api.GetAccountsRequest{})
	if err != nil {
		return err
	}
	q.Directory = account.NewDirectory(answer.Book)
	q.Cluster = answer.Cluster
	q.Tres, q.TrackWCKeys = answer.Tres, answer.TrackWckeys
	switch entity {
	case runawayEntity:
		fmt.Fprintln(s.Out, "Runaway Jobs: No runaway jobs found on cluster", q.Cluster)
		return nil
	case tresEntity:
		return s.showTres(q)
	case eventEntity:
		return s.showEvents(ctx, q)
	case wckeyEntity:
		return s.showWCKeys(q)
	case problemEntity:
		return s.showProblems(q)
	case reservationEntity:
		return s.showReservations(ctx, q)
	case transactionEntity:
		return s.showTransactions(ctx, q)
	}
	rows, err := q.Rows()
	if err != nil {
		return err
	}
	if s.JSON {
		return s.WriteDocument(q.Cluster, q.JSON(rows))
	}
	return write(s, q.Fields(), columnsOr(q, q.DefaultFormat()), rows)
}

// write prints a table. Unlike sacct, sacctmgr lets any alias of a column be abbreviated, so the names are resolved first.
func write[T any](s *session, fields format.Fields[T], columns string, rows []T) error {
	words := format.SplitList(columns)
	for i, word := range words {
		name, width, _ := strings.Cut(strings.TrimSpace(word), "%")
		f, ok := manage.Lookup(fields, name, func(f format.Field[T]) string {
			return f.Name + " " + strings.Join(f.Aliases, " ")
		})
		if !ok {
			return s.Report("", fault.Unknown(fault.Kind("Unknown field '"+word+"'"), "field", name, fields.Names()))
		}
		words[i] = f.Name + "%" + width
	}
	layout, err := fields.Table(strings.Join(words, ","), s.Style)
	if err == nil {
		layout.Write(s.Out, rows, !s.NoHeader)
	}
	return err
}

func (s *session) showTres(q *sacctmgrview.Query) error {
	if len(q.Where) > 0 {
		return fault.Hintf(fault.Kind("Unknown condition: "+q.Where[0]), "show tres takes only format=")
	}
	all := view.AllTres(q.Tres)
	if s.JSON {
		return s.WriteDocument(q.Cluster, slurmjson.ListOf("TRES", slices.Values(all)))
	}
	return write(s, sacctmgrview.TresFields(), columnsOr(q, "Type,Name,ID"), all)
}
