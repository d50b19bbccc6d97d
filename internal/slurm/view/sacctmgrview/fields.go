// Package sacctmgrview holds what sacctmgr prints: the tables and JSON of `show`, and the report of an edit.
//
// To add a column, add a line to recordFields, associationFields or qosFields. A limit needs a row in limitColumns and one
// in limitPaths (json.go).
package sacctmgrview

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

type (
	row   = manage.Row
	field = format.Field[row]
)

// Fields returns the columns that the query's entity has.
func (q *Query) Fields() format.Fields[row] {
	if q.Entity == api.Entity_QUALITY_OF_SERVICE {
		return slices.Concat(qosFields(), limitFields(true), blankFields())
	}
	return slices.Concat(q.recordFields(), q.associationFields(), limitFields(false), blankFields())
}

func (q *Query) recordFields() []field {
	name := format.Sized("Account", 10, func(r row) string { return r.Account.GetName() }).Also("Acct")
	if q.tree {
		name.Width, name.Text = -20, func(r row) string {
			depth := len(slices.Collect(q.Directory.Lineage(r.Association)))
			return strings.Repeat(" ", max(0, depth-1)) + r.Account.GetName()
		}
	}
	return []field{
		name,
		format.Sized("User", 10, func(r row) string { return r.User.GetName() }).Also("Users"),
		format.Sized("Name", 10, func(r row) string {
			return format.Either(q.Entity == api.Entity_CLUSTER, q.Cluster, r.Name(q.Entity))
		}),
		format.Headed("AdminLevel", "Admin", 9, func(r row) string {
			return format.Either(r.User == nil, "", manage.LevelName(r.User.GetLevel()))
		}),
		format.Headed("DefaultAccount", "Def Acct", 10, func(r row) string { return r.User.GetDefaultAccount() }),
		format.Headed("DefaultWCKey", "Def WCKey", 10, func(r row) string { return r.User.GetDefaultWckey() }),
		format.Sized("WCKeys", 20, func(r row) string { return strings.Join(r.User.GetWckeys(), ",") }),
		format.Headed("Description", "Descr", 20, func(r row) string { return r.Account.GetDescription() }),
		format.Headed("Organization", "Org", 20, func(r row) string { return r.Account.GetOrganization() }),
		format.Sized("Cluster", 10, func(r row) string { return format.Either(r.Association == nil, "", q.Cluster) }).
			Also("Clusters"),
		format.Headed("Coordinators", "Coord Accounts", 20, func(r row) string { return strings.Join(q.coordinators(r), ",") }),
	}
}

