package scontrolview

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// AssocFilter says what `scontrol show assoc_mgr` shows. An empty list selects everything.
type AssocFilter struct{ Users, Accounts, QOS, Sections []string }

func selects(list []string, name string) bool { return len(list) == 0 || slices.Contains(list, name) }

// inUse is what the jobs under one association or QOS count against its limits.
type inUse struct {
	running, accruing, submitted int64
	allocated                    job.Tres
}

// with returns u with one more job's record counted.
func (u inUse) with(j *api.Job) inUse {
	u.submitted += int64(job.Count(j))
	if j.State == api.JobState_PENDING && job.AccrueTime(j) != 0 && j.Reason != job.ReasonBeginTime {
		u.accruing += int64(job.Count(j))
	}
	if job.Active(j) {
		u.running++
		for _, amount := range job.Held(j) {
			u.allocated.Raise(amount)
		}
	}
	return u
}

// limitView writes limits as assoc_mgr does: "LIMIT(IN USE)", with N for no limit.
type limitView struct {
	limits []*api.Limit
	tres   []string
}

func (v limitView) value(kind api.LimitKind, tres, unset string) string {
	for _, l := range v.limits {
		if l.Kind == kind && l.Tres == tres {
			return format.Int(l.Value)
		}
	}
	return unset
}

func (v limitView) each(kind api.LimitKind, used func(tres string) int64) string {
	return format.Join(v.tres, func(name string) string {
		return fmt.Sprintf("%s=%s(%d)", name, v.value(kind, name, "N"), used(name))
	})
}

// count writes a limit on a number of jobs.
func (v limitView) count(kind api.LimitKind, used int64) string {
	return fmt.Sprintf("%s(%d)", v.value(kind, "", "N"), used)
}

// countIfSet is count for an association's limit on each user, which is empty if there is none.
func (v limitView) countIfSet(kind api.LimitKind, used int64) string {
	return format.Either(v.value(kind, "", "") == "", "", v.count(kind, used))
}

// groupJobs returns the two halves of what an association has on two lines, and a QOS on one.
func (v limitView) groupJobs(u inUse, s *api.Standing) (string, string) {
	return fmt.Sprintf("GrpJobs=%s GrpJobsAccrue=%s",
			v.count(api.LimitKind_GRP_JOBS, u.running), v.count(api.LimitKind_GRP_JOBS_ACCRUE, u.accruing)),
		fmt.Sprintf("GrpSubmitJobs=%s GrpWall=%s(%.2f)",
			v.count(api.LimitKind_GRP_SUBMIT, u.submitted), v.value(api.LimitKind_GRP_WALL, "", "N"), s.GetWallMinutes())
}

func (r *Record) describeGroupTres(v limitView, u inUse, s *api.Standing) {
	r.add("GrpTRES=%s", v.each(api.LimitKind_GRP_TRES, u.allocated.Get))
	r.add("GrpTRESMins=%s", v.each(api.LimitKind_GRP_TRES_MINS, minutesIn(s.GetUsedMinutes())))
	r.add("GrpTRESRunMins=%s", v.each(api.LimitKind_GRP_TRES_RUN_MINS, minutesIn(s.GetRunningMinutes())))
}

func (r *Record) describeJobLimits(v limitView) {
	r.add("MaxTRESPJ=%s", account.LimitText(v.limits, api.LimitKind_MAX_TRES))
	r.add("MaxTRESPN=%s", account.LimitText(v.limits, api.LimitKind_MAX_TRES_PER_NODE))
	r.add("MaxTRESMinsPJ=%s", account.LimitText(v.limits, api.LimitKind_MAX_TRES_MINS))
	r.add("MinPrioThresh=%s", v.value(api.LimitKind_MIN_PRIORITY_THRESHOLD, "", ""))
}

// describeMembers writes what each account, or each user, has in use under a QOS.
func (r *Record) describeMembers(v limitView, members map[string]inUse, ofUsers bool) {
	title, suffix := "Account", "PA"
	kinds := [...]api.LimitKind{
		api.LimitKind_MAX_JOBS_PER_ACCOUNT, api.LimitKind_MAX_JOBS_ACCRUE_PER_ACCOUNT, api.LimitKind_MAX_SUBMIT_PER_ACCOUNT,
		api.LimitKind_MAX_TRES_PER_ACCOUNT,
	}
	if ofUsers {
		title, suffix = "User", "PU"
		kinds = [...]api.LimitKind{
			api.LimitKind_MAX_JOBS, api.LimitKind_MAX_JOBS_ACCRUE, api.LimitKind_MAX_SUBMIT, api.LimitKind_MAX_TRES_PER_USER,
		}
	}
	r.add("%s Limits", title)
	if len(members) == 0 {
		r.add("    No %ss", title)
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		u := members[name]
		if ofUsers {
			name = withUID(name)
		}
		r.add("  %s", name)
		r.add("    MaxJobs%s=%s MaxJobsAccrue%[1]s=%[3]s MaxSubmitJobs%[1]s=%[4]s",
			suffix, v.count(kinds[0], u.running), v.count(kinds[1], u.accruing), v.count(kinds[2], u.submitted))
		r.add("    MaxTRES%s=%s", suffix, v.each(kinds[3], u.allocated.Get))
	}
}

// qosUse is what the jobs of a QOS have in use: in all, and by account and by user.
type qosUse struct {
	inUse
	accounts, users map[string]inUse
}

