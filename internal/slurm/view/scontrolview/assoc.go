package scontrolview

import (
	"fmt"
	"io"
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
	running, submitted int64
	allocated          job.Tres
}

// with returns u with one more job's record counted.
func (u inUse) with(j *api.Job) inUse {
	u.submitted += int64(job.Count(j))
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

func (r *Record) describeLimits(v limitView, u inUse) {
	r.add("GrpJobs=%s(%d) GrpSubmitJobs=%s(%d)",
		v.value(api.LimitKind_GRP_JOBS, "", "N"), u.running, v.value(api.LimitKind_GRP_SUBMIT, "", "N"), u.submitted)
	r.add("GrpTRES=%s", v.each(api.LimitKind_GRP_TRES, u.allocated.Get))
	r.add("MaxJobs=%s MaxSubmitJobs=%s MaxWallPJ=%s",
		v.value(api.LimitKind_MAX_JOBS, "", ""), v.value(api.LimitKind_MAX_SUBMIT, "", ""),
		v.value(api.LimitKind_MAX_WALL, "", ""))
	r.add("MaxTRESPJ=%s", account.LimitText(v.limits, api.LimitKind_MAX_TRES))
	r.add("MaxTRESPN=%s", account.LimitText(v.limits, api.LimitKind_MAX_TRES_PER_NODE))
	r.add("MaxTRESMinsPJ=%s", account.LimitText(v.limits, api.LimitKind_MAX_TRES_MINS))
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
			r.add("UserName=%s DefAccount=%s DefWckey= AdminLevel=%s",
				withUID(u.Name), u.DefaultAccount, manage.LevelName(u.Level))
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
		v := limitView{d.Effective(a).Limits, answer.Tres}
		r.add("ClusterName=%s Account=%s UserName=%s Partition=%s Priority=%d ID=%d",
			answer.Cluster, a.Account, withUID(a.User), a.Partition, a.GetPriority(), a.Id)
		r.add("UsageRaw/Norm/Efctv=%.2f/%.2f/%.2f", standing.Usage, standing.NormalUsage, standing.EffectiveUsage)
		r.add("ParentAccount=%s", format.Either(a.User == "", d.Parent(a).GetAccount(), ""))
		r.describeLimits(v, used[a.Id])
		r.add("GrpTRESMins=%s", v.each(api.LimitKind_GRP_TRES_MINS, minutesIn(standing.UsedMinutes)))
		r.add("GrpTRESRunMins=%s", v.each(api.LimitKind_GRP_TRES_RUN_MINS, minutesIn(standing.RunningMinutes)))
		records = append(records, r)
	}
	return records
}

func (f AssocFilter) describeQOS(answer *api.GetAccountsResponse, used map[string]inUse) (records []Record) {
	for _, q := range answer.Book.Qos {
		if selects(f.QOS, q.Name) {
			var r Record
			r.add("QOS=%s(%d)", q.Name, q.Id)
			r.describeLimits(limitView{q.Limits, answer.Tres}, used[q.Name])
			r.add("MinTRESPJ=%s", account.LimitText(q.Limits, api.LimitKind_MIN_TRES))
			r.add("Priority=%d", q.Priority)
			records = append(records, r)
		}
	}
	return records
}

// Write writes the sections that f selects. The answer must have been asked for with Shares, and jobs is the queue.
func (f AssocFilter) Write(w io.Writer, answer *api.GetAccountsResponse, jobs []view.Job, oneLine bool) {
	directory := account.NewDirectory(answer.Book)
	ofAssociation := map[uint32]inUse{}
	ofQOS := map[string]inUse{}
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
				fmt.Fprintln(w, strings.Join(r, format.Either(oneLine, " ", "\n    ")))
			}
		}
	}
	section("users", "User", f.describeUsers(answer.Book))
	section("assoc", "Association", f.describeAssociations(answer, directory, ofAssociation))
	section("qos", "QOS", f.describeQOS(answer, ofQOS))
}
