package sacctmgrview

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Query is one `show` command, with the records that it is answered from.
type Query struct {
	Entity api.Entity
	// Where holds the conditions as they were typed, and Formats the values of format=.
	Where, Formats []string

	Directory *account.Directory
	Cluster   string
	// Tres names the resources that the cluster tracks.
	Tres []string
	// TrackWCKeys adds the default wckey to the usual columns of a user.
	TrackWCKeys bool

	// The rest stand for sacctmgr's keywords.
	WithAssociations, WithDeleted                   bool
	withCoordinators, withSubaccounts               bool
	tree, onlyDefaults, ownLimits, noLimits, rawQOS bool
}

// Read sorts the words that follow `show ENTITY` into keywords, formats and conditions.
func (q *Query) Read(words []string) {
	type keyword struct {
		name string
		on   *bool
	}
	keywords := []keyword{
		{"WithAssociations", &q.WithAssociations}, {"WithCoordinators", &q.withCoordinators},
		{"WithSubAccounts", &q.withSubaccounts},
		{"WithDeleted", &q.WithDeleted}, {"WithRawQOSLevel", &q.rawQOS}, {"OnlyDefaults", &q.onlyDefaults},
		{"WOPLimits", &q.ownLimits}, {"WOPInfo", &q.ownLimits}, {"WOLimits", &q.noLimits}, {"Tree", &q.tree},
	}
	for _, word := range words {
		// A keyword may be cut to four letters. Anything shorter is more likely the name of an account or a user.
		i := slices.IndexFunc(keywords, func(k keyword) bool {
			return len(word) >= min(4, len(k.name)) && !strings.EqualFold(word, "with") && manage.Abbreviates(word, k.name)
		})
		if text, ok := KeyValue(word, "Format"); ok {
			q.Formats = append(q.Formats, text)
		} else if i >= 0 {
			*keywords[i].on = true
		} else if !strings.EqualFold(word, "where") {
			q.Where = append(q.Where, word)
		}
	}
}

// DefaultFormat returns the columns that are shown if there is no format=.
func (q *Query) DefaultFormat() string {
	const perJob = ",MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS"
	var columns, limits string
	switch q.Entity {
	case api.Entity_QUALITY_OF_SERVICE:
		return "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags%40,UsageThreshold,UsageFactor,GrpTRES," +
			"GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU," +
			"MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxTRESRunMinsPA,MaxTRESRunMinsPU,MaxJobsPA,MaxSubmitPA,MinTRES"
	case api.Entity_CLUSTER:
		columns = "Cluster,ControlHost,ControlPort,RPC"
		limits = ",Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS"
	case api.Entity_ASSOCIATION:
		columns = "Cluster,Account,User,Partition"
		limits = ",Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES," +
			"MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins"
	case api.Entity_USER:
		columns = "User,DefaultAccount" + format.Either(q.TrackWCKeys, ",DefaultWCKey", "") + ",AdminLevel"
		limits = ",Cluster,Account,Partition,Share,Priority" + perJob
	default:
		columns = "Account,Description,Organization"
		limits = ",Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMemory,GrpSubmit,GrpWall,GrpCPUMins" +
			perJob
	}
	if q.perAssociation() && !q.noLimits {
		columns += limits
	}
	if q.withCoordinators {
		columns += ",Coordinators"
	}
	return columns
}

func (q *Query) perAssociation() bool {
	return q.WithAssociations || q.Entity == api.Entity_ASSOCIATION || q.Entity == api.Entity_CLUSTER
}

// Rows returns the records that match, with the limits that each inherits unless WOPLimits was given.
func (q *Query) Rows() ([]manage.Row, error) {
	selector, err := manage.NewSelector(q.Directory, q.Entity, q.Cluster, q.Where)
	if err != nil {
		return nil, err
	}
	if q.Entity == api.Entity_QUALITY_OF_SERVICE {
		return selector.QOS(), nil
	}
	selector.Subaccounts = q.withSubaccounts
	rows := slices.DeleteFunc(selector.Associations(), func(r manage.Row) bool {
		return q.Entity == api.Entity_USER && r.User == nil || q.onlyDefaults && r.User.GetDefaultAccount() != r.Account.Name
	})
	if q.Entity != api.Entity_ASSOCIATION && !q.tree {
		slices.SortStableFunc(rows, func(a, b manage.Row) int { return cmp.Compare(a.Name(q.Entity), b.Name(q.Entity)) })
	}
	if !q.perAssociation() {
		rows = slices.CompactFunc(rows, func(a, b manage.Row) bool { return a.Name(q.Entity) == b.Name(q.Entity) })
	}
	for i, r := range rows {
		switch {
		case !q.perAssociation() && q.Entity == api.Entity_USER:
			rows[i] = manage.Row{User: r.User}
		case !q.perAssociation():
			rows[i] = manage.Row{Account: r.Account}
		case !q.ownLimits:
			rows[i].Association = q.Directory.Effective(r.Association)
			if q.rawQOS {
				rows[i].Association.Qos = r.Association.Qos
			}
		case !q.rawQOS:
			rows[i].Association = withGrantedQOS(r.Association)
		}
	}
	return rows, nil
}

// withGrantedQOS returns an association whose list has only the QOS that it grants itself, by their plain names.
func withGrantedQOS(a *api.Association) *api.Association {
	own := proto.CloneOf(a)
	own.Qos = nil
	for _, entry := range a.Qos {
		if !strings.HasPrefix(entry, "-") {
			own.Qos = append(own.Qos, strings.TrimPrefix(entry, "+"))
		}
	}
	return own
}

// KeyValue returns what follows key= in a word. The key may be abbreviated.
func KeyValue(word, key string) (string, bool) {
	typed, rest, found := strings.Cut(word, "=")
	return strings.Trim(rest, `'"`), found && manage.Abbreviates(typed, key)
}
