package account

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// scope is whose jobs a limit adds up.
type scope uint8

const (
	group scope = iota
	eachUser
	eachAccount
	eachJob
)

// measure is what a limit adds up. Jobs themselves are the resource with no
// name, so a count of running jobs is an amount held, and wall time its minutes.
type measure uint8

const (
	submitted measure = iota
	held
	heldPerNode
	leastHeld
	minutesUsed
	minutesLeft
	// The rest keep no job from starting. The scheduler reads them as it orders the queue.
	accruing
	leastPriority
)

// LimitType describes one kind of limit.
type LimitType struct {
	// name is sacctmgr's; the others mean the same.
	name, others string
	scope        scope
	measure      measure
	// Slurm's reasons, in which * stands for the resource. Only a QOS can have a limit with no assocReason.
	assocReason, qosReason string
}

//nolint:lll // a table
var limitKinds = [...]LimitType{
	api.LimitKind_GRP_JOBS:          {"GrpJobs", "", group, held, "AssocGrpJobsLimit", "QOSGrpJobsLimit"},
	api.LimitKind_GRP_SUBMIT:        {"GrpSubmitJobs", "", group, submitted, "AssocGrpSubmitJobsLimit", "QOSGrpSubmitJobsLimit"},
	api.LimitKind_GRP_TRES:          {"GrpTRES", "", group, held, "AssocGrp*Limit", "QOSGrp*Limit"},
	api.LimitKind_GRP_TRES_MINS:     {"GrpTRESMins", "", group, minutesUsed, "AssocGrp*MinutesLimit", "QOSGrp*MinutesLimit"},
	api.LimitKind_GRP_TRES_RUN_MINS: {"GrpTRESRunMins", "", group, minutesLeft, "AssocGrp*RunMinutesLimit", "QOSGrp*RunMinutesLimit"},
	api.LimitKind_GRP_WALL:          {"GrpWall", "", group, minutesUsed, "AssocGrpWallLimit", "QOSGrpWallLimit"},

	api.LimitKind_MAX_JOBS:                   {"MaxJobs", "MaxJobsPerUser MaxJobsPU", eachUser, held, "AssocMaxJobsLimit", "QOSMaxJobsPerUserLimit"},
	api.LimitKind_MAX_SUBMIT:                 {"MaxSubmitJobs", "MaxSubmitJobsPerUser MaxSubmitJobsPU MaxSubmitPU", eachUser, submitted, "AssocMaxSubmitJobLimit", "QOSMaxSubmitJobPerUserLimit"},
	api.LimitKind_MAX_TRES_PER_USER:          {"MaxTRESPerUser", "MaxTRESPU", eachUser, held, "", "QOSMax*PerUserLimit"},
	api.LimitKind_MAX_TRES_RUN_MINS_PER_USER: {"MaxTRESRunMinsPerUser", "MaxTRESRunMinsPU", eachUser, minutesLeft, "", "MaxTRESRunMinsPerUser"},

	api.LimitKind_MAX_JOBS_PER_ACCOUNT:          {"MaxJobsPerAccount", "MaxJobsPA", eachAccount, held, "", "MaxJobsPerAccount"},
	api.LimitKind_MAX_SUBMIT_PER_ACCOUNT:        {"MaxSubmitJobsPerAccount", "MaxSubmitJobsPA MaxSubmitPA", eachAccount, submitted, "", "MaxSubmitJobsPerAccount"},
	api.LimitKind_MAX_TRES_PER_ACCOUNT:          {"MaxTRESPerAccount", "MaxTRESPA", eachAccount, held, "", "Max*PerAccount"},
	api.LimitKind_MAX_TRES_RUN_MINS_PER_ACCOUNT: {"MaxTRESRunMinsPerAccount", "MaxTRESRunMinsPA", eachAccount, minutesLeft, "", "MaxTRESRunMinsPerAccount"},

	api.LimitKind_MAX_TRES:          {"MaxTRESPerJob", "MaxTRES MaxTRESPJ", eachJob, held, "AssocMax*PerJobLimit", "QOSMax*PerJobLimit"},
	api.LimitKind_MAX_TRES_PER_NODE: {"MaxTRESPerNode", "MaxTRESPN", eachJob, heldPerNode, "AssocMax*PerNode", "QOSMax*PerNode"},
	api.LimitKind_MAX_TRES_MINS:     {"MaxTRESMinsPerJob", "MaxTRESMins MaxTRESMinsPJ", eachJob, minutesLeft, "AssocMax*MinutesPerJobLimit", "QOSMax*MinutesPerJobLimit"},
	api.LimitKind_MAX_WALL:          {"MaxWallDurationPerJob", "MaxWall", eachJob, minutesLeft, "AssocMaxWallDurationPerJobLimit", "QOSMaxWallDurationPerJobLimit"},
	api.LimitKind_MIN_TRES:          {"MinTRESPerJob", "MinTRES", eachJob, leastHeld, "", "QOSMin*NotSatisfied"},

	api.LimitKind_GRP_JOBS_ACCRUE:             {"GrpJobsAccrue", "", group, accruing, "None", "None"},
	api.LimitKind_MAX_JOBS_ACCRUE:             {"MaxJobsAccrue", "MaxJobsAccruePerUser MaxJobsAccruePU", eachUser, accruing, "None", "None"},
	api.LimitKind_MAX_JOBS_ACCRUE_PER_ACCOUNT: {"MaxJobsAccruePerAccount", "MaxJobsAccruePA", eachAccount, accruing, "", "None"},
	api.LimitKind_MIN_PRIORITY_THRESHOLD:      {"MinPrioThresh", "MinPrioThreshold", eachJob, leastPriority, "None", "None"},
}