// coordinators lists an account's coordinators or, for a user, the accounts that they coordinate.
// Whoever coordinates an account also coordinates those below it.
func (q *Query) coordinators(r row) (names []string) {
	if q.Entity == api.Entity_USER {
		own := slices.Collect(q.Directory.Coordinated(r.User.Name))
		names = slices.Collect(q.Directory.Below(own...))
	} else {
		for a := r.Account; a != nil; a = q.Directory.Account(a.Parent) {
			names = append(names, a.Coordinators...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (q *Query) parentName(a *api.Association) string {
	return format.Either(a.User == "", q.Directory.Parent(a).GetAccount(), "")
}

// lineage writes the path from root to an association, as in /physics/0-ada/.
func (q *Query) lineage(a *api.Association) (path string) {
	for at := range q.Directory.Lineage(a) {
		if at.User != "" {
			path = "0-" + at.User + "/" + format.Either(at.Partition == "", "", at.Partition+"/")
		} else if at.Account != account.Root {
			path = at.Account + "/" + path
		}
	}
	return "/" + path
}

func (q *Query) associationFields() []field {
	of := func(name, header string, width int, text func(*api.Association) string) field {
		return format.Headed(name, header, width, func(r row) string {
			if r.Association == nil {
				return ""
			}
			return text(r.Association)
		})
	}
	return []field{
		of("Partition", "", 10, (*api.Association).GetPartition).Also("Partitions"),
		of("Share", "", 9, manage.SharesText).Also("Shares", "Fairshare"),
		of("Priority", "", 10, func(a *api.Association) string {
			return format.Either(a.Priority == nil, "", format.Int(a.GetPriority()))
		}),
		of("QOS", "", 20, func(a *api.Association) string { return strings.Join(a.Qos, ",") }).Also("QOSLevel"),
		of("DefaultQOS", "Def QOS", 9, (*api.Association).GetDefaultQos),
		of("ID", "", 6, func(a *api.Association) string { return format.Int(a.Id) }),
		of("ParentName", "", 10, q.parentName),
		of("ParentID", "", 8, func(a *api.Association) string { return format.Int(q.Directory.Parent(a).GetId()) }),
		of("Comment", "", 20, (*api.Association).GetComment),
		of("Lineage", "", -20, q.lineage),
	}
}

func qosFields() []field {
	of := func(name, header string, width int, text func(*api.QOS) string) field {
		return format.Headed(name, header, width, func(r row) string { return text(r.QOS) })
	}
	return []field{
		of("Name", "", 10, (*api.QOS).GetName),
		of("Priority", "", 10, func(q *api.QOS) string { return format.Int(q.Priority) }),
		of("Description", "Descr", 20, (*api.QOS).GetDescription),
		of("ID", "", 6, func(q *api.QOS) string { return format.Int(q.Id) }),
		of("Flags", "", 20, manage.FlagText),
		of("GraceTime", "", 10, func(q *api.QOS) string { return units.Clock(q.GraceTime) }),
		of("Preempt", "", 10, func(q *api.QOS) string { return strings.Join(q.Preempt, ",") }),
		of("PreemptMode", "", 11, manage.PreemptModeText),
		of("PreemptExemptTime", "", 19, func(q *api.QOS) string {
			return format.Either(q.PreemptExemptTime == 0, "", units.Clock(q.PreemptExemptTime))
		}),
		of("UsageFactor", "", 11, func(q *api.QOS) string { return fmt.Sprintf("%f", q.UsageFactor) }),
		of("UsageThreshold", "UsageThres", 10, func(q *api.QOS) string {
			return format.Either(q.UsageThreshold == 0, "", fmt.Sprintf("%f", q.UsageThreshold))
		}),
		of("LimitFactor", "", 11, func(q *api.QOS) string {
			return format.Either(q.LimitFactor == 0, "", fmt.Sprintf("%f", q.LimitFactor))
		}),
	}
}

// limitColumn is a column that shows a limit or, if tres is set, only its part for that resource.
type limitColumn struct {
	header  string
	width   int
	kind    api.LimitKind
	tres    string
	aliases string
}

var limitColumns = [...]limitColumn{
	{"GrpJobs", 7, api.LimitKind_GRP_JOBS, "", ""},
	{"GrpSubmit", 9, api.LimitKind_GRP_SUBMIT, "", ""},
	{"GrpTRES", 13, api.LimitKind_GRP_TRES, "", ""},
	{"GrpTRESMins", 13, api.LimitKind_GRP_TRES_MINS, "", ""},
	{"GrpTRESRunMins", 13, api.LimitKind_GRP_TRES_RUN_MINS, "", ""},
	{"GrpWall", 11, api.LimitKind_GRP_WALL, "", ""},
	{"MaxJobs", 7, api.LimitKind_MAX_JOBS, "", ""},
	{"MaxSubmit", 9, api.LimitKind_MAX_SUBMIT, "", ""},
	{"MaxTRES", 13, api.LimitKind_MAX_TRES, "", ""},
	{"MaxTRESPerNode", 14, api.LimitKind_MAX_TRES_PER_NODE, "", ""},
	{"MaxTRESMins", 13, api.LimitKind_MAX_TRES_MINS, "", ""},
	{"MaxWall", 11, api.LimitKind_MAX_WALL, "", ""},
	{"MaxTRESPU", 13, api.LimitKind_MAX_TRES_PER_USER, "", ""},
	{"MaxTRESRunMinsPU", 16, api.LimitKind_MAX_TRES_RUN_MINS_PER_USER, "", ""},
	{"MaxJobsPA", 9, api.LimitKind_MAX_JOBS_PER_ACCOUNT, "", ""},
	{"MaxSubmitPA", 11, api.LimitKind_MAX_SUBMIT_PER_ACCOUNT, "", ""},
	{"MaxTRESPA", 13, api.LimitKind_MAX_TRES_PER_ACCOUNT, "", ""},
	{"MaxTRESRunMinsPA", 16, api.LimitKind_MAX_TRES_RUN_MINS_PER_ACCOUNT, "", ""},
	{"MinTRES", 13, api.LimitKind_MIN_TRES, "", ""},
	{"GrpJobsAccrue", 13, api.LimitKind_GRP_JOBS_ACCRUE, "", ""},
	{"MaxJobsAccrue", 13, api.LimitKind_MAX_JOBS_ACCRUE, "", ""},
	{"MaxJobsAccruePA", 15, api.LimitKind_MAX_JOBS_ACCRUE_PER_ACCOUNT, "", ""},
	{"MinPrioThres", 12, api.LimitKind_MIN_PRIORITY_THRESHOLD, "", ""},
	{"GrpCPUs", 8, api.LimitKind_GRP_TRES, job.TresCPU, ""},
	{"GrpMem", 7, api.LimitKind_GRP_TRES, job.TresMemory, "GrpMemory"},
	{"GrpNodes", 8, api.LimitKind_GRP_TRES, job.TresNode, ""},
	{"GrpCPUMins", 11, api.LimitKind_GRP_TRES_MINS, job.TresCPU, ""},
	{"GrpCPURunMins", 13, api.LimitKind_GRP_TRES_RUN_MINS, job.TresCPU, ""},
	{"MaxCPUs", 8, api.LimitKind_MAX_TRES, job.TresCPU, "MaxCPUsPerJob"},
	{"MaxNodes", 8, api.LimitKind_MAX_TRES, job.TresNode, "MaxNodesPerJob"},
	{"MaxCPUMins", 11, api.LimitKind_MAX_TRES_MINS, job.TresCPU, "MaxCPUMinsPerJob"},
	{"MaxCPUsPU", 9, api.LimitKind_MAX_TRES_PER_USER, job.TresCPU, "MaxCPUsPerUser"},
	{"MaxNodesPU", 10, api.LimitKind_MAX_TRES_PER_USER, job.TresNode, "MaxNodesPerUser"},
	{"MinCPUs", 8, api.LimitKind_MIN_TRES, job.TresCPU, "MinCPUsPerJob"},
}

func limitFields(ofQOS bool) (list []field) {
	for _, c := range limitColumns {
		aliases := strings.Fields(c.aliases)
		if c.tres == "" {
			aliases = account.LimitNames(c.kind)
		}
		list = append(list, format.Sized(c.header, c.width, func(r row) string {
			limits := slices.DeleteFunc(slices.Concat(r.Association.GetLimits(), r.QOS.GetLimits()), func(l *api.Limit) bool {
				return c.tres != "" && l.Tres != c.tres
			})
			return strings.TrimPrefix(account.LimitText(limits, c.kind), c.tres+"=")
		}).Also(aliases...))
		perUser := []api.LimitKind{api.LimitKind_MAX_JOBS, api.LimitKind_MAX_SUBMIT, api.LimitKind_MAX_JOBS_ACCRUE}
		if ofQOS && slices.Contains(perUser, c.kind) {
			// On a QOS these limits are per user, and have a second name with PU. Slurm heads the column with the name
			// that was typed, so each name is a field of its own.
			plain := &list[len(list)-1]
			perUser := *plain
			perUser.Name = c.header + "PU"
			perUser.Width = c.width + len("PU")
			plain.Aliases = nil
			list = append(list, perUser)
		}
	}
	return list
}

// blankFields are Slurm's columns for settings that Sluice lacks. They are always empty.
func blankFields() []field {
	blank := func(row) string { return "" }
	return []field{format.Sized("ControlHost", 15, blank), format.Sized("ControlPort", 12, blank), format.Sized("RPC", 5, blank)}
}

// TresFields returns the columns of `show tres`.
func TresFields() format.Fields[view.Tres] {
	return format.Fields[view.Tres]{
		format.Sized("Type", 8, func(t view.Tres) string { return t.Type }),
		format.Sized("Name", 15, func(t view.Tres) string { return t.Name }),
		format.Sized("ID", 6, func(t view.Tres) string { return format.Int(t.ID) }),
	}
}
