package sacctmgrview

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

type object = slurmjson.Object

// limitPaths say where Slurm's schema keeps each limit of an association and of a QOS.
var limitPaths = [...]struct{ association, qos string }{
	api.LimitKind_GRP_JOBS:                      {"max.jobs.per.count", "max.active_jobs.count"},
	api.LimitKind_GRP_SUBMIT:                    {"max.jobs.per.submitted", "max.jobs.count"},
	api.LimitKind_GRP_TRES:                      {"max.tres.total", "max.tres.total"},
	api.LimitKind_GRP_TRES_MINS:                 {"max.tres.group.minutes", "max.tres.minutes.total"},
	api.LimitKind_GRP_TRES_RUN_MINS:             {"max.tres.group.active", "max.tres.minutes.per.qos"},
	api.LimitKind_GRP_WALL:                      {"max.per.account.wall_clock", "max.wall_clock.per.qos"},
	api.LimitKind_MAX_JOBS:                      {"max.jobs.active", "max.jobs.active_jobs.per.user"},
	api.LimitKind_MAX_SUBMIT:                    {"max.jobs.total", "max.jobs.per.user"},
	api.LimitKind_MAX_TRES_PER_USER:             {"", "max.tres.per.user"},
	api.LimitKind_MAX_TRES_RUN_MINS_PER_USER:    {"", "max.tres.minutes.per.user"},
	api.LimitKind_MAX_JOBS_PER_ACCOUNT:          {"", "max.jobs.active_jobs.per.account"},
	api.LimitKind_MAX_SUBMIT_PER_ACCOUNT:        {"", "max.jobs.per.account"},
	api.LimitKind_MAX_TRES_PER_ACCOUNT:          {"", "max.tres.per.account"},
	api.LimitKind_MAX_TRES_RUN_MINS_PER_ACCOUNT: {"", "max.tres.minutes.per.account"},
	api.LimitKind_MAX_TRES:                      {"max.tres.per.job", "max.tres.per.job"},
	api.LimitKind_MAX_TRES_PER_NODE:             {"max.tres.per.node", "max.tres.per.node"},
	api.LimitKind_MAX_TRES_MINS:                 {"max.tres.minutes.per.job", "max.tres.minutes.per.job"},
	api.LimitKind_MAX_WALL:                      {"max.jobs.per.wall_clock", "max.wall_clock.per.job"},
	api.LimitKind_MIN_TRES:                      {"", "min.tres.per.job"},
	api.LimitKind_GRP_JOBS_ACCRUE:               {"max.jobs.per.accruing", "max.active_jobs.accruing"},
	api.LimitKind_MAX_JOBS_ACCRUE:               {"max.jobs.accruing", "max.accruing.per.user"},
	api.LimitKind_MAX_JOBS_ACCRUE_PER_ACCOUNT:   {"", "max.accruing.per.account"},
	api.LimitKind_MIN_PRIORITY_THRESHOLD:        {"min.priority_threshold", "min.priority_threshold"},
}

var qosFlagKeys = [...]string{
	api.QOSFlag_QOS_DENY_ON_LIMIT:        "DENY_LIMIT",
	api.QOSFlag_QOS_NO_DECAY:             "NO_DECAY",
	api.QOSFlag_QOS_OVER_PARTITION_QOS:   "OVERRIDE_PARTITION_QOS",
	api.QOSFlag_QOS_REQUIRES_RESERVATION: "REQUIRED_RESERVATION",
	api.QOSFlag_QOS_USAGE_FACTOR_SAFE:    "USAGE_FACTOR_SAFE",
	api.QOSFlag_QOS_NO_RESERVE:           "NO_RESERVE",
	api.QOSFlag_QOS_PARTITION_MAX_NODES:  "PARTITION_MAXIMUM_NODE",
	api.QOSFlag_QOS_PARTITION_MIN_NODES:  "PARTITION_MINIMUM_NODE",
	api.QOSFlag_QOS_PARTITION_TIME_LIMIT: "PARTITION_TIME_LIMIT",

	api.QOSFlag_QOS_ENFORCE_USAGE_THRESHOLD: "ENFORCE_USAGE_THRESHOLD",
}

