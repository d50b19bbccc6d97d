package sacctmgr

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/ledger"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

// query is one `show` command.
type query struct {
	entity    api.Entity
	where     []string
	formats   []string
	directory *account.Directory
	cluster   string
	tres      []string

	withAssociations, withCoordinators, withSubaccounts  bool
	tree, onlyDefaults, ownLimits, noLimits, withDeleted bool
	rawQOS                                               bool
}

func (q *query) read(words []string) {
	type keyword struct {
		name string
		on   *bool
	}
	keywords := []keyword{
		{"WithAssociations", &q.withAssociations}, {"WithCoordinators", &q.withCoordinators}, {"WithSubAccounts", &q.withSubaccounts},
		{"WithDeleted", &q.withDeleted}, {"WithRawQOSLevel", &q.rawQOS}, {"OnlyDefaults", &q.onlyDefaults},
		{"WOPLimits", &q.ownLimits}, {"WOPInfo", &q.ownLimits}, {"WOLimits", &q.noLimits}, {"Tree", &q.tree},
	}
	for _, word := range words {
		// Four letters tell keywords from each other, and from most names.
		i := slices.IndexFunc(keywords, func(k keyword) bool {
			return len(word) >= min(4, len(k.name)) && !strings.EqualFold(word, "with") && account.Abbreviates(word, k.name)
		})
		if text, ok := value(word, "Format"); ok {
			q.formats = append(q.formats, text)
		} else if i >= 0 {
			*keywords[i].on = true
		} else if !strings.EqualFold(word, "where") {
			q.where = append(q.where, word)
		}
	}
}

func (s *session) show(ctx context.Context, words []string) error {
	entity, err := s.readEntity("list", words)
	if err != nil {
		return err
	}
	q := &query{entity: entity, withAssociations: s.associations}
	if q.read(words[1:]); q.withDeleted {
		s.Notef("Sluice keeps no deleted records; sacct and sreport still show their jobs")
	}
	answer, err := ledger.Accounts().GetAccounts(ctx, &api.GetAccountsRequest{})
	if err != nil {
		return err
	}
	q.directory, q.cluster, q.tres = account.NewDirectory(answer.Book), answer.Cluster, answer.Tres
	switch entity {
	case runawayEntity:
		s.printf("Runaway Jobs: No runaway jobs found on cluster %s", q.cluster)
		return nil
	case tresEntity:
		return s.showTres(q)
	case eventEntity:
		return s.showEvents(ctx, q)
	}
	rows, err := q.rows()
	if err != nil {
		return err
	}
	if s.JSON {
		return q.writeJSON(s.Call, rows)
	}
	return write(s, q.fields(), cmp.Or(strings.Join(q.formats, ","), q.defaultFormat()), rows)
}

func write[T any](s *session, fields format.Fields[T], columns string, rows []T) error {
	words := cli.Words(columns)
	for i, word := range words {
		name, width, _ := strings.Cut(strings.TrimSpace(word), "%")
		f, ok := account.Lookup(fields, name, func(f format.Field[T]) string { return f.Name + " " + strings.Join(f.Aliases, " ") })
		if !ok {
			return listing.Report(s.Call, "", fault.Unknown(fault.Kind("Unknown field '"+word+"'"), "field", name, fields.Names()))
		}
		words[i] = f.Name + "%" + width
	}
	layout, err := fields.Table(strings.Join(words, ","), s.Style)
	if err == nil {
		layout.Write(s.Out, rows, !s.NoHeader)
	}
	return err
}

func (s *session) showTres(q *query) error {
	if len(q.where) > 0 {
		return fault.Hintf(fault.Kind("Unknown condition: "+q.where[0]), "show tres takes only format=")
	}
	all := ledger.AllTres(q.tres)
	if s.JSON {
		return format.JSON(s.Call, q.cluster, "TRES", slices.Values(all))
	}
	return write(s, format.Fields[ledger.Tres]{
		ledger.Column("Type", 8, func(t ledger.Tres) string { return t.Type }),
		ledger.Column("Name", 15, func(t ledger.Tres) string { return t.Name }),
		ledger.Column("ID", 6, func(t ledger.Tres) string { return format.Int(t.ID) }),
	}, cmp.Or(strings.Join(q.formats, ","), "Type,Name,ID"), all)
}

func (q *query) defaultFormat() string {
	const perJob = ",MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS"
	var base, terms string
	switch q.entity {
	case api.Entity_QUALITY_OF_SERVICE:
		return "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags%40,UsageThreshold,UsageFactor,GrpTRES,GrpTRESMins," +
			"GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,MaxJobsPU,MaxSubmitPU," +
			"MaxTRESPA,MaxTRESRunMinsPA,MaxTRESRunMinsPU,MaxJobsPA,MaxSubmitPA,MinTRES"
	case api.Entity_CLUSTER:
		base, terms = "Cluster,ControlHost,ControlPort,RPC", ",Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS"
	case api.Entity_ASSOCIATION:
		base, terms = "Cluster,Account,User,Partition", ",Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES,"+
			"MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins"
	case api.Entity_USER:
		base, terms = "User,DefaultAccount,AdminLevel", ",Cluster,Account,Partition,Share,Priority"+perJob
	default:
		base, terms = "Account,Description,Organization", ",Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMemory,GrpSubmit,GrpWall,GrpCPUMins"+perJob
	}
	return base + format.Either(q.perAssociation() && !q.noLimits, terms, "") + format.Either(q.withCoordinators, ",Coordinators", "")
}

func (q *query) perAssociation() bool {
	return q.withAssociations || q.entity == api.Entity_ASSOCIATION || q.entity == api.Entity_CLUSTER
}

func (q *query) rows() ([]account.Row, error) {
	selector, err := q.directory.NewSelector(q.entity, q.cluster, q.where)
	if err != nil {
		return nil, err
	}
	if q.entity == api.Entity_QUALITY_OF_SERVICE {
		return selector.QOS(), nil
	}
	selector.Subaccounts = q.withSubaccounts
	rows := slices.DeleteFunc(selector.Associations(), func(r account.Row) bool {
		return q.entity == api.Entity_USER && r.User == nil || q.onlyDefaults && r.User.GetDefaultAccount() != r.Account.Name ||
			q.entity == api.Entity_CLUSTER && account.KeyOf(r.Association) != account.Key{Account: account.Root}
	})
	if q.entity != api.Entity_ASSOCIATION && !q.tree {
		slices.SortStableFunc(rows, func(a, b account.Row) int { return cmp.Compare(a.Name(q.entity), b.Name(q.entity)) })
	}
	if !q.perAssociation() {
		rows = slices.CompactFunc(rows, func(a, b account.Row) bool { return a.Name(q.entity) == b.Name(q.entity) })
	}
	for i, r := range rows {
		switch {
		case !q.perAssociation() && q.entity == api.Entity_USER:
			rows[i] = account.Row{User: r.User}
		case !q.perAssociation():
			rows[i] = account.Row{Account: r.Account}
		case !q.ownLimits:
			if rows[i].Association = q.directory.Effective(r.Association); q.rawQOS {
				rows[i].Association.Qos = r.Association.Qos
			}
		}
	}
	return rows, nil
}