// MaxLimit is the highest value of a limit.
const MaxLimit = 1 << 50

// LimitKinds is the number of kinds of limit.
const LimitKinds = api.LimitKind(len(limitKinds))

// TypeOf describes a kind of limit.
func TypeOf(kind api.LimitKind) LimitType { return limitKinds[kind] }

// Timed reports whether the limit is in minutes.
func (k LimitType) Timed() bool { return k.measure == minutesUsed || k.measure == minutesLeft }

// OnlyForQOS reports whether an association cannot have the limit.
func (k LimitType) OnlyForQOS() bool { return k.assocReason == "" }

// Grants reports whether a value of the limit allows more than another.
func (k LimitType) Grants(value, than int64) bool {
	if k.measure == leastPriority {
		return value < than
	}
	return value > than
}

// OfTres reports whether the limit is a list of resources rather than one number.
func (k LimitType) OfTres() bool { return strings.Contains(k.name, "TRES") }

// Title is the name that sacctmgr writes for the limit.
func (k LimitType) Title(ofQOS bool) string {
	if ofQOS && k.scope == eachUser {
		return strings.TrimSuffix(k.name, "PerUser") + "PerUser"
	}
	return k.name
}

var reasonWords = map[string]string{
	job.TresCPU: "Cpu", job.TresMemory: "Mem", job.TresNode: "Node", job.TresBilling: "Billing",
	"gres": "GRES", "license": "License",
}

// reason spells Slurm's word for a wait on one resource, irregular as it is.
func (k LimitType) reason(ofQOS bool, tres string) string {
	pattern := k.assocReason
	if ofQOS {
		pattern = k.qosReason
	}
	grouped, timed := k.scope == group, k.Timed()
	class, _, _ := strings.Cut(tres, "/")
	word := reasonWords[class]
	switch {
	case class == job.TresCPU && grouped && timed:
		word = "CPU"
	case class == job.TresMemory && ofQOS && (!grouped || timed):
		word = "Memory"
	}
	if !slices.Contains([]string{"", "Cpu", "CPU", "Node"}, word) && (word != "Mem" || !grouped || timed) {
		pattern = strings.TrimSuffix(strings.TrimSuffix(pattern, "Limit"), "NotSatisfied")
	}
	return strings.Replace(pattern, "*", word, 1)
}

// LimitNames lists a limit's names in sacctmgr.
func LimitNames(kind api.LimitKind) []string {
	return strings.Fields(limitKinds[kind].name + " " + limitKinds[kind].others)
}

// LimitText writes the limits of one kind as sacctmgr shows them: 3, 00:10:00 or cpu=8,mem=1G.
func LimitText(limits []*api.Limit, kind api.LimitKind) string {
	var items []string
	for _, l := range limits {
		if l.Kind == kind {
			items = append(items, AmountText(l, l.Value))
		}
	}
	return strings.Join(items, ",")
}

// AmountText writes an amount of what a limit bounds.
func AmountText(l *api.Limit, value int64) string {
	switch timed := limitKinds[l.Kind].Timed(); {
	case l.Tres == "" && timed:
		return units.Clock(value * 60)
	case l.Tres == "":
		return strconv.FormatInt(value, 10)
	case l.Tres == job.TresMemory:
		return l.Tres + "=" + units.Memory(value)
	}
	return l.Tres + "=" + strconv.FormatInt(value, 10)
}

// CompareLimits is the order of a record's limits. Two that bound the same thing are equal.
func CompareLimits(a, b *api.Limit) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Tres, b.Tres))
}

// FindLimit returns the limit that bounds the same thing as like, or nil.
func FindLimit(limits []*api.Limit, like *api.Limit) *api.Limit {
	if i, found := slices.BinarySearchFunc(limits, like, CompareLimits); found {
		return limits[i]
	}
	return nil
}