// JSON describes rows.
func (q *Query) JSON(rows []row) slurmjson.Document {
	switch q.Entity {
	case api.Entity_ASSOCIATION:
		return slurmjson.ListOf("associations", format.Each(rows, q.associationJSON))
	case api.Entity_QUALITY_OF_SERVICE:
		return slurmjson.ListOf("qos", format.Each(rows, q.qosJSON))
	case api.Entity_CLUSTER:
		return slurmjson.ListOf("clusters", format.Each(rows, func(r row) object {
			return object{"name": q.Cluster, "associations": object{"root": view.AssociationJSON(q.Cluster, r.Association)}}
		}))
	}
	var records []object
	for _, r := range rows { // under WithAssoc, consecutive rows belong to one record
		if name := r.Name(q.Entity); len(records) == 0 || records[len(records)-1]["name"] != name {
			records = append(records, q.recordJSON(r))
		}
		if last := records[len(records)-1]; r.Association != nil {
			associations, _ := last["associations"].([]object)
			last["associations"] = append(associations, view.AssociationJSON(q.Cluster, r.Association))
		}
	}
	return slurmjson.ListOf(format.Either(q.Entity == api.Entity_USER, "users", "accounts"), slices.Values(records))
}

func (q *Query) recordJSON(r row) object {
	coordinators := []object{}
	for _, name := range q.coordinators(r) {
		_, direct := slices.BinarySearch(r.Account.GetCoordinators(), name)
		if q.Entity == api.Entity_USER {
			_, direct = slices.BinarySearch(q.Directory.Account(name).Coordinators, r.User.Name)
		}
		coordinators = append(coordinators, object{"name": name, "direct": direct})
	}
	o := object{"name": r.Name(q.Entity), "associations": []object{}, "coordinators": coordinators, "flags": slurmjson.Flags()}
	if q.Entity == api.Entity_USER {
		o["administrator_level"] = slurmjson.Flags(manage.LevelName(r.User.Level))
		o["default"] = object{"account": r.User.DefaultAccount, "wckey": r.User.DefaultWckey}
	} else {
		o["description"] = r.Account.Description
		o["organization"] = r.Account.Organization
	}
	return o
}

func (q *Query) associationJSON(r row) object {
	a := r.Association
	o := view.AssociationJSON(q.Cluster, a)
	o["comment"] = a.Comment
	o["lineage"] = q.lineage(a)
	o["parent_account"] = q.parentName(a)
	o["shares_raw"] = a.Shares
	o["default"] = object{"qos": a.DefaultQos}
	o["is_default"] = r.User.GetDefaultAccount() == a.Account
	o["qos"] = slurmjson.List(a.Qos)
	o["flags"] = slurmjson.Flags()
	o["priority"] = slurmjson.Bound(a.GetPriority())
	maps.Copy(o, q.limitsJSON(a.Limits, false))
	return o
}

func (q *Query) qosJSON(r row) object {
	qos, limits := r.QOS, q.limitsJSON(r.QOS.Limits, true)
	limits["grace_time"] = qos.GraceTime
	limits["factor"] = slurmjson.SetReal(cmp.Or(qos.LimitFactor, math.Inf(1)))
	mode := strings.ToUpper(manage.PreemptModeText(qos))
	return object{
		"id":              qos.Id,
		"name":            qos.Name,
		"description":     qos.Description,
		"priority":        slurmjson.Set(qos.Priority),
		"usage_factor":    slurmjson.SetReal(qos.UsageFactor),
		"limits":          limits,
		"usage_threshold": slurmjson.SetReal(cmp.Or(qos.UsageThreshold, math.Inf(1))),
		"flags": slurmjson.Flags(slices.Collect(format.Each(qos.Flags, func(flag api.QOSFlag) string {
			return qosFlagKeys[flag]
		}))...),
		"preempt": object{
			"list":        slurmjson.List(qos.Preempt),
			"exempt_time": slurmjson.Optional(qos.PreemptExemptTime),
			"mode":        slurmjson.Flags(format.Either(mode == "CLUSTER" || mode == "OFF", "DISABLED", mode)),
		},
	}
}

func (q *Query) limitsJSON(limits []*api.Limit, ofQOS bool) object {
	all := object{}
	for kind, paths := range limitPaths {
		path := format.Either(ofQOS, paths.qos, paths.association)
		count, amounts := slurmjson.Bound(0), job.Tres{}
		for _, l := range limits {
			if int(l.Kind) == kind {
				count = slurmjson.Set(l.Value)
				amounts = append(amounts, job.Amount{Name: l.Tres, Count: l.Value})
			}
		}
		if strings.Contains(path, "tres") {
			put(all, path, view.TresJSON(q.Tres, amounts))
		} else if path != "" {
			put(all, path, count)
		}
	}
	return all
}

// put sets the member at a dotted path, and makes the objects on the way.
func put[V any](o object, path string, value V) {
	key, rest, nested := strings.Cut(path, ".")
	if !nested {
		o[key] = value
		return
	}
	inner, ok := o[key].(object)
	if !ok {
		inner = object{}
		o[key] = inner
	}
	put(inner, rest, value)
}