func (u qosUse) with(j *api.Job) qosUse {
	if u.users == nil {
		u.accounts, u.users = map[string]inUse{}, map[string]inUse{}
	}
	name, user := j.Queueing.GetAccount(), j.Owner.GetUser()
	u.inUse, u.accounts[name], u.users[user] = u.inUse.with(j), u.accounts[name].with(j), u.users[user].with(j)
	return u
}

func minutesIn(list []*api.Weight) func(string) int64 {
	return func(tres string) int64 {
		if i := slices.IndexFunc(list, func(w *api.Weight) bool { return w.Tres == tres }); i >= 0 {
			return int64(list[i].Weight)
		}
		return 0
	}
}

func withUID(name string) string {
	if user, ok := users.ByName(name); ok {
		return fmt.Sprintf("%s(%d)", name, user.UID)
	}
	return name
}

func (f AssocFilter) describeUsers(book *api.AccountBook) (records []Record) {
	for _, u := range book.Users {
		if selects(f.Users, u.Name) {
			var r Record
			r.add("UserName=%s DefAccount=%s DefWckey=%s AdminLevel=%s",
				withUID(u.Name), u.DefaultAccount, u.DefaultWckey, manage.LevelName(u.Level))
			records = append(records, r)
		}
	}
	return records
}

func (f AssocFilter) describeAssociations(
	answer *api.GetAccountsResponse, d *account.Directory, used map[uint32]inUse,
) (records []Record) {
	for _, standing := range answer.Standings {
		a := standing.Association
		if !selects(f.Accounts, a.Account) || a.User != "" && !selects(f.Users, a.User) {
			continue
		}
		var r Record
		effective, u := d.WithInheritedTerms(a), used[a.Id]
		v := limitView{effective.Limits, answer.Tres}
		r.add("ClusterName=%s Account=%s UserName=%s Partition=%s Priority=%d ID=%d",
			answer.Cluster, a.Account, withUID(a.User), a.Partition, effective.GetPriority(), a.Id)
		r.add("UsageRaw/Norm/Efctv=%.2f/%.2f/%.2f", standing.Usage, standing.NormalUsage, standing.EffectiveUsage)
		r.add("ParentAccount=%s DefAssoc=%s", format.Either(a.User == "", d.Parent(a).GetAccount(), ""),
			format.Either(d.User(a.User).GetDefaultAccount() == a.Account, "Yes", "No"))
		first, second := v.groupJobs(u, standing)
		r.add("%s", first)
		r.add("%s", second)
		r.describeGroupTres(v, u, standing)
		r.add("MaxJobs=%s MaxJobsAccrue=%s MaxSubmitJobs=%s MaxWallPJ=%s",
			v.countIfSet(api.LimitKind_MAX_JOBS, u.running), v.countIfSet(api.LimitKind_MAX_JOBS_ACCRUE, u.accruing),
			v.countIfSet(api.LimitKind_MAX_SUBMIT, u.submitted), v.value(api.LimitKind_MAX_WALL, "", ""))
		r.describeJobLimits(v)
		r.add("Comment=%s", format.Null(a.Comment))
		records = append(records, r)
	}
	return records
}

func (f AssocFilter) describeQOS(answer *api.GetAccountsResponse, used map[string]qosUse) (records []Record) {
	standings := map[string]*api.Standing{} // PrivateData may hide them
	for _, s := range answer.QosStandings {
		standings[s.Qos] = s
	}
	for _, q := range answer.Book.Qos {
		if !selects(f.QOS, q.Name) {
			continue
		}
		var r Record
		v, u, standing := limitView{q.Limits, answer.Tres}, used[q.Name], standings[q.Name]
		r.add("QOS=%s(%d)", q.Name, q.Id)
		r.add("UsageRaw=%f", standing.GetUsage())
		first, second := v.groupJobs(u.inUse, standing)
		r.add("%s %s", first, second)
		r.describeGroupTres(v, u.inUse, standing)
		r.add("MaxWallPJ=%s", v.value(api.LimitKind_MAX_WALL, "", ""))
		r.describeJobLimits(v)
		r.add("MinTRESPJ=%s", account.LimitText(q.Limits, api.LimitKind_MIN_TRES))
		r.add("PreemptMode=%s", strings.ToUpper(strings.Replace(manage.PreemptModeText(q), "cluster", "off", 1)))
		r.add("Priority=%d", q.Priority)
		r.describeMembers(v, u.accounts, false)
		r.describeMembers(v, u.users, true)
		records = append(records, r)
	}
	return records
}

// Write writes the sections that f selects. The answer must have been asked for with Shares, and jobs is the queue.
func (f AssocFilter) Write(w io.Writer, answer *api.GetAccountsResponse, jobs []view.Job, oneLine bool) {
	directory := account.NewDirectory(answer.Book)
	ofAssociation := map[uint32]inUse{}
	ofQOS := map[string]qosUse{}
	for _, j := range jobs {
		ofQOS[j.Queueing.Qos] = ofQOS[j.Queueing.Qos].with(j.Job)
		for a := directory.Governing(j.Job); a != nil; a = directory.Parent(a) {
			ofAssociation[a.Id] = ofAssociation[a.Id].with(j.Job)
		}
	}
	section := func(kind, title string, records []Record) {
		if len(records) > 0 && selects(f.Sections, kind) {
			fmt.Fprintf(w, "\n%s Records\n\n", title)
			for _, r := range records {
				r.join(w, format.Either(oneLine, " ", "\n    "), "\n")
			}
		}
	}
	section("users", "User", f.describeUsers(answer.Book))
	section("assoc", "Association", f.describeAssociations(answer, directory, ofAssociation))
	section("qos", "QOS", f.describeQOS(answer, ofQOS))
}
